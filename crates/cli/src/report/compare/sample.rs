//! What is compared of a row, whichever kind of result it comes from.

use std::collections::HashMap;

use crate::report::acceptance::median;
use crate::report::saved::{Distinctions, Facts, SavedRun, flatten};
use crate::result::acceptance::{Acceptance, Edge, Member};
use crate::result::reach::{self, Reach};
use crate::result::{Pair, Row};
use crate::settings::name_of;

#[derive(Default)]
pub(super) struct Sample<'a> {
    pub(super) label: String,
    /// Must match as well as the label, which leaves out what is the same throughout a file.
    pub(super) kind: String,
    /// `None` if it failed.
    pub(super) gb_s: Option<f64>,
    pub(super) spread: Option<f64>,
    /// Whether a longer row would have had a spread.
    pub(super) is_too_short: bool,
    pub(super) route: String,
    pub(super) p50_us: Option<f64>,
    pub(super) p99_us: Option<f64>,
    pub(super) pairs: &'a [Pair],
    /// Whether the new result says that it failed where this row would have been.
    pub(super) is_lost_if_missing: bool,
}

/// Of the old result and the new one.
pub(super) fn of_runs<'a>(old: &'a SavedRun, new: &'a SavedRun) -> [Vec<Sample<'a>>; 2] {
    // What is the same throughout each file, such as the backend, may be the very thing that the
    // user is comparing.
    let distinctions = Distinctions::within(&[old, new].map(|run| run.rows.iter().collect()));
    let sample = |row: &'a Row| Sample {
        label: distinctions.label(row),
        kind: name_of(row.op),
        gb_s: row.bandwidth(),
        spread: row.spread,
        is_too_short: row.spread.is_none()
            && row.service.rate_per_s.is_none()
            && row.labels.pattern.is_none(),
        route: row.route(),
        p50_us: Some(row.latency_us.p50),
        p99_us: Some(row.latency_us.p99),
        pairs: &row.pairs,
        is_lost_if_missing: new.failures.iter().any(|failure| failure.concerns(row)),
    };
    [old, new].map(|run| run.rows.iter().map(sample).collect())
}

/// A sample for each figure that was measured.
pub(super) fn of_reaches(old: &Reach, new: &Reach) -> [Vec<Sample<'static>>; 2] {
    [old, new].map(|reach| {
        let pairs = reach.pairs.iter().flat_map(|pair| of_pair(pair, new));
        pairs.chain(reach.devices.iter().flat_map(|device| of_device(device, new))).collect()
    })
}

fn of_pair(pair: &reach::Pair, new: &Reach) -> Vec<Sample<'static>> {
    let ends = |it: &reach::Pair| (it.from, it.to);
    let later = new.pairs.iter().find(|it| ends(it) == ends(pair));
    let has_failed = later.is_some_and(|it| it.failure.is_some());
    let is_denied = later.is_some_and(|it| it.access != Some(true));
    let figures = [
        ("write", pair.direct.bandwidth_gb_s, pair.direct.latency_us),
        ("read", pair.direct.read_gb_s, None),
        ("both ways", pair.direct.both_ways_gb_s, None),
        ("staged", pair.staged_gb_s, None),
    ];
    let measured = figures.into_iter().filter(|(_, gb_s, _)| gb_s.is_some());
    let sample = |(way, gb_s, p50_us)| Sample {
        label: format!("{} to {}, {way}", pair.from, pair.to),
        gb_s,
        p50_us,
        route: if way == "staged" { way } else { "direct" }.into(),
        is_lost_if_missing: has_failed || (is_denied && way != "staged"),
        ..Sample::default()
    };
    measured.map(sample).collect()
}

fn of_device(device: &reach::Device, new: &Reach) -> Vec<Sample<'static>> {
    let id = device.info.id;
    let has_failed = new.devices.iter().any(|it| it.info.id == id && it.failure.is_some());
    let figures = [
        (format!("{id} to host"), device.to_host_gb_s),
        (format!("host to {id}"), device.from_host_gb_s),
    ];
    let sample = |(label, gb_s)| Sample {
        label,
        gb_s,
        route: "direct".into(),
        is_lost_if_missing: has_failed,
        ..Sample::default()
    };
    figures.into_iter().filter(|(_, gb_s)| gb_s.is_some()).map(sample).collect()
}

/// The devices, and where they sit.
pub(super) fn facts_of(reach: &Reach) -> Facts {
    let devices =
        reach.devices.iter().map(|it| serde_json::json!({"is": it.info, "at": it.placement}));
    flatten(&serde_json::json!({ "devices": Vec::from_iter(devices) }))
}

/// A sample for each link. Hosts go by their names, since their ranks may differ from run to run.
pub(super) fn of_checks(old: &Acceptance, new: &Acceptance) -> [Vec<Sample<'static>>; 2] {
    let lacks_a_host = new.hosts.iter().any(|host| host.problem.is_some());
    [old, new].map(|check| {
        let (names, scatters) = (Member::names(&check.hosts), scatters(check));
        let sample = |link: &Edge| Sample {
            label: format!("{} to {}", link.from.name(&names), link.to.name(&names)),
            gb_s: link.bandwidth_gb_s,
            spread: noise_of(link, &scatters),
            route: link.route.clone().unwrap_or("none".into()),
            p50_us: link.latency_us,
            is_lost_if_missing: lacks_a_host,
            ..Sample::default()
        };
        check.links.iter().map(sample).collect()
    })
}

/// Whether it leaves its host, and which of its ends are GPUs.
fn sort_of(link: &Edge) -> [bool; 3] {
    [link.from.rank != link.to.rank, link.from.is_gpu(), link.to.is_gpu()]
}

/// How far it lies from what the links like it reach, as a share of that.
fn gap_of(link: &Edge) -> Option<f64> {
    Some((link.bandwidth_gb_s? / link.like_gb_s.filter(|&like| like > 0.0)? - 1.0).abs())
}

/// The median gap of each sort.
fn scatters(check: &Acceptance) -> HashMap<[bool; 3], f64> {
    let mut gaps = HashMap::<_, Vec<_>>::new();
    for link in &check.links {
        gaps.entry(sort_of(link)).or_default().extend(gap_of(link));
    }
    gaps.into_iter().filter_map(|(sort, gaps)| Some((sort, median(gaps.into_iter())?))).collect()
}

/// Links that agree show that their figures are sure, however much the few requests of each varied.
/// One that stands apart may have been unlucky, unless it was measured again.
fn noise_of(link: &Edge, scatters: &HashMap<[bool; 3], f64>) -> Option<f64> {
    let own = gap_of(link).filter(|_| link.measurements < 2).unwrap_or(0.0);
    let most = scatters.get(&sort_of(link)).map(|scatter| scatter.max(own));
    link.spread.into_iter().chain(most).reduce(f64::min)
}

pub(super) fn facts_of_check(check: &Acceptance) -> Facts {
    let mut facts = flatten(&check.settings);
    facts.extend(flatten(&serde_json::json!(check.environment)));
    facts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_noise_of_a_link_is_no_more_than_links_like_it_differ() {
        let noise = |speeds: &[f64], like_gb_s, measurements| {
            let mut check = Acceptance::begin(serde_json::Value::Null);
            let link = |&speed: &f64| Edge {
                bandwidth_gb_s: Some(speed),
                like_gb_s,
                measurements,
                spread: Some(0.4),
                ..Edge::default()
            };
            (check.hosts, check.links) =
                (vec![Member::default()], speeds.iter().map(link).collect());
            of_checks(&check, &check)[0][0].spread
        };
        let agreeing = [6.0, 8.0, 7.75, 7.75];
        assert_eq!(noise(&agreeing, Some(8.0), 3), Some(1.0 / 32.0));
        assert_eq!(noise(&agreeing, Some(8.0), 1), Some(0.25));
        assert_eq!(noise(&[4.0, 8.0, 2.0], Some(8.0), 3), Some(0.4));
        assert_eq!(noise(&[4.0], None, 1), Some(0.4));
    }
}
