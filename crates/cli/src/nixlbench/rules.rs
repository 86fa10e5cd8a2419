//! The checks that nixlbench has beyond those of `run`, and the changes that it makes by itself.

use std::net::IpAddr;

use anyhow::{Result, bail, ensure};

use super::Benchmark;
use super::options::Options;
use super::scope::applies;
use crate::settings::{Shape, Workload};

const HUGE_PAGE: u64 = 2 << 20;
/// Rows of larger blocks have fewer iterations.
const LARGE_BLOCK: usize = 1 << 20;
const DEFAULT_ETCD: &str = "http://localhost:2379";
const DEVICES: [&str; 2] = ["num_initiator_dev", "num_target_dev"];

/// Returns the lines that announce the changes, in nixlbench's order.
pub(super) fn apply(options: &mut Options) -> Result<Vec<String>> {
    ensure!(
        !options.is_on("use_device_api"),
        "--use_device_api needs a kernel built with NIXL's CUDA headers, which this program does \
         not have; to have a kernel move the data, use --worker_type native --backend IPC \
         --gpu_copy kernel"
    );
    for name in ["num_iter", "large_blk_iter_ftr", "num_threads"].into_iter().chain(DEVICES) {
        ensure!(options.number(name) > 0, "--{name} is 0; it must be at least 1");
    }
    let lines = [
        round_to_huge_pages(options),
        imply_recreation(options),
        choose_runtime(options)?,
        round_iterations(options, "num_iter"),
        round_iterations(options, "warmup_iter"),
    ];
    if options.backend() == Some("GUSLI") {
        options.set("storage_enable_direct", 1);
    }
    check_buffer(options)?;
    check_device_list(options)?;
    Ok(lines.into_iter().flatten().collect())
}

fn round_to_huge_pages(options: &mut Options) -> Option<String> {
    let total = options.number("total_buffer_size");
    let rounded = total.checked_next_multiple_of(HUGE_PAGE)?;
    (options.is_on("use_hugepages") && rounded != total).then(|| {
        options.set("total_buffer_size", rounded);
        format!("Rounding total_buffer_size from {total} to {rounded} for 2MB hugepage alignment.")
    })
}

fn imply_recreation(options: &mut Options) -> Option<String> {
    let cause = match options.backend()? {
        _ if options.is_on("recreate_xfer") => return None,
        "GUSLI" => "GUSLI backend requires per-iteration request creation due to library bug.",
        _ if options.is_on("reregister_mem") => {
            "reregister_mem requires per-iteration request creation."
        }
        _ => return None,
    };
    options.set("recreate_xfer", 1);
    Some(format!("{cause} Setting recreate_xfer to true."))
}

fn choose_runtime(options: &mut Options) -> Result<Option<String>> {
    Ok(match options.runtime() {
        Some("ETCD") if options.is("etcd_endpoints", "") => {
            options.set("etcd_endpoints", DEFAULT_ETCD);
            Some(format!("Using default ETCD endpoint for non-storage backend: {DEFAULT_ETCD}"))
        }
        Some("ETCD") | None => None,
        Some("ASIO") => {
            let [address, port] = ["asio_address", "asio_port"].map(|name| options.text(name));
            ensure!(
                address.parse::<IpAddr>().is_ok(),
                "--asio_address is {address:?}; give the initiator's numeric IP address"
            );
            ensure!(port != "0", "--asio_port is 0; give a port that all processes know");
            Some(format!("Using address {address} port {port} for ASIO runtime"))
        }
        Some(other) => bail!("--runtime_type is {other:?}; use ETCD or ASIO"),
    })
}

fn round_iterations(options: &mut Options, name: &str) -> Option<String> {
    let (count, threads) = (options.number(name), options.number("num_threads"));
    let rounded = count.next_multiple_of(threads * options.number("large_blk_iter_ftr"));
    options.set(name, rounded);
    (rounded != count).then(|| {
        format!(
            "WARNING: Adjusting {name} to {rounded} to allow equal distribution to {threads} threads"
        )
    })
}

fn check_buffer(options: &Options) -> Result<()> {
    let [total, block, batch, threads] =
        ["total_buffer_size", "max_block_size", "max_batch_size", "num_threads"]
            .map(|name| u128::from(options.number(name)));
    for name in DEVICES.into_iter().chain(["num_threads"]) {
        let count = u128::from(options.number(name));
        ensure!(
            block * batch <= total / count,
            "--max_block_size {block} x --max_batch_size {batch} is more than --total_buffer_size \
             {total} / --{name} {count}; raise the total, or lower a maximum"
        );
    }
    for name in DEVICES {
        let parts = u128::from(options.number(name)) * threads;
        ensure!(
            total.is_multiple_of(parts),
            "--total_buffer_size is {total}, which --num_threads x --{name} ({parts}) does not \
             divide; the next that it does is {}",
            total.next_multiple_of(parts)
        );
    }
    Ok(())
}

fn check_device_list(options: &Options) -> Result<()> {
    let is_per_device = options.is("scheme", "pairwise") && applies("device_list", options);
    let entries = options.text("device_list").split(',').count() as u64;
    let devices = options.number("num_initiator_dev");
    ensure!(
        !is_per_device || options.is("device_list", "all") || entries == devices,
        "--device_list has {entries} entries, but --num_initiator_dev is {devices}; give one for \
         each device"
    );
    Ok(())
}

impl Benchmark {
    /// The workload with the iteration counts of one row.
    pub(crate) fn workload_of_row(&self, workload: &Workload, shape: Shape) -> Workload {
        let is_large = shape.block > LARGE_BLOCK;
        let divisor = if is_large { self.options.number("large_blk_iter_ftr") } else { 1 };
        let [num_iter, warmup_iter] =
            [workload.num_iter, workload.warmup_iter].map(|count| Some(count? / divisor));
        Workload { num_iter, warmup_iter, ..workload.clone() }
    }
}
