//! The limit of a row whose bytes cross a link.

use std::collections::BTreeMap;

use super::Bench;
use super::pairs::memory_at;
use crate::measure::Tally;
use crate::plan::{End, Stream};
use crate::settings::Workload;

/// Whether a network carries some stream, so that no plain copy stands for the row.
pub(super) fn is_networked(bench: &Bench, workload: &Workload) -> bool {
    bench.streams.iter().any(|stream| crosses_network(bench, workload, stream))
}

pub(super) fn is_all_networked(bench: &Bench, workload: &Workload) -> bool {
    bench.streams.iter().all(|stream| crosses_network(bench, workload, stream))
}

fn crosses_network(bench: &Bench, workload: &Workload, stream: &Stream) -> bool {
    // Only the first stream of each pair has its route described.
    let Some((_, route)) = bench.routes.range(..=stream.id).next_back() else { return false };
    let ranks = [stream.initiator.rank, stream.target.rank];
    let [here, there] =
        ranks.map(|rank| (&bench.hosts[rank].id, &bench.started[rank].network.namespace));
    // Ranks that were started apart stand for two hosts, even if only loopback lies between them.
    let is_apart = here != there
        || (route.name.contains("tcp") && ranks.into_iter().any(|rank| bench.is_remote(rank)));
    !route.name.starts_with("ipc") && (is_apart || workload.link_rate.is_some())
}

/// The rate of the links that bound the row, if it is known. `warm_up` tells which NICs it uses.
pub(super) fn of_links(bench: &Bench, workload: &Workload, warm_up: &[Tally]) -> Option<f64> {
    if !is_networked(bench, workload) {
        return of_pcie(bench);
    }
    let nics = of_nics(bench, workload, warm_up)?;
    Some(of_pcie(bench).map_or(nics, |pcie| pcie.min(nics)))
}

fn of_nics(bench: &Bench, workload: &Workload, warm_up: &[Tally]) -> Option<f64> {
    let nic = |rank: usize, name: &str| {
        let network = &bench.started[rank].network;
        let known = network.find(name);
        let name = known.and_then(|nic| nic.names.first()).map_or(name, String::as_str).to_owned();
        let rate = workload.link_rate.or(known.and_then(|nic| nic.gb_s));
        ((&bench.hosts[rank].id, &network.namespace, name), rate.unwrap_or(f64::INFINITY))
    };
    let presumed = |rank: usize| match &bench.started[rank].network.presumed[..] {
        [] => vec![nic(rank, "")],
        names => names.iter().map(|name| nic(rank, name)).collect(),
    };
    let mut paths = Vec::new();
    for tally in warm_up {
        let stream = &bench.plan.streams[tally.stream];
        if !crosses_network(bench, workload, stream) {
            return None;
        }
        let (from, to) = (stream.initiator.rank, stream.target.rank);
        paths.extend(
            tally.traffic.iter().map(|link| [nic(from, &link.initiator), nic(to, &link.target)]),
        );
        if tally.traffic.is_empty() {
            for near in presumed(from) {
                paths.extend(presumed(to).into_iter().map(|far| [near.clone(), far]));
            }
        }
    }
    Some(capacity(&paths)).filter(|rate| rate.is_finite())
}

/// Staged bytes cross the PCIe link of each GPU on their way, so those links bound them.
fn of_pcie(bench: &Bench) -> Option<f64> {
    if !bench.routes.values().all(|route| route.staged) {
        return None;
    }
    let link = |end: End| {
        let rate = bench.started[end.rank].links_gb_s.get(end.buffer).copied();
        Some((memory_at(bench, end), rate.unwrap_or(Some(f64::INFINITY))?))
    };
    let paths =
        bench.streams.iter().map(|stream| Some([link(stream.initiator)?, link(stream.target)?]));
    Some(capacity(&paths.collect::<Option<Vec<_>>>()?)).filter(|rate| rate.is_finite())
}

/// The most that can flow over paths of two links each, where a link is a name and a rate. A link
/// carries no more than its own rate, nor more than the links that it leads to.
fn capacity<Name: Ord>(paths: &[[(Name, f64); 2]]) -> f64 {
    let seen_from = |far_end: bool| -> f64 {
        let mut links = BTreeMap::new();
        for [a, b] in paths {
            let ((name, rate), (other, other_rate)) = if far_end { (b, a) } else { (a, b) };
            links.entry(name).or_insert((*rate, BTreeMap::new())).1.insert(other, *other_rate);
        }
        links.values().map(|(rate, others)| rate.min(others.values().sum())).sum()
    };
    seen_from(false).min(seen_from(true))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn separate_links_add_up_and_a_shared_one_counts_once() {
        let [a, b, c, slow, host] =
            [('a', 32.0), ('b', 32.0), ('c', 32.0), ('s', 8.0), ('h', f64::INFINITY)];
        assert_eq!(capacity(&[[a, slow], [a, slow]]), 8.0);
        assert_eq!(capacity(&[[a, b], [c, slow]]), 40.0);
        assert_eq!(capacity(&[[a, c], [b, c], [slow, c]]), 32.0);
        assert_eq!(capacity(&[[c, a], [c, b]]), 32.0);
        assert_eq!(capacity(&[[host, a], [host, slow]]), 40.0);
    }
}
