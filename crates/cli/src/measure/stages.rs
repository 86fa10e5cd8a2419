//! Times the stages of each request, from outside the loop, so that only those who ask pay for it.

use std::time::Duration;

use anyhow::Result;
use hdrhistogram::Histogram;
use lanebench_engine::{Descriptor, Op};

use super::{Job, Stages, Tally, now};
use crate::worker::Poster;
use crate::workload::Ring;

/// An hour.
const MAX_US: u64 = 3_600_000_000;
/// Exact up to 2047 microseconds, and within 0.1% beyond.
const SIGNIFICANT_DIGITS: u8 = 3;

/// Zero if there were no samples.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Summary {
    pub(crate) mean_us: f64,
    pub(crate) p99_us: f64,
}

impl Stages {
    /// Each stage, over several streams.
    pub(crate) fn summarize<'a>(all: impl Iterator<Item = &'a Self> + Clone) -> [Summary; 3] {
        [0, 1, 2].map(|stage| summarize(all.clone().flat_map(|it| &it.0[stage]).copied().collect()))
    }
}

fn summarize(mut samples: Vec<(u64, u64)>) -> Summary {
    samples.sort_unstable();
    let (total, mut seen) = (samples.iter().map(|sample| u128::from(sample.1)).sum::<u128>(), 0);
    let p99 = samples.iter().find(|&&(_, count)| {
        seen += u128::from(count);
        100 * seen > 99 * total
    });
    let sum: f64 = samples.iter().map(|&(us, count)| us as f64 * count as f64).sum();
    p99.map_or_else(Summary::default, |&(us, _)| Summary {
        mean_us: sum / total as f64,
        p99_us: us as f64,
    })
}

/// Has `drive` post through a stopwatch. The first requests are built anew, as part of the phase.
pub(crate) fn time_stages(
    poster: &mut dyn Poster,
    ring: &Ring,
    job: &Job,
    drive: impl FnOnce(&mut dyn Poster) -> Result<Tally>,
) -> Result<Tally> {
    let histogram = || Histogram::new_with_max(MAX_US, SIGNIFICANT_DIGITS);
    let mut stopwatch = Stopwatch {
        poster,
        preparing: histogram()?,
        posting: histogram()?,
        in_flight: histogram()?,
        posted_at: vec![0; ring.len()],
        registering_since: None,
    };
    let began = now();
    for slot in 0..if job.recreate { 0 } else { job.depth } {
        job.prepare(&mut stopwatch, ring, slot)?;
    }
    let preparation = now() - began;
    let mut tally = drive(&mut stopwatch)?;
    tally.started_at -= preparation;
    let Stopwatch { preparing, posting, in_flight, .. } = stopwatch;
    tally.stages = Some(Stages([preparing, posting, in_flight].map(|times| {
        let buckets = times.iter_recorded();
        buckets
            .map(|it| (times.median_equivalent(it.value_iterated_to()), it.count_at_value()))
            .collect()
    })));
    Ok(tally)
}

struct Stopwatch<'a> {
    poster: &'a mut dyn Poster,
    preparing: Histogram<u64>,
    posting: Histogram<u64>,
    in_flight: Histogram<u64>,
    /// By slot.
    posted_at: Vec<u64>,
    registering_since: Option<u64>,
}

/// Cutting the clock, and not each difference, keeps the mean of short times true.
fn now_us() -> u64 {
    now() / 1000
}

impl Poster for Stopwatch<'_> {
    fn prepare(&mut self, slot: usize, op: Op, descriptors: &[Descriptor]) -> Result<()> {
        let began = self.registering_since.take().unwrap_or_else(now_us);
        self.poster.prepare(slot, op, descriptors)?;
        self.preparing.saturating_record(now_us() - began);
        Ok(())
    }

    fn post(&mut self, slot: usize, notification: Option<&[u8]>) -> Result<bool> {
        let began = now_us();
        let is_complete = self.poster.post(slot, notification)?;
        self.posted_at[slot] = now_us();
        self.posting.saturating_record(self.posted_at[slot] - began);
        if is_complete {
            self.in_flight.saturating_record(0);
        }
        Ok(is_complete)
    }

    fn poll(&mut self, slot: usize) -> Result<bool> {
        let is_complete = self.poster.poll(slot)?;
        if is_complete {
            self.in_flight.saturating_record(now_us() - self.posted_at[slot]);
        }
        Ok(is_complete)
    }

    fn rest(&mut self, at_most: Duration) -> Result<bool> {
        self.poster.rest(at_most)
    }

    fn reregister(&mut self) -> Result<()> {
        self.registering_since = Some(now_us());
        self.poster.reregister()
    }
}

#[cfg(test)]
mod tests {
    use std::thread::sleep;

    use super::*;
    use crate::measure::{Course, Length, Watchdog, drive};
    use crate::plan::Plan;
    use crate::settings::Settings;
    use crate::workload::Requests;

    /// Each stage takes a millisecond less than the one before.
    struct Slow;

    impl Poster for Slow {
        fn prepare(&mut self, _: usize, _: Op, _: &[Descriptor]) -> Result<()> {
            sleep(Duration::from_millis(3));
            Ok(())
        }

        fn post(&mut self, _: usize, _: Option<&[u8]>) -> Result<bool> {
            sleep(Duration::from_millis(2));
            Ok(false)
        }

        fn poll(&mut self, _: usize) -> Result<bool> {
            sleep(Duration::from_millis(1));
            Ok(true)
        }
    }

    #[test]
    fn every_request_has_a_sample_of_each_stage_that_it_went_through() {
        let stream = Plan::new(Settings::from_flags("").workload(), None).streams[0];
        let watch = Watchdog::default().watch("the test", Duration::MAX);
        for (recreate, counts) in [(false, [2, 5, 5]), (true, [5, 5, 5])] {
            let plain = Job::plain(Op::Write, Requests::Listed(vec![Vec::new(); 2]));
            let job = Job { depth: 2, recreate, ..plain };
            let ring = Ring::new(&job.requests, &stream);
            let length = Length { requests: 5, ..Length::default() };
            let mut course = Course::plain(0, length, &job, &ring);
            let run = |poster: &mut dyn Poster| drive(poster, &ring, &job, &mut course, &watch);
            let Stages(stages) = time_stages(&mut Slow, &ring, &job, run).unwrap().stages.unwrap();
            for ((samples, count), least) in stages.iter().zip(counts).zip([3000, 2000, 1000]) {
                assert_eq!(samples.iter().map(|sample| sample.1).sum::<u64>(), count);
                assert!(samples.iter().all(|sample| sample.0 >= least), "{samples:?}");
            }
        }
    }

    #[test]
    fn the_percentile_is_the_largest_of_up_to_a_hundred_samples() {
        assert_eq!(summarize(vec![(101, 1), (1, 99)]), Summary { mean_us: 2.0, p99_us: 101.0 });
        assert_eq!(summarize(vec![(101, 1), (1, 100)]).p99_us, 1.0);
        assert_eq!(summarize(vec![(1, u64::MAX), (3, u64::MAX)]).mean_us, 2.0);
        assert_eq!(summarize(Vec::new()), Summary::default());
    }
}
