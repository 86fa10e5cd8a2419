//! The bytes that are sent. Each depends on the seed and on its offset.

use std::ops::Range;

use anyhow::Result;
use lanebench_engine::Buffer;

use super::Watch;
use crate::plan::{Stream, mix};

/// Buffers are written and read in pieces that stay in the processor's cache.
pub(super) const WINDOW: usize = 512 << 10;
/// Even, whereas every byte of a pattern is odd. So a single stray or missing byte always shows.
pub(super) const POISON: u8 = 0xde;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Pattern(u64);

impl Pattern {
    pub(crate) fn new(seed: u64, sender: &Stream) -> Self {
        Self(mix(seed, sender.id as u64))
    }

    /// What a tier holds. Offsets count through all its files.
    pub(super) const STORED: Self = Self(0x5851_f42d_4c95_7f2d);

    #[inline]
    fn word(self, index: usize) -> [u8; 8] {
        let product = (index as u64 ^ self.0).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (product ^ (product >> 32) | 0x0101_0101_0101_0101).to_le_bytes()
    }

    /// Sets `bytes` to what the source holds from `offset` on.
    pub(super) fn fill(self, offset: usize, bytes: &mut [u8]) {
        let (head, rest) = bytes.split_at_mut((offset.wrapping_neg() % 8).min(bytes.len()));
        head.copy_from_slice(&self.word(offset / 8)[offset % 8..][..head.len()]);
        let (first, (words, tail)) = (offset.div_ceil(8), rest.as_chunks_mut());
        for (index, word) in words.iter_mut().enumerate() {
            *word = self.word(first + index);
        }
        tail.copy_from_slice(&self.word(first + words.len())[..tail.len()]);
    }

    /// Gives `range` what the source holds from offset `from` on.
    pub(crate) fn paint(
        self,
        from: usize,
        buffer: &Buffer,
        range: Range<usize>,
        watch: &Watch,
    ) -> Result<()> {
        let mut scratch = vec![0; WINDOW.min(range.len())];
        for window in windows(range.clone()) {
            let bytes = &mut scratch[..window.len()];
            self.fill(from + (window.start - range.start), bytes);
            buffer.write(window.start, bytes)?;
            watch.pulse();
        }
        Ok(())
    }
}

pub(super) fn windows(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(WINDOW).map(move |start| start..range.end.min(start + WINDOW))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::plan::seeded())]

        #[test]
        fn any_part_matches_the_whole_and_nothing_looks_like_poison(seed: u64, offset in 0..50usize, len in 0..50usize) {
            let (mut whole, mut part) = ([0; 100], vec![0; len]);
            Pattern(seed).fill(0, &mut whole);
            Pattern(seed).fill(offset, &mut part);
            prop_assert_eq!(&whole[offset..][..len], part);
            prop_assert!(!whole.contains(&POISON));
        }
    }
}
