//! The timed loop. It allocates nothing, and one reading of the clock ends a request and starts
//! the next.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::notifications::payload;
use super::tally::{Recorder, now};
use super::{Job, Tally, Watch};
use crate::worker::Poster;
use crate::workload::Ring;

/// After this many polls a thread yields between them, so that more threads than cores finish.
const POLLS_BEFORE_YIELDING: u32 = 2048;

/// A phase goes on until it has both posted its requests and used its time.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Length {
    pub(crate) requests: u64,
    pub(crate) time: Duration,
}

/// Posts the ring's requests in turn, from the first, and waits for the last. Only the watchdog
/// behind `watch` bounds a wait.
pub(crate) fn drive(
    poster: &mut dyn Poster,
    ring: &Ring,
    job: &Job,
    stream: usize,
    length: Length,
    watch: &Watch,
) -> Result<Tally> {
    let mut in_flight = VecDeque::with_capacity(job.depth);
    let mut recorder = Recorder::start(stream)?;
    let mut time = recorder.started_at();
    let deadline = time + length.time.as_nanos() as u64;
    let (mut posted, mut slot) = (0, 0);
    loop {
        let wants_more = posted < length.requests || time < deadline;
        // Requests that finish at once can lap one that is still in flight.
        let slot_is_free = in_flight.front().is_none_or(|&(oldest, _)| oldest != slot);
        let completed = if wants_more && slot_is_free && in_flight.len() < job.depth {
            if job.recreate {
                rebuild(poster, ring, job, slot)?;
                let began = std::mem::replace(&mut time, now());
                recorder.add_preparation(time - began);
            }
            let notification = job.notify.then(|| payload(stream, posted));
            let complete = poster.post(slot, notification.as_ref().map(|bytes| &bytes[..]))?;
            if !complete {
                in_flight.push_back((slot, time));
            }
            posted += 1;
            watch.pulse();
            slot = if slot + 1 == ring.len() { 0 } else { slot + 1 };
            if in_flight.len() == job.depth {
                // A wait comes next, and the clock is read after that.
                continue;
            }
            complete.then_some(time)
        } else if !in_flight.is_empty() {
            let position = wait_for_any(poster, &in_flight)?;
            watch.pulse();
            in_flight.remove(position).map(|(_, posted_at)| posted_at)
        } else {
            return Ok(recorder.finish(time));
        };
        time = now();
        if let Some(posted_at) = completed {
            recorder.add_request(posted_at, time);
        }
    }
}

fn rebuild(poster: &mut dyn Poster, ring: &Ring, job: &Job, slot: usize) -> Result<()> {
    if job.reregister {
        poster.reregister()?;
    }
    poster.prepare(slot, job.op, ring.request(slot))
}

/// The position of a request that is complete. The oldest is the likeliest, but storage finishes
/// requests in any order, and waiting for that one alone would let the pipeline drain behind it.
fn wait_for_any(poster: &mut dyn Poster, in_flight: &VecDeque<(usize, u64)>) -> Result<usize> {
    let (mut polls, mut other) = (0, 0);
    while !poster.poll(in_flight[0].0)? {
        other = if other + 1 < in_flight.len() { other + 1 } else { 0 };
        if other > 0 && poster.poll(in_flight[other].0)? {
            return Ok(other);
        }
        if polls < POLLS_BEFORE_YIELDING {
            polls += 1;
            std::hint::spin_loop();
        } else {
            std::thread::yield_now();
        }
    }
    Ok(0)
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
            let tally = drive(&mut poster, &ring, &job, 0, length, &watch).unwrap();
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
        let tally = drive(&mut poster, &ring, &job, 0, length, &watch).unwrap();
        assert_eq!((tally.requests, poster.most_in_flight), (12, 3));
    }
}
