//! Cuts a phase into slices of about equal time, to see its speed vary.

use serde::{Deserialize, Serialize};

/// Slices are joined when there are this many.
const ROOM: usize = 64;
/// The most that a spread is taken over.
const COMPARED: u64 = 15;
/// Fewer say nothing about a spread.
const MIN_SLICES: usize = 8;

/// Each has its nanoseconds and its bytes. It ends with a request, so that long ones cause no steps.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Slices(Vec<(u64, u64)>);

impl Slices {
    /// Never has to allocate again.
    pub(super) fn with_room() -> Self {
        Self(Vec::with_capacity(ROOM))
    }

    /// Returns how long the next slice should be at least.
    pub(super) fn push(&mut self, nanoseconds: u64, bytes: u64) -> u64 {
        self.0.push((nanoseconds, bytes));
        if self.0.len() == ROOM {
            self.join_into(ROOM as u64 / 2);
        }
        self.total().0 / ROOM as u64
    }

    pub(super) fn append(&mut self, later: &Self) {
        for &(nanoseconds, bytes) in &later.0 {
            self.push(nanoseconds, bytes);
        }
    }

    fn total(&self) -> (u64, u64) {
        self.0.iter().copied().fold((0, 0), sum)
    }

    /// Leaves at most `count` slices, and a remainder.
    fn join_into(&mut self, count: u64) {
        let least = self.total().0.div_ceil(count).max(1);
        self.0.dedup_by(|next, slice| {
            let is_short = slice.0 < least;
            if is_short {
                *slice = sum(*slice, *next);
            }
            is_short
        });
    }

    /// The standard deviation of the speed over time, as a share of its mean.
    pub(super) fn spread(&self) -> Option<f64> {
        let (time, bytes) = self.total();
        if self.0.len() < MIN_SLICES || time == 0 || bytes == 0 {
            return None;
        }
        let mut joined = self.clone();
        joined.join_into(COMPARED);
        // Requests that complete together at the very end would count as a burst of speed.
        if let Some(rest) = joined.0.pop_if(|rest| rest.0 < time / COMPARED) {
            joined.0.last_mut().map(|last| *last = sum(*last, rest))?;
        }
        let mean = bytes as f64 / time as f64;
        let square = |&(time, bytes): &(u64, u64)| {
            time as f64 * (bytes as f64 / time.max(1) as f64 - mean).powi(2)
        };
        Some((joined.0.iter().map(square).sum::<f64>() / time as f64).sqrt() / mean)
    }
}

/// Slices may come from another host.
fn sum(one: (u64, u64), other: (u64, u64)) -> (u64, u64) {
    (one.0.saturating_add(other.0), one.1.saturating_add(other.1))
}
