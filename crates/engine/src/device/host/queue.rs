//! Copies by the calling thread.

use std::ptr;

use crate::device::{Batch, BlockCopy, Copies, Queue, Submitted};
use crate::memory::Result;

pub(super) struct HostQueue;

struct HostBatch(Box<[BlockCopy]>);

impl Batch for HostBatch {
    fn method(&self) -> &'static str {
        "memcpy"
    }
}

impl Queue for HostQueue {
    fn prepare(&mut self, copies: Copies<'_>) -> Result<Box<dyn Batch>> {
        Ok(Box::new(HostBatch(copies.iter().collect())))
    }

    unsafe fn submit(&mut self, batch: &dyn Batch) -> Result<Submitted> {
        for &copy in &batch.downcast::<HostBatch>()?.0 {
            // SAFETY: the caller keeps the memory alive.
            unsafe { memmove(copy) };
        }
        Ok(Submitted::Done)
    }

    fn reap(&mut self) -> Result<usize> {
        Ok(0)
    }

    unsafe fn copy_plainly(&mut self, copies: Copies<'_>) -> Result<()> {
        // SAFETY: the caller keeps the memory alive.
        copies.iter().for_each(|copy| unsafe { memmove(copy) });
        Ok(())
    }
}

/// # Safety
/// Both ranges must be mapped host memory.
#[inline]
unsafe fn memmove(BlockCopy { from, to, len }: BlockCopy) {
    // SAFETY: the caller vouches for the ranges, and `copy` allows an overlap.
    unsafe {
        ptr::copy(
            ptr::with_exposed_provenance::<u8>(from),
            ptr::with_exposed_provenance_mut(to),
            len,
        );
    }
}
