//! Keeps a library off the network when a rank meets no other host. Left alone, each listens on
//! every interface that it finds.

use std::env;
use std::net::IpAddr;

use lanebench_engine::Topology;

use super::nixl::cloud_variables;
use crate::settings::{Settings, WorkerType};

pub(super) const UCX_NICS: &str = "UCX_NET_DEVICES";

const NVSHMEM: &[(&str, &str)] = &[
    ("NVSHMEM_REMOTE_TRANSPORT", "none"),
    ("NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", "lo"),
    ("NVSHMEM_DISABLE_NCCL", "1"),
];

/// What to add to the environment of a rank that others reach at `address`. The user's own
/// variables win.
pub(crate) fn confinement(
    settings: &Settings,
    address: Option<IpAddr>,
) -> impl Iterator<Item = (&'static str, String)> {
    let is_set = |name| env::var_os(name).is_some();
    let chose_nics = !settings.local().nics.names().is_empty() || is_set(UCX_NICS);
    let variables = match settings.workload().transport.worker_type {
        _ if address.is_some_and(|ip| !ip.is_loopback()) => Vec::new(),
        WorkerType::Nixl if !chose_nics => nixl(&Topology::system().rdma_ports()),
        WorkerType::Nvshmem => owned(NVSHMEM),
        _ => Vec::new(),
    };
    let all = variables.into_iter().chain(owned(cloud_variables(settings)));
    all.filter(move |(name, _)| !is_set(name))
}

/// Only sockets are confined: a node's RDMA NICs may be the best way between two of its GPUs.
fn nixl(rdma_ports: &[String]) -> Vec<(&'static str, String)> {
    let nics = [&["lo".into()], rdma_ports].concat().join(",");
    let mut variables = vec![(UCX_NICS, nics), ("FI_TCP_IFACE", "lo".into())];
    if rdma_ports.is_empty() {
        // The wheel's EFA module crashes at exit where the host has a libefa of its own.
        variables.push(("UCX_MODULES", "^efa".into()));
    }
    variables
}

fn owned(variables: &[(&'static str, &str)]) -> Vec<(&'static str, String)> {
    variables.iter().map(|&(name, value)| (name, value.into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_that_other_hosts_reach_is_not_confined() {
        let vram = "--initiator_seg_type VRAM --target_seg_type VRAM";
        for worker in ["nixl", "nvshmem"] {
            let settings = Settings::from_flags(&format!("--worker_type {worker} {vram}"));
            assert_eq!(confinement(&settings, Some([10, 0, 0, 1].into())).count(), 0);
        }
    }
}
