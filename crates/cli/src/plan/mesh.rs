//! The layout of a run in which any rank may post to any other.

use super::layout::{BufferPlan, GUARD_BYTES, stride_of};
use super::{End, Plan, RankPlan, Side, Stream};
use crate::settings::{Cell, WorkerType, Workload};

impl Plan {
    /// Each rank has one buffer, with a slice for each stream that starts or ends there.
    pub(super) fn of_mesh(workload: &Workload, span: usize) -> Self {
        let (sides, count) = (&workload.sides, workload.sides.ranks());
        let rank = |index: usize| {
            let (side, device) = match index.checked_sub(sides.num_initiator_dev) {
                Some(device) => (Side::Target, device),
                None => (Side::Initiator, index),
            };
            RankPlan {
                index,
                side,
                buffers: vec![BufferPlan { device, size: 0 }],
                stores: Vec::new(),
            }
        };
        let mut plan = Self { ranks: (0..count).map(rank).collect(), streams: Vec::new(), span };
        let others =
            |from| (0..count).filter(move |&to| to != from).map(move |to| (from, to, span));
        let everyone = (0..count).filter(|_| sides.cells.is_empty()).flat_map(others);
        for Cell { from, to, bytes } in everyone.map(Cell::from).chain(sides.cells.iter().copied())
        {
            (0..workload.num_threads).for_each(|thread| plan.join([from, to], thread, bytes));
        }
        // A rank without traffic has a buffer too, and those of NVSHMEM are all of one size.
        let is_symmetric = workload.transport.worker_type == WorkerType::Nvshmem;
        let largest = plan.ranks.iter().map(|rank| rank.buffers[0].size).max();
        let least = largest.filter(|_| is_symmetric).unwrap_or(GUARD_BYTES);
        for rank in &mut plan.ranks {
            rank.buffers[0].size = rank.buffers[0].size.max(least);
        }
        plan
    }

    fn join(&mut self, ranks: [usize; 2], thread: usize, span: usize) {
        let [initiator, target] = ranks.map(|rank| {
            let size = &mut self.ranks[rank].buffers[0].size;
            let offset = std::mem::replace(size, size.saturating_add(stride_of(span)));
            End { rank, buffer: 0, offset, in_storage: false }
        });
        self.streams.push(Stream { id: self.streams.len(), thread, initiator, target, span });
    }
}
