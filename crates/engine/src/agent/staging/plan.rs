//! Prepares every step of a staged transfer, so that posting only has to start them.

use std::sync::Arc;

use super::chunks::{self, Piece};
use super::{SLOT_BYTES, SLOTS, Stager, allocate_pool};
use crate::agent::control::{Request, StageOrder};
use crate::agent::merge::check_and_merge;
use crate::backend::{Connection, LoanId, LocalMemory, Path, RemoteMemory};
use crate::device::{Batch, Bridge};
use crate::memory::{Descriptor, Op, Result};

/// Which ends of a transfer pass through a pool.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sides {
    Local,
    Remote,
    Both,
}

impl Sides {
    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::Local => "staged through host memory by the initiator",
            Self::Remote => "staged through host memory by the target",
            Self::Both => "staged through host memory on both sides",
        }
    }
}

pub(crate) struct StagedPath {
    /// From the local region to the local pool, with the index of its queue.
    local: Option<(Bridge, usize)>,
    pub(crate) wire: Box<dyn Path>,
    /// The remote region and the remote pool.
    remote: Option<(LoanId, LoanId)>,
}

pub(crate) struct StagedBatch {
    pub(super) chunks: Vec<Chunk>,
}

pub(super) struct Chunk {
    pub(super) slot: usize,
    /// In the order in which the bytes take them.
    pub(super) steps: Vec<Step>,
}

pub(super) enum Step {
    Local { batch: Box<dyn Batch>, queue: usize },
    Wire(Box<dyn Batch>),
    Remote(StageOrder),
}

impl StagedBatch {
    /// The steps of the first chunk: `cuda-engine+memcpy+peer-copy`.
    pub(crate) fn method(&self) -> String {
        let Some(first) = self.chunks.first() else { return "staged".into() };
        let methods = first.steps.iter().map(|step| match step {
            Step::Local { batch, .. } | Step::Wire(batch) => batch.method(),
            Step::Remote(_) => "peer-copy",
        });
        methods.collect::<Vec<_>>().join("+")
    }
}

impl Stager {
    pub(crate) fn route(
        &mut self,
        connection: &mut dyn Connection,
        sides: Sides,
        local: &LocalMemory,
        remote: &RemoteMemory,
    ) -> Result<StagedPath> {
        let (allocate, region) = (|| allocate_pool(local), remote.loan.id);
        let borrow = || self.session.borrow(|loan| Request::BorrowPool { loan, region });
        let local_pool =
            (sides != Sides::Remote).then(|| self.local_pool.get_or_try_init(allocate));
        let remote_pool = (sides != Sides::Local).then(|| self.remote_pool.get_or_try_init(borrow));
        let (local_pool, remote_pool) = (local_pool.transpose()?, remote_pool.transpose()?);

        let near_end = local_pool.map_or(local, |pool| pool);
        let wire = connection.route(near_end, remote_pool.map_or(remote, |pool| pool))?;
        let local = match local_pool {
            Some(pool) => {
                let bridge = Bridge::between(&local.buffer, &pool.buffer)?;
                Some((bridge, self.queues.open(bridge.device)?))
            }
            None => None,
        };
        let remote = remote_pool.map(|pool| (region, pool.loan.id));
        if let Some(loans) = remote {
            // An empty order makes the peer pin its pool and open its queue, or say why it cannot.
            let trial = Request::Stage(self.order(loans, Op::Write, Vec::new()));
            self.session.channel.request(trial, None)?.wait()?;
        }
        Ok(StagedPath { local, wire, remote })
    }

    pub(crate) fn prepare(
        &mut self,
        connection: &mut dyn Connection,
        path: &StagedPath,
        op: Op,
        descriptors: &[Descriptor],
    ) -> Result<Arc<StagedBatch>> {
        let chunks = chunks::cut(descriptors).into_iter().map(|pieces| {
            // Slots are dealt in turn across transfers, so that small ones overlap too.
            let slot = self.next_slot;
            self.next_slot = (slot + 1) % SLOTS;
            Ok(Chunk { slot, steps: self.steps(connection, path, op, slot, &pieces)? })
        });
        Ok(Arc::new(StagedBatch { chunks: chunks.collect::<Result<_>>()? }))
    }

    fn steps(
        &mut self,
        connection: &mut dyn Connection,
        path: &StagedPath,
        op: Op,
        slot: usize,
        pieces: &[Piece],
    ) -> Result<Vec<Step>> {
        // Each piece has three offsets: in the local region, in a pool, and in the remote region.
        const LOCAL: usize = 0;
        const POOL: usize = 1;
        const REMOTE: usize = 2;
        let between = |near: usize, far: usize| -> Result<Vec<Descriptor>> {
            let descriptors = pieces.iter().map(|&Piece { block, packed_at }| {
                let offsets = [block.local, slot * SLOT_BYTES + packed_at, block.remote];
                Descriptor { local: offsets[near], remote: offsets[far], len: block.len }
            });
            let mut merged = Vec::new();
            check_and_merge(&descriptors.collect::<Vec<_>>(), usize::MAX, usize::MAX, &mut merged)?;
            Ok(merged)
        };

        let mut steps = Vec::new();
        if let Some((bridge, queue)) = path.local {
            let batch = self.queues.at(queue).prepare(bridge.copies(op, &between(LOCAL, POOL)?))?;
            steps.push(Step::Local { batch, queue });
        }
        let near = if path.local.is_some() { POOL } else { LOCAL };
        let far = if path.remote.is_some() { POOL } else { REMOTE };
        steps.push(Step::Wire(connection.prepare(&*path.wire, op, &between(near, far)?)?));
        if let Some(loans) = path.remote {
            // What we write, the peer's region reads from its pool.
            let theirs = if op == Op::Write { Op::Read } else { Op::Write };
            steps.push(Step::Remote(self.order(loans, theirs, between(REMOTE, POOL)?)));
        }
        if op == Op::Read {
            steps.reverse();
        }
        Ok(steps)
    }

    fn order(
        &self,
        (region, pool): (LoanId, LoanId),
        op: Op,
        descriptors: Vec<Descriptor>,
    ) -> StageOrder {
        StageOrder { region, pool, op, gpu_copy: self.gpu_copy, descriptors }
    }
}
