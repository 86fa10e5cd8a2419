//! What one stream did in a phase or a part of one, and the statistics over several.

use std::collections::BTreeMap;

use anyhow::Result;
use hdrhistogram::Histogram;
use lanebench_engine::Op;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::slices::Slices;
use super::{Backlog, links};
use crate::result::{Latency, Link};

/// Percentiles are within 1%, for latencies up to this many nanoseconds (an hour).
const MAX_LATENCY: u64 = 3_600_000_000_000;
const SIGNIFICANT_DIGITS: u8 = 2;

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
    pub(crate) bytes: u64,
    /// The distinct bytes that the phase has touched on one side.
    pub(crate) working_set: u64,
    pub(crate) started_at: u64,
    pub(crate) ended_at: u64,
    /// Spent on rebuilding requests.
    pub(crate) preparing_ns: u64,
    /// If the phase had a pace.
    pub(crate) backlog: Option<Backlog>,
    /// One entry for each network connection.
    pub(crate) traffic: Vec<Link>,
    /// If the job asked for them.
    pub(crate) stages: Option<Stages>,
    /// In a mix, the requests, bytes and latencies of the reads, and those of the writes.
    pub(crate) directions: Vec<Tally>,
    /// Latencies with their counts.
    pub(super) latencies: BTreeMap<u64, u64>,
    pub(crate) max_latency: u64,
    pub(super) slices: Slices,
}

/// Building a request, the call that posts it, and the rest of its flight. Each has times in whole
/// microseconds, with their counts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Stages(pub(crate) [Vec<(u64, u64)>; 3]);

impl Tally {
    /// Has yet to absorb `first`.
    pub(crate) fn starting_with(first: &Self) -> Self {
        Self { stream: first.stream, started_at: first.started_at, ..Self::default() }
    }

    /// Adds what the same stream did next. That may come from another host, so nothing overflows.
    pub(crate) fn absorb(&mut self, next: Self) {
        let add = |sum: &mut u64, part| *sum = sum.saturating_add(part);
        add(&mut self.requests, next.requests);
        add(&mut self.bytes, next.bytes);
        add(&mut self.preparing_ns, next.preparing_ns);
        for (latency, count) in next.latencies {
            add(self.latencies.entry(latency).or_default(), count);
        }
        if let Some(later) = next.backlog {
            let backlog = self.backlog.get_or_insert_default();
            backlog.is_overloaded |= later.is_overloaded;
            add(&mut backlog.missed, later.missed);
        }
        self.directions
            .resize_with(self.directions.len().max(next.directions.len()), Self::default);
        self.directions.iter_mut().zip(next.directions).for_each(|(sum, part)| sum.absorb(part));
        self.ended_at = next.ended_at;
        self.working_set = self.working_set.max(next.working_set);
        self.max_latency = self.max_latency.max(next.max_latency);
        self.slices.append(&next.slices);
        self.traffic = links(self.traffic.iter().chain(&next.traffic));
        self.stages = next.stages;
    }

    /// Its part in one direction, if the row's own is `main`.
    pub(crate) fn towards(&self, op: Op, main: Op) -> Option<&Self> {
        match &self.directions[..] {
            [reads, writes] => Some(if op == Op::Read { reads } else { writes }),
            _ => (op == main).then_some(self),
        }
    }

    /// How much its speed varied. At a pace, that would only describe the pace.
    pub(crate) fn spread(&self) -> Option<f64> {
        self.slices.spread().filter(|_| self.backlog.is_none())
    }

    /// In nanoseconds.
    pub(crate) fn min_latency(&self) -> Option<u64> {
        self.latencies.keys().next().copied()
    }
}

pub(super) fn histogram() -> Result<Histogram<u64>> {
    Ok(Histogram::new_with_max(MAX_LATENCY, SIGNIFICANT_DIGITS)?)
}

/// The seconds from the first stream's start until the last one's end.
pub(crate) fn interval<'a>(tallies: impl IntoIterator<Item = &'a Tally>) -> f64 {
    let bounds = tallies.into_iter().map(|tally| (tally.started_at, tally.ended_at));
    let (start, end) = bounds.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
    end.saturating_sub(start).max(1) as f64 / 1e9
}

/// Over the requests of all streams.
pub(crate) fn latency<'a>(tallies: impl IntoIterator<Item = &'a Tally> + Clone) -> Result<Latency> {
    let mut all = histogram()?;
    for (&latency, &count) in tallies.clone().into_iter().flat_map(|tally| &tally.latencies) {
        // Counts may come from another host, and their sum must not overflow.
        all.saturating_record_n(latency, count.min(u64::MAX - all.len()));
    }
    let max = tallies.into_iter().map(|tally| tally.max_latency).max().unwrap_or_default();
    let at = |quantile| all.value_at_quantile(quantile).min(max) as f64 / 1e3;
    Ok(Latency { p50: at(0.5), p99: at(0.99), max: max as f64 / 1e3 })
}
