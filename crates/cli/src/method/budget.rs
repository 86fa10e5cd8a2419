//! Holds each pair of a row against `--min_bandwidth` and `--max_latency`.

use std::fmt::{self, Display};
use std::time::Duration;

use humantime::format_duration;

use crate::report::{figure, place_of, time_of};
use crate::result::{Pair, Row};
use crate::settings::{Budget, REQUESTS_FOR_P99};

/// The error of a run in which some row did not keep the budget.
#[derive(Debug)]
pub(crate) struct OverBudget(String);

impl OverBudget {
    pub(crate) fn among(rows: &[Row]) -> Option<Self> {
        let mut misses =
            rows.iter().filter_map(|row| Some((row, row.service.over_budget.as_ref()?)));
        let (first, why) = misses.next()?;
        Some(Self(match rows.len() {
            1 => format!("over budget: {why}"),
            all => format!(
                "over budget in {} of {all} rows, first at {}: {why}",
                misses.count() + 1,
                place_of(first)
            ),
        }))
    }
}

impl Display for OverBudget {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for OverBudget {}

/// Gives the row its verdict, if there is a budget. What the row already is over, it stays over.
pub(super) fn judge(mut row: Row, budget: Budget) -> Row {
    if budget == Budget::default() {
        return row;
    }
    let misses = [
        row.failure.as_ref().map(|_| "wrong bytes arrived".into()),
        row.service.overloaded.then(|| "requests came faster than they were served".into()),
        budget.min_bandwidth.and_then(|least| too_slow(&row, least)),
        budget.max_latency.and_then(|most| too_late(&row, most)),
    ];
    let misses = Vec::from_iter(misses.into_iter().flatten());
    if row.service.over_budget.is_none() && !misses.is_empty() {
        row.service.over_budget = Some(misses.join("; "));
    }
    row.service.passed = Some(row.service.over_budget.is_none());
    row
}

fn too_slow(row: &Row, least: f64) -> Option<String> {
    let speeds = row.pairs.iter().filter_map(|pair| Some((pair, pair.bandwidth_gb_s?)));
    // A row at a rate may be meant to hit it exactly, which rounding must not undo.
    let slow = Vec::from_iter(speeds.filter(|&(_, speed)| speed < least * (1.0 - 1e-9)));
    let &(pair, speed) = slow.iter().min_by(|a, b| a.1.total_cmp(&b.1))?;
    let (speed, who) = (figure(speed), culprit(row, pair, slow.len()));
    Some(format!("{speed} GB/s{who} is below --min_bandwidth {least}"))
}

/// Describes the pair that is furthest beyond `most`, if any is.
pub(super) fn too_late(row: &Row, most: Duration) -> Option<String> {
    let has_p99 = |pair: &Pair| pair.requests >= REQUESTS_FOR_P99;
    let tails = row.pairs.iter().filter_map(|pair| {
        pair.latency_us.map(|it| (pair, if has_p99(pair) { it.p99 } else { it.max }))
    });
    let late = Vec::from_iter(tails.filter(|&(_, us)| us > most.as_secs_f64() * 1e6));
    let &(pair, us) = late.iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    let what = match has_p99(pair) {
        true => format!("a p99 of {}", time_of(us)),
        false => format!("{} for the slowest request of {}", time_of(us), pair.requests),
    };
    let (who, most) = (culprit(row, pair, late.len()), format_duration(most));
    Some(format!("{what}{who} is above --max_latency {most}"))
}

fn culprit(row: &Row, worst: &Pair, failing: usize) -> String {
    match (row.pairs.len(), failing) {
        (1, _) => String::new(),
        (_, 1) => format!(" on {}", worst.name()),
        _ => format!(" on {}, the worst of {failing},", worst.name()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::tests::row;
    use crate::result::Latency;
    use crate::settings::Settings;

    #[test]
    fn every_pair_must_keep_the_budget_and_with_few_requests_so_must_the_slowest() {
        let mut row = row(4096, 1, 20.0);
        let latency_us = Some(Latency { p50: 10.0, p99: 900.0, max: 2500.0 });
        let pair = |target, speed, requests| Pair {
            target,
            bandwidth_gb_s: Some(speed),
            requests,
            latency_us,
            ..Pair::default()
        };
        row.pairs = vec![pair(0, 18.0, 100), pair(1, 2.0, 99)];
        let verdict = |row: &Row, flags| {
            let service =
                judge(row.clone(), Settings::from_flags(flags).workload().load.budget).service;
            (service.passed, service.over_budget.unwrap_or_default())
        };
        assert_eq!(verdict(&row, ""), (None, String::new()));
        let kept = "--min_bandwidth 2 --max_latency 2.5ms";
        assert_eq!(verdict(&row, kept), (Some(true), String::new()));
        for (flags, why) in [
            ("--min_bandwidth 3", "2.00 GB/s on pair 0 to 1 is below --min_bandwidth 3"),
            ("--min_bandwidth 19", "on pair 0 to 1, the worst of 2, is below"),
            ("--max_latency 1ms", "2.50 ms for the slowest request of 99 on pair 0 to 1 is above"),
        ] {
            let (passed, said) = verdict(&row, flags);
            assert!(passed == Some(false) && said.contains(why), "{said}");
        }
        row.service.overloaded = true;
        assert_eq!(verdict(&row, kept).0, Some(false));
    }
}
