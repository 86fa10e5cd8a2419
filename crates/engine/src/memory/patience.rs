//! A time-out that a suspended job does not use up.

use std::time::{Duration, Instant};

/// The most that the time between two looks counts for. A longer gap is a pause of this process,
/// during which whatever it waits for has most likely stood still too.
const LONGEST_GAP: Duration = Duration::from_millis(250);
/// Short enough that a blocking wait is never taken for a pause.
const SLICE: Duration = Duration::from_millis(100);

pub(crate) struct Patience {
    limit: Duration,
    spent: Duration,
    looked: Instant,
}

impl Patience {
    pub(crate) fn new(limit: Duration) -> Self {
        Self { limit, spent: Duration::ZERO, looked: Instant::now() }
    }

    #[inline]
    pub(crate) fn spent(&mut self) -> Duration {
        let last = std::mem::replace(&mut self.looked, Instant::now());
        self.spent += (self.looked - last).min(LONGEST_GAP);
        self.spent
    }

    pub(crate) fn is_over(&mut self) -> bool {
        self.spent() >= self.limit
    }

    /// How long to block before asking again. `None` once the time is up.
    pub(crate) fn next_wait(&mut self) -> Option<Duration> {
        let left = self.limit.saturating_sub(self.spent());
        (!left.is_zero()).then(|| left.min(SLICE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_counts_only_briefly_and_waiting_uses_up_the_rest() {
        let mut patience = Patience::new(LONGEST_GAP + SLICE);
        std::thread::sleep(2 * LONGEST_GAP);
        assert_eq!(patience.spent(), LONGEST_GAP);
        while let Some(wait) = patience.next_wait() {
            assert!(wait <= SLICE);
            std::thread::sleep(wait);
        }
        assert!(patience.is_over());
    }
}
