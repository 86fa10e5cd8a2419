//! The page of a check. A cell says in text, or on hovering, what its shade shows.

use maud::{Markup, html};

use super::heat_map::SHADES;
use super::{Text, fact_list, run, tile};
use crate::report::acceptance::{Matrix, Table, gaps, median, typical, verdict};
use crate::report::saved::flatten;
use crate::report::{figure, time_of};
use crate::result::acceptance::{Acceptance, Edge, Member};

/// With more columns, a cell has no room for its figure.
const MAX_WITH_FIGURES: usize = 16;

pub(super) fn overview(result: &Acceptance) -> Markup {
    let (names, matrices) = (Member::names(&result.hosts), Matrix::all(result));
    let present = result.hosts.iter().filter(|host| host.problem.is_none()).count();
    let gpus: usize = result.hosts.iter().map(|host| host.devices.len()).sum();
    let count = |is: fn(&&Edge) -> bool| result.links.iter().filter(is).count();
    let verified = format!("{} verified", count(|link| link.verified == Some(true)));
    html! {
        p.verdict.failed[!result.passed] { (verdict(result)) }
        @for gap in gaps(result) { p { (gap) } }
        .tiles {
            (tile("Hosts", &present.to_string(), &format!("of {}", names.len()), &format!("with {gpus} GPUs")))
            (tile("Links passed", &count(|link| link.passed).to_string(), &format!("of {}", result.links.len()), &verified))
            @for matrix in matrices.iter().take(2) {
                @let speed = median(matrix.links().filter_map(|link| link.bandwidth_gb_s));
                (tile("Median link", &figure(speed), "GB/s", &matrix.title))
            }
        }
        @if !result.findings.is_empty() { (run::findings(&result.findings)) }
        h2 { "From each row to each column" }
        .maps { @for matrix in &matrices { (heat_map(matrix, &names)) } }
        @for Table { title, lines } in Table::all(result) {
            h3 { (title) }
            .scroll tabindex="0" {
                table.rows {
                    thead { tr { @for (at, heading) in lines[0].iter().enumerate() { th.words[at == 0] { (heading) } } } }
                    @for line in &lines[1..] {
                        tr { th.words scope="row" { (Text(&line[0])) } @for cell in &line[1..] { td { (cell) } } }
                    }
                }
            }
        }
        (fact_list("Environment", &flatten(&serde_json::json!(result.environment)), false))
        (fact_list("Settings", &flatten(&result.settings), false))
    }
}

fn heat_map(matrix: &Matrix, names: &[String]) -> Markup {
    let is_dense = matrix.labels.len() > MAX_WITH_FIGURES;
    let most = matrix.links().filter_map(|link| link.bandwidth_gb_s).reduce(f64::max);
    let cell = |link: &Edge| {
        let shade =
            link.bandwidth_gb_s.zip(most).map_or(0.0, |(it, most)| it / most * SHADES as f64);
        let class = if link.passed {
            format!("shade{}", (shade as usize).min(SHADES - 1))
        } else {
            "faulty".into()
        };
        let text = match (link.bandwidth_gb_s, is_dense) {
            (None, _) => "X".into(),
            (speed, false) => figure(speed),
            (_, true) => if link.passed { "" } else { "!" }.into(),
        };
        html! { td class=(class) title=(Text(&describe(link, names))) { (text) } }
    };
    html! {
        figure.map.dense[is_dense] tabindex="0" {
            figcaption { (Text(&matrix.title)) ", GB/s" }
            table {
                tr { td {} @for label in &matrix.labels { th scope="col" { span { (Text(label)) } } } }
                @for (from, label) in matrix.labels.iter().enumerate() {
                    tr {
                        th scope="row" { (Text(label)) }
                        @for to in 0..matrix.labels.len() {
                            @if let Some(link) = matrix.at(from, to) { (cell(link)) } @else { td.blank {} }
                        }
                    }
                }
            }
            p.note {
                (Text(&typical(matrix))) " Shaded from 0 to " (figure(most)) ". "
                "A red link did not pass, and one with X has no figure. Hover for more."
            }
        }
    }
}

fn describe(link: &Edge, names: &[String]) -> String {
    let figures = || {
        format!("{} GB/s, {}", figure(link.bandwidth_gb_s), time_of(link.latency_us.unwrap_or(0.0)))
    };
    format!(
        "{} to {}: {}",
        link.from.name(names),
        link.to.name(names),
        link.failure.clone().unwrap_or_else(figures)
    )
}
