//! A stream's way through an offload tier. The timed loop sees a ring like any other, whose slots
//! go to another chunk with every post.

mod check;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
pub(crate) use check::fill;
use lanebench_engine::{Buffer, Descriptor, Op};

use crate::plan::{Slices, Stream, mix};
use crate::storage::Shelf;
use crate::worker::{Lane, Poster};
use crate::workload::{Cursor, Ring, Tier, Visit};

pub(crate) struct Tour {
    tier: Tier,
    stream: Stream,
    shelf: Arc<Shelf>,
    slices: Slices,
    /// The region of each local piece.
    local: Vec<Buffer>,
    /// As many requests as the ring has, if there are writes.
    sources: Vec<Descriptor>,
    cursor: Cursor,
    slots: Vec<Slot>,
    /// Of the request that is being built.
    blocks: Vec<Descriptor>,
    /// Where in the pattern the sources were painted from, and when. `None` while nothing is checked.
    painted: Option<(usize, Cursor)>,
    /// The first wrong read that was seen as it completed.
    wrong: Option<String>,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    visit: Option<Visit>,
    /// Whether that visit has yet to be posted.
    is_built: bool,
    /// What its place in memory has received since the painting.
    last_read: Option<Visit>,
}

impl Tour {
    pub(crate) fn new(
        tier: &Tier,
        stream: Stream,
        ring: &Ring,
        shelf: Arc<Shelf>,
        (slices, local): (Slices, Vec<Buffer>),
    ) -> Self {
        let mut sources =
            if tier.has(Op::Write) { tier.descriptors(&stream, Op::Write) } else { Vec::new() };
        sources.iter_mut().for_each(|block| block.local += stream.initiator.offset);
        Self {
            tier: tier.clone(),
            stream,
            shelf,
            slices,
            local,
            sources,
            cursor: Cursor::default(),
            slots: vec![Slot::default(); ring.len()],
            blocks: Vec::with_capacity(ring.request(0).len()),
            painted: None,
            wrong: None,
        }
    }

    pub(crate) fn through<'a>(&'a mut self, lane: &'a mut dyn Lane, ring: &'a Ring) -> impl Poster {
        Touring { tour: self, lane, ring }
    }

    /// A chunk's place in all the files together.
    fn position(&self, visit: Visit) -> usize {
        visit.file * self.tier.area.file_bytes + visit.offset
    }

    /// A write's source follows from its chunk, so no record of it is needed to check it.
    fn source_of(&self, visit: Visit) -> Range<usize> {
        let batch = self.sources.len() / self.slots.len();
        let start = mix(0, self.position(visit) as u64) as usize % self.slots.len() * batch;
        start..start + batch
    }
}

struct Touring<'a> {
    tour: &'a mut Tour,
    lane: &'a mut dyn Lane,
    ring: &'a Ring,
}

impl Touring<'_> {
    fn build(&mut self, slot: usize) -> Result<()> {
        let Self { tour, lane, ring } = self;
        let visit = tour.tier.next(tour.stream.id, &mut tour.cursor);
        if tour.tier.area.has_many_files() {
            lane.open_file(slot, tour.shelf.open(visit.file)?)?;
        }
        tour.blocks.clear();
        let blocks = match visit.op {
            Op::Read => ring.request(slot),
            Op::Write => &tour.sources[tour.source_of(visit)],
        };
        tour.blocks
            .extend(blocks.iter().map(|&it| Descriptor { remote: it.remote + visit.offset, ..it }));
        (tour.slots[slot].visit, tour.slots[slot].is_built) = (Some(visit), true);
        lane.prepare(slot, visit.op, &tour.blocks)
    }

    fn conclude(&mut self, slot: usize, is_complete: bool) -> Result<bool> {
        if is_complete {
            if self.tour.tier.area.has_many_files() {
                self.lane.close_file(slot)?;
            }
            if let Some(visit) = self.tour.slots[slot].visit.filter(|it| it.op == Op::Read) {
                self.tour.slots[slot].last_read = Some(visit);
                self.tour.glance(self.ring, slot, visit)?;
            }
        }
        Ok(is_complete)
    }
}

impl Poster for Touring<'_> {
    fn prepare(&mut self, slot: usize, _: Op, _: &[Descriptor]) -> Result<()> {
        self.build(slot)
    }

    fn post(&mut self, slot: usize, notification: Option<&[u8]>) -> Result<bool> {
        if !self.tour.slots[slot].is_built {
            self.build(slot)?;
        }
        self.tour.slots[slot].is_built = false;
        let is_complete = self.lane.post(slot, notification)?;
        self.conclude(slot, is_complete)
    }

    fn poll(&mut self, slot: usize) -> Result<bool> {
        let is_complete = self.lane.poll(slot)?;
        self.conclude(slot, is_complete)
    }

    fn rest(&mut self, at_most: Duration) -> Result<bool> {
        self.lane.rest(at_most)
    }

    fn reregister(&mut self) -> Result<()> {
        self.lane.reregister()
    }

    fn op_of(&self, slot: usize) -> Option<Op> {
        Some(self.tour.slots[slot].visit?.op)
    }
}
