//! What follows from ranks sharing a host.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use crate::group::check_fits;
use crate::plan::{Plan, Stream};
use crate::rank::{Greeted, Host, Node};
use crate::settings::Workload;

/// The ranks of each host. `hosts` has one entry for each rank.
fn ranks_by_host(hosts: &[Host]) -> impl Iterator<Item = (&Host, Vec<usize>)> {
    let mut grouped = BTreeMap::new();
    for (rank, host) in hosts.iter().enumerate() {
        grouped.entry(&host.id).or_insert((host, Vec::new())).1.push(rank);
    }
    grouped.into_values()
}

/// Ranks that were started one by one may each fit, and yet not fit together.
pub(super) fn check_memory(workload: &Workload, plan: &Plan, hosts: &[Host]) -> Result<()> {
    ranks_by_host(hosts).try_for_each(|(host, ranks)| {
        check_fits(workload, ranks.iter().map(|&rank| &plan.ranks[rank]), host.free_bytes)
            .with_context(|| format!("on {}", host.name))
    })
}

/// Describes a host on which more threads spin than there are cores.
pub(super) fn crowding(workload: &Workload, plan: &Plan, hosts: &[Host]) -> Option<String> {
    let mut spinning = vec![0; hosts.len()];
    plan.streams.iter().for_each(|stream| spinning[stream.initiator.rank] += 1);
    // A target spins only to count notifications.
    let at_least = usize::from(workload.notify);
    ranks_by_host(hosts).find_map(|(host, ranks)| {
        let threads: usize = ranks.iter().map(|&rank| spinning[rank].max(at_least)).sum();
        // A launcher may have bound each rank to processors of its own.
        let sets: BTreeMap<_, _> =
            ranks.iter().map(|&rank| (&hosts[rank].cpus, hosts[rank].cores)).collect();
        let cores = sets.into_values().fold(0, usize::saturating_add);
        (threads > cores).then(|| {
            format!(
                "{threads} spinning threads share {cores} of the cores of {}, so the figures \
                 include waiting for one; use fewer threads or devices",
                host.name
            )
        })
    })
}

/// The NUMA node for each buffer of each rank: that of its own GPU or NIC, or else that of a
/// partner on the same host, as when DRAM feeds a GPU.
pub(super) fn nodes(plan: &Plan, greeted: &[Greeted]) -> Vec<Vec<Node>> {
    let mut nodes: Vec<_> = greeted.iter().map(|rank| rank.nodes.clone()).collect();
    for &Stream { initiator, target, .. } in &plan.streams {
        for (ours, theirs) in [(initiator, target), (target, initiator)] {
            let partner = &greeted[theirs.rank];
            if partner.host.id == greeted[ours.rank].host.id
                && let Some(unknown @ None) = nodes[ours.rank].get_mut(ours.buffer)
            {
                *unknown = partner.nodes.get(theirs.buffer).copied().flatten();
            }
        }
    }
    nodes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Settings;

    const TWO_PAIRS: &str = "--num_initiator_dev 2 --num_target_dev 2 --block_size 4K";

    fn host(name: &str, cpus: &[usize]) -> Host {
        let (id, name) = (name.into(), name.into());
        Host { id, name, cpus: cpus.into(), cores: cpus.len(), free_bytes: Some(3 << 20) }
    }

    fn planned(flags: &str) -> (Workload, Plan) {
        let workload = Settings::from_flags(&format!("{TWO_PAIRS} {flags}")).workload().clone();
        let plan = Plan::new(&workload, None);
        (workload, plan)
    }

    #[test]
    fn threads_and_memory_are_counted_for_each_host() {
        let bound = [host("a", &[0]), host("a", &[1]), host("b", &[0]), host("b", &[0])];
        let crowding = |flags| {
            let (workload, plan) = planned(flags);
            crowding(&workload, &plan, &bound).unwrap_or_default()
        };
        assert_eq!(crowding(""), "");
        assert!(
            crowding("--num_threads 2").starts_with("4 spinning threads share 2 of the cores of a")
        );
        assert!(crowding("--notify").starts_with("2 spinning threads share 1 of the cores of b"));

        let (workload, plan) = planned("--total_buffer_size 1M");
        check_memory(&workload, &plan, &bound).unwrap();
        let refusal = check_memory(&workload, &plan, &["a"; 4].map(|name| host(name, &[0])));
        assert!(format!("{:#}", refusal.unwrap_err()).starts_with("on a: the buffers need 4 MiB"));
    }

    #[test]
    fn dram_goes_to_the_node_of_its_partner_only_on_the_same_host() {
        let greeted =
            [("a", None), ("a", None), ("a", Some(1)), ("b", Some(0))].map(|(name, node)| {
                Greeted { greeting: Vec::new(), host: host(name, &[0]), nodes: vec![node] }
            });
        assert_eq!(nodes(&planned("").1, &greeted), [[Some(1)], [None], [Some(1)], [Some(0)]]);
    }
}
