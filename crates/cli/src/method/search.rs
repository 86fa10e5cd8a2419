//! Finds the highest rate that keeps `--max_latency`.

use anyhow::{Context, Result};
use humantime::format_duration;

use super::timing::{Listener, News, Timing};
use super::{Bench, budget};
use crate::measure::Tally;
use crate::report::time_of;
use crate::result::Row;
use crate::settings::RATES;

const MAX_TRIALS: usize = 12;
/// The search ends when a rate that fails is within this factor of one that passes.
const PRECISION: f64 = 1.03;
/// Until a rate fails, each is this many times the last.
const GROWTH: f64 = 1.5;

/// The highest rate that is known to pass, and the lowest that is known to fail.
#[derive(Default)]
struct Bracket {
    passes: Option<f64>,
    fails: Option<f64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Passed,
    Late,
    /// The slowest pair served only this many requests a second.
    Overloaded(f64),
}

impl Bracket {
    /// Takes the outcome of a trial, and returns the rate of the next if one is needed.
    fn narrow(&mut self, rate: f64, outcome: Outcome) -> Option<f64> {
        let is_first_failure = outcome != Outcome::Passed && self.fails.is_none();
        match outcome {
            Outcome::Passed => self.passes = Some(rate),
            Outcome::Late => self.fails = Some(rate),
            // A rate a little above what was served could pass a trial, though not an hour.
            Outcome::Overloaded(served) => {
                self.passes = self.passes.filter(|&passes| passes <= served);
                self.fails = Some(served.min(rate));
            }
        }
        let next = match (self.passes, self.fails) {
            (Some(low), Some(high)) if high <= low * PRECISION => return None,
            // Even arrivals often pass right up to there.
            (_, Some(high)) if is_first_failure => high / PRECISION.sqrt(),
            (low, Some(high)) => low.unwrap_or(0.0).midpoint(high),
            (_, None) => rate * GROWTH,
        };
        Some(rounded(next)).filter(|&next| next != rate)
    }
}

/// To three digits, which a user can give to `--rate` again.
fn rounded(rate: f64) -> f64 {
    let rate = rate.clamp(*RATES.start(), *RATES.end());
    format!("{rate:.2e}").parse().unwrap_or(rate)
}

/// Returns the row of that rate, or of the last one tried if none passed. `saturation` is a guess
/// at what the path can take.
pub(super) fn highest_rate(
    bench: &mut Bench,
    timing: &mut Timing,
    saturation: f64,
    listener: Listener,
) -> Result<Row> {
    let most = timing.basis.workload.load.budget.max_latency.context("--rate max has no budget")?;
    let (mut bracket, mut next, mut best) =
        (Bracket::default(), Some(rounded(saturation * GROWTH)), None);
    for _ in 0..MAX_TRIALS {
        let Some(rate) = next else { break };
        listener(News::Trying(rate))?;
        let (mut row, tallies) = timing.run(bench, Some(rate), listener)?;
        row.service.rate_is_max = true;
        if row.failure.is_some() {
            return Ok(row);
        }
        let late = budget::too_late(&row, most);
        let outcome = match (row.service.overloaded, &late) {
            (true, _) => Outcome::Overloaded(row.served_per_s()),
            (false, Some(_)) => Outcome::Late,
            (false, None) => Outcome::Passed,
        };
        next = bracket.narrow(rate, outcome);
        if bracket.passes.is_none() {
            let fastest = tallies.iter().filter_map(Tally::min_latency).min().unwrap_or(0);
            // The first request met no queue, so a lower rate would not help.
            let is_hopeless = u128::from(fastest) > most.as_nanos();
            row.service.over_budget = Some(if is_hopeless {
                next = None;
                let (most, fastest) = (format_duration(most), time_of(fastest as f64 / 1e3));
                format!(
                    "no rate keeps --max_latency {most}: even the fastest request took {fastest}"
                )
            } else {
                format!(
                    "no rate down to {rate} keeps the budget: {}",
                    late.as_deref().unwrap_or("overloaded")
                )
            });
        }
        if outcome == Outcome::Passed || bracket.passes.is_none() {
            best = Some(row);
        }
    }
    best.context("no rate was tried")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The path serves 100 requests a second, and a trial shows only more than 105 as an overload.
    fn search(first: f64, late_above: f64) -> f64 {
        let (mut bracket, mut next) = (Bracket::default(), Some(first));
        for _ in 0..MAX_TRIALS {
            let Some(rate) = next else { break };
            let outcome = match rate {
                105.0.. => Outcome::Overloaded(100.0),
                _ if rate > late_above => Outcome::Late,
                _ => Outcome::Passed,
            };
            next = bracket.narrow(rate, outcome);
        }
        assert_eq!(next, None);
        bracket.passes.unwrap()
    }

    #[test]
    fn the_search_ends_just_below_the_highest_rate_that_keeps_the_budget_and_can_last() {
        for late_above in [7.0, 31.0, 90.0, 99.0, 1000.0f64] {
            for first in [20.0, 104.0, 150.0] {
                let (found, highest) = (search(first, late_above), late_above.min(100.0));
                assert!((highest / PRECISION..=highest).contains(&found), "{late_above}: {found}");
            }
        }
    }
}
