//! The words and tables that go with the charts of a run or a survey.

use maud::{Markup, html};

use super::{Text, fact_list, tile};
use crate::report::figure;
use crate::report::grouping::grouped;
use crate::report::saved::{Distinctions, SavedRun};
use crate::result::{Environment, Finding, Pair, Row};
use crate::settings::{format_size_roughly, name_of};

/// Such as `WRITE from DRAM to VRAM`.
pub(super) fn subject(run: &SavedRun) -> String {
    let memory = |side| run.settings[side].as_str();
    let sides = memory("initiator_seg_type").zip(memory("target_seg_type"));
    match (&run.findings, run.rows.first(), sides) {
        (Some(_), ..) => "Survey".into(),
        (None, Some(row), Some((initiator, target))) => {
            let (from, to) = row.op.source_and_destination(initiator, target);
            format!("{} from {from} to {to}", name_of(row.op))
        }
        _ => "Run".into(),
    }
}

/// The kinds of accelerator that took part, or else the processor.
pub(super) fn hardware(environment: &Environment) -> String {
    let kinds = grouped(environment.devices.iter(), |device| &device.name);
    match kinds.iter().map(|kind| kind[0].name.as_str()).collect::<Vec<_>>() {
        names if names.is_empty() => environment.cpu_model.clone().unwrap_or_default(),
        names => names.join(", "),
    }
}

pub(super) fn overview(run: &SavedRun) -> Markup {
    html! {
        @if run.rows.is_empty() { p { "No row was measured." } } @else { (headlines(run)) }
        @if let Some(findings) = &run.findings {
            h2 { "Findings" }
            @if findings.is_empty() { p { "None." } }
            @for Finding { summary, evidence, remedy } in findings {
                article.finding {
                    h3 { (Text(summary)) }
                    dl {
                        dt { "Evidence" } dd { (Text(evidence)) }
                        dt { "Remedy" } dd { (Text(remedy)) }
                    }
                }
            }
        }
    }
}

fn headlines(run: &SavedRun) -> Markup {
    let measured = || run.rows.iter().filter_map(|row| Some((row.bandwidth()?, row)));
    let fastest = measured().max_by(|a, b| a.0.total_cmp(&b.0));
    let latencies = measured().map(|(_, row)| (row.latency_us.p50, row));
    let quickest = latencies.min_by(|a, b| a.0.total_cmp(&b.0));
    let distinctions = Distinctions::within(&[run.rows.iter().collect()]);
    let place = |row: &Row| {
        let cached = if row.fits_in_cache { ", within a cache" } else { "" };
        distinctions.label(row) + cached
    };
    let count = |verified| run.rows.iter().filter(|it| it.verified == verified).count();
    let checked = match (count(Some(false)), count(None)) {
        (0, 0) => "the right bytes arrived".into(),
        (0, unchecked) => format!("{unchecked} not checked"),
        (failed, _) => format!("{failed} FAILED"),
    };
    let all = format!("of {}", run.rows.len());
    html! {
        .tiles {
            @if let Some((speed, row)) = fastest {
                (tile("Peak bandwidth", &figure(speed), "GB/s", &place(row)))
                @if let Some(share) = percent_of_limit(row) {
                    @let limit = format!("of {} GB/s", figure(row.limit_gb_s));
                    (tile("Peak against its limit", &share, "%", &limit))
                }
            }
            @if let Some((latency, row)) = quickest {
                (tile("Lowest median latency", &figure(latency), "µs", &place(row)))
            }
            (tile("Rows verified", &count(Some(true)).to_string(), &all, &checked))
        }
    }
}

fn percent_of_limit(row: &Row) -> Option<String> {
    let limit = row.limit_gb_s.filter(|&limit| limit > 0.0)?;
    Some(format!("{:.0}", 100.0 * row.bandwidth()? / limit))
}

pub(super) fn details(name: &str, run: &SavedRun) -> Markup {
    let routes = grouped(run.rows.iter(), |row| (row.route(), &row.route.reason));
    html! {
        section {
            h2 { "Details " small { (Text(name)) } }
            @if !run.rows.is_empty() {
                (table(run))
                h3 { "Routes" }
                ul {
                    @for rows in routes {
                        li { b { (Text(&rows[0].route())) } ": " (Text(&rows[0].route.reason)) }
                    }
                }
            }
            (fact_list("Environment", &run.environment_facts(), true))
            (fact_list("Settings", &run.setting_facts(), false))
        }
    }
}

type Column = (&'static str, fn(&Row) -> String);

const COLUMNS: [Column; 8] = [
    ("GB/s", |row| figure(row.bandwidth())),
    ("Limit", |row| figure(row.limit_gb_s)),
    ("Of limit", |row| percent_of_limit(row).map_or("-".into(), |share| share + "%")),
    ("Spread", |row| row.spread.map_or("-".into(), |it| format!("{:.1}%", 100.0 * it))),
    ("p50 µs", |row| figure(row.latency_us.p50)),
    ("p99 µs", |row| figure(row.latency_us.p99)),
    ("Max µs", |row| figure(row.latency_us.max)),
    ("Working set", |row| format_size_roughly(row.working_set)),
];

fn table(run: &SavedRun) -> Markup {
    let distinctions = Distinctions::within(&[run.rows.iter().collect()]);
    html! {
        .scroll tabindex="0" {
            table.rows {
                thead {
                    tr {
                        th.words { "Row" }
                        @for (heading, _) in COLUMNS { th { (heading) } }
                        th.words { "Route" }
                        th.words { "Remarks" }
                    }
                }
                @for row in &run.rows {
                    tr {
                        th.words scope="row" { (Text(&distinctions.label(row))) }
                        @for (_, cell) in COLUMNS { td { (cell(row)) } }
                        td.words { (Text(&row.route())) }
                        td.words.failed[row.failed()] { (Text(&remarks(row))) }
                    }
                    @if row.pairs.len() > 1 { @for pair in &row.pairs { (pair_line(row, pair)) } }
                }
            }
        }
    }
}

/// Puts a pair's speed below the row's.
fn pair_line(row: &Row, pair: &Pair) -> Markup {
    html! {
        tr.pair {
            th.words scope="row" { (pair.name()) }
            td { (figure(pair.bandwidth_gb_s.filter(|_| !row.failed()))) }
            td colspan=(COLUMNS.len() - 1) {}
            td.words { (Text(&pair.route)) }
            td.words { @if pair.slow { (Pair::SLOW) } }
        }
    }
}

fn remarks(row: &Row) -> String {
    if row.failed() {
        return format!("FAILED: {}", row.failure.as_deref().unwrap_or("verification"));
    }
    let all = [
        (row.verified.is_none(), "not verified"),
        (row.unstable, "unstable"),
        (row.fits_in_cache, "fits in a cache"),
    ];
    let rate = row.labels.kv_cache.map(|rate| rate.words());
    let marks = all.into_iter().filter(|(applies, _)| *applies).map(|(_, it)| it);
    rate.as_deref().into_iter().chain(marks).collect::<Vec<_>>().join(", ")
}
