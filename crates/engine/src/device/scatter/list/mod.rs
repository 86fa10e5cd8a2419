//! Writes a batch as the list that a kernel reads.

use std::ops::Range;

use super::tiling::{self, Shape};
use crate::device::{BlockCopy, Copies, Span};
use crate::memory::{Blocks, Descriptor, Op, Paged, Picked, Result, bail, vectorised};

/// Four terabytes. It leaves a kernel room to count past the end in 32 bits.
const MAX_TILES: usize = 1 << 30;

/// A kernel's arguments. `L` is where the vendor keeps the list.
pub(crate) struct Scatter<L> {
    /// The addresses that the entries count from.
    pub(crate) from: usize,
    pub(crate) to: usize,
    /// `None` for a single block of `len` bytes at those addresses.
    pub(crate) list: Option<L>,
    /// If not zero, an entry is one word for a block of `len` bytes: the source in its lower half
    /// and the destination in its upper, counted in units of this size. Otherwise it is three words,
    /// which count bytes: source, destination and length.
    pub(crate) unit: usize,
    pub(crate) len: usize,
    pub(crate) tiles_per_entry: u32,
    pub(crate) tiles: u32,
    pub(crate) shape: Shape,
}

impl<L: AsMut<[u64]>> Scatter<L> {
    /// `copies` must hold a block. `allocate` gives room for a number of words.
    pub(crate) fn new(
        copies: Copies<'_>,
        mut allocate: impl FnMut(usize) -> Result<L>,
    ) -> Result<Self> {
        let count = copies.count();
        if count == 1
            && let Some(BlockCopy { from, to, len }) = copies.iter().next()
        {
            return Self::tiled((from, to), None, (0, len), 1, Shape { count, bytes: len });
        }
        let entries = copies.spans.iter().map(|span| entries_of(span.blocks)).sum();
        let (packing, mut list) = (Packing::of(copies.spans), allocate(entries)?);
        if vectorised(
            #[inline(always)]
            || packing.write(copies, list.as_mut()),
        ) {
            let Packing { local, remote, unit_bits, len } = packing;
            let shape = Shape { count, bytes: len.saturating_mul(entries) };
            let bases = copies.op.source_and_destination(local, remote);
            return Self::tiled(bases, Some(list), (1 << unit_bits, len), entries, shape);
        }

        let bytes = copies.iter().fold(0usize, |sum, block| sum.saturating_add(block.len));
        let shape = Shape { count, bytes };
        let per_entry = tiling::tiles_for(shape.mean());
        check_size(count, per_entry)?;
        let pieces = || copies.iter().flat_map(|block| tiling::cut(block, per_entry));
        let entries = pieces().count();
        list = allocate(3 * entries)?;
        for (place, piece) in list.as_mut().as_chunks_mut().0.iter_mut().zip(pieces()) {
            *place = [piece.from, piece.to, piece.len].map(|field| field as u64);
        }
        Self::tiled((0, 0), Some(list), (0, shape.mean()), entries, shape)
    }

    fn tiled(
        (from, to): (usize, usize),
        list: Option<L>,
        (unit, len): (usize, usize),
        entries: usize,
        shape: Shape,
    ) -> Result<Self> {
        let per_entry = tiling::tiles_for(len);
        check_size(entries, per_entry)?;
        let (tiles_per_entry, tiles) = (per_entry as u32, (entries * per_entry) as u32);
        Ok(Self { from, to, list, unit, len, tiles_per_entry, tiles, shape })
    }
}

fn check_size(entries: usize, tiles_per_entry: usize) -> Result<()> {
    if entries.saturating_mul(tiles_per_entry) > MAX_TILES {
        bail!(InvalidInput, "the transfer is too large for one kernel launch; split it");
    }
    Ok(())
}

/// Neighbouring pages stay apart, which keeps the entries of one length.
fn entries_of(blocks: Blocks<'_>) -> usize {
    match blocks {
        Blocks::Listed(descriptors) => descriptors.len(),
        Blocks::Paged(paged) => paged.local.indices.len(),
    }
}

/// One-word entries, which suit the pages of a cache and are written in a third of the time.
#[derive(Clone, Copy)]
struct Packing {
    /// The lowest address on each side.
    local: usize,
    remote: usize,
    /// The fewest with which half a word reaches the highest address.
    unit_bits: u32,
    len: usize,
}

impl Packing {
    fn of(spans: &[Span<'_>]) -> Self {
        let hull = |side: for<'a> fn(&'a Span<'_>) -> &'a Range<usize>| {
            let widen = |(low, high): (usize, usize), range: &Range<usize>| {
                (low.min(range.start), high.max(range.end))
            };
            spans.iter().map(side).fold((usize::MAX, 0), widen)
        };
        let (local, remote) = (hull(|span| &span.local), hull(|span| &span.remote));
        let highest = (local.1 - local.0).max(remote.1 - remote.0) - 1;
        let len = spans.iter().find_map(|span| match span.blocks {
            Blocks::Listed(descriptors) => descriptors.first().map(|block| block.len),
            Blocks::Paged(paged) => Some(paged.len),
        });
        let unit_bits = u32::BITS.saturating_sub(highest.leading_zeros());
        Self { local: local.0, remote: remote.0, unit_bits, len: len.unwrap_or(0) }
    }

    /// Says whether every block fitted. That is found on the way, since a second pass would cost as
    /// much again.
    #[inline(always)]
    fn write(self, copies: Copies<'_>, mut list: &mut [u64]) -> bool {
        let (mut offset_bits, mut length_changes) = (0, 0);
        for span in copies.spans {
            let part;
            (part, list) = list.split_at_mut(entries_of(span.blocks));
            let starts = (span.local.start - self.local, span.remote.start - self.remote);
            let (offsets, lengths) = match span.blocks {
                Blocks::Listed(blocks) => self.write_listed(copies.op, starts, blocks, part),
                Blocks::Paged(paged) => self.write_paged(copies.op, starts, paged, part),
            };
            offset_bits |= offsets;
            length_changes |= lengths;
        }
        length_changes == 0 && offset_bits.trailing_zeros() >= self.unit_bits
    }

    /// Returns the bits that are set in any offset, and those in which any length differs.
    #[inline(always)]
    fn write_listed(
        self,
        op: Op,
        starts: (usize, usize),
        blocks: &[Descriptor],
        list: &mut [u64],
    ) -> (usize, usize) {
        let (local_at, remote_at) = op.source_and_destination(0, u32::BITS);
        let field = |offset: usize, at: u32| (offset as u64) >> self.unit_bits << at;
        let (mut offset_bits, mut length_changes) = (0, 0);
        for (block, place) in blocks.iter().zip(list) {
            let (local, remote) = (starts.0 + block.local, starts.1 + block.remote);
            *place = field(local, local_at) | field(remote, remote_at);
            offset_bits |= local | remote;
            length_changes |= block.len ^ self.len;
        }
        (offset_bits, length_changes)
    }

    /// Returns the same as [`Self::write_listed`].
    #[inline(always)]
    fn write_paged(
        self,
        op: Op,
        starts: (usize, usize),
        &Paged { len, local, remote, .. }: &Paged<'_>,
        list: &mut [u64],
    ) -> (usize, usize) {
        let local = Picked { origin: local.origin.wrapping_add(starts.0), ..local };
        let remote = Picked { origin: remote.origin.wrapping_add(starts.1), ..remote };
        let (from, to) = op.source_and_destination(local, remote);
        // The true value fits half a word, so what wraps on the way does not matter.
        let units = |bytes: usize| (bytes >> self.unit_bits) as u32;
        let field = |side: Picked<'_>, index: u32| {
            u64::from(units(side.origin).wrapping_add(index.wrapping_mul(units(side.stride))))
        };
        for ((&source, &destination), place) in from.indices.iter().zip(to.indices).zip(list) {
            *place = field(from, source) | field(to, destination) << u32::BITS;
        }
        (from.origin | from.stride | to.origin | to.stride, len ^ self.len)
    }
}

#[cfg(test)]
mod tests;
