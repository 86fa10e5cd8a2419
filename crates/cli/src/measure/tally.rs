//! What one stream did in one phase, and the statistics over several.

use anyhow::Result;
use hdrhistogram::Histogram;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::result::{Latency, Link};

/// Percentiles are within 1%, for latencies up to this many nanoseconds (an hour).
const MAX_LATENCY: u64 = 3_600_000_000_000;
const SIGNIFICANT_DIGITS: u8 = 2;
/// A phase is cut into between this many and twice as many slices to see its speed vary.
const MIN_SLICES: usize = 8;

/// Nanoseconds on a clock that all processes of a host share.
#[inline]
pub(crate) fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub(crate) stream: usize,
    pub(crate) requests: u64,
    pub(crate) started_at: u64,
    pub(crate) ended_at: u64,
    /// Spent on rebuilding requests.
    pub(crate) preparing_ns: u64,
    /// The relative standard deviation of the speed over the slices.
    pub(crate) spread: Option<f64>,
    /// One entry for each network connection.
    pub(crate) traffic: Vec<Link>,
    /// If the job asked for them.
    pub(crate) stages: Option<Stages>,
    /// Latencies with their counts.
    latencies: Vec<(u64, u64)>,
    max_latency: u64,
}

/// Building a request, the call that posts it, and the rest of its flight. Each has times in whole
/// microseconds, with their counts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Stages(pub(crate) [Vec<(u64, u64)>; 3]);

pub(super) struct Recorder {
    tally: Tally,
    latencies: Histogram<u64>,
    /// When each slice ended. A slice is a power of two of requests.
    slice_ends: Vec<u64>,
    slice_requests: u64,
}

fn histogram() -> Result<Histogram<u64>> {
    Ok(Histogram::new_with_max(MAX_LATENCY, SIGNIFICANT_DIGITS)?)
}

impl Recorder {
    pub(super) fn start(stream: usize) -> Result<Self> {
        let (latencies, slice_ends) = (histogram()?, Vec::with_capacity(2 * MIN_SLICES));
        let tally = Tally { stream, started_at: now(), ..Tally::default() };
        Ok(Self { tally, latencies, slice_ends, slice_requests: 1 })
    }

    pub(super) fn started_at(&self) -> u64 {
        self.tally.started_at
    }

    pub(super) fn add_preparation(&mut self, nanoseconds: u64) {
        self.tally.preparing_ns += nanoseconds;
    }

    #[inline]
    pub(super) fn add_request(&mut self, posted_at: u64, completed_at: u64) {
        let latency = completed_at - posted_at;
        self.latencies.saturating_record(latency);
        self.tally.max_latency = self.tally.max_latency.max(latency);
        self.tally.requests += 1;
        if self.tally.requests & (self.slice_requests - 1) == 0 {
            self.end_slice(completed_at);
        }
    }

    #[cold]
    fn end_slice(&mut self, time: u64) {
        self.slice_ends.push(time);
        if self.slice_ends.len() == 2 * MIN_SLICES {
            let mut keep = true;
            self.slice_ends.retain(|_| {
                keep = !keep;
                keep
            });
            self.slice_requests *= 2;
        }
    }

    pub(super) fn finish(self, ended_at: u64) -> Tally {
        let buckets = self.latencies.iter_recorded();
        let latencies = buckets.map(|bucket| (bucket.value_iterated_to(), bucket.count_at_value()));
        Tally { ended_at, spread: self.spread(), latencies: latencies.collect(), ..self.tally }
    }

    fn spread(&self) -> Option<f64> {
        let count = (self.slice_ends.len() >= MIN_SLICES).then_some(self.slice_ends.len() as f64)?;
        let starts = [&self.tally.started_at].into_iter().chain(&self.slice_ends);
        let speeds =
            starts.zip(&self.slice_ends).map(|(start, end)| 1.0 / (end - start).max(1) as f64);
        let mean = speeds.clone().sum::<f64>() / count;
        let variance = speeds.map(|speed| (speed - mean).powi(2)).sum::<f64>() / count;
        Some(variance.sqrt() / mean)
    }
}

/// The seconds from the first stream's start until the last one's end.
pub(crate) fn interval<'a>(tallies: impl IntoIterator<Item = &'a Tally>) -> f64 {
    let bounds = tallies.into_iter().map(|tally| (tally.started_at, tally.ended_at));
    let (start, end) = bounds.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
    end.saturating_sub(start).max(1) as f64 / 1e9
}

/// Over the requests of all streams.
pub(crate) fn latency(tallies: &[Tally]) -> Result<Latency> {
    let mut all = histogram()?;
    for &(latency, count) in tallies.iter().flat_map(|tally| &tally.latencies) {
        // Counts may come from another host, and their sum must not overflow.
        all.saturating_record_n(latency, count.min(u64::MAX - all.len()));
    }
    let max = tallies.iter().map(|tally| tally.max_latency).max().unwrap_or_default();
    let at = |quantile| all.value_at_quantile(quantile).min(max) as f64 / 1e3;
    Ok(Latency { p50: at(0.5), p99: at(0.99), max: max as f64 / 1e3 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn absurd_counts_do_not_overflow() {
        let mut absurd = tally(0, [1000, 900_000]);
        absurd.latencies.iter_mut().for_each(|(_, count)| *count = u64::MAX);
        assert!((1.0..1.01).contains(&latency(&[absurd]).unwrap().p50));
    }

    /// Requests that follow each other without a gap.
    fn tally(started_at: u64, latencies: impl IntoIterator<Item = u64>) -> Tally {
        let mut recorder = Recorder::start(0).unwrap();
        recorder.tally.started_at = started_at;
        let end = latencies.into_iter().fold(started_at, |time, latency| {
            recorder.add_request(time, time + latency);
            time + latency
        });
        recorder.finish(end)
    }

    #[test]
    fn percentiles_pool_all_streams_and_the_interval_spans_them() {
        let tallies = [
            tally(5_000, (1..=500).map(|us| us * 1000)),
            tally(0, (501..=1000).map(|us| us * 1000)),
        ];
        let Latency { p50, p99, max } = latency(&tallies).unwrap();
        assert!((500.0..505.0).contains(&p50) && (990.0..=1000.0).contains(&p99), "{p50} {p99}");
        assert_eq!(max, 1000.0);
        assert_eq!(interval(&[tally(100, [400]), tally(300, [700])]), 900e-9);
    }

    #[test]
    fn spread_shows_a_change_of_speed_and_needs_enough_requests() {
        assert!(tally(0, [100; 1000]).spread.unwrap() < 1e-9);
        let halved = tally(0, [[100; 512], [200; 512]].concat()).spread.unwrap();
        assert!((halved - 1.0 / 3.0).abs() < 1e-9, "{halved}");
        assert_eq!(tally(0, [100; 7]).spread, None);
    }
}
