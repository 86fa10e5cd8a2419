//! Copies by the calling thread.

use std::sync::atomic::{AtomicU64, Ordering};

use super::bytes::memmove;
use super::host_cache_bytes;
use crate::device::{Batch, BlockCopy, Copies, Queue, Submitted};
use crate::memory::Result;

/// Bypassing the cache ends with a fence, which a smaller batch would not earn back.
const MIN_BYTES_TO_STREAM: u64 = 32 << 10;

pub(super) struct HostQueue {
    /// All that this queue has copied.
    moved: u64,
    /// How much can be copied, source and destination together, before the cache has forgotten it.
    cache_reach: u64,
}

struct HostBatch {
    blocks: Box<[BlockCopy]>,
    bytes: u64,
    /// The queue's count when the batch last began.
    last_began: AtomicU64,
}

impl Batch for HostBatch {
    fn method(&self) -> &'static str {
        "memcpy"
    }
}

impl HostQueue {
    pub(super) fn new() -> Self {
        Self { moved: 0, cache_reach: host_cache_bytes(1).map_or(u64::MAX, |cache| cache / 2) }
    }

    /// Whether the batch's memory is out of the cache by now, or will push itself out.
    fn is_cold(&mut self, batch: &HostBatch) -> bool {
        let since = self.moved.wrapping_sub(batch.last_began.load(Ordering::Relaxed));
        batch.last_began.store(self.moved, Ordering::Relaxed);
        self.moved = self.moved.wrapping_add(batch.bytes);
        batch.bytes >= MIN_BYTES_TO_STREAM && since.max(batch.bytes) > self.cache_reach
    }
}

impl Queue for HostQueue {
    fn prepare(&mut self, copies: Copies<'_>) -> Result<Box<dyn Batch>> {
        let blocks = copies.collect();
        let bytes = blocks.iter().fold(0u64, |sum, block| sum.saturating_add(block.len as u64));
        Ok(Box::new(HostBatch { blocks, bytes, last_began: self.moved.into() }))
    }

    unsafe fn submit(&mut self, batch: &dyn Batch) -> Result<Submitted> {
        let batch: &HostBatch = batch.downcast()?;
        // SAFETY: the caller keeps the memory alive.
        unsafe {
            match self.is_cold(batch) {
                #[cfg(target_arch = "x86_64")]
                true => super::streaming::copy(&batch.blocks),
                _ => batch.blocks.iter().for_each(|&block| memmove(block)),
            }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_batches_that_outrun_the_cache_count_as_cold() {
        let colds = |sizes: &[u64]| {
            let mut queue = HostQueue { moved: 0, cache_reach: 1 << 20 };
            let batch = |&bytes| HostBatch { blocks: [].into(), bytes, last_began: 0.into() };
            let ring: Vec<_> = sizes.iter().map(batch).collect();
            let two_rounds = ring.iter().chain(&ring).map(|batch| queue.is_cold(batch));
            two_rounds.collect::<Vec<_>>().split_off(ring.len())
        };
        assert_eq!(colds(&[512 << 10; 2]), [false; 2]);
        assert_eq!(colds(&[512 << 10; 3]), [true; 3]);
        assert_eq!(colds(&[2 << 20, 4096]), [true, false]);
    }
}
