//! Prepares every step of a staged transfer, so that posting only has to start them.

use std::sync::Arc;

use super::chunks::{self, Piece};
use super::{SLOT_BYTES, SLOTS, Stager, allocate_pool};
use crate::agent::control::{Request, StageOrder};
use crate::agent::request::merged;
use crate::backend::{Connection, LoanId, LocalMemory, Part, Path, RemoteMemory};
use crate::device::{Batch, Bridge};
use crate::memory::{Blocks, Descriptor, Op, Result};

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
    pub(crate) sides: Sides,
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
    /// The peer's pool, if the bytes pass through it.
    pub(crate) fn remote_pool(&self) -> Option<LoanId> {
        self.chunks.first()?.steps.iter().find_map(|step| match step {
            Step::Remote(order) => Some(order.pool),
            Step::Local { .. } | Step::Wire(_) => None,
        })
    }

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
                let queue = self.queues.open(&bridge)?;
                Some((bridge, queue))
            }
            None => None,
        };
        let remote = remote_pool.map(|pool| (region, pool.loan.id));
        if let Some((region, pool)) = remote {
            // An empty order makes the peer pin its pool and open its queue, or say why it cannot.
            let trial = self.order(pool, Op::Write, vec![(region, Vec::new())]);
            self.session.channel.order(trial)?.wait(self.session.channel.timeout())?;
        }
        Ok(StagedPath { sides, local, wire, remote })
    }

    /// As [`Connection::prepare`]. The paths must all stage on the same sides.
    pub(crate) fn prepare(
        &mut self,
        connection: &mut dyn Connection,
        op: Op,
        parts: &[(&StagedPath, Blocks<'_>)],
    ) -> Result<Arc<StagedBatch>> {
        let (paths, lists): (Vec<_>, Vec<_>) = parts.iter().copied().unzip();
        let chunks = chunks::cut(&lists).into_iter().map(|pieces| {
            // Slots are dealt in turn across transfers, so that small ones overlap too.
            let slot = self.next_slot;
            self.next_slot = (slot + 1) % SLOTS;
            let chunk = Packed { paths: &paths, pieces: &pieces, slot };
            Ok(Chunk { slot, steps: self.steps(connection, op, &chunk)? })
        });
        Ok(Arc::new(StagedBatch { chunks: chunks.collect::<Result<_>>()? }))
    }

    fn steps(
        &mut self,
        connection: &mut dyn Connection,
        op: Op,
        chunk: &Packed<'_>,
    ) -> Result<Vec<Step>> {
        let (first, mut steps) = (chunk.paths[0], Vec::new());
        if let Some((bridge, queue)) = &first.local {
            let lists = chunk.between(End::Local, End::Pool);
            let spans = lists.iter().filter_map(|(path, list)| {
                path.local.as_ref().map(|(bridge, _)| bridge.span(Blocks::Listed(list)))
            });
            let batch =
                self.queues.at(*queue).prepare(bridge.copies(op, &spans.collect::<Vec<_>>()))?;
            steps.push(Step::Local { batch, queue: *queue });
        }

        let near = if first.local.is_some() { End::Pool } else { End::Local };
        let lists =
            chunk.between(near, if first.remote.is_some() { End::Pool } else { End::Remote });
        let parts = lists
            .iter()
            .map(|(path, list)| Part { path: &*path.wire, blocks: Blocks::Listed(list) });
        steps.push(Step::Wire(connection.prepare(op, &parts.collect::<Vec<_>>())?));

        if let Some((_, pool)) = first.remote {
            // What we write, the peer's regions read from its pool.
            let theirs = if op == Op::Write { Op::Read } else { Op::Write };
            let lists = chunk.between(End::Remote, End::Pool).into_iter();
            let parts =
                lists.filter_map(|(path, list)| path.remote.map(|(region, _)| (region, list)));
            steps.push(Step::Remote(self.order(pool, theirs, parts.collect())));
        }
        if op == Op::Read {
            steps.reverse();
        }
        Ok(steps)
    }

    fn order(&self, pool: LoanId, op: Op, parts: Vec<(LoanId, Vec<Descriptor>)>) -> StageOrder {
        StageOrder { pool, op, copy: self.copy, parts }
    }
}

/// The pieces of one chunk, in their slot.
struct Packed<'a> {
    paths: &'a [&'a StagedPath],
    pieces: &'a [Piece],
    slot: usize,
}

/// Each piece has an offset in each of these.
#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Local,
    Pool,
    Remote,
}

impl<'a> Packed<'a> {
    /// The descriptors of one step, for each pair of regions in turn.
    fn between(&self, near: End, far: End) -> Vec<(&'a StagedPath, Vec<Descriptor>)> {
        let descriptor = |&Piece { block, packed_at, .. }: &Piece| {
            let offsets = [block.local, self.slot * SLOT_BYTES + packed_at, block.remote];
            Descriptor {
                local: offsets[near as usize],
                remote: offsets[far as usize],
                len: block.len,
            }
        };
        // From pool to pool, the regions make no difference.
        let runs = self.pieces.chunk_by(|one, next| near == far || one.part == next.part);
        runs.map(|run| (self.paths[run[0].part], merged(run.iter().map(descriptor)))).collect()
    }
}
