//! Decides how a batch is spread over thread blocks. Pure arithmetic.

use crate::device::Link;
use crate::memory::Descriptor;

/// What one thread of the kernel copies.
const BYTES_PER_THREAD: usize = 64;
const THREADS: (usize, usize) = (32, 256);

/// The sizes of a batch's blocks, of which there is at least one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub(super) count: usize,
    pub(super) bytes: usize,
    /// Exact if all blocks are alike, and otherwise an upper bound.
    pub(super) longest: usize,
}

impl Shape {
    fn mean(self) -> usize {
        self.bytes.div_ceil(self.count)
    }

    /// Whether the kernel beats one driver call for each block. The limits lie where the two were
    /// measured to meet: see the table in docs/performance.md.
    pub(super) fn favours_kernel(self, link: Link) -> bool {
        match link {
            Link::FromHost | Link::ToHost => self.count > 1 && self.mean() < 2 << 20,
            Link::Within | Link::Peer if self.count == 1 => self.bytes < 32 << 20,
            Link::Within | Link::Peer => self.mean() < 128 << 20,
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
    /// Whether some block may be too long for one entry.
    pub(super) needs_cutting: bool,
}

impl Tiling {
    pub(super) fn of(shape: Shape) -> Self {
        let mean = shape.mean();
        let threads =
            mean.div_ceil(BYTES_PER_THREAD).next_power_of_two().clamp(THREADS.0, THREADS.1);
        let tiles_per_entry = mean.div_ceil(threads * BYTES_PER_THREAD);
        let needs_cutting = shape.longest.div_ceil(threads * BYTES_PER_THREAD) > tiles_per_entry;
        Self { threads, tiles_per_entry, needs_cutting }
    }

    fn entry_bytes(self) -> usize {
        self.tiles_per_entry * self.threads * BYTES_PER_THREAD
    }

    pub(super) fn cut(self, block: Descriptor) -> impl Iterator<Item = Descriptor> {
        let most = self.entry_bytes();
        (0..block.len).step_by(most).map(move |done| Descriptor {
            local: block.local + done,
            remote: block.remote + done,
            len: most.min(block.len - done),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::entries::Survey;
    use super::*;

    fn tiling(lengths: &[usize]) -> Tiling {
        let block = |&len| Descriptor { local: 0, remote: 0, len };
        Tiling::of(Survey::of(&lengths.iter().map(block).collect::<Vec<_>>()).shape())
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn entries_cover_each_block_and_at_most_double_the_list(
            lengths in prop::collection::vec(prop_oneof![1..100usize, 1..70_000usize, 1..9_000_000usize], 1..40),
        ) {
            let tiling = tiling(&lengths);
            let mut entries = 0;
            for &len in &lengths {
                let mut covered = 0;
                for entry in tiling.cut(Descriptor { local: 7, remote: 100, len }) {
                    prop_assert_eq!((entry.local, entry.remote), (7 + covered, 100 + covered));
                    prop_assert!((1..=tiling.entry_bytes()).contains(&entry.len));
                    covered += entry.len;
                    entries += 1;
                }
                prop_assert_eq!(covered, len);
            }
            prop_assert!(entries <= lengths.len() * (1 + usize::from(tiling.needs_cutting)));
        }
    }

    #[test]
    fn equal_blocks_need_one_entry_each_and_no_idle_thread() {
        for (len, threads, tiles) in [(4096, 64, 1), (16 << 10, 256, 1), (1 << 20, 256, 64)] {
            let tiling = tiling(&[len; 100]);
            assert_eq!((tiling.threads, tiling.tiles_per_entry), (threads, tiles));
            assert!(!tiling.needs_cutting);
        }
    }
}
