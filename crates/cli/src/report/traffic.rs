//! The words for a replayed pattern.

use super::{figure, printable, time_of};
use crate::result::{Pair, Row};
use crate::settings::format_size_roughly;

const HEADINGS: [&str; 7] = ["Pairs", "Size", "Passes", "Under load", "Alone", "GB/s", "Verified"];

fn cells(name: &str, cells: [String; 7]) -> String {
    let cells: String = cells.iter().map(|cell| format!(" {cell:>10}")).collect();
    format!("{:<22}{cells}\n", printable(name))
}

pub(super) fn headings() -> String {
    cells("Pattern", HEADINGS.map(String::from))
}

/// Its size and times are those of one pass.
pub(super) fn line(row: &Row, verdict: String) -> String {
    let [loaded, alone] = times(row);
    let (name, size) = (row.labels.pattern.as_deref(), row.bytes / passes(row));
    let figures = [
        row.pairs.len().to_string(),
        format_size_roughly(size),
        passes(row).to_string(),
        loaded,
        alone,
        figure(row.bandwidth_gb_s),
        verdict,
    ];
    cells(name.unwrap_or_default(), figures)
}

fn passes(row: &Row) -> u64 {
    row.pairs.first().map_or(1, |pair| pair.requests.max(1))
}

/// Of a pass under load, and alone.
fn times(row: &Row) -> [String; 2] {
    let of_pass = |seconds: f64| time_of(1e6 * seconds / passes(row) as f64);
    [Some(row.seconds), row.service.alone_seconds].map(|it| it.map_or("-".into(), of_pass))
}

/// The same in words, if the row is a pattern's.
pub(super) fn words(row: &Row) -> Option<String> {
    let [loaded, alone] = times(row);
    row.service
        .alone_seconds
        .map(|_| format!("A pass takes {loaded} under load, and {alone} alone"))
}

/// The pair that takes longest, if the row is a pattern's.
pub(super) fn slowest_pair(row: &Row) -> Option<String> {
    row.labels.pattern.as_ref()?;
    let time = |pair: &Pair| pair.latency_us.map_or(0.0, |latency| latency.p50);
    let pair = row.pairs.iter().max_by(|one, other| time(one).total_cmp(&time(other)))?;
    Some(format!(
        "rank {} to {}, {}: {} in {}, at {} GB/s",
        pair.initiator,
        pair.target,
        pair.hosts().unwrap_or_default(),
        format_size_roughly(pair.bytes / passes(row)),
        time_of(time(pair)),
        figure(pair.bandwidth_gb_s)
    ))
}
