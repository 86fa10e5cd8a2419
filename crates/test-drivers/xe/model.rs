//! The cards that can be played, and what the kernel would say of each.

use std::sync::LazyLock;

use crate::abi::{CLASS_COMPUTE, CLASS_COPY, CLASS_RENDER};

pub(crate) struct Model {
    pci_id: u64,
    revision: u64,
    /// Major, minor and revision. Cards before Xe2 do not tell it.
    ip_version: [u64; 3],
    tiles: u64,
    /// Of each tile. An integrated GPU has none.
    memory_bytes: u64,
    pub(crate) address_bits: u32,
    slices: u64,
    cores: u64,
    vector_engines_per_core: u64,
    render_engines: u64,
    compute_engines: u64,
    copy_engines: u64,
}

const ARC_B580: Model = Model {
    pci_id: 0xe20b,
    revision: 0,
    ip_version: [20, 1, 0],
    tiles: 1,
    memory_bytes: 12 << 30,
    address_bits: 48,
    slices: 5,
    cores: 20,
    vector_engines_per_core: 8,
    render_engines: 1,
    compute_engines: 1,
    copy_engines: 1,
};

const LUNAR_LAKE: Model = Model {
    pci_id: 0x64a0,
    revision: 4,
    ip_version: [20, 4, 4],
    memory_bytes: 0,
    slices: 2,
    cores: 8,
    ..ARC_B580
};

const ARC_A770: Model = Model {
    pci_id: 0x56a0,
    revision: 8,
    ip_version: [0; 3],
    memory_bytes: 16 << 30,
    slices: 8,
    cores: 32,
    vector_engines_per_core: 16,
    compute_engines: 4,
    ..ARC_B580
};

const MAX_1550: Model = Model {
    pci_id: 0x0bd5,
    revision: 0x2f,
    ip_version: [0; 3],
    tiles: 2,
    memory_bytes: 64 << 30,
    address_bits: 57,
    slices: 4,
    cores: 64,
    vector_engines_per_core: 8,
    render_engines: 0,
    compute_engines: 4,
    copy_engines: 9,
};

pub(crate) static MODEL: LazyLock<Model> =
    LazyLock::new(|| match std::env::var("XE_MODEL").as_deref() {
        Ok("bmg") => ARC_B580,
        Ok("dg2") => ARC_A770,
        Ok("lnl") => LUNAR_LAKE,
        Ok("pvc") => MAX_1550,
        other => panic!("XE_MODEL must be bmg, dg2, lnl or pvc, not {other:?}"),
    });

const CLOCK_HZ: u64 = 19_200_000;

/// A struct, as its fields of 16, 32 and 64 bits.
#[derive(Default)]
struct Answer(Vec<u8>);

impl Answer {
    fn push<const BITS: usize>(&mut self, fields: &[u64]) -> &mut Self {
        fields.iter().for_each(|field| self.0.extend(&field.to_le_bytes()[..BITS / 8]));
        self
    }
}

impl Model {
    /// What `DRM_IOCTL_XE_DEVICE_QUERY` stores.
    pub(crate) fn answer(&self, query: u32) -> Option<Vec<u8>> {
        let describe = match query {
            0 => Self::engines,
            1 => Self::memory_regions,
            2 => Self::config,
            3 => Self::tiles,
            4 => Self::hardware_table,
            5 => Self::topology,
            6 => Self::cycles,
            _ => return None,
        };
        let mut answer = Answer::default();
        describe(self, &mut answer);
        Some(answer.0)
    }

    fn is_discrete(&self) -> bool {
        self.memory_bytes > 0
    }

    fn page_bytes(&self) -> u64 {
        if self.is_discrete() { 64 << 10 } else { 4 << 10 }
    }

    fn engines(&self, answer: &mut Answer) {
        let classes = [
            (CLASS_RENDER, self.render_engines),
            (CLASS_COPY, self.copy_engines),
            (CLASS_COMPUTE, self.compute_engines),
        ];
        answer.push::<64>(&[self.tiles * classes.iter().map(|class| class.1).sum::<u64>()]);
        for tile in 0..self.tiles {
            for (class, count) in classes {
                for instance in 0..count {
                    answer.push::<16>(&[class.into(), instance, tile, 0]).push::<64>(&[0; 3]);
                }
            }
        }
    }

    /// The host's memory is the first.
    fn memory_regions(&self, answer: &mut Answer) {
        let regions = 1 + if self.is_discrete() { self.tiles } else { 0 };
        answer.push::<64>(&[regions]);
        for region in 0..regions {
            let (class, page, size) = match region {
                0 => (0, 4 << 10, 32 << 30),
                _ => (1, self.page_bytes(), self.memory_bytes),
            };
            answer.push::<16>(&[class, region]).push::<32>(&[page]);
            answer.push::<64>(&[size, 0, class * size, 0]).push::<64>(&[0; 6]);
        }
    }

    fn config(&self, answer: &mut Answer) {
        let takes_compression_hint = self.ip_version[0] >= 20;
        let flags = u64::from(self.is_discrete()) | u64::from(takes_compression_hint) << 3;
        let (id, highest_priority) = (self.pci_id | self.revision << 16, 2);
        let values = [id, flags, self.page_bytes(), self.address_bits.into(), highest_priority];
        answer.push::<64>(&[values.len() as u64]).push::<64>(&values);
    }

    fn tiles(&self, answer: &mut Answer) {
        answer.push::<64>(&[self.tiles]);
        for tile in 0..self.tiles {
            let near_regions = 1 << if self.is_discrete() { 1 + tile } else { 0 };
            answer.push::<16>(&[0, tile, tile, 0, 0, 0]).push::<32>(&[CLOCK_HZ]);
            answer.push::<64>(&[near_regions, 0]).push::<16>(&self.ip_version).push::<16>(&[0]);
            answer.push::<64>(&[0; 7]);
        }
    }

    /// The firmware's table: a key, a length and a value each.
    fn hardware_table(&self, answer: &mut Answer) {
        const SLICES: u64 = 1;
        const CORES: u64 = 2;
        const ENGINES_PER_CORE: u64 = 3;
        const THREADS_PER_ENGINE: u64 = 15;
        const RENDER_ENGINES: u64 = 23;
        const COMPUTE_ENGINES: u64 = 24;
        const SHARED_LOCAL_KIB: u64 = 65;
        for (key, value) in [
            (SLICES, self.slices),
            (CORES, self.cores),
            (ENGINES_PER_CORE, self.vector_engines_per_core),
            (THREADS_PER_ENGINE, 8),
            (RENDER_ENGINES, self.render_engines),
            (COMPUTE_ENGINES, self.compute_engines),
            (SHARED_LOCAL_KIB, 128),
        ] {
            answer.push::<32>(&[key, 1, value]);
        }
    }

    /// Masks of the cores that draw, those that compute, the cache's banks and a core's engines.
    fn topology(&self, answer: &mut Answer) {
        let counts =
            [self.cores * self.render_engines, self.cores, 16, self.vector_engines_per_core];
        for tile in 0..self.tiles {
            for (kind, count) in (1..).zip(counts) {
                let mask = ((1u128 << count) - 1) as u64;
                answer.push::<16>(&[tile, kind]).push::<32>(&[8]).push::<64>(&[mask]);
            }
        }
    }

    /// The GPU's clock, 64 bits wide, and the host's.
    fn cycles(&self, answer: &mut Answer) {
        let (ticks, nanoseconds) = clock();
        answer.push::<32>(&[0, 0, 0, 64]).push::<64>(&[ticks, nanoseconds, 0]);
    }
}

/// The time in the GPU's ticks, and in nanoseconds.
pub(crate) fn clock() -> (u64, u64) {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::MonotonicRaw);
    let nanoseconds = now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64;
    (nanoseconds / (1_000_000_000 / CLOCK_HZ), nanoseconds)
}
