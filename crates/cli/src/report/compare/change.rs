//! What became of one row.

use serde::Serialize;

use crate::result::Row;

/// Keeps a loss of exactly the threshold from failing by rounding.
const ROUNDING: f64 = 1e-9;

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
    pub(super) fn new(row: String, old: &Row, new: &Row, threshold: f64) -> Self {
        let (old_gb_s, new_gb_s) = (old.bandwidth(), new.bandwidth());
        let ratio = old_gb_s.filter(|&old| old > 0.0).zip(new_gb_s).map(|(old, new)| new / old);
        let noise = old.spread.zip(new.spread).map(|(old, new)| old + new);
        // Only noise that was seen excuses a loss, or a short run could never fail.
        let seen = [old.spread, new.spread].into_iter().flatten().sum();
        let verdict = match (new_gb_s, ratio) {
            (None, _) => Verdict::Failed,
            (_, None) => Verdict::NoBaseline,
            (_, Some(ratio)) => judge(1.0 - ratio, seen, threshold + ROUNDING),
        };
        let [old_route, new_route] = [old, new].map(Row::route);
        Self { row, old_gb_s, new_gb_s, ratio, noise, verdict, old_route, new_route }
    }

    /// Whether it has a ratio, but not the noise to judge that by.
    pub(super) fn lacks_noise(&self) -> bool {
        self.ratio.is_some() && self.noise.is_none()
    }

    /// The new survey lacks the row, because its backend failed.
    pub(super) fn lost(row: String, old: &Row) -> Self {
        Self {
            row,
            old_gb_s: old.bandwidth(),
            new_gb_s: None,
            ratio: None,
            noise: None,
            verdict: Verdict::Failed,
            old_route: old.route(),
            new_route: "none".into(),
        }
    }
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
