//! How many requests a stream may have in flight.

use super::Job;
use crate::settings::MAX_DEPTH;
use crate::workload::Ring;

/// A request that takes this many nanoseconds more than the fastest has stood in a queue.
const QUEUEING: u64 = 100_000_000;

/// That of an open job widens while more requests in flight get more done. Once they only queue in
/// the transport, they may as well wait here, from where an overloaded row can drop them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Window {
    size: usize,
    least: usize,
    most: usize,
    /// The shortest time from a post to its completion.
    fastest: u64,
    /// How many were in flight when a queue showed, and how many of those still are.
    round: usize,
    round_left: usize,
}

impl Window {
    pub(crate) fn of(job: &Job, ring: &Ring) -> Self {
        let most = if job.is_open { ring.len().min(MAX_DEPTH).max(job.depth) } else { job.depth };
        // A second request keeps the path busy while the first is acknowledged.
        let least = job.depth.max(2).min(most);
        Self { size: least, least, most, fastest: u64::MAX, ..Self::default() }
    }

    #[inline]
    pub(super) fn size(&self) -> usize {
        self.size
    }

    pub(super) fn most(&self) -> usize {
        self.most
    }

    /// A request has completed after `flight`, and `others` are still under way.
    #[inline]
    pub(super) fn adapt(&mut self, flight: u64, others: usize) {
        self.fastest = self.fastest.min(flight);
        if flight - self.fastest > QUEUEING {
            self.narrow(flight, others);
        } else if 2 * (others + 1) >= self.size {
            (self.size, self.round_left) = (self.most.min(self.size + 1), 0);
        }
    }

    /// By Little's law, to what would have queued no longer than is allowed. Requests that were in
    /// flight together tell of the same queue, so they do not narrow it one after the other.
    #[cold]
    fn narrow(&mut self, flight: u64, others: usize) {
        if self.round_left == 0 {
            (self.round, self.round_left) = (others + 1, others + 1);
        }
        self.round_left -= 1;
        let fitting = self.round as f64 * (self.fastest + QUEUEING) as f64 / flight as f64;
        self.size = self.size.min(fitting as usize).max(self.least);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    const MS: u64 = 1_000_000;

    /// Keeps the window full for three seconds, on a path that sends one request after the other and
    /// then has each travel. Returns how many completed, and how long the rest then take.
    fn flood(sending: u64, travel: u64) -> (u64, u64) {
        let mut window =
            Window { size: 2, least: 2, most: MAX_DEPTH, fastest: u64::MAX, ..Window::default() };
        let (mut in_flight, mut time, mut sent_at) = (VecDeque::new(), 0, 0);
        for completed in 1.. {
            while in_flight.len() < window.size() {
                sent_at = time.max(sent_at) + sending;
                in_flight.push_back((time, sent_at + travel));
            }
            let (posted_at, arrives_at) = in_flight.pop_front().unwrap();
            time = arrives_at;
            window.adapt(time - posted_at, in_flight.len());
            if time >= 3000 * MS {
                return (completed, sent_at + travel - time);
            }
        }
        unreachable!()
    }

    #[test]
    fn a_long_path_is_filled_and_a_narrow_one_is_left_little_to_drain() {
        let (completed, drain) = flood(MS / 10, 50 * MS);
        assert!(completed > 25_000 && drain < 400 * MS, "{completed} {drain}");
        let (completed, drain) = flood(20 * MS, MS);
        assert!(completed == 150 && drain < 250 * MS, "{completed} {drain}");
    }
}
