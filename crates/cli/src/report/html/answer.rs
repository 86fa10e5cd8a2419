//! Opens a page of several results, or of several backends, with which wins where.

use maud::{Markup, html};

use super::Text;
use super::figures::short_names;
use crate::report::Saved;
use crate::report::contest::Contest;
use crate::report::saved::Distinctions;
use crate::result::Row;

/// `None` if no two measured the same thing. A survey's backends have their ladders, so it takes
/// part as one, with its best on each path.
pub(super) fn contest(results: &[Saved]) -> Option<Contest<'_>> {
    let named = results.iter().zip(short_names(results));
    let runs = Vec::from_iter(named.filter_map(|(result, name)| Some((result.run()?, name))));
    let mut entries = Vec::new();
    for (run, name) in &runs {
        let own = Vec::from_iter(run.rows.iter().filter(|_| run.findings.is_none()));
        let transports = Distinctions::of_transports(&[own]);
        let contender = |row: &Row| {
            let file = (runs.len() > 1).then(|| name.clone());
            Vec::from_iter(file.into_iter().chain(transports.of(row))).join(" ")
        };
        entries.extend(run.rows.iter().map(|row| (contender(row), row)));
    }
    let groups = Vec::from_iter(runs.iter().map(|(run, _)| run.rows.iter().collect()));
    Contest::of(&entries, &Distinctions::of_places(&groups))
}

pub(super) fn section(contest: &Contest, chart: Option<Markup>) -> Markup {
    html! {
        section {
            p.verdict { @for sentence in contest.verdicts() { (Text(&sentence)) " " } }
            .answer {
                .scroll tabindex="0" { (table(contest)) }
                @if let Some(chart) = chart { figure { (chart) } }
            }
        }
    }
}

fn table(Contest { contenders, heats }: &Contest) -> Markup {
    let unit = Some(heats[0].metric).filter(|&first| heats.iter().all(|it| it.metric == first));
    html! {
        table.rows.contest {
            thead {
                tr {
                    th.words { (unit.map_or("Row", |metric| metric.unit())) }
                    @for name in contenders { th { (Text(name)) } }
                    th { "Lead" }
                }
            }
            @for heat in heats {
                tr {
                    th.words scope="row" {
                        (Text(&heat.name))
                        @if unit.is_none() { " " small { (heat.metric.unit()) } }
                    }
                    @for index in 0..contenders.len() {
                        td.winner[heat.winner == Some(index) && !heat.is_close()] { (heat.cell(index)) }
                    }
                    td { (heat.margin()) }
                }
            }
        }
    }
}
