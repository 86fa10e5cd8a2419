//! The lines that every process prints on its way to the first row. Scripts wait for some of them.

use super::Benchmark;
use super::options::Options;
use super::scope::applies;

pub(crate) const READY: &str = "All processes are ready to proceed";
pub(crate) const INTERRUPTED: &str = "Ctrl-C received, exiting...";

pub(crate) fn before_meeting(Benchmark { options, announcements, .. }: &Benchmark) -> Vec<String> {
    let runtime = match (options.runtime(), options.text("etcd_endpoints")) {
        (Some("ETCD"), endpoints) => Some(format!("Connecting to ETCD at {endpoints}")),
        _ => options.medium.map(|_| "Using null runtime for storage backend without ETCD".into()),
    };
    announcements.iter().cloned().chain(runtime).collect()
}

/// For a process that knows its rank, while others may be yet to arrive.
pub(crate) fn on_arrival(Benchmark { options, .. }: &Benchmark, rank: usize) -> Vec<String> {
    let total = options.processes();
    let runtime = match options.runtime() {
        Some("ETCD") => {
            Some(format!("ETCD Runtime: Registered as rank {rank} item {} of {total}", rank + 1))
        }
        Some(_) if rank > 0 => {
            Some("ASIO runtime bind/listen error -- using connect() instead".into())
        }
        _ => None,
    };
    let [initiators, targets] = ["num_initiator_dev", "num_target_dev"].map(|it| options.text(it));
    let sides = format!(": {initiators} initiators and {targets} targets");
    let sides = if options.is_pairwise_sg() { sides.as_str() } else { "" };
    let waiting = format!("Waiting for all processes to start... (expecting {total} total{sides})");
    runtime.into_iter().chain(backend(options, rank)).chain([waiting]).collect()
}

fn backend(options: &Options, rank: usize) -> Vec<String> {
    let Some(name) = options.backend() else { return Vec::new() };
    let value = |name| options.text(name);
    match name {
        "GDS" => vec![
            "GDS backend".into(),
            format!("GDS batch pool size: {}", value("gds_batch_pool_size")),
            format!("GDS batch limit: {}", value("gds_batch_limit")),
        ],
        "GDS_MT" => vec![
            "GDS_MT backend".into(),
            format!("GDS MT Num threads: {}", value("gds_mt_num_threads")),
        ],
        "POSIX" => vec![format!("POSIX backend with API type: {}", value("posix_api_type"))],
        "HF3FS" => vec![format!("HF3FS backend iopool_size {}", value("hf3fs_iopool_size"))],
        _ if options.medium.is_some() || matches!(name, "GPUNETIO" | "Mooncake" | "UCCL") => {
            vec![format!("{name} backend")]
        }
        _ => vec![introduction(options, rank)],
    }
}

fn introduction(options: &Options, rank: usize) -> String {
    let initiators = if options.is("mode", "MG") { 1 } else { options.number("num_initiator_dev") };
    format!(
        "Init {} worker, dev {} rank {rank}, type {}, hostname {}",
        options.text("worker_type"),
        if applies("device_list", options) { options.devices_of(rank) } else { "all" },
        if (rank as u64) < initiators { "initiator" } else { "target" },
        rustix::system::uname().nodename().to_string_lossy()
    )
}
