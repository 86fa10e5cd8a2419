//! A device's engines, and which of them take a copy.

use std::collections::BTreeSet;
use std::sync::Mutex;

use super::status::{call, list};
use super::sys::{self, Api, Handle, QueueDesc};
use crate::device::{BlockCopy, Copies, EngineSet, GpuEngine, Link};
use crate::memory::{Result, bail, lock};

/// Intel's driver, too, splits copies from twice this size on.
const LEAST_SHARE: usize = 2 << 20;

#[derive(Clone, Copy)]
pub(super) struct Engine {
    pub(super) kind: GpuEngine,
    /// The driver's name for it: a group, and a place in that.
    pub(super) ordinal: u32,
    index: u32,
}

impl Engine {
    pub(super) fn queue_desc(self, mode: u32) -> QueueDesc {
        QueueDesc { ordinal: self.ordinal, index: self.index, mode, ..Default::default() }
    }
}

/// In the driver's order, which gives each its number. There is at least one.
pub(super) struct Engines(pub(super) Vec<Engine>);

impl Engines {
    pub(super) fn of(api: &Api, device: Handle) -> Result<Self> {
        // SAFETY: the handle is a device, and `list` passes room for as many groups as it counts.
        let groups = list(|n, to| unsafe {
            call!(api, zeDeviceGetCommandQueueGroupProperties(device, n, to))
        })?;
        let mut engines: Vec<Engine> = Vec::new();
        for (ordinal, group) in (0..).zip(groups) {
            let kind = match group.flags {
                flags if flags & sys::COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY == 0 => continue,
                flags if flags & sys::COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE != 0 => {
                    GpuEngine::Compute
                }
                _ if engines.iter().any(|engine| engine.kind == GpuEngine::Copy) => GpuEngine::Link,
                _ => GpuEngine::Copy,
            };
            engines.extend((0..group.numQueues).map(|index| Engine { kind, ordinal, index }));
        }
        if engines.is_empty() {
            bail!(Unavailable, "none of its engines can copy");
        }
        Ok(Self(engines))
    }

    pub(super) fn numbers(&self, kind: GpuEngine) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(move |&number| self.0[number].kind == kind)
    }

    /// The one for a lone copy within the device.
    pub(super) fn main(&self) -> usize {
        self.numbers(GpuEngine::Copy).next().unwrap_or(0)
    }

    /// The numbers of those that the user chose, which must exist, or else of those that suit `link`. Never empty.
    pub(super) fn for_link(&self, link: Link, chosen: EngineSet) -> Vec<usize> {
        let links = Vec::from_iter(self.numbers(GpuEngine::Link));
        // Like Intel's driver, this gives each direction over PCIe engines of its own.
        let (inbound, outbound) = links.split_at(links.len() / 2);
        let numbers = match link {
            _ if !chosen.is_empty() => chosen.iter().collect(),
            Link::Within => self.numbers(GpuEngine::Copy).chain(links).collect(),
            Link::Peer => links,
            Link::FromHost => inbound.iter().copied().step_by(2).collect(),
            Link::ToHost => outbound.iter().copied().step_by(2).collect(),
        };
        if numbers.is_empty() { vec![self.main()] } else { numbers }
    }
}

/// Deals `copies` out in shares of equal size, each with the number of its engine. The first goes
/// to the engine that belongs to `seat`.
pub(super) fn deal(
    copies: Copies<'_>,
    engines: &[usize],
    seat: usize,
) -> Vec<(usize, Vec<BlockCopy>)> {
    let bytes: usize = copies.iter().map(|block| block.len).sum();
    let count = (bytes / LEAST_SHARE).clamp(1, engines.len());
    let share_bytes = bytes.div_ceil(count).next_multiple_of(4096);
    let engine = |share| engines[(seat + share) % engines.len()];
    let mut shares = Vec::from_iter((0..count).map(|share| (engine(share), Vec::new())));
    let mut dealt = 0;
    for BlockCopy { mut from, mut to, len } in copies.iter() {
        let end = dealt + len;
        while dealt < end {
            let len = (end - dealt).min(share_bytes - dealt % share_bytes);
            shares[dealt / share_bytes].1.push(BlockCopy { from, to, len });
            (from, to, dealt) = (from + len, to + len, dealt + len);
        }
    }
    shares
}

/// Numbers the queues that are open on a device, so that each starts at another engine.
#[derive(Default)]
pub(super) struct Seats(Mutex<BTreeSet<usize>>);

pub(super) struct Seat {
    seats: &'static Seats,
    pub(super) number: usize,
}

impl Seats {
    pub(super) fn take(&'static self) -> Seat {
        let (mut taken, mut number) = (lock(&self.0), 0);
        while !taken.insert(number) {
            number += 1;
        }
        Seat { seats: self, number }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        lock(&self.seats.0).remove(&self.number);
    }
}
