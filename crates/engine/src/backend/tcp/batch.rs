//! A transfer, worked out as the exact bytes to send and to expect on each connection.

use std::ops::Range;
use std::sync::atomic::AtomicU8;

use super::flow::Piece;
use super::frame::{self, MAX_RANGES};
use crate::backend::LoanId;
use crate::device::Batch;
use crate::memory::{Descriptor, Op};

/// A smaller share would cost more in calls than another connection gains.
const MIN_SHARE_BYTES: usize = 128 << 10;

/// Where acknowledgements are received. Only their arrival matters.
static SINK: AtomicU8 = AtomicU8::new(0);

pub(super) struct TcpBatch {
    pub(super) shares: Vec<Share>,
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
    /// `local` is the address of the local region.
    pub(super) fn new(
        op: Op,
        local: usize,
        loan: LoanId,
        descriptors: &[Descriptor],
        connections: usize,
    ) -> Self {
        let share = |descriptors: Vec<Descriptor>| {
            let mut share = Share::default();
            descriptors.chunks(MAX_RANGES).for_each(|part| share.add_frame(op, local, loan, part));
            share
        };
        Self { shares: divide(descriptors, connections).into_iter().map(share).collect() }
    }
}

impl Share {
    fn add_frame(&mut self, op: Op, local: usize, loan: LoanId, descriptors: &[Descriptor]) {
        let frame = frame::encode(op, loan, &runs(descriptors, |block| block.remote));
        self.outgoing.push(Piece::to_send(&frame));
        self.frames.push(frame);
        self.payload_bytes += descriptors.iter().map(|block| block.len as u64).sum::<u64>();

        let payload = runs(descriptors, |block| local + block.local);
        let payload = payload.iter().map(|run| Piece { address: run.start, len: run.len() });
        match op {
            Op::Read => self.incoming.extend(payload),
            Op::Write => {
                self.outgoing.extend(payload);
                self.incoming.push(Piece { address: SINK.as_ptr().expose_provenance(), len: 1 });
            }
        }
    }
}

/// One side of the descriptors. A stream lets each side join its neighbours by itself.
fn runs(descriptors: &[Descriptor], start: impl Fn(&Descriptor) -> usize) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::with_capacity(descriptors.len());
    for block in descriptors {
        match runs.last_mut() {
            Some(run) if run.end == start(block) => run.end += block.len,
            _ => runs.push(start(block)..start(block) + block.len),
        }
    }
    runs
}

/// Cuts the descriptors into at most `parts` lists of about as many bytes each.
fn divide(descriptors: &[Descriptor], parts: usize) -> Vec<Vec<Descriptor>> {
    let total = descriptors.iter().fold(0usize, |sum, block| sum.saturating_add(block.len));
    let limit = total.div_ceil(parts.min(total / MIN_SHARE_BYTES).max(1));
    let (mut lists, mut room) = (Vec::<Vec<_>>::new(), 0);
    for &(mut rest) in descriptors {
        while rest.len > 0 {
            if room == 0 {
                lists.push(Vec::new());
                room = limit;
            }
            let (first, last) = (rest.split_off_front(room), lists.len() - 1);
            room -= first.len;
            lists[last].push(first);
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
            let apart = |(index, len): (usize, usize)| Descriptor { local: index << 24, remote: index << 25, len };
            let descriptors: Vec<_> = lengths.into_iter().enumerate().map(apart).collect();
            let lists = divide(&descriptors, parts);
            let sizes: Vec<usize> = lists.iter().map(|list| list.iter().map(|block| block.len).sum()).collect();
            prop_assert_eq!(lists.len(), (sizes.iter().sum::<usize>() / MIN_SHARE_BYTES).clamp(1, parts));
            prop_assert!(sizes.iter().all(|size| size.abs_diff(sizes[0]) < parts));
            for side in [|block: &Descriptor| block.local, |block: &Descriptor| block.remote] {
                prop_assert_eq!(runs(&lists.concat(), side), runs(&descriptors, side));
            }
        }
    }
}
