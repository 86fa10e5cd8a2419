//! Where the bytes of a slice lie when a buffer is many allocations.
//!
//! Rings count offsets as if a buffer were one. Each slice is cut into pieces at the same places,
//! and a region holds one piece of every slice, with a guard after each.

use std::ops::Range;

use lanebench_engine::Descriptor;

use super::layout::{End, GUARD_BYTES, RankPlan, Stream, stride_of};
use crate::settings::{SegType, WorkerType, Workload};

/// No cache holds this much, and a longer copy is no faster.
const MAX_SPARE: usize = 1 << 30;

/// The same for all ranks.
pub(crate) struct Regions {
    /// Within a slice.
    pieces: Vec<Range<usize>>,
    span: usize,
    /// The length of a last piece that no request names. A GPU's limit is one contiguous copy,
    /// for which the others are too short.
    spare: Option<usize>,
}

/// One end of a stream.
#[derive(Clone, Debug)]
pub(crate) struct Slice {
    /// In the order of their bytes. There is at least one.
    pub(crate) pieces: Vec<Piece>,
    /// Its `bytes` count from the start of the slice.
    pub(crate) spare: Option<Piece>,
}

#[derive(Clone, Debug)]
pub(crate) struct Piece {
    /// Among all that its rank has allocated, followed by the stores.
    pub(crate) region: usize,
    /// As rings count them.
    pub(crate) bytes: Range<usize>,
    /// Where they start in the region.
    pub(crate) offset: usize,
    guard: usize,
}

/// Both ends of a stream.
#[derive(Clone, Debug)]
pub(crate) struct Slices {
    pub(crate) local: Slice,
    pub(crate) remote: Slice,
}

/// The parts of a slice of `span` bytes that belong to tensors, each of which takes its room for
/// every request.
pub(crate) fn tensors(rooms: &[usize], span: usize) -> Vec<Range<usize>> {
    let (requests, mut end) = (span / rooms.iter().sum::<usize>(), 0);
    let tensor = |room: &usize| {
        let start = end;
        end += room * requests;
        start..end
    };
    rooms.iter().map(tensor).collect()
}

impl Regions {
    pub(crate) fn new(workload: &Workload, span: usize) -> Self {
        let (count, tensors) = (workload.regions(), tensors(&workload.rooms(), span));
        let start = |at: usize| tensors.get(at * tensors.len() / count).map_or(span, |it| it.start);
        let has_limit =
            workload.medium().is_none() && workload.transport.worker_type != WorkerType::Nixl;
        let needs_spare = count > 1 && has_limit && workload.uses(SegType::Vram);
        Self {
            pieces: (0..count).map(|at| start(at)..start(at + 1)).collect(),
            span,
            spare: needs_spare.then_some(span.min(MAX_SPARE)),
        }
    }

    /// The regions of a buffer that would take `size` bytes as one allocation.
    pub(crate) fn sizes(&self, size: usize) -> Vec<usize> {
        if self.pieces.len() == 1 {
            return vec![size];
        }
        let slices = size.div_ceil(stride_of(self.span));
        let lengths = self.pieces.iter().map(Range::len).chain(self.spare);
        lengths.map(|len| stride_of(len).saturating_mul(slices)).collect()
    }

    /// What a rank allocates in all.
    pub(crate) fn bytes(&self, rank: &RankPlan) -> u64 {
        let sizes = rank.buffers.iter().flat_map(|buffer| self.sizes(buffer.size));
        sizes.map(|size| size as u64).fold(0, u64::saturating_add)
    }

    /// `buffers` is how many come before the stores.
    pub(crate) fn slices(&self, stream: &Stream, buffers: usize) -> Slices {
        let slice = |end| self.slice(stream, end, buffers);
        Slices { local: slice(stream.initiator), remote: slice(stream.target) }
    }

    fn slice(&self, stream: &Stream, end: End, buffers: usize) -> Slice {
        let each = self.pieces.len() + usize::from(self.spare.is_some());
        let in_ring = |bytes: &Range<usize>| end.offset + bytes.start..end.offset + bytes.end;
        if end.in_storage || each == 1 {
            let whole = Piece {
                region: end.buffer + buffers * (each - 1),
                bytes: in_ring(&(0..stream.span)),
                offset: end.offset,
                guard: if end.in_storage { 0 } else { GUARD_BYTES },
            };
            return Slice { pieces: vec![whole], spare: None };
        }
        let piece = |at: usize, bytes: Range<usize>| Piece {
            region: end.buffer * each + at,
            offset: end.offset / stride_of(self.span) * stride_of(bytes.len()),
            bytes,
            guard: GUARD_BYTES,
        };
        Slice {
            pieces: self.pieces.iter().enumerate().map(|(at, it)| piece(at, in_ring(it))).collect(),
            spare: self.spare.map(|len| piece(self.pieces.len(), 0..len)),
        }
    }
}

impl Piece {
    /// Its part of the region, with the guard. Storage has none.
    pub(crate) fn guarded(&self) -> Range<usize> {
        self.offset..self.offset + self.bytes.len() + self.guard
    }
}

impl Slice {
    /// Its pieces, and then the spare one.
    pub(crate) fn all(&self) -> impl Iterator<Item = &Piece> {
        self.pieces.iter().chain(&self.spare)
    }

    /// The number of the piece that holds an offset of a ring, the offset within its region, and
    /// how many bytes it has from there. What overruns the last piece lands on its guard.
    #[inline]
    pub(crate) fn locate(&self, offset: usize) -> (usize, usize, usize) {
        let last = self.pieces.len() - 1;
        let at = self.pieces[..last].partition_point(|piece| piece.bytes.end <= offset);
        let piece = &self.pieces[at];
        let left = if at == last { usize::MAX } else { piece.bytes.end - offset };
        (at, offset - piece.bytes.start + piece.offset, left)
    }

    /// The same bytes where they lie at the offsets of a ring, as a pattern or a mirror has them.
    pub(crate) fn uncut(&self) -> Self {
        let first = &self.pieces[0];
        let bytes = first.bytes.start..self.pieces[self.pieces.len() - 1].bytes.end;
        Self { pieces: vec![Piece { offset: bytes.start, bytes, ..*first }], spare: None }
    }
}

/// Blocks between one local and one remote piece, by their numbers, with offsets in their regions.
pub(crate) struct Run {
    pub(crate) local: usize,
    pub(crate) remote: usize,
    pub(crate) blocks: Vec<Descriptor>,
}

impl Slices {
    /// Whether the offsets of rings are those in the regions.
    pub(crate) fn are_whole(&self) -> bool {
        self.local.pieces.len() == 1 && self.remote.pieces.len() == 1
    }

    /// Each block with the numbers of its two pieces and its offsets in their regions. One that
    /// leaves a piece comes in parts, and an empty one not at all.
    pub(crate) fn placed(
        &self,
        blocks: &[Descriptor],
    ) -> impl Iterator<Item = (usize, usize, Descriptor)> {
        blocks.iter().flat_map(move |block| {
            let mut done = 0;
            std::iter::from_fn(move || {
                let rest = Some(block.len - done).filter(|&rest| rest > 0)?;
                let (near, local, near_left) = self.local.locate(block.local + done);
                let (far, remote, far_left) = self.remote.locate(block.remote + done);
                let len = rest.min(near_left).min(far_left);
                done += len;
                Some((near, far, Descriptor { local, remote, len }))
            })
        })
    }

    /// The same, with those together that follow each other between two pieces.
    pub(crate) fn runs(&self, blocks: &[Descriptor]) -> Vec<Run> {
        let mut runs = Vec::<Run>::new();
        self.placed(blocks).for_each(|(local, remote, block)| match runs.last_mut() {
            Some(run) if (run.local, run.remote) == (local, remote) => run.blocks.push(block),
            _ => runs.push(Run { local, remote, blocks: vec![block] }),
        });
        runs
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;

    use super::*;
    use crate::plan::Plan;
    use crate::settings::Settings;
    use crate::workload::{Requests, Ring, Walk};

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, ..crate::plan::seeded() })]

        #[test]
        fn every_request_spans_the_regions_and_no_pieces_overlap(
            (block, count, extra, threads) in (1..3000usize, 1..7usize, 0..9usize, 1..4usize),
            layout in prop::sample::select(&["contiguous", "scattered"]),
            sides in prop::sample::select(&[
                "", "--target_seg_type VRAM", "--scheme manytoone --num_initiator_dev 2 --mode MG",
            ]),
        ) {
            let batch = count + extra;
            let settings = Settings::from_flags(&format!(
                "--regions {count} --start_block_size {block} --max_block_size {} --layout {layout} \
                 --start_batch_size {batch} --max_batch_size {} --num_threads {threads} \
                 --total_buffer_size {} {sides}",
                2 * block, 2 * batch, 19 * block * batch * threads
            ));
            let (workload, mut taken) = (settings.workload(), HashMap::new());
            let plan = Plan::new(workload, None);
            let regions = Regions::new(workload, plan.span);
            for stream in &plan.streams {
                let slices = regions.slices(stream, 0);
                for (end, slice) in [(stream.initiator, &slices.local), (stream.target, &slices.remote)] {
                    let buffers = plan.ranks[end.rank].buffers.iter();
                    let sizes = Vec::from_iter(buffers.flat_map(|it| regions.sizes(it.size)));
                    for piece in slice.all() {
                        let bytes = piece.guarded();
                        let free_from = taken.insert((end.rank, piece.region), bytes.end);
                        prop_assert!(free_from.unwrap_or(0) <= bytes.start && bytes.end <= sizes[piece.region]);
                    }
                }
                for shape in workload.shapes() {
                    let walk = Walk::of_row(workload, shape, plan.span);
                    prop_assert!(walk.fits(plan.span));
                    let ring = Ring::new(&Requests::Walk(walk), stream);
                    let runs = slices.runs(ring.request(ring.len() - 1));
                    let found = runs.iter().map(|run| (run.local, run.remote, run.blocks.len()));
                    let shares = shape.shares(count).enumerate().map(|(at, share)| (at, at, share));
                    prop_assert!(found.eq(shares));
                }
            }
        }
    }
}
