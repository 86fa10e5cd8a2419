//! Relates the clock of each rank that posts requests to this host's.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use crate::group::Group;
use crate::measure::{Tally, now};
use crate::plan::Plan;
use crate::rank::{Command, Reply};

const SAMPLES: usize = 4;
/// Clocks drift apart by some tens of microseconds in this time.
const MAX_AGE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Clocks {
    /// How many nanoseconds each remote rank's clock is ahead.
    ahead: BTreeMap<usize, i64>,
    compared_at: Option<Instant>,
}

/// A rank's clock, read between two readings of ours.
struct Sample {
    asked: u64,
    theirs: u64,
    answered: u64,
}

impl Clocks {
    pub(super) fn refresh(&mut self, group: &mut Group, plan: &Plan) -> Result<()> {
        if self.compared_at.is_some_and(|time| time.elapsed() < MAX_AGE) {
            return Ok(());
        }
        self.ahead.clear();
        for rank in plan.streams.iter().map(|stream| stream.initiator.rank) {
            if group.is_remote(rank) && !self.ahead.contains_key(&rank) {
                let samples: Result<Vec<_>> = (0..SAMPLES).map(|_| sample(group, rank)).collect();
                self.ahead.insert(rank, estimate(&samples?));
            }
        }
        self.compared_at = Some(Instant::now());
        Ok(())
    }

    /// What a rank's clock shows at one of our times.
    pub(super) fn at_rank(&self, rank: usize, time: u64) -> u64 {
        time.saturating_add_signed(self.ahead_by(rank))
    }

    pub(super) fn in_our_time(&self, rank: usize, mut tally: Tally) -> Tally {
        for time in [&mut tally.started_at, &mut tally.ended_at] {
            *time = time.saturating_sub_signed(self.ahead_by(rank));
        }
        tally
    }

    fn ahead_by(&self, rank: usize) -> i64 {
        self.ahead.get(&rank).copied().unwrap_or(0)
    }
}

fn sample(group: &mut Group, rank: usize) -> Result<Sample> {
    let asked = now();
    match group.ask_one(rank, Command::Clock)? {
        Reply::Clock(theirs) => Ok(Sample { asked, theirs, answered: now() }),
        other => bail!("a rank answered out of turn with {other:?}"),
    }
}

/// Each sample bounds the offset from both sides, so the error is at most half a round trip.
fn estimate(samples: &[Sample]) -> i64 {
    let (least, most) = samples.iter().fold((i64::MIN, i64::MAX), |(least, most), sample| {
        let ahead_of = |ours| sample.theirs.wrapping_sub(ours).cast_signed();
        (least.max(ahead_of(sample.answered)), most.min(ahead_of(sample.asked)))
    });
    // Then it is all but certainly the same clock.
    if (least..=most).contains(&0) { 0 } else { least.midpoint(most) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quickest_way_there_and_the_quickest_way_back_decide() {
        for ahead in [0, 50_000, -50_000] {
            let sample = |(there, back): (u64, u64)| Sample {
                asked: 100_000,
                theirs: (100_000 + there).strict_add_signed(ahead),
                answered: 100_000 + there + back,
            };
            let error = estimate(&[(900, 10), (14, 700), (300, 300)].map(sample)) - ahead;
            assert_eq!(error, if ahead == 0 { 0 } else { 2 });
        }
    }
}
