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
}

impl Window {
    pub(crate) fn of(job: &Job, ring: &Ring) -> Self {
        let most = if job.is_open { ring.len().min(MAX_DEPTH).max(job.depth) } else { job.depth };
        // A second request keeps the path busy while the first is acknowledged.
        let least = job.depth.max(2).min(most);
        Self { size: least, least, most, fastest: u64::MAX }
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
            self.size = self.least.max(self.size - 1);
        } else if 2 * (others + 1) >= self.size {
            self.size = self.most.min(self.size + 1);
        }
    }
}
