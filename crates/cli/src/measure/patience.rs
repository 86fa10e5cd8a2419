//! A time-out that a suspended job does not use up.

use std::time::{Duration, Instant};

/// The most that the time between two looks counts for.
const LONGEST_GAP: Duration = Duration::from_millis(500);

/// Whoever waits must look more often than every [`LONGEST_GAP`].
pub(crate) struct Patience {
    left: Duration,
    looked: Instant,
}

impl Patience {
    pub(crate) fn new(left: Duration) -> Self {
        Self { left, looked: Instant::now() }
    }

    pub(crate) fn is_over(&mut self) -> bool {
        let last = std::mem::replace(&mut self.looked, Instant::now());
        self.left = self.left.saturating_sub((self.looked - last).min(LONGEST_GAP));
        self.left.is_zero()
    }
}
