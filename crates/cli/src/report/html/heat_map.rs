//! The matrices of `p2p`. Each cell says in text what its shade shows.

use maud::{Markup, html};

use super::{Text, fact_list, tile};
use crate::report::figure;
use crate::report::grouping::grouped;
use crate::report::saved::flatten;
use crate::result::reach::{FIGURES, Figure, Pair, Reach};

/// The style sheet has this many.
pub(super) const SHADES: usize = 6;

pub(super) fn overview(reach: &Reach) -> Markup {
    if reach.devices.is_empty() {
        return html! { p { "No GPU was found, so there are no pairs." } };
    }
    let is_measured = |(_, value): &Figure| reach.pairs.iter().any(|pair| value(pair).is_some());
    html! {
        (headlines(reach))
        h3 { "From the row's device to the column's" }
        .maps {
            (access(reach))
            @for figure in FIGURES.into_iter().filter(is_measured) { (heat_map(reach, figure)) }
        }
        (remarks("Failures", reach, |pair| pair.failure.as_deref()))
        (remarks("Reasons", reach, |pair| (pair.from != pair.to).then_some(&pair.reason)))
        (devices(reach))
    }
}

fn headlines(reach: &Reach) -> Markup {
    let others = || reach.pairs.iter().filter(|pair| pair.from != pair.to);
    let count = |verified| others().filter(|pair| pair.verified == Some(verified)).count();
    let speeds = || others().filter_map(|pair| Some((pair.direct.bandwidth_gb_s?, pair)));
    let extremes = [
        ("Fastest direct write", speeds().max_by(|a, b| a.0.total_cmp(&b.0))),
        ("Slowest direct write", speeds().min_by(|a, b| a.0.total_cmp(&b.0))),
    ];
    let (all, broken) = (format!("of {}", others().count()), format!("{} broken", count(false)));
    html! {
        @if reach.devices.len() > 1 {
            .tiles {
                (tile("Direct pairs proved", &count(true).to_string(), &all, &broken))
                @for (heading, extreme) in extremes {
                    @if let Some((speed, pair)) = extreme {
                        (tile(heading, &figure(speed), "GB/s", &ends(pair)))
                    }
                }
            }
        }
    }
}

fn ends(pair: &Pair) -> String {
    format!("{} to {}", pair.from, pair.to)
}

fn access(reach: &Reach) -> Markup {
    matrix(reach, "Direct access", &reach.legend().join(" "), |pair| {
        let class = match pair.verified {
            Some(true) => "shade3",
            Some(false) => "broken",
            None if pair.access == Some(true) => "shade0",
            None => "blank",
        };
        html! { td class=(class) title=(Text(&pair.reason)) { (pair.symbol()) } }
    })
}

fn heat_map(reach: &Reach, (heading, value): Figure) -> Markup {
    // A copy within one device crosses no link, and would dwarf those that do.
    let shaded = |pair: &Pair| value(pair).filter(|_| pair.from != pair.to);
    let most = reach.pairs.iter().filter_map(shaded).reduce(f64::max);
    let legend = most.map(|most| format!("Shaded from 0 to {}.", figure(most)));
    matrix(reach, heading, &legend.unwrap_or_default(), |pair| {
        let shade = shaded(pair).zip(most).map(|(it, most)| (it / most * SHADES as f64) as usize);
        html! {
            @if let Some(shade) = shade {
                td class={ "shade" (shade.min(SHADES - 1)) } { (figure(value(pair))) }
            } @else if value(pair).is_none() && pair.verified == Some(false) {
                td.broken { (pair.symbol()) }
            } @else {
                td.blank { (figure(value(pair))) }
            }
        }
    })
}

fn matrix(reach: &Reach, heading: &str, legend: &str, cell: impl Fn(&Pair) -> Markup) -> Markup {
    let all = || 0..reach.devices.len();
    html! {
        figure.map tabindex="0" {
            figcaption { (heading) }
            table {
                tr { td {} @for to in all() { th scope="col" { (to) } } }
                @for from in all() {
                    tr {
                        th scope="row" { (from) " " small { (reach.devices[from].info.id) } }
                        @for to in all() { (cell(reach.pair(from, to))) }
                    }
                }
            }
            p.note { (legend) }
        }
    }
}

/// Each distinct remark once, with the pairs that it applies to.
fn remarks(heading: &str, reach: &Reach, remark: fn(&Pair) -> Option<&str>) -> Markup {
    let remarked = reach.pairs.iter().filter_map(|pair| Some((remark(pair)?, ends(pair))));
    let groups = grouped(remarked, |(remark, _)| *remark);
    html! {
        @if !groups.is_empty() {
            h3 { (heading) }
            ul {
                @for group in groups {
                    @let pairs: Vec<_> = group.iter().map(|(_, ends)| ends.as_str()).collect();
                    li { (Text(group[0].0)) br; small { (pairs.join(", ")) } }
                }
            }
        }
    }
}

fn devices(reach: &Reach) -> Markup {
    html! {
        h3 { "Devices" }
        @for device in &reach.devices {
            @for problem in device.failure.iter().chain(&device.link_warning) {
                p.alert { strong { (device.info.id) ":" } " " (Text(problem)) }
            }
        }
        @for device in &reach.devices {
            @let heading = format!(
                "{} · {} · {} GB/s to the host, {} from it",
                device.info.id,
                device.info.name,
                figure(device.to_host_gb_s),
                figure(device.from_host_gb_s),
            );
            (fact_list(&heading, &flatten(&serde_json::json!(device)), false))
        }
    }
}
