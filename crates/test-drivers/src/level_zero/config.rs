//! The machine that one driver shows.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Faults;

/// One driver. Pairs, those in `faults` too, are positions in `cards`, whatever a process sees.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LevelZero {
    pub cards: Vec<Card>,
    /// The ordered pairs in which the first card cannot access the second's memory.
    pub denied: Vec<(usize, usize)>,
    /// The ordered pairs that claim access, but in which the first cannot map the second's memory.
    pub unmappable: Vec<(usize, usize)>,
    /// The pairs that a fabric joins, in both directions. Only they have atomics.
    pub fabric: Vec<(usize, usize)>,
    pub imported_fd: ImportedFd,
    /// Lacks all that is optional: the PCI and fabric calls, generations, Intel's extensions, and
    /// putting a handle back.
    pub no_extensions: bool,
    /// As under WSL: it exports no dma-buf, and its handles hold a number that is no descriptor.
    pub windows_handles: bool,
    /// Puts up with libfabric, which leaves `stype` zero, and keeps its lists, queues and handles.
    pub tolerant: bool,
    pub kernel_fault: Option<KernelFault>,
    /// How long an engine takes over each copy that a command queue gives it.
    pub copy_delay: Duration,
    pub faults: Faults,
}

impl LevelZero {
    /// Like discrete cards that all reach each other, on the PCI buses from 0x10 up.
    pub fn with_cards(count: u8) -> Self {
        Self::of((0..count).map(|index| Card::discrete(0x10 + index)))
    }

    pub fn of(cards: impl IntoIterator<Item = Card>) -> Self {
        Self { cards: cards.into_iter().collect(), ..Self::default() }
    }

    pub(super) fn can_access(&self, from: usize, to: usize) -> bool {
        from == to || !self.denied.contains(&(from, to))
    }

    pub(super) fn can_map(&self, from: usize, to: usize) -> bool {
        self.can_access(from, to) && !self.unmappable.contains(&(from, to))
    }

    pub(super) fn has_fabric(&self, a: usize, b: usize) -> bool {
        self.fabric.contains(&(a, b)) || self.fabric.contains(&(b, a))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KernelFault {
    NoCompiler,
    /// Launches complete, and do nothing.
    MovesNothing,
    /// A launch of more than 1 MiB is refused.
    RefusesLongCopies,
    /// It changes a byte of the memory of this card, when it runs on another.
    CorruptsAcrossTo(usize),
}

/// When the driver closes the descriptor of an IPC handle that it opened. Intel's versions differ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ImportedFd {
    #[default]
    NeverClosed,
    ClosedOnOpen,
    ClosedWithTheMemory,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Card {
    pub name: String,
    /// Domain, bus, device and function. The UUID follows from it, so it must be unique.
    pub pci_address: [u8; 4],
    /// Architecture and release. From 20 on, memory is compressed unless it is made exportable.
    pub generation: (u32, u32),
    pub integrated: bool,
    pub npu: bool,
    /// With more than one, `ZE_FLAT_DEVICE_HIERARCHY` decides how they are shown.
    pub tiles: u8,
    pub tile_memory: u64,
    /// Larger allocations must ask for relaxed limits.
    pub max_allocation: u64,
    /// Whether it has engines that only copy.
    pub copy_engine: bool,
    /// A further group of those.
    pub link_engines: u32,
}

impl Card {
    pub fn discrete(bus: u8) -> Self {
        Self {
            name: "Emulated Intel GPU".into(),
            pci_address: [0, bus, 0, 0],
            generation: (20, 1),
            integrated: false,
            npu: false,
            tiles: 1,
            tile_memory: 16 << 30,
            max_allocation: (4 << 30) - 4096,
            copy_engine: true,
            link_engines: 0,
        }
    }

    pub fn two_tiles(bus: u8) -> Self {
        Self { generation: (12, 60), tiles: 2, link_engines: 8, ..Self::discrete(bus) }
    }

    pub fn integrated() -> Self {
        Self {
            name: "Emulated Intel integrated GPU".into(),
            pci_address: [0, 0, 2, 0],
            generation: (12, 2),
            integrated: true,
            copy_engine: false,
            ..Self::discrete(0)
        }
    }

    pub fn npu() -> Self {
        let name = "Emulated Intel NPU".into();
        Self { name, pci_address: [0, 0, 11, 0], npu: true, ..Self::integrated() }
    }
}
