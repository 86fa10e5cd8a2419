//! Storage for the lists of blocks that the kernel reads.
//!
//! A list is written straight into pinned host memory, where its first launch reads it. That launch
//! also saves it on the GPU for later ones, so a list never needs a driver call of its own.

use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::gpu::Gpu;
use super::scratch::{Addresses, Scratch};
use super::tiling::Shape;
use crate::device::{BlockCopy, Copies};
use crate::memory::{Result, lock};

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
    /// `free[n]` holds places for 2^n entries.
    free: Vec<Vec<Addresses>>,
}

pub(super) struct List {
    pool: Arc<ListPool>,
    place: Addresses,
    size_class: usize,
    on_device: AtomicBool,
    pub(super) len: usize,
}

impl ListPool {
    pub(super) fn new(gpu: &'static Gpu) -> Arc<Self> {
        Arc::new(Self { gpu, space: Mutex::default() })
    }

    /// Stores an entry for each of `copies`, and measures them on the way.
    pub(super) fn store(self: &Arc<Self>, copies: Copies<'_>) -> Result<(List, Shape)> {
        let len = copies.descriptors.len();
        let size_class = len.next_power_of_two().ilog2() as usize;
        let place = self.take(size_class)?;
        // SAFETY: the place is ours alone, aligned, and holds `len` entries or more.
        let shape = unsafe { write_all(ptr::with_exposed_provenance_mut(place.host), copies) };
        let on_device = AtomicBool::new(false);
        Ok((List { pool: self.clone(), place, size_class, on_device, len }, shape))
    }

    fn take(&self, size_class: usize) -> Result<Addresses> {
        let mut space = lock(&self.space);
        if space.free.len() <= size_class {
            space.free.resize_with(size_class + 1, Vec::new);
        }
        if let Some(place) = space.free[size_class].pop() {
            return Ok(place);
        }
        let bytes = size_of::<BlockCopy>() << size_class;
        let count = (SLAB_BYTES / bytes).max(1);
        let slab = Scratch::allocate(self.gpu, &self.gpu.enter()?, count * bytes)?;
        let first = slab.addresses;
        space.free[size_class].extend((1..count).rev().map(|index| first.at(index * bytes)));
        space.slabs.push(slab);
        Ok(first)
    }
}

/// A function of its own, so that all of the loop's state stays in registers: any other store
/// between the streaming ones slows them severalfold.
///
/// # Safety
/// `place` must be aligned, and have room for all entries.
#[inline(never)]
unsafe fn write_all(place: *mut BlockCopy, copies: Copies<'_>) -> Shape {
    let mut shape = Shape::with_count(copies.descriptors.len());
    for (index, entry) in copies.iter().enumerate() {
        shape.add(entry.len);
        // SAFETY: the caller vouches for the place, and `finish_writing` follows.
        unsafe { write_past_caches(place.add(index), entry) };
    }
    finish_writing();
    shape
}

/// Only the GPU reads a list, and an ordinary store would first fetch each line that it last read:
/// 20 µs against 8 for 4096 entries.
///
/// # Safety
/// `place` must be valid and aligned, and [`finish_writing`] must come before any other access.
#[inline]
unsafe fn write_past_caches(place: *mut BlockCopy, entry: BlockCopy) {
    #[cfg(target_arch = "x86_64")]
    for (index, word) in [entry.from, entry.to, entry.len].into_iter().enumerate() {
        // SAFETY: an entry is these three words, and the caller vouches for the rest.
        unsafe { std::arch::x86_64::_mm_stream_si64(place.cast::<i64>().add(index), word as i64) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: the caller vouches for the place.
    unsafe {
        place.write(entry)
    };
}

fn finish_writing() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has this instruction.
    unsafe {
        std::arch::x86_64::_mm_sfence()
    };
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
