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

/// The highest rate that is known to pass, and the lowest that is known to fail.
#[derive(Default)]
struct Bracket {
    passes: Option<f64>,
    fails: Option<f64>,
}

impl Bracket {
    /// Takes the outcome of a trial, and returns the rate of the next if one is needed.
    fn narrow(&mut self, rate: f64, has_passed: bool) -> Option<f64> {
        *(if has_passed { &mut self.passes } else { &mut self.fails }) = Some(rate);
        let next = match (self.passes, self.fails) {
            (Some(low), Some(high)) if high <= low * PRECISION => return None,
            (Some(low), Some(high)) => low.midpoint(high),
            (Some(low), None) => low * 1.5,
            (None, _) => rate / 2.0,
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
    let (mut bracket, mut next, mut best) = (Bracket::default(), Some(rounded(saturation)), None);
    for _ in 0..MAX_TRIALS {
        let Some(rate) = next else { break };
        listener(News::Trying(rate))?;
        let (mut row, tallies) = timing.run(bench, Some(rate), listener)?;
        row.service.rate_is_max = true;
        if row.failure.is_some() {
            return Ok(row);
        }
        let late = budget::too_late(&row, most);
        let has_passed = late.is_none() && !row.service.overloaded;
        next = bracket.narrow(rate, has_passed);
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
        if has_passed || bracket.passes.is_none() {
            best = Some(row);
        }
    }
    best.context("no rate was tried")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_ends_just_below_the_highest_rate_that_passes() {
        for highest in [4.0, 31.0, 99.0, 100.0, 150.0, 420.0] {
            let (mut bracket, mut next) = (Bracket::default(), Some(100.0));
            for _ in 0..MAX_TRIALS {
                next = next.and_then(|rate| bracket.narrow(rate, rate <= highest));
            }
            let found = bracket.passes.unwrap();
            assert!(next.is_none() && (highest / PRECISION..=highest).contains(&found), "{found}");
        }
    }
}
