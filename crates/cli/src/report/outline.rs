//! The plan that `--dry_run` prints.

use super::{figure, indented, time_of};
use crate::result::Outline;
use crate::settings::{Workload, format_size_roughly, name_of};

pub(super) fn lines(plan: &Outline, workload: &Workload) -> String {
    let count =
        |count: usize, what: &str| format!("{count} {what}{}", if count == 1 { "" } else { "s" });
    let length = match workload.num_iter {
        Some(requests) => count(requests as usize, "request"),
        None => humantime::format_duration(workload.duration).to_string(),
    };
    let request = format!(
        "{}{} ({} bytes) in {}, over {}",
        if plan.rows > 1 { "up to " } else { "" },
        format_size_roughly(plan.bytes_per_request),
        plan.bytes_per_request,
        count(plan.blocks_per_request, "block"),
        count(plan.regions, "region")
    );
    let places = [
        (
            plan.initiator_bytes,
            format!("of {} for the initiators", name_of(workload.initiator_seg_type)),
        ),
        (plan.target_bytes, format!("of {} for the targets", name_of(workload.target_seg_type))),
        (plan.storage_bytes, "of storage".into()),
    ];
    let memory = places.iter().filter(|(bytes, _)| *bytes > 0);
    let memory = memory.map(|(bytes, what)| format!("{} {what}", format_size_roughly(*bytes)));
    let mut lines = vec![
        ("Rows", format!("{}, each of {length}", plan.rows)),
        ("Ranks", format!("{}, in {}", plan.processes, count(plan.pairs, "pair"))),
        ("Request", request),
        ("Memory", Vec::from_iter(memory).join(", ")),
    ];
    lines.extend(
        plan.needed_gb_s.map(|needed| ("Rate", rate(needed, plan.pairs, workload.link_rate))),
    );
    lines.extend(workload.link_rate.map(|link| ("Link", on_link(plan, workload, link))));
    let lines = lines.iter().map(|(label, text)| indented(&format!("  {label:<8} "), text));
    format!("\nThe plan, of which nothing was started:\n{}", lines.collect::<String>())
}

fn rate(needed: f64, pairs: usize, link: Option<f64>) -> String {
    let mut text =
        format!("needs {} GB/s ({} Gbit/s) for each pair", figure(needed), figure(8.0 * needed));
    if pairs > 1 {
        text += &format!(", and {} GB/s in all", figure(needed * pairs as f64));
    }
    text.extend(link.map(|link| format!("; a pair takes {:.0}% of a link", 100.0 * needed / link)));
    text
}

/// What arithmetic alone says about a link of so many GB/s.
fn on_link(plan: &Outline, workload: &Workload, link: f64) -> String {
    let (seconds, budget) = (plan.bytes_per_request as f64 / link / 1e9, workload.load.budget);
    let misses = [
        (plan.needed_gb_s > Some(link), "--rate"),
        (budget.min_bandwidth > Some(link), "--min_bandwidth"),
        (budget.max_latency.is_some_and(|most| most.as_secs_f64() < seconds), "--max_latency"),
    ];
    let misses = Vec::from_iter(misses.iter().filter(|miss| miss.0).map(|miss| miss.1));
    let least = format!("that request takes at least {} on one", time_of(seconds * 1e6));
    if misses.is_empty() {
        least
    } else {
        format!("{least}, which cannot keep {}", misses.join(" or "))
    }
}
