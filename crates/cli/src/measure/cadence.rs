//! Says when a stream's next request is due, and when a phase has had its last.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::workload::Schedule;

/// How many nanoseconds past its end a phase goes on to serve a queue that formed only lately.
const GRACE: u64 = 1_000_000_000;
/// A queue that never gets shorter than this share of the phase is one that grows.
const LASTING_QUEUE: f64 = 0.02;
/// A thread may wait this many nanoseconds for a core, so a shorter queue shows nothing.
const TIME_SLICE: u64 = 10_000_000;

/// A phase goes on until it has both posted its requests and used its time. At a pace it has one or
/// the other.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Length {
    pub(crate) requests: u64,
    pub(crate) time: Duration,
    /// It also goes on for up to this long to get once round the ring.
    pub(crate) tour: Duration,
}

/// Times are those of the clock, in nanoseconds.
pub(super) struct Cadence {
    requests: u64,
    deadline: u64,
    ring_len: u64,
    tour_deadline: u64,
    /// Without one, a request is due whenever there is room for it.
    queue: Option<Queue>,
}

/// Requests that come by a schedule.
struct Queue {
    schedule: Schedule,
    start: u64,
    /// Of the time that the requests were spread over.
    end: u64,
    last_quarter: u64,
    /// A wait that is no sign of overload.
    tolerance: u64,
    fastest: u64,
    fastest_in_last_quarter: Option<u64>,
    missed: u64,
}

/// How a stream coped with its schedule.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Backlog {
    /// The queue kept growing.
    pub(crate) is_overloaded: bool,
    /// Requests that were due, and never posted.
    pub(crate) missed: u64,
}

impl Cadence {
    pub(super) fn new(
        start: u64,
        length: Length,
        ring_len: usize,
        schedule: Option<Schedule>,
    ) -> Self {
        let after = |time: Duration| start.saturating_add(time.as_nanos() as u64);
        let deadline = after(length.time);
        let queue = schedule.map(|schedule| {
            let gap = schedule.mean_gap();
            let span = (length.time.as_nanos() as f64).max(length.requests as f64 * gap);
            // By chance alone, n random arrivals run ahead by about the root of n.
            let chance = if schedule.is_random() { (span * gap).sqrt() } else { 0.0 };
            Queue {
                schedule,
                start,
                end: start.saturating_add(span as u64),
                last_quarter: start.saturating_add((0.75 * span) as u64),
                tolerance: TIME_SLICE.max((LASTING_QUEUE * span).max(chance) as u64),
                fastest: u64::MAX,
                fastest_in_last_quarter: None,
                missed: 0,
            }
        });
        let (requests, tour_deadline) = (length.requests, after(length.tour));
        Self { requests, deadline, ring_len: ring_len as u64, tour_deadline, queue }
    }

    /// When the request after the `posted` ones is due, if there is one.
    #[inline]
    pub(super) fn next(&mut self, posted: u64, time: u64) -> Option<u64> {
        let is_owed = posted < self.requests;
        let Some(queue) = &mut self.queue else {
            let is_touring = posted < self.ring_len && time < self.tour_deadline;
            return (is_owed || time < self.deadline || is_touring).then_some(time);
        };
        let due = queue.start.saturating_add(queue.schedule.due());
        (is_owed || (due < self.deadline && !queue.gives_up(due, time))).then_some(due)
    }

    /// Moves on to the next request. Returns the time from which the latency of this one counts.
    #[inline]
    pub(super) fn post(&mut self, due: u64, time: u64) -> u64 {
        let Some(queue) = &mut self.queue else { return time };
        queue.schedule.advance();
        due
    }

    #[inline]
    pub(super) fn complete(&mut self, due: u64, time: u64) {
        let Some(queue) = &mut self.queue else { return };
        queue.fastest = queue.fastest.min(time - due);
        if due >= queue.last_quarter {
            let fastest = queue.fastest_in_last_quarter.get_or_insert(u64::MAX);
            *fastest = (time - due).min(*fastest);
        }
    }

    pub(super) fn deadline(&self) -> u64 {
        self.deadline
    }

    /// When the phase counts as over, if its last request completed at `time`. The gap after that
    /// one belongs to it, or its rate would come out too high.
    pub(super) fn end(&self, time: u64) -> (u64, Option<Backlog>) {
        let Some(queue) = &self.queue else { return (time, None) };
        let is_overloaded = queue.missed > 0 || queue.has_emptied() == Some(false);
        (time.max(queue.end), Some(Backlog { is_overloaded, missed: queue.missed }))
    }
}

impl Queue {
    /// Whether some request of the last quarter was served promptly, once any has been served. One
    /// that was over before the next fell due left no queue, however much slower than others it was.
    fn has_emptied(&self) -> Option<bool> {
        let prompt = self.fastest.saturating_add(self.tolerance);
        let prompt = prompt.max(self.schedule.mean_gap() as u64);
        self.fastest_in_last_quarter.map(|latency| latency <= prompt)
    }

    /// Whether to drop the request that is `due`, and all after it.
    #[inline]
    fn gives_up(&mut self, due: u64, time: u64) -> bool {
        if self.missed == 0 && time >= self.end {
            let is_behind = time - due > self.tolerance && self.has_emptied() != Some(true);
            if is_behind || time - self.end > GRACE {
                self.missed = ((self.end - due) as f64 / self.schedule.mean_gap()).ceil() as u64;
            }
        }
        self.missed > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Plan;
    use crate::settings::{Arrivals, Settings};
    use crate::workload::Pace;

    const MS: u64 = 1_000_000;

    /// The latencies, and when and how the phase ended.
    type Served = (Vec<u64>, u64, Backlog);

    fn serve(arrivals: Arrivals, seconds: u64, service: impl Fn(u64) -> u64) -> Served {
        serve_at(100.0, arrivals, seconds, service)
    }

    /// Serves requests one by one, on a clock of its own. `service` takes the time at which one begins.
    fn serve_at(
        per_second: f64,
        arrivals: Arrivals,
        seconds: u64,
        service: impl Fn(u64) -> u64,
    ) -> Served {
        let stream = Plan::new(Settings::from_flags("").workload(), None).streams[0];
        let schedule = Pace { per_second, arrivals, seed: 1 }.schedule(&stream, 1);
        let length = Length { time: Duration::from_secs(seconds), ..Length::default() };
        let (mut cadence, mut time) = (Cadence::new(0, length, 1, Some(schedule)), 0);
        let mut latencies = Vec::new();
        while let Some(due) = cadence.next(latencies.len() as u64, time) {
            time = time.max(due);
            let since = cadence.post(due, time);
            time += service(time);
            cadence.complete(since, time);
            latencies.push(time - since);
        }
        let (end, backlog) = cadence.end(time);
        (latencies, end, backlog.unwrap())
    }

    #[test]
    fn even_requests_that_fit_never_wait() {
        let served = serve(Arrivals::Fixed, 2, |_| 9 * MS);
        assert_eq!(served, (vec![9 * MS; 200], 2000 * MS, Backlog::default()));
    }

    #[test]
    fn random_requests_wait_as_long_as_the_theory_of_queues_says() {
        for load in [0.3, 0.6, 0.8] {
            let service = 10.0 * MS as f64 * load;
            let (latencies, _, backlog) = serve(Arrivals::Poisson, 1000, |_| service as u64);
            let mean = latencies.iter().sum::<u64>() as f64 / latencies.len() as f64;
            let expected = service * (1.0 + load / (2.0 * (1.0 - load)));
            assert!((mean / expected - 1.0).abs() < 0.05, "{load}: {mean} for {expected}");
            assert_eq!(backlog, Backlog::default());
        }
    }

    #[test]
    fn an_overloaded_phase_ends_on_time_and_counts_what_it_dropped() {
        let (latencies, end, backlog) = serve(Arrivals::Fixed, 2, |_| 20 * MS);
        assert_eq!((latencies.len(), latencies[99], end), (100, 1010 * MS, 2000 * MS));
        assert_eq!(backlog, Backlog { is_overloaded: true, missed: 100 });
        assert!(serve(Arrivals::Fixed, 2, |_| 10_500_000).2.is_overloaded);
        assert!(serve(Arrivals::Poisson, 2, |_| 15 * MS).2.is_overloaded);
    }

    #[test]
    fn a_stall_delays_every_request_that_falls_due_in_it_and_is_no_overload() {
        for at in [500 * MS, 1900 * MS] {
            let service = |time| if time == at { 300 * MS } else { MS };
            let (latencies, _, backlog) = serve(Arrivals::Fixed, 2, service);
            assert!(latencies.iter().filter(|&&latency| latency > 200 * MS).count() >= 10);
            assert_eq!((latencies.len(), backlog), (200, Backlog::default()));
        }
    }

    #[test]
    fn rare_requests_that_get_slower_are_no_overload_until_they_overlap() {
        let is_overloaded = |late_ms: u64| {
            let service = |time| if time < 2000 * MS { 100 * MS } else { late_ms * MS };
            serve_at(0.5, Arrivals::Fixed, 10, service).2.is_overloaded
        };
        assert_eq!([1900, 2100].map(is_overloaded), [false, true]);
    }

    #[test]
    fn a_tour_of_the_ring_ends_with_the_ring_or_with_its_time() {
        let length = Length { tour: Duration::from_nanos(100), ..Length::default() };
        let mut cadence = Cadence::new(0, length, 8, None);
        let next = [(7, 99), (8, 99), (7, 100)].map(|(posted, time)| cadence.next(posted, time));
        assert_eq!(next, [Some(99), None, None]);
    }
}
