//! Requests to an offload tier. Each moves one chunk, whose place follows from a count alone, so
//! nothing in memory grows with the storage.

use lanebench_engine::{Descriptor, Op};
use serde::{Deserialize, Serialize};

use super::Walk;
use crate::plan::{Area, Stream, mix};
use crate::settings::{Layout, Randomize, Shape, Workload};

/// 2^64 over the golden ratio. Its multiples fall evenly at every length, and never in a cycle.
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

/// The first units of a stream are only read and the others only written, so what a read must find
/// is always known.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Tier {
    /// Places in memory. In a mix, the first half receives and the second holds the sources.
    pub(super) walk: Walk,
    pub(crate) area: Area,
    read_share: f64,
    /// The seed of the chunks' order, unless they come in turn.
    shuffle: Option<u64>,
    /// Of one request.
    pub(crate) bytes: usize,
}

/// The requests that a stream has made so far.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cursor {
    pub(crate) reads: u64,
    pub(crate) writes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Visit {
    pub(crate) op: Op,
    pub(crate) file: usize,
    pub(crate) offset: usize,
}

impl Tier {
    /// `None` unless the run is on a tier.
    pub(super) fn of_row(workload: &Workload, shape: Shape, span: usize) -> Option<Self> {
        let (area, storage) = (Area::of(workload, span)?, &workload.storage);
        let walk = Walk::of_row(workload, shape, span);
        let count = walk.count.max(workload.pipeline_depth * storage.directions());
        let walk = Walk { count, randomize: (Randomize::None, 0), ..walk };
        let shuffle = match storage.randomize_location_mode {
            Randomize::None => (workload.layout == Layout::Scattered).then_some(workload.seed),
            _ => Some(storage.randomize_location_mode_seed),
        };
        let read_share = storage.read_share.unwrap_or((workload.op_type == Op::Read).into());
        Some(Self { bytes: walk.bytes(), walk, area, read_share, shuffle })
    }

    pub(crate) fn has(&self, op: Op) -> bool {
        if op == Op::Read { self.read_share > 0.0 } else { self.read_share < 1.0 }
    }

    /// In the ring.
    pub(super) fn slots(&self) -> usize {
        self.walk.count / (1 + usize::from(self.is_mixed()))
    }

    /// A request for each slot, from the places of one direction. Remote offsets count from the
    /// start of a chunk, which has its blocks back to back.
    pub(crate) fn descriptors(&self, stream: &Stream, op: Op) -> Vec<Descriptor> {
        let (mut all, count) =
            (self.walk.descriptors(stream), self.slots() * self.walk.shape.batch);
        if op == Op::Write {
            all.drain(..all.len() - count);
        }
        all.truncate(count);
        for request in all.chunks_mut(self.walk.shape.batch) {
            let mut end = 0;
            for block in request {
                (block.remote, end) = (end, end + block.len);
            }
        }
        all
    }

    /// The first of a stream's units for one direction, and their number.
    fn units(&self, stream: usize, op: Op) -> (usize, usize) {
        let all = self.area.units_of(stream);
        let least = |op| usize::from(self.has(op));
        let read = ((all as f64 * self.read_share) as usize).max(least(Op::Read));
        let read = read.min(all - least(Op::Write));
        if op == Op::Read { (0, read) } else { (read, all - read) }
    }

    /// How many a stream has for one direction.
    pub(crate) fn chunks(&self, stream: usize, op: Op) -> u64 {
        (self.units(stream, op).1 * (self.area.unit / self.bytes)) as u64
    }

    /// All that a stream can reach.
    pub(crate) fn bytes_of(&self, stream: usize) -> u64 {
        (self.chunks(stream, Op::Read) + self.chunks(stream, Op::Write)) * self.bytes as u64
    }

    pub(crate) fn is_mixed(&self) -> bool {
        self.has(Op::Read) && self.has(Op::Write)
    }

    /// A stream's request number `count` in one direction. It visits all chunks before any again.
    pub(crate) fn visit(&self, stream: usize, op: Op, count: u64) -> Visit {
        let chunks = self.chunks(stream, op);
        let shuffled = |seed| permute(count % chunks, chunks, mix(seed, stream as u64));
        let chunk = self.shuffle.map_or(count % chunks, shuffled) as usize;
        let in_a_unit = self.area.unit / self.bytes;
        let (file, offset) = self.area.place(stream, self.units(stream, op).0 + chunk / in_a_unit);
        Visit { op, file, offset: offset + chunk % in_a_unit * self.bytes }
    }

    pub(crate) fn next(&self, stream: usize, cursor: &mut Cursor) -> Visit {
        let draw = (cursor.reads + cursor.writes + stream as u64).wrapping_mul(GOLDEN);
        let (op, count) = match ((draw >> 11) as f64) < self.read_share * (1u64 << 53) as f64 {
            true => (Op::Read, &mut cursor.reads),
            false => (Op::Write, &mut cursor.writes),
        };
        *count += 1;
        self.visit(stream, op, *count - 1)
    }
}

/// Shuffles `0..count` without a table. Each step is one-to-one on numbers of so many bits, and a
/// result that is too large goes round again.
fn permute(mut index: u64, count: u64, seed: u64) -> u64 {
    let mask = count.next_power_of_two() - 1;
    let shift = mask.count_ones() / 2 + 1;
    loop {
        for round in 0..3 {
            index = index.wrapping_add(seed >> (round * 16)).wrapping_mul(GOLDEN) & mask;
            index ^= index >> shift;
        }
        if index < count {
            return index;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::plan::Plan;
    use crate::settings::Settings;

    fn tier(flags: &str) -> Tier {
        let workload = Settings::from_flags(&format!("--backend POSIX {flags}")).workload().clone();
        let first = workload.shapes().next().unwrap();
        Tier::of_row(&workload, first, Plan::new(&workload, None).span).unwrap()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..crate::plan::seeded() })]

        #[test]
        fn the_streams_visit_every_chunk_of_every_file_once(
            (threads, files) in prop::sample::select(&[(1, 1), (4, 2), (3, 3), (3, 7), (1, 12)]),
            units in 2..9usize,
            share in prop::sample::select(&["0", "1%", "70%", "99.9%", "1"]),
            layout in prop::sample::select(&["contiguous", "scattered"]),
        ) {
            let size = 20 * units * usize::max(threads, files);
            let tier = tier(&format!(
                "--start_block_size 10 --max_block_size 20 --num_threads {threads} --num_files \
                 {files} --storage_size {size} --read_share {share} --layout {layout}"
            ));
            let mut places = Vec::new();
            for (stream, op) in (0..threads).flat_map(|it| [(it, Op::Read), (it, Op::Write)]) {
                prop_assert_eq!(tier.chunks(stream, op) > 0, tier.has(op));
                let visits = (0..tier.chunks(stream, op)).map(|it| tier.visit(stream, op, it + 5));
                places.extend(visits.map(|visit| (visit.file, visit.offset)));
            }
            places.sort_unstable();
            let offsets = |file| (0..size / files).step_by(10).map(move |offset| (file, offset));
            prop_assert_eq!(places, Vec::from_iter((0..files).flat_map(offsets)));
        }
    }

    #[test]
    fn a_short_row_has_its_share_of_reads_from_all_over_a_vast_area() {
        let tier = tier("--block_size 4K --storage_size 64T --read_share 70% --layout scattered");
        let mut cursor = Cursor::default();
        let sixteenths = (0..200).map(|_| tier.next(0, &mut cursor).offset >> 42);
        assert_eq!(std::collections::BTreeSet::from_iter(sixteenths).len(), 16);
        assert!(cursor.reads.abs_diff(140) <= 2, "{cursor:?}");
    }
}
