//! A job as one rank holds it: the ring of each stream, and the bytes that those should move.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::{Context, Result};
use lanebench_engine::{Buffer, Descriptor, Op};

use crate::measure::{Job, Pattern, Watch, first_wrong_byte, poison, verify};
use crate::plan::{Piece, Slice, Slices, Stream};
use crate::workload::Ring;

pub(super) struct Loaded {
    pub(super) job: Job,
    rank: usize,
    /// By stream id.
    rings: BTreeMap<usize, (Stream, Slices, Ring)>,
    /// What the sources were last painted from, perhaps for an earlier job.
    pub(super) seed: u64,
}

impl Loaded {
    /// `streams` are those of the job that start or end at `rank`.
    pub(super) fn new(
        job: Job,
        rank: usize,
        seed: u64,
        streams: impl Iterator<Item = (Stream, Slices)>,
    ) -> Self {
        let ring = |(stream, slices): (Stream, _)| {
            (stream.id, (stream, slices, Ring::new(&job.requests, &stream)))
        };
        Self { rings: streams.map(ring).collect(), job, rank, seed }
    }

    pub(super) fn involves(&self, stream: &Stream) -> bool {
        self.rings.contains_key(&stream.id)
    }

    pub(super) fn ring(&self, stream: &Stream) -> &Ring {
        &self.rings[&stream.id].2
    }

    /// A stream's source and its destination, where they are this rank's.
    fn own_ends<'a>(&self, stream: &Stream, slices: &'a Slices) -> [Option<&'a Slice>; 2] {
        let (local, remote) = ((stream.initiator, &slices.local), (stream.target, &slices.remote));
        let ends = <[_; 2]>::from(self.job.op.source_and_destination(local, remote));
        ends.map(|(end, slice)| (end.rank == self.rank).then_some(slice))
    }

    /// Gives the sources new bytes, and poisons the destinations.
    pub(super) fn paint(&mut self, regions: &[Buffer], seed: u64, watch: &Watch) -> Result<()> {
        self.seed = seed;
        for (stream, slices, _) in self.rings.values() {
            let [source, destination] = self.own_ends(stream, slices);
            let pattern = Pattern::new(seed, stream);
            for piece in source.iter().flat_map(|slice| &slice.pieces) {
                pattern.paint(piece.bytes.start, &regions[piece.region], piece.guarded(), watch)?;
            }
            for piece in destination.iter().flat_map(|slice| &slice.pieces) {
                poison(&regions[piece.region], piece.guarded(), watch)?;
            }
        }
        Ok(())
    }

    /// Describes the first wrong byte, given how many requests each stream has posted.
    pub(super) fn verify(
        &self,
        regions: &[Buffer],
        sent: &[(usize, u64)],
        watch: &Watch,
    ) -> Result<Option<String>> {
        const FOREIGN: &str = "the stream's destination is not this rank's";
        let op = self.job.op;
        for (id, posts) in sent {
            let (stream, slices, ring) = self.rings.get(id).context(FOREIGN)?;
            let pieces = self.own_ends(stream, slices)[1].context(FOREIGN)?.pieces.len();
            let pattern = Pattern::new(self.seed, stream);
            for (at, (piece, moved)) in arrivals(slices, op, ring.reached_by(*posts)).enumerate() {
                let region = &regions[piece.region];
                if let Some(wrong) = verify(region, piece.guarded(), op, &moved, pattern, watch)? {
                    let place = match pieces {
                        _ if op == Op::Write && stream.target.in_storage => "its storage".into(),
                        1 => format!("its buffer on {}", region.location()),
                        _ => format!("its region {at} on {}", region.location()),
                    };
                    return Ok(Some(format!("in {place}, {wrong}")));
                }
            }
        }
        Ok(None)
    }

    /// Looks at the blocks of a write whose notification has just come.
    pub(super) fn inspect(
        &self,
        regions: &[Buffer],
        id: usize,
        sequence: u64,
        watch: &Watch,
    ) -> Option<String> {
        let (stream, slices, ring) = self.rings.get(&id)?;
        self.own_ends(stream, slices)[1]?;
        let (op, pattern) = (self.job.op, Pattern::new(self.seed, stream));
        let request = ring.request((sequence % ring.len() as u64) as usize);
        arrivals(slices, op, request).rev().find_map(|(piece, moved)| {
            first_wrong_byte(&regions[piece.region], op, &moved, pattern, watch)
                .unwrap_or_else(|failure| Some(failure.to_string()))
        })
    }
}

/// Each piece of the destination with the blocks that land in it. They have their offsets in its
/// region there, and at the source those of the pattern.
fn arrivals<'a>(
    slices: &'a Slices,
    op: Op,
    moved: &'a [Descriptor],
) -> impl DoubleEndedIterator<Item = (&'a Piece, Cow<'a, [Descriptor]>)> {
    let pieces = &op.source_and_destination(&slices.local, &slices.remote).1.pieces;
    let mut lists = vec![Cow::Borrowed(&moved[..0]); pieces.len()];
    if let [only] = &mut lists[..] {
        *only = Cow::Borrowed(moved);
    } else {
        let mut seen = slices.clone();
        let source = op.source_and_destination(&mut seen.local, &mut seen.remote).0;
        *source = source.uncut();
        for (near, far, block) in seen.placed(moved) {
            lists[op.source_and_destination(near, far).1].to_mut().push(block);
        }
    }
    pieces.iter().zip(lists)
}
