//! Decides how a batch is spread over thread blocks. Pure arithmetic.

use crate::device::{BlockCopy, Link};

/// What one thread of the kernel copies.
const BYTES_PER_THREAD: usize = 64;
const THREADS: (usize, usize) = (32, 256);

/// The sizes of a batch's blocks, of which there is at least one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    count: usize,
    bytes: u128,
    /// Exact if all blocks are alike, and otherwise an upper bound.
    longest: usize,
}

impl Shape {
    /// Each block must then be added.
    pub(super) fn with_count(count: usize) -> Self {
        Self { count, bytes: 0, longest: 0 }
    }

    #[inline]
    pub(super) fn add(&mut self, len: usize) {
        self.bytes += len as u128;
        self.longest |= len;
    }

    fn mean(self) -> usize {
        self.bytes.div_ceil(self.count as u128) as usize
    }

    /// Whether the kernel beats one driver call for each block. The limits are where the two met
    /// on an H100: see the table in docs/performance.md.
    pub(super) fn favours_kernel(self, link: Link) -> bool {
        let mean = self.mean();
        match (link, self.count) {
            (Link::FromHost | Link::ToHost, 1) => false,
            (Link::FromHost | Link::ToHost, _) => mean < 16 << 20,
            (Link::Within | Link::Peer, 1) => mean <= 64 << 20,
            (Link::Within | Link::Peer, _) => mean < 256 << 20,
        }
    }
}

/// Every entry gets the same number of tiles, enough for a block of the mean length, so that a
/// thread block finds its entry by one division. Longer blocks are cut into several entries, which
/// at most doubles the list.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tiling {
    pub(super) threads: usize,
    pub(super) tiles_per_entry: usize,
    /// No more entries than this are needed.
    pub(super) max_entries: usize,
}

impl Tiling {
    pub(super) fn of(shape: Shape) -> Self {
        let mean = shape.mean();
        let threads =
            mean.div_ceil(BYTES_PER_THREAD).next_power_of_two().clamp(THREADS.0, THREADS.1);
        let tiles_per_entry = mean.div_ceil(threads * BYTES_PER_THREAD);
        let mut tiling = Self { threads, tiles_per_entry, max_entries: shape.count };
        if shape.longest > tiling.entry_bytes() {
            tiling.max_entries *= 2;
        }
        tiling
    }

    fn entry_bytes(self) -> usize {
        self.tiles_per_entry * self.threads * BYTES_PER_THREAD
    }

    pub(super) fn cut(self, copy: BlockCopy) -> impl Iterator<Item = BlockCopy> {
        let most = self.entry_bytes();
        (0..copy.len).step_by(most).map(move |done| BlockCopy {
            from: copy.from + done,
            to: copy.to + done,
            len: most.min(copy.len - done),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn tiling(lengths: &[usize]) -> Tiling {
        let mut shape = Shape::with_count(lengths.len());
        lengths.iter().for_each(|&len| shape.add(len));
        Tiling::of(shape)
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn entries_cover_each_block_and_fit_their_list(
            lengths in prop::collection::vec(prop_oneof![1..100usize, 1..70_000usize, 1..9_000_000usize], 1..40),
        ) {
            let tiling = tiling(&lengths);
            let mut entries = 0;
            for &len in &lengths {
                let mut covered = 0;
                for entry in tiling.cut(BlockCopy { from: 7, to: 100, len }) {
                    prop_assert_eq!((entry.from, entry.to), (7 + covered, 100 + covered));
                    prop_assert!((1..=tiling.entry_bytes()).contains(&entry.len));
                    covered += entry.len;
                    entries += 1;
                }
                prop_assert_eq!(covered, len);
            }
            prop_assert!(entries <= tiling.max_entries);
        }
    }

    #[test]
    fn equal_blocks_need_one_entry_each_and_no_idle_thread() {
        for (len, threads, tiles) in [(4096, 64, 1), (16 << 10, 256, 1), (1 << 20, 256, 64)] {
            let tiling = tiling(&[len; 100]);
            assert_eq!((tiling.threads, tiling.tiles_per_entry), (threads, tiles));
            assert_eq!(tiling.max_entries, 100);
        }
    }
}
