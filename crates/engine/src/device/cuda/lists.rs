//! Storage for the lists of blocks that the kernel reads.
//!
//! A list is written straight into pinned host memory, where its first launch reads it. That launch
//! also saves it on the GPU for later ones, so a list never needs a driver call of its own. A short
//! list travels with the launch instead, which spares it a microsecond on PCIe.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::{ptr, slice};

use super::gpu::Gpu;
use super::scratch::{Addresses, Scratch};
use crate::memory::{Result, lock};

/// As `copy.ptx` has it. No list has less room.
pub(super) const SHORT_WORDS: usize = 64;

/// Pinning is slow, so small lists are cut from slabs of this size.
const SLAB_BYTES: usize = 1 << 20;

/// One queue's lists. Space is reused, and returned to the driver when the last list is gone.
pub(super) struct ListPool {
    gpu: &'static Gpu,
    space: Mutex<Space>,
}

#[derive(Default)]
struct Space {
    slabs: Vec<Scratch>,
    /// `free[n]` holds places for 2^n words.
    free: Vec<Vec<Addresses>>,
}

pub(super) struct List {
    pool: Arc<ListPool>,
    place: Addresses,
    size_class: usize,
    on_device: AtomicBool,
}

impl ListPool {
    pub(super) fn new(gpu: &'static Gpu) -> Arc<Self> {
        Arc::new(Self { gpu, space: Mutex::default() })
    }

    pub(super) fn allocate(self: &Arc<Self>, words: usize) -> Result<List> {
        let size_class = words.max(SHORT_WORDS).next_power_of_two().ilog2() as usize;
        let place = self.take(size_class)?;
        Ok(List { pool: self.clone(), place, size_class, on_device: AtomicBool::new(false) })
    }

    fn take(&self, size_class: usize) -> Result<Addresses> {
        let mut space = lock(&self.space);
        if space.free.len() <= size_class {
            space.free.resize_with(size_class + 1, Vec::new);
        }
        if let Some(place) = space.free[size_class].pop() {
            return Ok(place);
        }
        let bytes = size_of::<u64>() << size_class;
        let count = (SLAB_BYTES / bytes).max(1);
        let slab = Scratch::allocate(self.gpu, &self.gpu.enter()?, count * bytes)?;
        let first = slab.addresses;
        space.free[size_class].extend((1..count).rev().map(|index| first.at(index * bytes)));
        space.slabs.push(slab);
        Ok(first)
    }
}

impl AsMut<[u64]> for List {
    fn as_mut(&mut self) -> &mut [u64] {
        let start = ptr::with_exposed_provenance_mut(self.place.host);
        // SAFETY: the place is this list's alone, aligned and that large, and the driver's pages
        // always hold some value.
        unsafe { slice::from_raw_parts_mut(start, 1 << self.size_class) }
    }
}

impl List {
    /// Where the next launch reads the list, and where it must save it (zero for nowhere).
    pub(super) fn source_and_keep(&self) -> (usize, usize) {
        if self.on_device.load(Ordering::Relaxed) || self.as_short().is_some() {
            (self.place.device, 0)
        } else {
            (self.place.mapped, self.place.device)
        }
    }

    pub(super) fn as_short(&self) -> Option<&[u64; SHORT_WORDS]> {
        let start = ptr::with_exposed_provenance(self.place.host);
        // SAFETY: the place is aligned and that large, and only `as_mut` writes to it.
        (1 << self.size_class == SHORT_WORDS).then(|| unsafe { &*start })
    }

    pub(super) fn mark_launched(&self) {
        self.on_device.store(true, Ordering::Relaxed);
    }
}

impl Drop for List {
    fn drop(&mut self) {
        lock(&self.pool.space).free[self.size_class].push(self.place);
    }
}
