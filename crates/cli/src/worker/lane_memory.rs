//! The memory that a lane takes at its target, beside the buffers: kept small, and counted.

use std::env;

use lanebench_engine::{BackendKind, Topology};

use crate::settings::{Settings, WorkerType};

/// libfabric sizes its pools for an endpoint with thousands of peers and large messages, at up to
/// 69 MiB. A lane's has one peer, which sends at most 65 short ones at a time. The library reads
/// these from the environment alone, which the engine must not change in a process with threads.
const SMALL_POOLS: [(&str, &str); 3] = [
    ("FI_OFI_RXM_MSG_RX_SIZE", "128"),
    ("FI_OFI_RXM_BUFFER_SIZE", "1024"),
    ("FI_TCP_MAX_RX_SIZE", "1024"),
];

/// An endpoint of UCX, or of libfabric with those pools, over TCP or shared memory.
const ENDPOINT_BYTES: u64 = 6 << 20;
/// A connection of our own, with its thread.
const CONNECTION_BYTES: u64 = 128 << 10;

/// What to add to a rank's environment. The user's own variables win.
pub(crate) fn small_pools(settings: &Settings) -> impl Iterator<Item = (&'static str, String)> {
    let is_native = settings.workload().transport.worker_type == WorkerType::Native;
    let unset = SMALL_POOLS.into_iter().filter(move |it| is_native && env::var_os(it.0).is_none());
    unset.map(|(name, value)| (name, value.into()))
}

/// What one lane counts for against a server's cap.
pub(crate) fn lane_bytes(settings: &Settings) -> u64 {
    let transport = &settings.workload().transport;
    let has_endpoint = match transport.native_backend() {
        _ if transport.worker_type != WorkerType::Native => true,
        Some(backend) => matches!(backend, BackendKind::Libfabric | BackendKind::Ucx),
        None => !Topology::system().rdma_ports().is_empty(),
    };
    let nics = settings.local().nics.names().len().max(1) as u64;
    nics * if has_endpoint { ENDPOINT_BYTES } else { CONNECTION_BYTES }
}
