//! The layout of a run in which any rank may post to any other.

use super::layout::{BufferPlan, stride_of};
use super::{End, Plan, RankPlan, Side, Stream};
use crate::settings::Workload;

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
        for from in 0..count {
            for to in (0..count).filter(|&to| to != from) {
                (0..workload.num_threads).for_each(|thread| plan.join([from, to], thread, span));
            }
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
