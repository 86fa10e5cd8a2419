//! Cuts transfers into operations that a provider accepts, and feeds them to it as it finds room.

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::Arc;

use super::offer::Limits;
use super::operations::{Operations, Purpose};
use super::protocol::Lent;
use super::sys::{IoVec, RmaIoVec};
use crate::device::{Batch, Token};
use crate::memory::{Blocks, Descriptor, Op, Result};

/// No provider takes more in one operation.
const MAX_BLOCKS: usize = 4;
/// Software providers pass an operation to one system call, which stops short of 2 GiB.
const MAX_BYTES: usize = 1 << 30;
const MAX_RUNNING: usize = 1024;

/// Two registered regions.
#[derive(Clone, Copy)]
pub(super) struct Ends {
    pub(super) address: usize,
    pub(super) descriptor: usize,
    pub(super) remote: Lent,
}

pub(super) struct RmaBatch {
    /// Its index in the lane.
    pub(super) rail: usize,
    ends: Vec<Ends>,
    op: Op,
    blocks: Vec<Descriptor>,
    /// The number of blocks in each operation, and the index of its ends.
    operations: Vec<(u8, usize)>,
    method: Arc<str>,
}

impl Batch for RmaBatch {
    fn method(&self) -> &str {
        &self.method
    }
}

impl RmaBatch {
    pub(super) fn new(rail: usize, op: Op, method: Arc<str>) -> Self {
        Self { rail, ends: Vec::new(), op, blocks: Vec::new(), operations: Vec::new(), method }
    }

    pub(super) fn add(&mut self, ends: Ends, blocks: Blocks<'_>, limits: Limits) {
        let max_bytes = limits.operation_bytes.clamp(1, MAX_BYTES);
        let max_blocks = limits.operation_blocks.min(MAX_BLOCKS) as u8;
        let (these_ends, mut bytes) = (self.ends.len(), 0);
        self.ends.push(ends);
        for Descriptor { local, remote, len } in blocks.iter() {
            for done in (0..len).step_by(max_bytes) {
                let len = max_bytes.min(len - done);
                self.blocks.push(Descriptor { local: local + done, remote: remote + done, len });
                bytes += len;
                match self.operations.last_mut() {
                    Some((count, ends))
                        if *ends == these_ends && *count < max_blocks && bytes <= max_bytes =>
                    {
                        *count += 1
                    }
                    _ => {
                        self.operations.push((1, these_ends));
                        bytes = len;
                    }
                }
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }
}

/// The posted batches of one rail. They start, and are reported, in order.
pub(super) struct Running {
    batches: VecDeque<Posted>,
    /// The number of the first of `batches`.
    first: u64,
    /// How many of `batches` have started whole.
    started: usize,
    /// How far the one after those has come.
    next_operation: usize,
    next_block: usize,
}

struct Posted {
    batch: NonNull<RmaBatch>,
    token: Token,
    in_flight: usize,
}

// SAFETY: a batch is `Sync`.
unsafe impl Send for Posted {}

impl Running {
    pub(super) fn new() -> Self {
        let batches = VecDeque::with_capacity(MAX_RUNNING);
        Self { batches, first: 0, started: 0, next_operation: 0, next_block: 0 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// Returns false if there is no room.
    ///
    /// # Safety
    /// The batch and its regions must last until it is reported, or the rail closes.
    #[inline]
    pub(super) unsafe fn push(&mut self, batch: &RmaBatch, token: Token) -> bool {
        let has_room = self.batches.len() < MAX_RUNNING;
        if has_room {
            self.batches.push_back(Posted { batch: batch.into(), token, in_flight: 0 });
        }
        has_room
    }

    /// Starts operations until the provider is full.
    #[inline]
    pub(super) fn feed(&mut self, operations: &mut Operations) -> Result<()> {
        while let Some(posted) = self.batches.get_mut(self.started) {
            // SAFETY: the caller of `push` keeps the batch alive.
            let batch = unsafe { posted.batch.as_ref() };
            let purpose = Purpose::Batch(self.first + self.started as u64);
            for &(count, ends) in &batch.operations[self.next_operation..] {
                let blocks = &batch.blocks[self.next_block..][..count.into()];
                // SAFETY: the caller of `push` keeps the regions alive, and the blocks lie in them.
                if !unsafe { start(operations, purpose, batch.op, &batch.ends[ends], blocks)? } {
                    return Ok(());
                }
                posted.in_flight += 1;
                self.next_operation += 1;
                self.next_block += blocks.len();
            }
            (self.started, self.next_operation, self.next_block) = (self.started + 1, 0, 0);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn complete_one(&mut self, number: u64) {
        self.batches[(number - self.first) as usize].in_flight -= 1;
    }

    #[inline]
    pub(super) fn report(&mut self, finished: &mut Vec<Token>) {
        while self.started > 0
            && let Some(posted) = self.batches.pop_front_if(|posted| posted.in_flight == 0)
        {
            finished.push(posted.token);
            self.first += 1;
            self.started -= 1;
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
        port.transfer(op, (near, &mut [ends.descriptor; MAX_BLOCKS]), far, context)
    })
}
