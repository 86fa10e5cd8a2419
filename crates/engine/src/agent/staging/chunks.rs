//! Cuts descriptors into chunks that fit a slot. Pure arithmetic.

use super::{SLOT_BYTES, SLOTS};
use crate::memory::{Blocks, Descriptor};

/// Keeps an order to the peer well within a control frame.
const MAX_PIECES: usize = 2048;
/// Smaller chunks would cost more in calls than their overlap saves.
const MIN_CHUNK_BYTES: usize = 256 << 10;

/// A part of a descriptor, and its offset within the slot. Pieces lie back to back there.
#[derive(Clone, Copy, Debug)]
pub(super) struct Piece {
    /// Which of the lists it is from.
    pub(super) part: usize,
    pub(super) block: Descriptor,
    pub(super) packed_at: usize,
}

pub(super) fn cut(lists: &[Blocks<'_>]) -> Vec<Vec<Piece>> {
    let blocks = || {
        lists
            .iter()
            .enumerate()
            .flat_map(|(part, list)| list.iter().map(move |block| (part, block)))
    };
    let total = blocks().fold(0usize, |sum, (_, block)| sum.saturating_add(block.len));
    // A transfer that would fit one slot is still spread over all, so that its steps overlap.
    let chunk_bytes = (total / SLOTS).next_multiple_of(4096).clamp(MIN_CHUNK_BYTES, SLOT_BYTES);
    let (mut chunks, mut chunk, mut used) = (Vec::new(), Vec::new(), 0);
    for (part, mut rest) in blocks() {
        while rest.len > 0 {
            if used == chunk_bytes || chunk.len() == MAX_PIECES {
                chunks.push(std::mem::take(&mut chunk));
                used = 0;
            }
            let block = rest.split_off_front(chunk_bytes - used);
            chunk.push(Piece { part, block, packed_at: used });
            used += block.len;
        }
    }
    chunks.extend((!chunk.is_empty()).then_some(chunk));
    chunks
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::agent::request::checked;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn chunks_fit_a_slot_and_add_up_to_the_descriptors(
            lengths in prop_oneof![
                prop::collection::vec(1..3 * SLOT_BYTES, 0..8),
                prop::collection::vec(1..300usize, 0..3 * MAX_PIECES),
            ],
        ) {
            let apart = |(index, len): (usize, usize)| Descriptor { local: index << 24, remote: (index << 25) + 1, len };
            let descriptors: Vec<_> = lengths.into_iter().enumerate().map(apart).collect();
            let (first, second) = descriptors.split_at(descriptors.len() / 2);
            let chunks = cut(&[Blocks::Listed(first), Blocks::Listed(second)]);
            for chunk in &chunks {
                let mut used = 0;
                for piece in chunk {
                    prop_assert_eq!(piece.packed_at, used);
                    prop_assert_eq!(piece.part, usize::from(piece.block.local >> 24 >= first.len()));
                    used += piece.block.len;
                }
                prop_assert!((1..=SLOT_BYTES).contains(&used) && chunk.len() <= MAX_PIECES);
            }
            let pieces: Vec<_> = chunks.iter().flatten().map(|piece| piece.block).collect();
            prop_assert_eq!(checked(&pieces, usize::MAX, usize::MAX).unwrap(), descriptors);
        }
    }
}
