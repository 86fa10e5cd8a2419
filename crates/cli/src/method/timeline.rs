//! Puts a row together from the parts in which its streams tell of it.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::measure::{Tally, interval};
use crate::result::Interval;

/// About the most of a row that is lost when the run ends within it.
const TICK: Duration = Duration::from_millis(250);
/// With more, ticks get rarer, so that the supervisor keeps up with them.
const STREAMS_PER_TICK: usize = 256;

/// A long row is timed in laps, between which it is verified and its clock stands still.
pub(super) struct Timeline {
    /// By stream, of the laps that have ended.
    earlier: BTreeMap<usize, Tally>,
    /// By stream, with how many parts each is made of.
    lap: BTreeMap<usize, (Tally, u32)>,
    streams: usize,
    tick: Duration,
    series: Option<Series>,
}

struct Series {
    length: Duration,
    ticks_per_interval: u32,
    closed: Vec<Interval>,
    /// Those that follow, with how many streams have got to their end.
    open: VecDeque<(Interval, usize)>,
    /// How many of the closed ones belong to this lap.
    in_lap: u32,
    lap_start_s: f64,
}

impl Timeline {
    pub(super) fn new(streams: usize, interval: Option<Duration>) -> Self {
        let longest = TICK * streams.div_ceil(STREAMS_PER_TICK) as u32;
        let series = interval.map(|length| Series {
            length,
            ticks_per_interval: length.as_nanos().div_ceil(longest.as_nanos()) as u32,
            closed: Vec::new(),
            open: VecDeque::new(),
            in_lap: 0,
            lap_start_s: 0.0,
        });
        // Rounded up, or a lap of whole intervals would end in a sliver of one.
        let tick = series.as_ref().map_or(longest, |it| {
            Duration::from_nanos(it.length.as_nanos().div_ceil(it.ticks_per_interval.into()) as u64)
        });
        Self { earlier: BTreeMap::new(), lap: BTreeMap::new(), streams, tick, series }
    }

    pub(super) fn tick(&self) -> Duration {
        self.tick
    }

    /// Those that are complete.
    pub(super) fn intervals(&self) -> &[Interval] {
        self.series.as_ref().map_or(&[], |series| &series.closed)
    }

    /// Takes what a stream did up to its next tick.
    pub(super) fn add(&mut self, part: Tally) {
        let ticks = self.count(part);
        let Some(series) = &mut self.series else { return };
        if ticks.is_multiple_of(series.ticks_per_interval) {
            series.open_at(ticks - 1).1 += 1;
        }
        while series.open.front().is_some_and(|&(_, streams)| streams == self.streams) {
            series.close_first(series.length.as_secs_f64());
        }
    }

    /// Returns how many parts the stream now has in this lap.
    fn count(&mut self, part: Tally) -> u32 {
        let start = || (Tally::starting_with(&part), 0);
        let (whole, parts) = self.lap.entry(part.stream).or_insert_with(start);
        if let Some(series) = &mut self.series {
            let (interval, _) = series.open_at(*parts);
            interval.bytes = interval.bytes.saturating_add(part.bytes);
            interval.requests = interval.requests.saturating_add(part.requests);
            let slowest = (part.requests > 0).then(|| part.max_latency as f64 / 1e3);
            interval.max_latency_us =
                slowest.into_iter().chain(interval.max_latency_us).reduce(f64::max);
        }
        whole.absorb(part);
        *parts += 1;
        *parts
    }

    /// Takes what each stream did after its last tick, and returns the tallies of the lap.
    pub(super) fn end_lap(&mut self, rests: Vec<Tally>) -> Vec<Tally> {
        for rest in rests {
            self.count(rest);
        }
        self.earlier = self.tallies().into_iter().map(|tally| (tally.stream, tally)).collect();
        let lap =
            Vec::from_iter(std::mem::take(&mut self.lap).into_values().map(|(tally, _)| tally));
        if let Some(series) = &mut self.series {
            series.end_lap(interval(&lap));
        }
        lap
    }

    /// Of all laps so far, as if each had followed the last at once. Empty until every stream has
    /// been heard from.
    pub(super) fn tallies(&self) -> Vec<Tally> {
        let start = self.lap.values().map(|(tally, _)| tally.started_at).min();
        let end = self.earlier.values().map(|tally| tally.ended_at).max();
        let pause = start.zip(end).map_or(0, |(start, end)| start.saturating_sub(end));
        let mut all = self.earlier.clone();
        for (&stream, (tally, _)) in &self.lap {
            let whole = all.entry(stream).or_insert_with(|| Tally::starting_with(tally));
            whole.absorb(tally.clone());
            whole.ended_at = whole.ended_at.saturating_sub(pause);
        }
        if all.len() == self.streams { all.into_values().collect() } else { Vec::new() }
    }

    /// Of the laps that have ended.
    pub(super) fn earlier_seconds(&self) -> f64 {
        if self.earlier.is_empty() { 0.0 } else { interval(self.earlier.values()) }
    }
}

impl Series {
    /// The interval that holds a stream's part with this index. No stream is behind the first.
    fn open_at(&mut self, part: u32) -> &mut (Interval, usize) {
        let index = (part / self.ticks_per_interval - self.in_lap) as usize;
        if index == self.open.len() {
            self.open.push_back(Default::default());
        }
        &mut self.open[index]
    }

    fn close_first(&mut self, seconds: f64) {
        let Some((interval, _)) = self.open.pop_front() else { return };
        let start_s = self.lap_start_s + (self.length * self.in_lap).as_secs_f64();
        let bandwidth_gb_s = interval.bytes as f64 / seconds / 1e9;
        self.closed.push(Interval { start_s, seconds, bandwidth_gb_s, ..interval });
        self.in_lap += 1;
    }

    /// The last interval lasts until the last request has completed.
    fn end_lap(&mut self, seconds: f64) {
        while self.open.len() > 1 {
            self.close_first(self.length.as_secs_f64());
        }
        self.close_first((seconds - (self.length * self.in_lap).as_secs_f64()).max(1e-9));
        (self.in_lap, self.lap_start_s) = (0, self.lap_start_s + seconds);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Times are in milliseconds.
    fn part(stream: usize, from: u64, to: u64, bytes: u64) -> Tally {
        let mut part = Tally::default();
        (part.stream, part.started_at, part.ended_at) = (stream, from * 1_000_000, to * 1_000_000);
        (part.requests, part.bytes) = (bytes, bytes);
        part
    }

    #[test]
    fn an_interval_closes_when_every_stream_has_passed_it_and_pauses_do_not_count() {
        let mut timeline = Timeline::new(2, Some(Duration::from_millis(500)));
        for tick in 0..3 {
            timeline.add(part(0, 250 * tick, 250 * (tick + 1), 1));
        }
        assert!(timeline.intervals().is_empty() && timeline.tallies().is_empty());
        timeline.add(part(1, 0, 250, 10));
        timeline.add(part(1, 250, 500, 10));
        assert_eq!(timeline.intervals().len(), 1);
        let lap = timeline.end_lap(vec![part(0, 750, 1250, 100), part(1, 500, 600, 1000)]);
        assert_eq!([lap[0].requests, lap[1].requests], [103, 1020]);
        timeline.end_lap(vec![part(0, 9000, 9250, 5), part(1, 9000, 9100, 2)]);

        let seen = timeline.intervals().iter().map(|it| (it.start_s, it.seconds, it.bytes));
        assert_eq!(Vec::from_iter(seen), [(0.0, 0.5, 22), (0.5, 0.75, 1101), (1.25, 0.25, 7)]);
        let tallies = timeline.tallies();
        assert_eq!((interval(&tallies), tallies[0].bytes + tallies[1].bytes), (1.5, 1130));
    }
}
