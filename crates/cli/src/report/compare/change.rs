//! What became of one row.

use std::collections::HashMap;

use serde::Serialize;

use super::sample::Sample;
use crate::report::{figure, time_of};
use crate::result::Pair;

/// Keeps a loss of exactly the threshold from failing by rounding.
const ROUNDING: f64 = 1e-9;
/// A p99 differs far more between two runs than a median does, so it may rise this many times more.
const TAIL_SLACK: f64 = 2.0;

#[derive(Serialize)]
pub(crate) struct Change {
    pub(super) row: String,
    pub(super) old_gb_s: Option<f64>,
    pub(super) new_gb_s: Option<f64>,
    /// New over old.
    pub(super) ratio: Option<f64>,
    /// The sum of the two rows' spreads. `None` if either is unknown.
    pub(super) noise: Option<f64>,
    pub(super) verdict: Verdict,
    pub(super) old_route: String,
    pub(super) new_route: String,
    /// What got worse without making it a regression. `--strict` fails on any.
    pub(super) warnings: Vec<String>,
    /// Whether it has a ratio, but too few requests to show the noise to judge that by.
    #[serde(skip)]
    pub(super) lacks_noise: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Verdict {
    Ok,
    Faster,
    /// The noise could hide a regression, or explain one.
    TooNoisy,
    Regressed,
    /// The new row has no bandwidth.
    Failed,
    /// The old row has none.
    NoBaseline,
}

impl Change {
    pub(super) fn new(old: &Sample, new: &Sample, threshold: f64) -> Self {
        let ratio = old.gb_s.filter(|&old| old > 0.0).zip(new.gb_s).map(|(old, new)| new / old);
        // Only noise that was seen excuses a loss, or a short run could never fail.
        let (seen, threshold) =
            ([old.spread, new.spread].into_iter().flatten().sum(), threshold + ROUNDING);
        let verdict = match (new.gb_s, ratio) {
            (None, _) => Verdict::Failed,
            (_, None) => Verdict::NoBaseline,
            (_, Some(ratio)) => judge(1.0 - ratio, seen, threshold),
        };
        let mut warnings = Vec::new();
        if let Some(ratio) = ratio.filter(|_| verdict != Verdict::Regressed) {
            if 1.0 - ratio > threshold {
                warnings.push(format!(
                    "it lost {:.0}%, which only its noise excuses",
                    100.0 * (1.0 - ratio)
                ));
            }
            // A stall is a large spread, which must not excuse what else it did.
            let kept = 1.0 - threshold - seen.min(threshold);
            warnings.extend(fallen_pairs(old, new, kept));
            warnings.extend(risen_latency(old, new, kept));
        }
        Self {
            row: new.label.clone(),
            old_gb_s: old.gb_s,
            new_gb_s: new.gb_s,
            ratio,
            noise: old.spread.zip(new.spread).map(|(old, new)| old + new),
            verdict,
            old_route: old.route.clone(),
            new_route: new.route.clone(),
            warnings,
            lacks_noise: ratio.is_some() && (old.is_too_short || new.is_too_short),
        }
    }

    /// The new result lacks the row, because it failed there.
    pub(super) fn lost(old: &Sample) -> Self {
        Self::new(
            old,
            &Sample { label: old.label.clone(), route: "none".into(), ..Sample::default() },
            0.0,
        )
    }
}

/// Those that have less than the share `kept` of their old speed.
fn fallen_pairs(old: &Sample, new: &Sample, kept: f64) -> Vec<String> {
    let ends = |pair: &Pair| (pair.initiator, pair.target, pair.reversed);
    let speeds: HashMap<_, _> = new.pairs.iter().map(|it| (ends(it), it.bandwidth_gb_s)).collect();
    let fall = |pair: &Pair| {
        let before = pair.bandwidth_gb_s?;
        let Some(&after) = speeds.get(&ends(pair)) else {
            return Some(format!("{} is missing", pair.name()));
        };
        (after? < kept * before).then(|| {
            format!("{} fell from {} to {} GB/s", pair.name(), figure(before), figure(after))
        })
    };
    if old.pairs.len() > 1 { old.pairs.iter().filter_map(fall).collect() } else { Vec::new() }
}

fn risen_latency(old: &Sample, new: &Sample, kept: f64) -> impl Iterator<Item = String> {
    let figures = [
        ("the median latency", old.p50_us, new.p50_us, kept),
        ("the p99 latency", old.p99_us, new.p99_us, kept / TAIL_SLACK),
    ];
    figures.into_iter().filter_map(|(name, before, after, kept)| {
        let (before, after) = before.zip(after).filter(|&(before, after)| before < kept * after)?;
        Some(format!("{name} rose from {} to {}", time_of(before), time_of(after)))
    })
}

fn judge(loss: f64, noise: f64, threshold: f64) -> Verdict {
    if loss > threshold + noise {
        Verdict::Regressed
    } else if -loss > threshold + noise {
        Verdict::Faster
    } else if loss > threshold || (noise > threshold && loss + noise > threshold) {
        Verdict::TooNoisy
    } else {
        Verdict::Ok
    }
}
