//! Work that runs as late as a real driver could run it, so that a missing wait leaves stale bytes.

use std::collections::VecDeque;

/// An in-order queue of work. A *mark* is a position in it: the number of items submitted so far.
pub struct Deferred<W> {
    waiting: VecDeque<W>,
    taken: u64,
    /// Work before this mark has been called unfinished once.
    polled: u64,
}

impl<W> Default for Deferred<W> {
    fn default() -> Self {
        Self { waiting: VecDeque::new(), taken: 0, polled: 0 }
    }
}

impl<W> Deferred<W> {
    pub fn push(&mut self, work: W) {
        self.waiting.push_back(work);
    }

    /// The position after everything submitted so far.
    pub fn mark(&self) -> u64 {
        self.taken + self.waiting.len() as u64
    }

    /// The position after the work that a query may run.
    pub fn due(&self) -> u64 {
        self.polled.max(self.taken)
    }

    /// Whether a query may run the work before `mark`. The first to ask about any work is told no.
    pub fn poll(&mut self, mark: u64) -> bool {
        let due = mark <= self.due();
        if !due {
            self.polled = self.mark();
        }
        due
    }

    /// Takes the next item before `mark`, for the caller to run.
    pub fn take_before(&mut self, mark: u64) -> Option<W> {
        if self.taken >= mark {
            return None;
        }
        self.taken += 1;
        self.waiting.pop_front()
    }

    /// The work that has not run.
    pub fn waiting(&self) -> impl ExactSizeIterator<Item = &W> {
        self.waiting.iter()
    }
}
