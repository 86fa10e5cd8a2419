//! The timed loop. Between ticks it allocates nothing, and one reading of the clock ends a request and starts
//! the next.

use std::collections::VecDeque;
use std::thread;
use std::time::Duration;

use anyhow::Result;

use super::cadence::Cadence;
use super::notifications::payload;
use super::recorder::Recorder;
use super::{Job, Length, Tally, Ticks, Watch, Window, now};
use crate::worker::Poster;
use crate::workload::{Requests, Ring, Schedule};

/// After this many polls a thread yields between them, so that more threads than cores finish.
const POLLS_BEFORE_YIELDING: u32 = 2048;
/// A sleeping thread may wake this late, so it yields through the last stretch of a wait.
const WAKING: Duration = Duration::from_micros(200);
/// The longest that a thread sleeps for a device before it looks at the clock.
const REST: Duration = Duration::from_millis(5);
/// An idle thread shows this often, in nanoseconds, that it has not stalled.
const NAP: u64 = 20_000_000;

/// One stream's part in a phase.
pub(crate) struct Course<'a> {
    pub(crate) stream: usize,
    pub(crate) length: Length,
    pub(crate) window: Window,
    /// Without one, a request is due whenever there is room for it.
    pub(crate) schedule: Option<Schedule>,
    pub(crate) ticks: Option<Ticks<'a>>,
}

impl Course<'_> {
    pub(crate) fn plain(stream: usize, length: Length, job: &Job, ring: &Ring) -> Self {
        Self { stream, length, window: Window::of(job, ring), schedule: None, ticks: None }
    }
}

struct Flight {
    slot: usize,
    /// Its latency counts from then.
    since: u64,
    posted_at: u64,
}

/// Posts the ring's requests in turn, from the first, and waits for the last. Only the watchdog
/// behind `watch` bounds a wait.
pub(crate) fn drive(
    poster: &mut dyn Poster,
    ring: &Ring,
    job: &Job,
    course: &mut Course,
    watch: &Watch,
) -> Result<Tally> {
    let Course { stream, length, window, schedule, ticks } = course;
    let mut in_flight = VecDeque::<Flight>::with_capacity(window.most());
    let mut recorder = match &job.requests {
        Requests::Tier(tier) => {
            Recorder::new(*stream, tier.bytes_of(*stream), *ticks)?.splitting(tier.is_mixed())?
        }
        _ => Recorder::new(*stream, ring.bytes(), *ticks)?,
    };
    let mut time = now();
    let mut cadence = Cadence::new(time, *length, ring.len(), schedule.take());
    recorder.start(time, cadence.deadline());
    let (mut posted, mut slot) = (0, 0);
    loop {
        // Requests that finish at once can lap one that is still in flight.
        let slot_is_free = in_flight.front().is_none_or(|oldest| oldest.slot != slot);
        let has_room = slot_is_free && in_flight.len() < window.size();
        let next = if has_room { cadence.next(posted, time) } else { None };
        let completed = if let Some(due) = next.filter(|&due| due <= time) {
            if job.recreate {
                rebuild(poster, ring, job, slot)?;
                let began = std::mem::replace(&mut time, now());
                recorder.add_preparation(time - began);
            }
            let flight = Flight { slot, since: cadence.post(due, time), posted_at: time };
            let notification = job.notify.then(|| payload(*stream, posted));
            let complete = poster.post(slot, notification.as_ref().map(|bytes| &bytes[..]))?;
            posted += 1;
            watch.pulse();
            slot = if slot + 1 == ring.len() { 0 } else { slot + 1 };
            if complete {
                Some(flight)
            } else {
                in_flight.push_back(flight);
                if in_flight.len() == window.size() {
                    // A wait comes next, and the clock is read after that.
                    continue;
                }
                None
            }
        } else if !in_flight.is_empty() {
            let position = wait_for_any(poster, &in_flight, next, recorder.next_tick(), watch)?;
            position.and_then(|position| in_flight.remove(position)).inspect(|_| watch.pulse())
        } else if let Some(until) = next.or(Some(cadence.deadline()).filter(|&end| end > time)) {
            wait_until(until.min(time + NAP), until);
            watch.pulse();
            None
        } else {
            let (end, backlog) = cadence.end(time);
            return Ok(Tally { backlog, ..recorder.finish(end) });
        };
        time = now();
        recorder.advance_to(time);
        if let Some(Flight { slot, since, posted_at }) = completed {
            recorder.add_request(ring.bytes_of(slot), since, time);
            if let Some(part) = recorder.direction(|| poster.op_of(slot)) {
                part.add_request(ring.bytes_of(slot), since, time);
            }
            cadence.complete(since, time);
            window.adapt(time - posted_at, in_flight.len());
        }
    }
}

fn rebuild(poster: &mut dyn Poster, ring: &Ring, job: &Job, slot: usize) -> Result<()> {
    if job.reregister {
        poster.reregister()?;
    }
    job.prepare(poster, ring, slot)
}

/// The position of a request that is complete, or `None` once another is `due` or a `tick` is past.
/// The oldest is the likeliest, but storage finishes requests in any order, and waiting for that one
/// alone would let the pipeline drain behind it.
fn wait_for_any(
    poster: &mut dyn Poster,
    in_flight: &VecDeque<Flight>,
    due: Option<u64>,
    tick: u64,
    watch: &Watch,
) -> Result<Option<usize>> {
    let (mut polls, mut other) = (0, 0);
    while !poster.poll(in_flight[0].slot)? {
        other = if other + 1 < in_flight.len() { other + 1 } else { 0 };
        if other > 0 && poster.poll(in_flight[other].slot)? {
            return Ok(Some(other));
        }
        watch.explain(|| poster.waits_for());
        if due.is_some_and(|due| now() >= due) {
            return Ok(None);
        }
        // Each request has been asked since the last rest.
        if other == 0 && poster.rest(due.map_or(REST, |due| REST.min(time_until(due))))? {
            if now() > tick {
                return Ok(None);
            }
        } else if polls < POLLS_BEFORE_YIELDING {
            polls += 1;
            std::hint::spin_loop();
        } else if tick != u64::MAX && now() > tick {
            return Ok(None);
        } else {
            thread::yield_now();
        }
    }
    Ok(Some(0))
}

/// How long a thread may sleep, and be awake when something is `due`.
fn time_until(due: u64) -> Duration {
    Duration::from_nanos(due.saturating_sub(now())).saturating_sub(WAKING)
}

/// Returns at `time`, or a little later if nothing is `due` by then.
pub(crate) fn wait_until(time: u64, due: u64) {
    thread::sleep(Duration::from_nanos(time.saturating_sub(now())).min(time_until(due)));
    while now() < time {
        thread::yield_now();
    }
}

#[cfg(test)]
mod tests {
    use lanebench_engine::{Descriptor, Op};

    use super::*;
    use crate::measure::Watchdog;
    use crate::plan::Plan;
    use crate::settings::Settings;
    use crate::workload::Requests;

    /// Keeps the requests of some slots in flight until they are polled.
    #[derive(Default)]
    struct Counting {
        slow_slots: Vec<usize>,
        in_flight: Vec<usize>,
        most_in_flight: usize,
        posts: Vec<usize>,
        prepares: usize,
        /// Slot 0 stays in flight until there have been this many posts.
        holds_first_for: usize,
        refusals: usize,
    }

    impl Poster for Counting {
        fn prepare(&mut self, slot: usize, _: Op, _: &[Descriptor]) -> Result<()> {
            assert!(!self.in_flight.contains(&slot));
            self.prepares += 1;
            Ok(())
        }

        fn post(&mut self, slot: usize, _: Option<&[u8]>) -> Result<bool> {
            assert!(!self.in_flight.contains(&slot));
            self.posts.push(slot);
            self.in_flight.extend(self.slow_slots.contains(&slot).then_some(slot));
            self.most_in_flight = self.most_in_flight.max(self.in_flight.len());
            Ok(!self.in_flight.contains(&slot))
        }

        fn poll(&mut self, slot: usize) -> Result<bool> {
            if slot == 0 && self.posts.len() < self.holds_first_for {
                self.refusals += 1;
                assert!(self.refusals < 1000, "the loop waits for the oldest request alone");
                return Ok(false);
            }
            self.in_flight.retain(|&other| other != slot);
            Ok(true)
        }
    }

    #[test]
    fn every_request_is_posted_in_turn_completed_and_counted() {
        let stream = Plan::new(Settings::from_flags("").workload(), None).streams[0];
        let watch = Watchdog::default().watch("the test", Duration::MAX);
        for (slow_slots, most_in_flight) in [(vec![], 0), (vec![1], 1), (vec![0, 1, 2, 3], 3)] {
            let plain = Job::plain(Op::Write, Requests::Listed(vec![Vec::new(); 4]));
            let job = Job { depth: 3, recreate: true, ..plain };
            let mut poster = Counting { slow_slots, ..Counting::default() };
            let (ring, length) =
                (Ring::new(&job.requests, &stream), Length { requests: 10, ..Length::default() });
            let tally =
                drive(&mut poster, &ring, &job, &mut Course::plain(0, length, &job, &ring), &watch)
                    .unwrap();
            assert_eq!(poster.posts, [0, 1, 2, 3, 0, 1, 2, 3, 0, 1]);
            assert_eq!((tally.requests, poster.prepares), (10, 10));
            assert_eq!((poster.in_flight.len(), poster.most_in_flight), (0, most_in_flight));
        }
    }

    #[test]
    fn a_slow_request_does_not_hold_back_the_others() {
        let stream = Plan::new(Settings::from_flags("").workload(), None).streams[0];
        let watch = Watchdog::default().watch("the test", Duration::MAX);
        let job = Job { depth: 3, ..Job::plain(Op::Read, Requests::Listed(vec![Vec::new(); 8])) };
        let slow_slots = (0..8).collect();
        let mut poster = Counting { slow_slots, holds_first_for: 8, ..Counting::default() };
        let (ring, length) =
            (Ring::new(&job.requests, &stream), Length { requests: 12, ..Length::default() });
        let tally =
            drive(&mut poster, &ring, &job, &mut Course::plain(0, length, &job, &ring), &watch)
                .unwrap();
        assert_eq!((tally.requests, poster.most_in_flight), (12, 3));
    }
}
