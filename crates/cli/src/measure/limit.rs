//! The plain copy that a row is compared with. The timed loop drives it like any lane.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::Result;
use lanebench_engine::{Buffer, Descriptor, Op, PlainCopy};

use super::{Course, Job, Length, Tally, Watch, drive};
use crate::plan::{End, Piece, Run, Slices, Stream};
use crate::settings::{Layout, SegType, Shape, Workload};
use crate::worker::{Lane, Poster};
use crate::workload::{Requests, Ring, Walk};

pub(crate) struct Yardstick {
    ring: Ring,
    job: Job,
    copies: Copies,
}

enum Copies {
    Whole(PlainCopy),
    /// One for each pair of regions, and the request of each slot.
    Spread(Vec<PlainCopy>, Vec<Shares>),
}

/// A request's blocks, with the number of the copy that takes each run of them.
type Shares = Vec<(usize, Vec<Descriptor>)>;

impl Yardstick {
    /// `None` where no plain copy stands for the stream's path. `local` has the region of each piece.
    pub(crate) fn new(
        lane: &mut dyn Lane,
        local: &[Buffer],
        (stream, slices): (&Stream, &Slices),
        workload: &Workload,
        row: &Walk,
    ) -> Result<Option<Self>> {
        let (op, on_host) = (workload.op_type, !workload.uses(SegType::Vram));
        if let Some(spares) = slices.local.spare.as_ref().zip(slices.remote.spare.as_ref()) {
            let copy = lane.plain_copy(slices.local.pieces.len())?;
            return Ok(copy.map(|copy| Self::between_spares(copy, stream, spares, op, row)));
        }
        // One driver call for each block would measure the calls, and not the hardware.
        let walk = if on_host && (row.layout == Layout::Scattered || !slices.are_whole()) {
            row.clone()
        } else {
            row.as_single_blocks()
        };
        let opposite = walk.opposite(stream.span);
        let job = Job::plain(op, Requests::Walk(walk));
        let mut ring = Ring::new(&job.requests, stream);
        let mapped = (0..local.len()).map(|piece| lane.plain_copy(piece).transpose());
        if let Some(mut copies) = mapped.collect::<Option<Result<Vec<_>>>>().transpose()? {
            let copies = match copies.len() {
                1 => Copies::Whole(copies.remove(0)),
                _ => Copies::Spread(copies, spread(&ring, slices, |run| Ok(run.local))?),
            };
            return Ok(Some(Self { ring, job, copies }));
        }

        // The target's buffer is out of reach, so each block goes half way round our own slice.
        let Some(opposite) = opposite.filter(|_| on_host) else { return Ok(None) };
        let start = stream.initiator.offset;
        ring.redirect(|local| start + opposite(local - start));
        let copies = Copies::within(local, &ring, slices)?;
        Ok(Some(Self { ring, job, copies }))
    }

    fn between_spares(
        copy: PlainCopy,
        stream: &Stream,
        (local, remote): (&Piece, &Piece),
        op: Op,
        row: &Walk,
    ) -> Self {
        let (span, whole) = (local.bytes.len(), row.as_single_blocks());
        let shape = Shape::new(whole.shape.block.min(span), 1);
        let walk = Walk { shape, count: whole.count.min(span / shape.block), ..whole };
        let job = Job::plain(op, Requests::Walk(walk));
        let initiator = End { offset: local.offset, ..stream.initiator };
        let target = End { offset: remote.offset, ..stream.target };
        let ring = Ring::new(&job.requests, &Stream { initiator, target, span, ..*stream });
        Self { ring, job, copies: Copies::Whole(copy) }
    }

    pub(crate) fn measure(
        &mut self,
        stream: usize,
        length: Length,
        watch: &Watch,
    ) -> Result<Tally> {
        let mut poster = Copier { copies: &mut self.copies, ring: &self.ring, op: self.job.op };
        let mut course = Course::plain(stream, length, &self.job, &self.ring);
        drive(&mut poster, &self.ring, &self.job, &mut course, watch)
    }
}

impl Copies {
    /// For a ring whose blocks have both ends in the local slice.
    fn within(regions: &[Buffer], ring: &Ring, slices: &Slices) -> Result<Self> {
        if let [only] = regions {
            return Ok(Self::Whole(PlainCopy::between(only, only)?));
        }
        let own = Slices { local: slices.local.clone(), remote: slices.local.clone() };
        let (mut copies, mut numbers) = (Vec::new(), HashMap::new());
        let slots = spread(ring, &own, |run| match numbers.entry((run.local, run.remote)) {
            Entry::Occupied(known) => Ok(*known.get()),
            Entry::Vacant(new) => {
                copies.push(PlainCopy::between(&regions[run.local], &regions[run.remote])?);
                Ok(*new.insert(copies.len() - 1))
            }
        })?;
        Ok(Self::Spread(copies, slots))
    }
}

/// Adjacent blocks become one.
fn spread(
    ring: &Ring,
    slices: &Slices,
    mut number_of: impl FnMut(&Run) -> Result<usize>,
) -> Result<Vec<Shares>> {
    let mut numbered = |mut run: Run| {
        run.blocks.dedup_by(|next, last| {
            let follows =
                (last.local + last.len, last.remote + last.len) == (next.local, next.remote);
            last.len += if follows { next.len } else { 0 };
            follows
        });
        Ok((number_of(&run)?, run.blocks))
    };
    let request = |slot| slices.runs(ring.request(slot)).into_iter().map(&mut numbered).collect();
    (0..ring.len()).map(request).collect()
}

struct Copier<'a> {
    copies: &'a mut Copies,
    ring: &'a Ring,
    op: Op,
}

impl Poster for Copier<'_> {
    fn prepare(&mut self, _slot: usize, _op: Op, _descriptors: &[Descriptor]) -> Result<()> {
        Ok(())
    }

    fn post(&mut self, slot: usize, _notification: Option<&[u8]>) -> Result<bool> {
        match self.copies {
            Copies::Whole(copy) => copy.copy(self.op, self.ring.request(slot))?,
            Copies::Spread(copies, slots) => {
                for (number, blocks) in &slots[slot] {
                    copies[*number].copy(self.op, blocks)?;
                }
            }
        }
        Ok(true)
    }

    fn poll(&mut self, _slot: usize) -> Result<bool> {
        Ok(true)
    }
}
