//! Draws results as one page that needs no script and no network.

mod acceptance;
mod answer;
mod axis;
mod canvas;
mod curves;
mod figures;
mod heat_map;
mod ladder;
mod plot;
mod run;
mod tiles;
mod timeline;

use maud::{DOCTYPE, Markup, PreEscaped, Render, html};

use super::saved::{Content, Facts};
use super::{Saved, printable};
use crate::result::Status;
use crate::settings::name_of;

/// Even markup that slipped past the escaping could neither run nor fetch anything.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";
const PAGE_STYLE: PreEscaped<&str> = PreEscaped(include_str!("page.css"));
const CHART_STYLE: PreEscaped<&str> = PreEscaped(include_str!("chart.css"));

/// Text from a result. Beyond the usual escaping, it cannot reorder the text around it.
struct Text<'a>(&'a str);

impl Render for Text<'_> {
    fn render_to(&self, buffer: &mut String) {
        printable(self.0).render_to(buffer);
    }
}

pub(super) fn page(results: &[Saved]) -> Markup {
    let title = match results {
        [only] => title(only),
        [_, _] | [_, _, _] => figures::short_names(results).join(" · "),
        _ => format!("{} results", results.len()),
    };
    let mut figures = figures::of(results);
    // No one chart stands for all the paths of a survey.
    let has_survey = results.iter().filter_map(Saved::run).any(|run| run.findings.is_some());
    let answer = answer::contest(results).map(|contest| {
        answer::section(&contest, (!has_survey).then(|| figures.remove(0).svg(None)))
    });
    figures.splice(..0, figures::timelines(results));
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { (Text(&title)) " · lanebench" }
                style { (CHART_STYLE) (PAGE_STYLE) }
            }
            body {
                header { p.brand { "lanebench" } h1 { (Text(&title)) } }
                main {
                    @if let Some(answer) = answer { (answer) }
                    @for result in results { (overview(result, results.len() > 1)) }
                    @if !figures.is_empty() {
                        section {
                            h2 { "Bandwidth and latency" }
                            .figures { @for chart in figures { figure { (chart.svg(None)) } } }
                            p.note {
                                "The limit is a plain copy of the same bytes in the same run, or "
                                "the link's rate. A row that failed verification is not drawn."
                            }
                        }
                    }
                    @for result in results {
                        @if let Some(run) = result.run() { (run::details(&result.name, run)) }
                    }
                }
                footer { "GB is 10⁹ bytes. The clock stops when the bytes are at the destination." }
            }
        }
    }
}

/// The page's first chart as an SVG file.
pub(super) fn chart(results: &[Saved]) -> Option<Markup> {
    let all = [figures::timelines(results), figures::of(results)];
    Some(all.iter().flatten().next()?.svg(Some(CHART_STYLE)))
}

fn title(result: &Saved) -> String {
    match &result.content {
        Content::Run(run) => {
            let model = run::model_name(run).map(|name| format!("KV cache of {name}: "));
            let (subject, host) = (run::subject(run), &run.environment.host_name);
            format!("{}{subject} on {host}", model.unwrap_or_default())
        }
        Content::Reach(_) => "Peer-to-peer between GPUs".into(),
        Content::Check(check) => super::acceptance::title(check),
    }
}

fn overview(result: &Saved, among_others: bool) -> Markup {
    let (status, error, date, body) = match &result.content {
        Content::Run(run) => {
            (run.status, run.error.as_deref(), run.started_at.as_ref(), run::overview(run))
        }
        Content::Reach(reach) => {
            (reach.status, None, reach.started_at.as_ref(), heat_map::overview(reach))
        }
        Content::Check(check) => (
            check.status,
            check.error.as_deref(),
            Some(&check.started_at),
            acceptance::overview(check),
        ),
    };
    html! {
        section {
            @if among_others { h2 { (Text(&result.name)) " " small { (Text(&title(result))) } } }
            @if status != Status::Complete {
                p.alert {
                    strong { "Status: " (name_of(status)) "." }
                    @if let Some(error) = error { " " (Text(error)) }
                }
            }
            (body)
            @if let Some(date) = date { p.note { "Started at " (Text(date)) } }
        }
    }
}

/// A headline figure.
fn tile(heading: &str, value: &str, unit: &str, remark: &str) -> Markup {
    html! {
        .tile { p { (heading) } p.value { (value) " " small { (unit) } } p { (Text(remark)) } }
    }
}

fn fact_list(heading: &str, facts: &Facts, open: bool) -> Markup {
    html! {
        details open[open] {
            summary { (Text(heading)) }
            dl.facts {
                @for (name, value) in facts { div { dt { (Text(name)) } dd { (Text(value)) } } }
            }
        }
    }
}
