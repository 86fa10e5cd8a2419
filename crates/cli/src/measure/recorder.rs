//! Counts a stream's requests as they complete.

use std::time::Duration;

use anyhow::Result;
use hdrhistogram::Histogram;
use lanebench_engine::Op;

use super::Tally;
use super::slices::Slices;
use super::tally::histogram;

/// Hands over what a phase has done at even times, so that it is known before the phase ends. The
/// phase then returns only the rest.
#[derive(Clone, Copy)]
pub(crate) struct Ticks<'a> {
    pub(crate) every: Duration,
    pub(crate) report: &'a dyn Fn(Tally),
}

pub(super) struct Recorder<'a> {
    /// Since the last tick.
    tally: Tally,
    latencies: Histogram<u64>,
    ring_bytes: u64,
    /// Of the whole phase.
    bytes: u64,
    slices: Slices,
    /// The time and the bytes at which the current slice began.
    slice_start: (u64, u64),
    slice_end: u64,
    ticks: Option<Ticks<'a>>,
    next_tick: u64,
    /// From then on, the rest belongs to the last part.
    ticks_end: u64,
    /// In a mix, those of the reads and of the writes.
    directions: Vec<Self>,
}

impl<'a> Recorder<'a> {
    pub(super) fn new(stream: usize, ring_bytes: u64, ticks: Option<Ticks<'a>>) -> Result<Self> {
        Ok(Self {
            tally: Tally { stream, ..Tally::default() },
            latencies: histogram()?,
            ring_bytes,
            bytes: 0,
            slices: Slices::with_room(),
            slice_start: (0, 0),
            slice_end: 0,
            ticks,
            next_tick: u64::MAX,
            ticks_end: u64::MAX,
            directions: Vec::new(),
        })
    }

    pub(super) fn splitting(mut self, is_mixed: bool) -> Result<Self> {
        let parts =
            (0..if is_mixed { 2 } else { 0 }).map(|_| Self::new(self.tally.stream, 0, None));
        self.directions = parts.collect::<Result<_>>()?;
        Ok(self)
    }

    /// What else counts a request. `op` is asked only in a mix.
    #[inline]
    pub(super) fn direction(&mut self, op: impl FnOnce() -> Option<Op>) -> Option<&mut Self> {
        let [reads, writes] = &mut self.directions[..] else { return None };
        Some(if op()? == Op::Read { reads } else { writes })
    }

    /// `deadline` is the start itself if the phase has none.
    pub(super) fn start(&mut self, time: u64, deadline: u64) {
        self.slice_start.0 = time;
        self.ticks_end = if deadline > time { deadline } else { u64::MAX };
        self.begin_part(time);
    }

    fn begin_part(&mut self, time: u64) {
        self.tally.started_at = time;
        let next = self.ticks.map(|ticks| time.saturating_add(ticks.every.as_nanos() as u64));
        self.next_tick = next.filter(|&next| next < self.ticks_end).unwrap_or(u64::MAX);
    }

    pub(super) fn next_tick(&self) -> u64 {
        self.next_tick
    }

    /// Is told the time before anything that happened then.
    #[inline]
    pub(super) fn advance_to(&mut self, time: u64) {
        while time > self.next_tick {
            self.tick();
        }
    }

    #[cold]
    fn tick(&mut self) {
        let part = self.end_part(self.next_tick);
        self.ticks.inspect(|ticks| (ticks.report)(part));
        self.begin_part(self.next_tick);
    }

    fn end_part(&mut self, ended_at: u64) -> Tally {
        let buckets = self.latencies.iter_recorded();
        let latencies = buckets.map(|it| (it.value_iterated_to(), it.count_at_value())).collect();
        self.latencies.reset();
        let next = Tally { stream: self.tally.stream, ..Tally::default() };
        let working_set = self.bytes.min(self.ring_bytes);
        let directions = self.directions.iter_mut().map(|part| part.end_part(ended_at)).collect();
        Tally {
            ended_at,
            latencies,
            working_set,
            directions,
            ..std::mem::replace(&mut self.tally, next)
        }
    }

    pub(super) fn add_preparation(&mut self, nanoseconds: u64) {
        self.tally.preparing_ns += nanoseconds;
    }

    #[inline]
    pub(super) fn add_request(&mut self, bytes: u64, since: u64, completed_at: u64) {
        let latency = completed_at - since;
        self.latencies.saturating_record(latency);
        self.tally.max_latency = self.tally.max_latency.max(latency);
        self.tally.requests += 1;
        self.tally.bytes += bytes;
        self.bytes += bytes;
        if completed_at >= self.slice_end {
            self.end_slice(completed_at);
        }
    }

    #[cold]
    fn end_slice(&mut self, time: u64) {
        let (began, bytes) = std::mem::replace(&mut self.slice_start, (time, self.bytes));
        self.slice_end = time + self.slices.push(time - began, self.bytes - bytes);
    }

    pub(super) fn finish(mut self, time: u64) -> Tally {
        self.advance_to(time);
        if self.bytes > self.slice_start.1 {
            self.end_slice(time);
        }
        let rest = self.end_part(time);
        Tally { slices: self.slices, ..rest }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;
    use crate::measure::{interval, latency};
    use crate::result::Latency;

    /// Requests of one byte that follow each other without a gap.
    fn record(start: u64, latencies: impl IntoIterator<Item = u64>, ticks: Option<Ticks>) -> Tally {
        let mut recorder = Recorder::new(0, 5, ticks).unwrap();
        recorder.start(start, start);
        let end = latencies.into_iter().fold(start, |time, latency| {
            recorder.advance_to(time + latency);
            recorder.add_request(1, time, time + latency);
            time + latency
        });
        recorder.finish(end)
    }

    #[test]
    fn absurd_counts_do_not_overflow() {
        let mut absurd = record(0, [1000, 900_000], None);
        absurd.latencies.values_mut().for_each(|count| *count = u64::MAX);
        absurd.absorb(absurd.clone());
        assert!((1.0..1.01).contains(&latency(&[absurd]).unwrap().p50));
    }

    #[test]
    fn percentiles_pool_all_streams_and_the_interval_spans_them() {
        let tallies = [
            record(5_000, (1..=500).map(|us| us * 1000), None),
            record(0, (501..=1000).map(|us| us * 1000), None),
        ];
        let Latency { p50, p99, max } = latency(&tallies).unwrap();
        assert!((500.0..505.0).contains(&p50) && (990.0..=1000.0).contains(&p99), "{p50} {p99}");
        assert_eq!(max, 1000.0);
        assert_eq!(interval(&[record(100, [400], None), record(300, [700], None)]), 900e-9);
    }

    #[test]
    fn spread_weighs_each_speed_by_how_long_it_lasted_and_needs_enough_requests() {
        let spread = |parts: &[(u64, usize)]| {
            let latencies = parts.iter().flat_map(|&(latency, count)| vec![latency; count]);
            record(0, latencies, None).spread()
        };
        assert!(spread(&[(100, 1000)]).unwrap() < 1e-9 && spread(&[(100, 8)]).unwrap() < 1e-9);
        for (parts, expected) in [
            (&[(100, 2000), (200, 1000)][..], 1.0 / 3.0),
            // Twenty times slower for the last third, in which hardly a request completes.
            (&[(100, 2048), (2000, 51)], 0.655),
            (&[(100, 2500), (300_000, 1), (100, 2500)], 0.775),
        ] {
            let found = spread(parts).unwrap();
            assert!((found / expected - 1.0).abs() < 0.15, "{parts:?}: {found}");
        }
        assert_eq!(spread(&[(100, 7)]), None);
    }

    #[test]
    fn ticks_cut_a_phase_into_parts_that_add_up_to_it() {
        let (parts, latencies) = (RefCell::new(Vec::new()), [40, 40, 40, 250, 10, 30]);
        let report = |part| parts.borrow_mut().push(part);
        let ticks = Ticks { every: Duration::from_nanos(100), report: &report };
        let rest = record(0, latencies, Some(ticks));
        let mut parts = parts.into_inner();
        parts.push(rest);
        let seen = Vec::from_iter(parts.iter().map(|part| (part.ended_at, part.bytes)));
        assert_eq!(seen, [(100, 2), (200, 1), (300, 0), (400, 2), (410, 1)]);

        let mut whole = parts.remove(0);
        parts.into_iter().for_each(|part| whole.absorb(part));
        assert_eq!(format!("{whole:?}"), format!("{:?}", record(0, latencies, None)));
    }
}
