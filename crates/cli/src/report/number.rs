//! Writes figures for people.

use crate::result::Row;

/// At least three significant digits, down to a millionth.
pub(crate) fn figure(value: impl Into<Option<f64>>) -> String {
    match value.into() {
        Some(value) if value.is_finite() && value > 0.0 => {
            let decimals = (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize;
            format!("{value:.decimals$}")
        }
        Some(0.0) => "0".into(),
        _ => "-".into(),
    }
}

pub(crate) fn share_of_limit(speed: Option<f64>, limit: Option<f64>) -> String {
    match (speed, limit) {
        (Some(speed), Some(limit)) if limit > 0.0 => format!("{:.0}%", 100.0 * speed / limit),
        _ => "-".into(),
    }
}

/// A time with the unit that suits it.
pub(crate) fn time_of(us: f64) -> String {
    match us {
        1e6.. => format!("{} s", figure(us / 1e6)),
        1e3.. => format!("{} ms", figure(us / 1e3)),
        _ => format!("{} us", figure(us)),
    }
}

/// With too few requests for a p99, their count stands in its place.
pub(super) fn p99_or_count(row: &Row) -> String {
    if row.has_few_samples() { format!("n={}", row.requests) } else { figure(row.latency_us.p99) }
}
