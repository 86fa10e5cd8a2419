//! Finds the NIC that lets a striped path down.

use std::collections::BTreeMap;

use super::flags::Request;
use super::ladder::Rung;
use crate::report::figure;
use crate::result::{Finding, Link};
use crate::settings::format_size_roughly;

/// A link is slow at less than this share of the best one's rate.
const SLOW_SHARE: f64 = 0.5;
/// A smaller request is not spread over all links.
const MIN_BYTES_PER_LINK: usize = 1 << 20;

/// One finding for each link, with the first evidence.
pub(super) fn idle_or_slow(rungs: &[Rung]) -> impl Iterator<Item = Finding> {
    let mut found = BTreeMap::new();
    for rung in rungs {
        let large = rung.row(Request::Large);
        let Some(row) = large.filter(|row| row.block_size >= row.links.len() * MIN_BYTES_PER_LINK)
        else {
            continue;
        };
        let Some(best) = row.links.iter().max_by(|a, b| a.gb_s().total_cmp(&b.gb_s())) else {
            continue;
        };
        for link in row.links.iter().filter(|link| link.gb_s() < SLOW_SHARE * best.gb_s()) {
            let (state, evidence, remedy) = if link.bytes == 0 {
                let remedy = "Check its cable, address and route on both hosts, or leave it out with --device_list.";
                ("idle", format!("it carried nothing; {}", row.route.reason), remedy)
            } else {
                let evidence = format!(
                    "it carried {} at {} GB/s while it was busy, and the link {} reached {} GB/s",
                    format_size_roughly(link.bytes),
                    figure(link.gb_s()),
                    ends(best),
                    figure(best.gb_s())
                );
                (
                    "slow",
                    evidence,
                    "Check the rate and the error counters of its ports, its PCIe link, and what else uses it.",
                )
            };
            found.entry(ends(link)).or_insert_with(|| Finding {
                summary: format!("The link {} is {state}", ends(link)),
                evidence: format!("With {} from {}, {evidence}.", rung.name(), rung.path()),
                remedy: remedy.into(),
            });
        }
    }
    found.into_values()
}

fn ends(link: &Link) -> String {
    format!("from {} to {}", link.initiator, link.target)
}
