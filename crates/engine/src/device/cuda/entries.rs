//! The two formats of the kernel's list, and how blocks are written in them.

use super::tiling::Shape;
use crate::memory::{Descriptor, Op, vectorised};

/// The bits of each offset in a packed entry. Its length has the rest. `copy.ptx` has both numbers.
const OFFSET_BITS: u32 = 26;
const LENGTH_BITS: u32 = u64::BITS - 2 * OFFSET_BITS;

/// An entry is a source offset, a destination offset and a length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    /// One word, whose fields count units of 2^`unit_bits` bytes. Pages of a cache fit it, and their
    /// list is then written in less than half the time.
    Packed { unit_bits: u32 },
    /// Three words, which count bytes.
    Wide,
}

impl Format {
    pub(super) fn words_per_entry(self) -> usize {
        if self == Self::Wide { 3 } else { 1 }
    }

    /// Writes an entry for each block, and surveys the blocks on the way, since a second pass would
    /// cost as much again. The entries are right only if the survey asks for this very format.
    pub(super) fn write(self, op: Op, blocks: &[Descriptor], list: &mut [u64]) -> Survey {
        let Self::Packed { unit_bits } = self else {
            return write_each(blocks, list.as_chunks_mut().0, |block| {
                let (from, to) = op.source_and_destination(block.local, block.remote);
                [from, to, block.len].map(|field| field as u64)
            });
        };
        let (local_at, remote_at) = op.source_and_destination(0, OFFSET_BITS);
        let field = move |bytes: usize, at: u32| (bytes as u64) >> unit_bits << at;
        let pack = move |&Descriptor { local, remote, len }: &_| {
            field(local, local_at) | field(remote, remote_at) | field(len, 2 * OFFSET_BITS)
        };
        vectorised(
            #[inline(always)]
            move || write_each(blocks, list, pack),
        )
    }
}

#[inline(always)]
fn write_each<T>(
    blocks: &[Descriptor],
    list: &mut [T],
    entry: impl Fn(&Descriptor) -> T,
) -> Survey {
    let mut survey = Survey::default();
    for (block, place) in blocks.iter().zip(list) {
        *place = entry(block);
        survey = survey.and(block);
    }
    survey
}

/// What is known of some blocks after one look at each. None of them may be empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Survey {
    pub(super) count: usize,
    /// The bits that are set in any offset, and in any length.
    pub(super) offset_bits: usize,
    pub(super) length_bits: usize,
    /// The sum of the lengths, which may have wrapped.
    pub(super) bytes: usize,
}

impl Survey {
    pub(super) fn of(blocks: &[Descriptor]) -> Self {
        blocks.iter().fold(Self::default(), Self::and)
    }

    #[inline]
    fn and(self, block: &Descriptor) -> Self {
        Self {
            count: self.count + 1,
            offset_bits: self.offset_bits | block.local | block.remote,
            length_bits: self.length_bits | block.len,
            bytes: self.bytes.wrapping_add(block.len),
        }
    }

    /// The smallest that holds the blocks, of which there must be one.
    pub(super) fn format(self) -> Format {
        let unit_bits = (self.offset_bits | self.length_bits).trailing_zeros();
        let fits = |bits: usize, width: u32| bits >> unit_bits >> width == 0;
        let packs = fits(self.offset_bits, OFFSET_BITS) && fits(self.length_bits, LENGTH_BITS);
        if packs { Format::Packed { unit_bits } } else { Format::Wide }
    }

    pub(super) fn shape(self) -> Shape {
        // Saturates wherever the sum may have wrapped, which no launch could hold anyway.
        let bytes = self.length_bits.checked_mul(self.count).map_or(usize::MAX, |_| self.bytes);
        Shape { count: self.count, bytes, longest: self.length_bits }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// As the kernel does it.
    fn decode(format: Format, words: &[u64]) -> Vec<[u64; 3]> {
        let Format::Packed { unit_bits } = format else { return words.as_chunks().0.to_vec() };
        let fields = |word: &u64| [word % (1 << 26), (word >> 26) % (1 << 26), word >> 52];
        words.iter().map(|word| fields(word).map(|units| units << unit_bits)).collect()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_list_holds_its_blocks(
            units in prop::collection::vec((0..69_000_000usize, 0..69_000_000usize, 1..4200usize), 1..12),
            unit in prop::sample::select(&[1, 16 << 10, 1usize << 30]),
            op in prop::sample::select(&[Op::Read, Op::Write]),
        ) {
            let block = |(local, remote, len)| Descriptor { local: local * unit, remote: remote * unit, len: len * unit };
            let blocks: Vec<_> = units.into_iter().map(block).collect();
            let survey = Survey::of(&blocks);
            let format = survey.format();
            let mut list = vec![0; blocks.len() * format.words_per_entry()];
            prop_assert_eq!(format.write(op, &blocks, &mut list), survey);

            let entry = |block: &Descriptor| {
                let (from, to) = op.source_and_destination(block.local, block.remote);
                [from, to, block.len].map(|field| field as u64)
            };
            prop_assert_eq!(decode(format, &list), blocks.iter().map(entry).collect::<Vec<_>>());
        }
    }

    #[test]
    fn pages_anywhere_in_a_large_cache_are_packed() {
        for (len, unit_bits) in [(16 << 10, 14), (576 * 2 * 16, 11)] {
            let blocks = [Descriptor { local: len, remote: (120 << 30) / len * len, len }];
            assert_eq!(Survey::of(&blocks).format(), Format::Packed { unit_bits });
        }
    }
}
