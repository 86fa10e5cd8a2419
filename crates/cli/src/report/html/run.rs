//! The words and tables that go with the charts of a run or a survey.

use std::path::Path;

use maud::{Markup, html};

use super::{Text, fact_list, tiles};
use crate::report::grouping::grouped;
use crate::report::saved::{Distinctions, SavedRun, flatten};
use crate::report::{figure, p99_or_count, pairs, service, share_of_limit, storage, traffic};
use crate::result::{Environment, Finding, Pair, Row};
use crate::settings::{Medium, REQUESTS_FOR_P99, format_size_roughly, name_of};

/// Such as `WRITE from DRAM to VRAM`.
pub(super) fn subject(run: &SavedRun) -> String {
    let memory = |side| run.settings[side].as_str();
    let sides = memory("initiator_seg_type").zip(memory("target_seg_type"));
    match (&run.findings, run.rows.first(), sides) {
        (Some(_), ..) => "Survey".into(),
        (None, Some(row), Some((initiator, target))) => {
            let target = Medium::of_backend(&row.backend).map_or(target, |it| it.name());
            let (from, to) = row.op.source_and_destination(initiator, target);
            format!("{} from {from} to {to}", name_of(row.op))
        }
        _ => "Run".into(),
    }
}

/// The name of a `--model`: that of its file, or of the directory of a `config.json`.
pub(super) fn model_name(run: &SavedRun) -> Option<&str> {
    let path = Path::new(run.settings["model"].as_str()?);
    let directory = path.parent().filter(|_| path.ends_with("config.json"));
    directory.and_then(Path::file_name).or(path.file_stem())?.to_str()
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
        @if run.rows.is_empty() { p { "No row was measured." } } @else { (tiles::of(run)) }
        @if let Some(plan) = run.plan.as_ref().filter(|_| run.rows.is_empty()) {
            (fact_list("Plan", &flatten(&serde_json::json!(plan)), true))
        } @else if let Some(model) = run.plan.as_ref().and_then(|plan| plan.model.as_ref()) {
            (fact_list("Model", &flatten(&serde_json::json!(model)), !model.warnings.is_empty()))
        }
        @if let Some(all) = &run.findings { (findings(all)) }
    }
}

pub(super) fn findings(all: &[Finding]) -> Markup {
    html! {
        h2 { "Findings" }
        @if all.is_empty() { p { "None." } }
        @for Finding { summary, evidence, remedy } in all {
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
    ("Of limit", |row| share_of_limit(row.bandwidth(), row.limit_gb_s)),
    ("Spread", |row| row.spread.map_or("-".into(), |it| format!("{:.1}%", 100.0 * it))),
    ("p50 µs", |row| figure(row.latency_us.p50)),
    ("p99 µs", p99_or_count),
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
                        td.words.remarks.failed[row.failed() || row.service.passed == Some(false)] { (Text(&remarks(row))) }
                    }
                    @let (pairs, remark) = pairs::shown(row);
                    @for pair in pairs { (pair_line(row, pair)) }
                    @if let Some(remark) = remark { tr.pair { th.words colspan=(COLUMNS.len()) { (remark) } } }
                }
            }
        }
    }
}

/// Puts a pair's speed below the row's.
fn pair_line(row: &Row, pair: &Pair) -> Markup {
    html! {
        tr.pair {
            th.words scope="row" { (pair.name()) @if let Some(hosts) = pair.hosts() { ", " (Text(&hosts)) } }
            td { (figure(pair.bandwidth_gb_s.filter(|_| !row.failed()))) }
            td colspan="3" {}
            td { (figure(pair.latency_us.map(|it| it.p50))) }
            td { @if pair.requests >= REQUESTS_FOR_P99 { (figure(pair.latency_us.map(|it| it.p99))) } }
            td { (figure(pair.latency_us.map(|it| it.max))) }
            td {}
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
        (row.verified.is_none() && !row.service.cut_short, "not verified"),
        (row.has_few_samples(), "too few requests for a p99"),
        (row.unstable, "unstable"),
        (row.fits_in_cache, "fits in a cache"),
        (row.storage.is_some_and(|io| io.holes), storage::HOLES),
    ];
    let rate = row.labels.kv_cache.map(|rate| rate.words());
    let marks = all.into_iter().filter(|(applies, _)| *applies).map(|(_, it)| it);
    let marks = rate.as_deref().into_iter().chain(marks).collect::<Vec<_>>().join(", ");
    let sentences =
        service::remarks(row).into_iter().map(|(label, text)| format!("{label}: {text}"));
    let sentences = storage::directions(row).chain(traffic::words(row)).chain(sentences);
    Vec::from_iter(Some(marks).filter(|it| !it.is_empty()).into_iter().chain(sentences)).join(". ")
}
