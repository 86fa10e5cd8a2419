//! Storage for the lists of blocks that the kernel reads.
//!
//! A list is written straight into pinned host memory, where its first launch reads it. That launch
//! also saves it on the GPU for later ones, so a list never needs a driver call of its own.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::{ptr, slice};

use super::entries::{Format, Survey};
use super::gpu::Gpu;
use super::scratch::{Addresses, Scratch};
use crate::memory::{Descriptor, Op, Result, lock};

/// Pinning is slow, so small lists are cut from slabs of this size.
const SLAB_BYTES: usize = 1 << 20;

/// How many blocks a list's format is guessed from.
const SAMPLE: usize = 16;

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
    pub(super) survey: Survey,
}

impl ListPool {
    pub(super) fn new(gpu: &'static Gpu) -> Arc<Self> {
        Arc::new(Self { gpu, space: Mutex::default() })
    }

    /// Stores an entry for each of `blocks`, of which there must be one.
    pub(super) fn store(self: &Arc<Self>, op: Op, blocks: &[Descriptor]) -> Result<List> {
        let guess = Survey::of(&blocks[..blocks.len().min(SAMPLE)]).format();
        let list = self.store_as(guess, op, blocks)?;
        match list.survey.format() {
            needed if needed == guess => Ok(list),
            needed => self.store_as(needed, op, blocks),
        }
    }

    fn store_as(self: &Arc<Self>, format: Format, op: Op, blocks: &[Descriptor]) -> Result<List> {
        let words = blocks.len() * format.words_per_entry();
        let size_class = words.next_power_of_two().ilog2() as usize;
        let place = self.take(size_class)?;
        // SAFETY: the place is ours alone, aligned and large enough, and the driver's pages always
        // hold some value.
        let list = unsafe {
            slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(place.host), words)
        };
        let survey = format.write(op, blocks, list);
        Ok(List {
            pool: self.clone(),
            place,
            size_class,
            on_device: AtomicBool::new(false),
            survey,
        })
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

impl List {
    /// Where the next launch reads the list, and where it must save it (zero for nowhere).
    pub(super) fn source_and_keep(&self) -> (usize, usize) {
        if self.on_device.load(Ordering::Relaxed) {
            (self.place.device, 0)
        } else {
            (self.place.mapped, self.place.device)
        }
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
