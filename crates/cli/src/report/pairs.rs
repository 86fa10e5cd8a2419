//! The pairs of a row, as lines below it.

use super::{figure, printable, time_of};
use crate::result::{Pair, Row};

/// Of more, only the slowest are shown.
pub(super) const MAX_SHOWN: usize = 64;
const SLOWEST: usize = 8;

/// Those that get a line, and a remark on the others.
pub(super) fn shown(row: &Row) -> (Vec<&Pair>, Option<String>) {
    let mut pairs = Vec::from_iter(row.pairs.iter().filter(|_| row.pairs.len() > 1));
    if pairs.len() <= MAX_SHOWN {
        return (pairs, None);
    }
    let speed = |pair: &Pair| pair.bandwidth_gb_s.unwrap_or(0.0);
    pairs.sort_by(|one, other| speed(one).total_cmp(&speed(other)));
    pairs.truncate(SLOWEST);
    (pairs, Some(format!("the slowest {SLOWEST} of {} pairs; the JSON has all", row.pairs.len())))
}

/// Puts each pair's speed below the row's.
pub(super) fn lines(row: &Row) -> String {
    let line = |pair: &Pair| {
        let remarks = [
            pair.hosts(),
            pair.latency_us.map(|latency| format!("p50 {}", time_of(latency.p50))),
            pair.slow.then(|| Pair::SLOW.into()),
            (pair.route != row.route.name).then(|| pair.route.clone()),
        ];
        let remarks = Vec::from_iter(remarks.into_iter().flatten()).join(", ");
        let line = format!("{:>17} {:>8}  {remarks}", pair.name(), figure(pair.bandwidth_gb_s));
        printable(line.trim_end()) + "\n"
    };
    let (pairs, remark) = shown(row);
    let mut text: String = pairs.into_iter().map(line).collect();
    text.extend(remark.map(|remark| format!("{:10}({remark})\n", "")));
    text
}
