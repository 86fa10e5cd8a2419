//! The plain copy that a row is compared with. The timed loop drives it like any lane.

use anyhow::Result;
use lanebench_engine::{Buffer, Descriptor, Op, PlainCopy};

use super::{Course, Job, Length, Tally, Watch, drive};
use crate::plan::Stream;
use crate::settings::{Layout, SegType, Workload};
use crate::worker::{Lane, Poster};
use crate::workload::{Requests, Ring, Walk};

pub(crate) struct Yardstick {
    ring: Ring,
    job: Job,
    copy: PlainCopy,
}

impl Yardstick {
    /// `None` where no plain copy stands for the stream's path.
    pub(crate) fn new(
        lane: &mut dyn Lane,
        local: &Buffer,
        stream: &Stream,
        workload: &Workload,
        row: &Walk,
    ) -> Result<Option<Self>> {
        let on_host = !workload.uses(SegType::Vram);
        // One driver call for each block would measure the calls, and not the hardware.
        let walk = if on_host && row.layout == Layout::Scattered {
            row.clone()
        } else {
            row.as_single_blocks()
        };
        let opposite = walk.opposite(stream.span);
        let job = Job::plain(workload.op_type, Requests::Walk(walk));
        let mut ring = Ring::new(&job.requests, stream);
        if let Some(copy) = lane.plain_copy()? {
            return Ok(Some(Self { ring, job, copy }));
        }

        // The target's buffer is out of reach, so each block goes half way round our own slice.
        let Some(opposite) = opposite.filter(|_| on_host) else { return Ok(None) };
        let start = stream.initiator.offset;
        ring.redirect(|local| start + opposite(local - start));
        Ok(Some(Self { ring, job, copy: PlainCopy::between(local, local)? }))
    }

    pub(crate) fn measure(
        &mut self,
        stream: usize,
        length: Length,
        watch: &Watch,
    ) -> Result<Tally> {
        let mut poster = Copier { copy: &mut self.copy, ring: &self.ring, op: self.job.op };
        let mut course = Course::plain(stream, length, &self.job, &self.ring);
        drive(&mut poster, &self.ring, &self.job, &mut course, watch)
    }
}

struct Copier<'a> {
    copy: &'a mut PlainCopy,
    ring: &'a Ring,
    op: Op,
}

impl Poster for Copier<'_> {
    fn prepare(&mut self, _slot: usize, _op: Op, _descriptors: &[Descriptor]) -> Result<()> {
        Ok(())
    }

    fn post(&mut self, slot: usize, _notification: Option<&[u8]>) -> Result<bool> {
        self.copy.copy(self.op, self.ring.request(slot))?;
        Ok(true)
    }

    fn poll(&mut self, _slot: usize) -> Result<bool> {
        Ok(true)
    }
}
