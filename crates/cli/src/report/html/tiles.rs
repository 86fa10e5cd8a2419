//! The headline figures of a run, of which the first is what its user asked.

use maud::{Markup, html};

use super::tile;
use crate::report::grouping::grouped;
use crate::report::saved::{Distinctions, SavedRun};
use crate::report::{figure, share_of_limit, time_of};
use crate::result::Row;

/// A longer list of prompts is left to the table.
const MAX_PROMPTS: usize = 3;

pub(super) fn of(run: &SavedRun) -> Markup {
    let distinctions = Distinctions::within(&[run.rows.iter().collect()]);
    let place = |row: &Row| {
        let doubts = [
            (row.storage.is_some_and(|io| io.holes), ", but no device was read"),
            (row.is_above_link(), ", but not over the link"),
            (row.fits_in_cache, ", within a cache"),
        ];
        distinctions.label(row) + doubts.iter().find(|it| it.0).map_or("", |it| it.1)
    };
    let measured = || run.rows.iter().filter(|row| row.bandwidth().is_some());
    let best = |merit: &dyn Fn(&Row) -> Option<f64>| {
        let merits = measured().filter_map(|row| Some((merit(row)?, row)));
        merits.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, row)| row)
    };
    let kept = best(&|row| row.service.rate_per_s.filter(|_| row.service.passed == Some(true)));
    let prompts = prompts(run);
    // What was asked comes first, and what was not makes room for it.
    let is_plain = prompts.is_empty() && run.rows.iter().all(|row| row.rate().is_none());
    let share = |row: &Row| share_of_limit(row.bandwidth(), row.limit_gb_s);
    html! {
        .tiles {
            @for row in &prompts { (prompt(row)) }
            @if let Some(verdict) = budget(&run.rows) { (verdict) }
            @if let Some((rate, row)) = kept.and_then(|row| Some((row.service.rate_per_s?, row))) {
                (tile("Highest rate in budget", &rate.to_string(), "a second", &tail(row)))
            }
            @if let Some(row) = best(&Row::bandwidth).filter(|_| prompts.len() < 2 || kept.is_none()) {
                (tile("Peak bandwidth", &figure(row.bandwidth()), "GB/s", &place(row)))
                @if let Some(share) = share(row).strip_suffix('%').filter(|_| prompts.len() < 2) {
                    (tile("Peak against its limit", share, "%", &format!("of {} GB/s", figure(row.limit_gb_s))))
                }
            }
            @if let Some(row) = best(&|row| Some(-row.latency_us.p50)).filter(|_| is_plain) {
                @let time = time_of(row.latency_us.p50).replace("us", "µs");
                @let (value, unit) = time.split_once(' ').unwrap_or_default();
                (tile("Lowest median latency", value, unit, &place(row)))
            }
            (verification(&run.rows))
        }
    }
}

/// Which request it is, and the latency that was held against the budget.
fn tail(row: &Row) -> String {
    let tokens = row.labels.kv_cache.and_then(|cache| cache.tokens);
    let request = tokens.map_or(row.shape(), |tokens| format!("{tokens} tokens"));
    match row.has_few_samples() {
        true => format!("{request}, slowest of {}: {}", row.requests, time_of(row.latency_us.max)),
        false => format!("{request}, p99 {}", time_of(row.latency_us.p99)),
    }
}

/// The quickest row of each length of prompt.
fn prompts(run: &SavedRun) -> Vec<&Row> {
    let caches = run
        .rows
        .iter()
        .filter(|row| !row.failed())
        .filter_map(|row| Some((row.labels.kv_cache?, row)));
    let lengths = grouped(caches, |(cache, _)| cache.tokens);
    let quickest = lengths.into_iter().filter_map(|rows| {
        rows.into_iter().min_by(|a, b| a.0.ms_per_request.total_cmp(&b.0.ms_per_request))
    });
    quickest.map(|(_, row)| row).take(MAX_PROMPTS).collect()
}

fn prompt(row: &Row) -> Markup {
    let Some(cache) = row.labels.kv_cache else { return html! {} };
    let heading =
        cache.tokens.map_or("Each request".into(), |tokens| format!("Request of {tokens} tokens"));
    let how = row.rate().unwrap_or_else(|| format!("{} tokens/s", figure(cache.tokens_per_s)));
    tile(&heading, &figure(cache.ms_per_request), "ms", &format!("median, {}, {how}", row.backend))
}

fn budget(rows: &[Row]) -> Option<Markup> {
    let count = |passed| rows.iter().filter(|row| row.service.passed == Some(passed)).count();
    let remark = match (count(true), count(false)) {
        (0, 0) => return None,
        (_, 0) => "every pair kept it".into(),
        (_, missed) => format!("{missed} MISSED it"),
    };
    Some(tile(
        "Rows within budget",
        &count(true).to_string(),
        &format!("of {}", rows.len()),
        &remark,
    ))
}

fn verification(rows: &[Row]) -> Markup {
    let count = |verified| rows.iter().filter(|it| it.verified == verified).count();
    let checked = match (count(Some(false)), count(None)) {
        (0, 0) => "the right bytes arrived".into(),
        (0, unchecked) => format!("{unchecked} not checked"),
        (failed, _) => format!("{failed} FAILED"),
    };
    tile("Rows verified", &count(Some(true)).to_string(), &format!("of {}", rows.len()), &checked)
}
