//! A job as one rank holds it: the ring of each stream, and the bytes that those should move.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use lanebench_engine::Buffer;

use crate::measure::{Job, Pattern, Watch, first_wrong_byte, poison, verify};
use crate::plan::{End, Stream};
use crate::workload::Ring;

pub(super) struct Loaded {
    pub(super) job: Job,
    rank: usize,
    /// By stream id.
    rings: BTreeMap<usize, (Stream, Ring)>,
    /// What the sources were last painted from.
    seed: u64,
}

impl Loaded {
    /// `streams` are those that start or end at `rank`.
    pub(super) fn new(job: Job, rank: usize, streams: &[Stream]) -> Self {
        let ring = |stream: &Stream| (stream.id, (*stream, Ring::new(&job.requests, stream)));
        Self { rings: streams.iter().map(ring).collect(), job, rank, seed: 0 }
    }

    pub(super) fn ring(&self, stream: &Stream) -> &Ring {
        &self.rings[&stream.id].1
    }

    /// A stream's source and its destination, where they are this rank's.
    fn own_ends(&self, stream: &Stream) -> [Option<End>; 2] {
        let ends = self.job.op.source_and_destination(stream.initiator, stream.target);
        <[End; 2]>::from(ends).map(|end| (end.rank == self.rank).then_some(end))
    }

    /// Gives the sources new bytes, and poisons the destinations.
    pub(super) fn paint(&mut self, buffers: &[Buffer], seed: u64, watch: &Watch) -> Result<()> {
        self.seed = seed;
        for (stream, _) in self.rings.values() {
            let [source, destination] = self.own_ends(stream);
            if let Some(end) = source {
                Pattern::new(seed, stream).paint(
                    &buffers[end.buffer],
                    stream.guarded(end),
                    watch,
                )?;
            }
            if let Some(end) = destination {
                poison(&buffers[end.buffer], stream.guarded(end), watch)?;
            }
        }
        Ok(())
    }

    /// Describes the first wrong byte, given how many requests each stream has posted.
    pub(super) fn verify(
        &self,
        buffers: &[Buffer],
        sent: &[(usize, u64)],
        watch: &Watch,
    ) -> Result<Option<String>> {
        const FOREIGN: &str = "the stream's destination is not this rank's";
        for (id, posts) in sent {
            let (stream, ring) = self.rings.get(id).context(FOREIGN)?;
            let end = self.own_ends(stream)[1].context(FOREIGN)?;
            let (buffer, range) = (&buffers[end.buffer], stream.guarded(end));
            let (moved, pattern) = (ring.reached_by(*posts), Pattern::new(self.seed, stream));
            if let Some(wrong) = verify(buffer, range, self.job.op, moved, pattern, watch)? {
                let place = match end.in_storage {
                    true => "its storage".into(),
                    false => format!("its buffer on {}", buffer.location()),
                };
                return Ok(Some(format!("in {place}, {wrong}")));
            }
        }
        Ok(None)
    }

    /// Looks at the blocks of a write whose notification has just come.
    pub(super) fn inspect(
        &self,
        buffers: &[Buffer],
        id: usize,
        sequence: u64,
        watch: &Watch,
    ) -> Option<String> {
        let (stream, ring) = self.rings.get(&id)?;
        let buffer = &buffers[self.own_ends(stream)[1]?.buffer];
        let moved = ring.request((sequence % ring.len() as u64) as usize);
        first_wrong_byte(buffer, self.job.op, moved, Pattern::new(self.seed, stream), watch)
            .unwrap_or_else(|failure| Some(failure.to_string()))
    }
}
