//! The words for a row's load, its budget and its course over time.

use super::text::{indented, paragraph};
use super::{figure, time_of, traffic};
use crate::result::{BesideCompute, Interval, Row};
use crate::settings::{Budget, Shape};

/// Tells the row apart from the others of its run.
pub(crate) fn place_of(row: &Row) -> String {
    if let Some(pattern) = &row.labels.pattern {
        return format!("pattern {pattern}");
    }
    let shape = Shape::new(row.block_size, row.batch_size);
    let rate = row.service.rate_per_s.map(|rate| format!(", rate {rate}"));
    format!("{shape}{}", rate.unwrap_or_default())
}

/// Sentences, each with its label, for all that a row's figures do not say.
pub(super) fn remarks(row: &Row) -> Vec<(&'static str, String)> {
    let (service, mut remarks) = (&row.service, Vec::new());
    if row.bypassed_network {
        remarks.push((
            "Not over the network",
            "the bytes took a short cut, such as shared memory".into(),
        ));
    } else if row.is_above_link() {
        let causes = "the bytes took another way, such as shared memory or more NICs, or the link's rate is wrong";
        remarks.push(("Faster than its link", causes.into()));
    }
    if service.overloaded {
        let served = figure(row.served_per_s());
        let mut text =
            format!("a pair served {served} requests a second, so the queue kept growing");
        if service.dropped_requests > 0 {
            text += &format!("; {} were never posted", service.dropped_requests);
        }
        remarks.push(("Overloaded", text));
    }
    if let Some((forward, reverse)) = service.forward.zip(service.reverse) {
        let [forward, reverse] = [forward, reverse].map(|it| figure(it.bandwidth_gb_s));
        let words = format!("{forward} GB/s posted by initiators, and {reverse} by targets");
        remarks.push(("Both ways", words));
    }
    remarks.extend(traffic::slowest_pair(row).map(|words| ("Slowest pair", words)));
    remarks.extend(service.beside_compute.map(|cost| ("Beside compute", cost.words())));
    remarks.extend(service.over_budget.clone().map(|why| ("Over budget", why)));
    if let (true, Some(true), Some(rate)) =
        (service.rate_is_max, service.passed, service.rate_per_s)
    {
        remarks.push(("Highest rate", format!("{rate} requests a second keep the budget")));
    }
    if service.cut_short {
        let verified = match service.verified_seconds.filter(|&seconds| seconds > 0.0) {
            Some(seconds) => format!("the first {} s were verified", figure(seconds)),
            None => "it was not verified".into(),
        };
        remarks.push(("Cut short", format!("after {} s; {verified}", figure(row.seconds))));
    }
    remarks
}

impl BesideCompute {
    pub(crate) fn words(&self) -> String {
        let (during, alone) = (figure(self.step_ms), figure(self.step_ms_alone));
        format!(
            "a decode step takes {:.2} x as long ({during} ms, and {alone} alone)",
            self.slowdown
        )
    }
}

pub(super) fn remark_lines(row: &Row) -> String {
    remarks(row).iter().map(|(label, text)| indented(&format!("  {label}: "), text)).collect()
}

/// Says that all rows kept their budget, if they did. A miss is an error, and told as one.
pub(super) fn verdict(rows: &[Row], budget: Budget) -> String {
    if rows.is_empty() || rows.iter().any(|row| row.service.passed != Some(true)) {
        return String::new();
    }
    let terms = [
        budget.min_bandwidth.map(|least| format!("--min_bandwidth {least}")),
        budget
            .max_latency
            .map(|most| format!("--max_latency {}", humantime::format_duration(most))),
    ];
    let terms = Vec::from_iter(terms.into_iter().flatten()).join(" and ");
    format!("\n{}", paragraph(&format!("Within budget: every pair of every row kept {terms}.")))
}

fn interval_cells([from, to, speed, requests, slowest]: [&str; 5]) -> String {
    format!("{from:>9} {to:>9} {speed:>9} {requests:>10} {slowest:>10}\n")
}

pub(super) fn interval_heading(what: &str) -> String {
    format!("\nAt {what}:\n{}", interval_cells(["From s", "To s", "GB/s", "Requests", "Slowest"]))
}

pub(super) fn interval_line(interval: &Interval) -> String {
    interval_cells([
        &format!("{:.2}", interval.start_s),
        &format!("{:.2}", interval.start_s + interval.seconds),
        &figure(interval.bandwidth_gb_s),
        &interval.requests.to_string(),
        &interval.max_latency_us.map_or("-".into(), time_of),
    ])
}
