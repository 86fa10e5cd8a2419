//! A transfer, worked out as the exact bytes to send and to expect on each connection.

use std::sync::atomic::AtomicU8;

use super::flow::Piece;
use super::frame::{self, LentRange, MAX_RANGES};
use crate::backend::LoanId;
use crate::device::Batch;
use crate::memory::{Descriptor, Op};

/// A smaller share would cost more in calls than another connection gains.
const MIN_SHARE_BYTES: usize = 128 << 10;
/// Over several links a connection gets up to this many shares, so that a slow one can get fewer.
const MAX_ROUNDS: usize = 16;
const MIN_ROUND_BYTES: usize = 512 << 10;

/// Where acknowledgements are received. Only their arrival matters.
static SINK: AtomicU8 = AtomicU8::new(0);

#[derive(Clone, Copy, Debug)]
pub(super) struct Block {
    pub(super) loan: LoanId,
    /// The local side is an address, and the remote side an offset into the loan.
    pub(super) ends: Descriptor,
}

pub(super) struct TcpBatch {
    pub(super) shares: Vec<Share>,
    /// The most that a connection queues in either direction, if all are equally fast.
    pub(super) pieces: usize,
}

/// The part of a transfer that one connection carries.
#[derive(Default)]
pub(super) struct Share {
    pub(super) outgoing: Vec<Piece>,
    pub(super) incoming: Vec<Piece>,
    pub(super) payload_bytes: u64,
    /// `outgoing` points into these.
    frames: Vec<Vec<u8>>,
}

impl Batch for TcpBatch {
    fn method(&self) -> &str {
        "socket"
    }
}

impl TcpBatch {
    pub(super) fn new(op: Op, blocks: &[Block], connections: usize, links: usize) -> Self {
        let share = |blocks: Vec<Block>| {
            let mut share = Share::default();
            blocks.chunks(MAX_RANGES).for_each(|part| share.add_frame(op, part));
            share
        };
        let most = if links > 1 { MAX_ROUNDS } else { 1 };
        let rounds = (total_bytes(blocks) / connections / MIN_ROUND_BYTES).clamp(1, most);
        let shares = Vec::from_iter(divide(blocks, rounds * connections).into_iter().map(share));
        let pieces = shares.iter().map(|share| share.outgoing.len().max(share.incoming.len()));
        Self { pieces: rounds * pieces.max().unwrap_or(0), shares }
    }
}

impl Share {
    fn add_frame(&mut self, op: Op, blocks: &[Block]) {
        let frame = frame::encode(op, &runs(blocks, remote_side));
        self.outgoing.push(Piece::to_send(&frame));
        self.frames.push(frame);
        self.payload_bytes += blocks.iter().map(|block| block.ends.len as u64).sum::<u64>();

        let payload = runs(blocks, local_side);
        let payload = payload.iter().map(|(_, run)| Piece { address: run.start, len: run.len() });
        match op {
            Op::Read => self.incoming.extend(payload),
            Op::Write => {
                self.outgoing.extend(payload);
                self.incoming.push(Piece { address: SINK.as_ptr().expose_provenance(), len: 1 });
            }
        }
    }
}

fn remote_side(block: &Block) -> (LoanId, usize) {
    (block.loan, block.ends.remote)
}

/// Addresses are all of one kind, whatever the loan.
fn local_side(block: &Block) -> (LoanId, usize) {
    (0, block.ends.local)
}

/// One side of the blocks. A stream lets each side join its neighbours by itself.
fn runs(blocks: &[Block], side: impl Fn(&Block) -> (LoanId, usize)) -> Vec<LentRange> {
    let mut runs: Vec<LentRange> = Vec::with_capacity(blocks.len());
    for block in blocks {
        let (loan, start) = side(block);
        match runs.last_mut() {
            Some((last, run)) if *last == loan && run.end == start => run.end += block.ends.len,
            _ => runs.push((loan, start..start + block.ends.len)),
        }
    }
    runs
}

fn total_bytes(blocks: &[Block]) -> usize {
    blocks.iter().fold(0, |sum, block| sum.saturating_add(block.ends.len))
}

/// Cuts the blocks into at most `parts` lists of about as many bytes each.
fn divide(blocks: &[Block], parts: usize) -> Vec<Vec<Block>> {
    let total = total_bytes(blocks);
    let limit = total.div_ceil(parts.min(total / MIN_SHARE_BYTES).max(1));
    let (mut lists, mut room) = (Vec::<Vec<_>>::new(), 0);
    for &Block { loan, ends: mut rest } in blocks {
        while rest.len > 0 {
            if room == 0 {
                lists.push(Vec::new());
                room = limit;
            }
            let (ends, last) = (rest.split_off_front(room), lists.len() - 1);
            room -= ends.len;
            lists[last].push(Block { loan, ends });
        }
    }
    lists
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn shares_are_even_and_add_up_to_the_descriptors(
            lengths in prop::collection::vec(1..3 * MIN_SHARE_BYTES, 1..12),
            parts in 1..6usize,
        ) {
            let apart = |(index, len): (usize, usize)| Block { loan: index as LoanId / 3, ends: Descriptor { local: index << 24, remote: index << 25, len } };
            let descriptors: Vec<_> = lengths.into_iter().enumerate().map(apart).collect();
            let lists = divide(&descriptors, parts);
            let sizes: Vec<usize> = lists.iter().map(|list| list.iter().map(|block| block.ends.len).sum()).collect();
            prop_assert_eq!(lists.len(), (sizes.iter().sum::<usize>() / MIN_SHARE_BYTES).clamp(1, parts));
            prop_assert!(sizes.iter().all(|size| size.abs_diff(sizes[0]) < parts));
            for side in [local_side, remote_side] {
                prop_assert_eq!(runs(&lists.concat(), side), runs(&descriptors, side));
            }
        }
    }
}
