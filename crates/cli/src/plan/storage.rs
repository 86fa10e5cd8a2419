//! The layout of a run whose target is storage. One rank holds both ends of every stream.

use super::layout::{BufferPlan, stride_of};
use super::{Area, End, Plan, RankPlan, Side, Stream};
use crate::settings::Workload;

impl Plan {
    /// Slices lie back to back in a file, so that they cover it.
    pub(super) fn on_storage(workload: &Workload, span: usize) -> Self {
        // Whole blocks keep every slice aligned for direct I/O.
        let unit = match workload.paging {
            Some(_) => workload.request_room(),
            None => workload.shapes().next().map_or(1, |first| first.block),
        };
        let span = span - span % unit;
        let (threads, devices) = (workload.num_threads, workload.sides.num_initiator_dev);
        let (files, stride) = (workload.storage.files(), stride_of(span));
        let end = |buffer, offset, in_storage| End { rank: 0, buffer, offset, in_storage };
        // A tier's requests find their own places.
        let area = Area::of(workload, span);
        let pitch = if area.is_some() { 0 } else { span };
        let stream = |id| Stream {
            id,
            thread: id % threads,
            initiator: end(id / threads, stride.saturating_mul(id % threads), false),
            target: end(devices + id % files, pitch.saturating_mul(id / files), true),
            span,
        };
        let buffer = |device| BufferPlan { device, size: stride.saturating_mul(threads) };
        let rank = RankPlan {
            index: 0,
            side: Side::Initiator,
            buffers: (0..devices).map(buffer).collect(),
            stores: match area {
                Some(area) => vec![area.file_bytes; area.first_files()],
                None => vec![span.saturating_mul(devices * threads / files); files],
            },
        };
        Self { ranks: vec![rank], streams: (0..devices * threads).map(stream).collect(), span }
    }
}
