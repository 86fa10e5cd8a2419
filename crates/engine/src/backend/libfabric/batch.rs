//! Cuts transfers into operations that a provider accepts, and that rails can share.

use std::ops::Range;
use std::sync::Arc;

use super::offer::Limits;
use super::operations::{Operations, Purpose};
use super::protocol::Lent;
use super::registry::Keys;
use super::sys::{IoVec, RmaIoVec};
use crate::device::{Batch, Device};
use crate::memory::{Blocks, Descriptor, Op, Result};

/// No provider takes more in one operation.
const MAX_BLOCKS: usize = 4;
/// Software providers pass an operation to one system call, which stops short of 2 GiB.
const MAX_BYTES: usize = 1 << 30;
/// A smaller stripe would cost more in calls than another rail gains.
const MIN_STRIPE_BYTES: usize = 128 << 10;
/// Enough to load rails of unequal speed in proportion.
const STRIPES_PER_RAIL: usize = 32;

/// Two regions, as one rail names them.
#[derive(Clone, Copy)]
pub(super) struct Ends {
    pub(super) address: usize,
    pub(super) local: Keys,
    pub(super) remote: Lent,
}

/// What the batches between two locations have in common.
#[derive(Clone)]
pub(super) struct Way {
    /// Its index in the lane.
    pub(super) bundle: usize,
    pub(super) limits: Limits,
    pub(super) method: Arc<str>,
    /// The device whose context must be current when an operation starts.
    pub(super) context: Option<&'static dyn Device>,
}

pub(super) struct RmaBatch {
    pub(super) way: Way,
    pub(super) op: Op,
    /// For each pair of regions, one for each rail.
    pub(super) ends: Vec<Arc<[Ends]>>,
    pub(super) blocks: Vec<Descriptor>,
    pub(super) stripes: Vec<Stripe>,
}

/// One operation, which any rail can carry.
pub(super) struct Stripe {
    pub(super) blocks: Range<usize>,
    /// An index into the batch's.
    pub(super) ends: u32,
    pub(super) bytes: u32,
}

impl Batch for RmaBatch {
    fn method(&self) -> &str {
        &self.way.method
    }
}

impl RmaBatch {
    pub(super) fn new(way: Way, op: Op, parts: Vec<(Arc<[Ends]>, Blocks<'_>)>) -> Self {
        let mut max_bytes = way.limits.operation_bytes.clamp(1, MAX_BYTES);
        if let Some(rails @ 2..) = parts.first().map(|(ends, _)| ends.len()) {
            let blocks = parts.iter().flat_map(|(_, blocks)| blocks.iter());
            let total = blocks.fold(0usize, |sum, block| sum.saturating_add(block.len));
            let stripe = (total / (rails * STRIPES_PER_RAIL)).max(1);
            max_bytes = max_bytes.min(stripe.next_multiple_of(MIN_STRIPE_BYTES));
        }
        let mut batch = Self { way, op, ends: Vec::new(), blocks: Vec::new(), stripes: Vec::new() };
        for (ends, blocks) in parts {
            for mut rest in blocks.iter() {
                while rest.len > 0 {
                    batch.add(rest.split_off_front(max_bytes), max_bytes);
                }
            }
            batch.ends.push(ends);
        }
        batch
    }

    fn add(&mut self, block: Descriptor, max_bytes: usize) {
        let (at, ends, bytes) = (self.blocks.len(), self.ends.len() as u32, block.len as u32);
        let max_blocks = self.way.limits.operation_blocks.min(MAX_BLOCKS);
        self.blocks.push(block);
        let has_room = |last: &&mut Stripe| {
            last.ends == ends
                && last.blocks.len() < max_blocks
                && (last.bytes + bytes) as usize <= max_bytes
        };
        match self.stripes.last_mut().filter(has_room) {
            Some(last) => (last.blocks.end, last.bytes) = (at + 1, last.bytes + bytes),
            None => self.stripes.push(Stripe { blocks: at..at + 1, ends, bytes }),
        }
    }
}

/// Starts one operation of at most [`MAX_BLOCKS`]. Returns false if there is no room.
///
/// # Safety
/// The blocks must lie in the regions, which must last until it completes or the port closes.
#[inline]
pub(super) unsafe fn start(
    operations: &mut Operations,
    purpose: Purpose,
    op: Op,
    ends: &Ends,
    blocks: &[Descriptor],
) -> Result<bool> {
    let (mut near, mut far) = ([IoVec::default(); MAX_BLOCKS], [RmaIoVec::default(); MAX_BLOCKS]);
    for (index, &Descriptor { local, remote, len }) in blocks.iter().enumerate() {
        let addr = ends.remote.base.wrapping_add(remote as u64);
        near[index] = IoVec { iov_base: ends.address + local, iov_len: len };
        far[index] = RmaIoVec { addr, len, key: ends.remote.key };
    }
    let (near, far) = (&near[..blocks.len()], &far[..blocks.len()]);
    // SAFETY: the caller vouches for the memory, and `operations` for the context.
    operations.start(purpose, |port, context| unsafe {
        port.transfer(op, (near, &mut [ends.local.descriptor; MAX_BLOCKS]), far, context)
    })
}
