//! The timed phase of a row, with the painting before it and the verification after it.

use std::time::{Duration, Instant};

use anyhow::Result;
use lanebench_engine::Op;

use super::Bench;
use super::beside::Beside;
use super::figures::Basis;
use super::timeline::Timeline;
use crate::measure::{Length, Tally};
use crate::plan::mix;
use crate::rank::Phase;
use crate::result::{FileIo, Interval, Row};
use crate::settings::{Medium, REQUESTS_FOR_P99};
use crate::workload::Pace;

/// A long row is verified this often.
const LAP: Duration = Duration::from_secs(10);
/// The pause lets a queue drain, so one at a rate gets longer to build up.
const PACED_LAP: Duration = Duration::from_secs(60);
/// Verifying takes about as long as painting, and the two should take a twentieth of a row at most.
const PAINTINGS_PER_LAP: u32 = 40;

/// What there is to tell before a row is complete.
pub(crate) enum News<'a> {
    /// A rate that `--rate max` is about to try.
    Trying(f64),
    /// One has ended. The call makes a row of all that has been measured so far.
    Interval(&'a Interval, &'a dyn Fn() -> Result<Option<Row>>),
    /// All that had been measured, just before an error.
    CutShort(&'a Row),
}

pub(crate) type Listener<'a> = &'a mut dyn FnMut(News) -> Result<()>;

/// A row that has been loaded and warmed up. It may be timed more than once.
pub(super) struct Timing<'a> {
    pub(super) basis: Basis<'a>,
    /// Of the next painting.
    pub(super) seed: u64,
    /// Follows the warm-up as closely as the check allows, in one piece.
    pub(super) as_nixlbench: bool,
    /// What was wrong with the notifications of the warm-up.
    pub(super) fault: Option<String>,
    pub(super) beside: Option<Beside>,
}

/// One timing, while it goes on.
struct Progress {
    rate: Option<f64>,
    timeline: Timeline,
    /// How many intervals the listener knows of.
    told: usize,
    verified_seconds: f64,
    storage: Option<FileIo>,
}

impl Timing<'_> {
    /// A failed verification is a row that says so, and no error.
    pub(super) fn run(
        &mut self,
        bench: &mut Bench,
        rate: Option<f64>,
        listener: Listener,
    ) -> Result<(Row, Vec<Tally>)> {
        let timeline = Timeline::new(bench.streams.len(), self.basis.workload.load.interval);
        let mut progress =
            Progress { rate, timeline, told: 0, verified_seconds: 0.0, storage: None };
        match self.laps(bench, &mut progress, listener) {
            Ok(failure) => {
                let tallies = progress.timeline.tallies();
                let mut row = progress.complete(self.basis.row(bench, &tallies, failure)?);
                row.service.beside_compute = self.beside.as_mut().and_then(Beside::take);
                Ok((row, tallies))
            }
            Err(error) => {
                if let Ok(Some(row)) = progress.so_far(&self.basis, bench) {
                    // The first error is the one to tell.
                    let _ = listener(News::CutShort(&row));
                }
                Err(error)
            }
        }
    }

    /// Returns what verification found.
    fn laps(
        &mut self,
        bench: &mut Bench,
        progress: &mut Progress,
        listener: Listener,
    ) -> Result<Option<String>> {
        let workload = self.basis.workload;
        let mut left = if workload.num_iter.is_some() { Duration::ZERO } else { workload.duration };
        let mut seed = workload.seed;
        loop {
            let began = Instant::now();
            if workload.check_consistency || !self.as_nixlbench {
                // New bytes and fresh poison: nothing that came before can satisfy the check.
                bench.paint(self.seed)?;
                self.seed = mix(self.seed, 0);
            }
            let time = self.lap_time(left, began.elapsed(), progress.rate);
            let arrivals = workload.load.arrivals;
            let pace = progress.rate.map(|per_second| Pace { per_second, arrivals, seed });
            let phase = Phase {
                length: Length {
                    requests: workload.num_iter.unwrap_or(0),
                    time,
                    tour: Duration::ZERO,
                },
                each_at_least: pace.is_none().into(),
                yardstick: false,
                pace,
                tick: (!self.as_nixlbench).then(|| progress.timeline.tick()),
            };
            self.beside.iter().try_for_each(|beside| beside.start(bench))?;
            let rests = bench.drive_in_parts(phase, &mut |bench, part| {
                progress.timeline.add(part);
                progress.tell(&self.basis, bench, listener)
            })?;
            let tallies = progress.timeline.end_lap(rests);
            self.beside.iter_mut().try_for_each(|beside| beside.stop(bench, &tallies))?;
            progress.tell(&self.basis, bench, listener)?;

            let mut failure = self.fault.take().or(bench.settle(&tallies)?);
            if workload.check_consistency && failure.is_none() {
                failure = bench.verify(workload.op_type, &tallies)?;
                progress.verified_seconds = progress.timeline.earlier_seconds();
            }
            if workload.medium() == Some(Medium::Files) {
                let reads = tallies.iter().filter_map(|it| it.towards(Op::Read, workload.op_type));
                let io = bench.file_io(reads.map(|tally| tally.bytes).sum())?;
                progress.storage = Some(progress.storage.map_or(io, |earlier| earlier.and(io)));
            }
            (left, seed) = (left - time, mix(seed, 0));
            if failure.is_some() || left.is_zero() {
                return Ok(failure);
            }
        }
    }

    /// How much of the time that is `left` comes before the next verification.
    fn lap_time(&self, left: Duration, painting: Duration, rate: Option<f64>) -> Duration {
        let workload = self.basis.workload;
        let paced = |rate| PACED_LAP.max(Duration::from_secs_f64(REQUESTS_FOR_P99 as f64 / rate));
        let mut lap = rate.map_or(LAP, paced).max(painting * PAINTINGS_PER_LAP);
        if let Some(interval) = workload.load.interval {
            lap = interval * lap.as_nanos().div_ceil(interval.as_nanos()) as u32;
        }
        let is_last = self.as_nixlbench || !workload.check_consistency || left < lap.mul_f64(1.5);
        if is_last { left } else { lap }
    }
}

impl Progress {
    fn complete(&self, mut row: Row) -> Row {
        row.storage = self.storage;
        row.service.rate_per_s = self.rate;
        row.service.intervals = self.timeline.intervals().into();
        row
    }

    /// `None` until a request has completed.
    fn so_far(&self, basis: &Basis, bench: &Bench) -> Result<Option<Row>> {
        let tallies = self.timeline.tallies();
        if tallies.iter().all(|tally| tally.requests == 0) {
            return Ok(None);
        }
        let mut row = Row { verified: None, ..self.complete(basis.row(bench, &tallies, None)?) };
        (row.service.cut_short, row.service.verified_seconds) = (true, Some(self.verified_seconds));
        Ok(Some(row))
    }

    /// Passes on the intervals that have ended since it last did.
    fn tell(&mut self, basis: &Basis, bench: &Bench, listener: Listener) -> Result<()> {
        let told = std::mem::replace(&mut self.told, self.timeline.intervals().len());
        let so_far = || self.so_far(basis, bench);
        self.timeline.intervals()[told..]
            .iter()
            .try_for_each(|it| listener(News::Interval(it, &so_far)))
    }
}
