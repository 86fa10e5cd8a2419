//! Cuts a batch into tiles, and says whether a kernel should take it at all.

use super::TILE_BYTES;
use crate::device::{BlockCopy, Link};

/// A batch as the driver's copy calls would see it. It has at least one block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub(super) count: usize,
    pub(super) bytes: usize,
}

impl Shape {
    pub(super) fn mean(self) -> usize {
        self.bytes.div_ceil(self.count)
    }

    /// Whether the kernel beats the driver's copy calls, which may be able to take many blocks at
    /// once. The limits lie where the two were measured to meet: see docs/performance.md.
    pub(crate) fn favours_kernel(self, link: Link, has_batch_call: bool) -> bool {
        match link {
            Link::FromHost | Link::ToHost => {
                self.count > 1 && self.mean() < if has_batch_call { 512 << 10 } else { 2 << 20 }
            }
            Link::Within | Link::Peer if self.count == 1 => self.bytes < 32 << 20,
            Link::Within | Link::Peer => self.mean() < 128 << 20,
        }
    }
}

/// Every entry gets this many tiles, so that a team finds its entry by one division.
pub(super) fn tiles_for(len: usize) -> usize {
    len.div_ceil(TILE_BYTES)
}

/// Cuts a block into entries. With tiles for a block of the mean length, that at most doubles a list.
pub(super) fn cut(block: BlockCopy, tiles_per_entry: usize) -> impl Iterator<Item = BlockCopy> {
    let most = tiles_per_entry * TILE_BYTES;
    (0..block.len).step_by(most).map(move |done| BlockCopy {
        from: block.from + done,
        to: block.to + done,
        len: most.min(block.len - done),
    })
}
