//! The limits of each setting, and the rules between them.

mod application;
mod gpus;
mod load;
mod storage;
mod transport;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use humantime::format_duration;
use lanebench_engine::{GpuCopy, HostMemory, Staging};

pub(crate) use self::load::MIN_INTERVAL;
pub(super) use self::storage::named;
use super::quantity::parse_time;
use super::{Choice, Local, SegType, Shape, Workload, format_size};

const MAX_THREADS: usize = 1024;
/// Over all pairs. Each has an entry in the plan, which crosses to the ranks in one message.
const MAX_STREAMS: usize = 1 << 16;
pub(crate) const MAX_DEPTH: usize = 4096;
pub(crate) const MAX_BATCH: usize = 1 << 28;
/// Over all threads and pipeline slots. Each takes memory, however small its block is.
const MAX_DESCRIPTORS: usize = MAX_BATCH;
/// In one process. What a host or a GPU really has is checked later.
const MAX_BUFFER: usize = 1 << 50;
const MAX_NICS: usize = 1024;
/// Any less, and a healthy process that waits for a core would count as frozen.
const MIN_TIMEOUT: Duration = Duration::from_millis(100);
const MAX_TIME: Duration = Duration::from_secs(7 * 24 * 3600);

pub(super) fn all(workload: &Workload, local: &Local) -> Result<()> {
    ranges(workload)?;
    application::check(workload)?;
    workload.sides.check(workload.medium().is_some())?;
    counts(workload, local)?;
    storage::check(workload, local)?;
    sizes(workload)?;
    requests(workload)?;
    load::check(workload)?;
    memory_kinds(workload, local)?;
    transport::check(workload, local)?;
    gpus::check(workload, local)
}

fn ranges(workload: &Workload) -> Result<()> {
    let sweep = workload.sweep;
    workload.paging.iter().try_for_each(|paging| paging.check(sweep.max_batch_size))?;
    for (what, value, max) in [
        ("--num_threads", workload.num_threads, MAX_THREADS),
        ("--pipeline_depth", workload.pipeline_depth, MAX_DEPTH),
        ("--batch_size or --start_batch_size", sweep.start_batch_size, MAX_BATCH),
        ("--max_batch_size", sweep.max_batch_size, MAX_BATCH),
    ] {
        ensure!((1..=max).contains(&value), "{what} is {value}; it must be from 1 to {max}");
    }
    ensure!(
        sweep.start_block_size > 0,
        "--block_size or --start_block_size is 0; it must be at least 1"
    );
    for (what, start, max) in [
        ("block_size", sweep.start_block_size, sweep.max_block_size),
        ("batch_size", sweep.start_batch_size, sweep.max_batch_size),
    ] {
        ensure!(
            start <= max,
            "--start_{what} ({start}) is above --max_{what} ({max}); change one, or set both with \
             --{what}"
        );
    }
    time("--duration", workload.duration, Duration::from_nanos(1))?;
    time("--timeout", workload.timeout, MIN_TIMEOUT).map(drop)
}

/// For the `--timeout` of other subcommands than `run`.
pub(crate) fn parse_timeout(text: &str) -> Result<Duration> {
    time("--timeout", parse_time(text)?, MIN_TIMEOUT)
}

pub(super) fn time(what: &str, time: Duration, least: Duration) -> Result<Duration> {
    let [shown, from, to] = [time, least, MAX_TIME].map(format_duration);
    ensure!(
        (least..=MAX_TIME).contains(&time),
        "{what} is {shown}; it must be from {from} to {to}"
    );
    Ok(time)
}

fn counts(workload: &Workload, local: &Local) -> Result<()> {
    let nics = local.nics.names().len();
    ensure!(nics <= MAX_NICS, "--device_list has {nics} entries; the limit is {MAX_NICS}");
    let (pairs, threads) = (workload.sides.pairs(), workload.num_threads);
    ensure!(
        pairs * threads <= MAX_STREAMS,
        "{pairs} pairs of devices x --num_threads {threads} is {} threads; the limit is {MAX_STREAMS}",
        pairs * threads
    );
    Ok(())
}

/// Everything in flight at once needs a place of its own in the buffer.
fn sizes(workload: &Workload) -> Result<()> {
    let Shape { block, batch, .. } = workload.sweep.largest();
    let (threads, depth) = (workload.num_threads, workload.pipeline_depth);
    let pairs = workload.sides.pairs_in_a_process();
    let sharing = if pairs > 1 { format!("pairs {pairs} x ") } else { String::new() };
    let requests = format!("{sharing}threads {threads} x depth {depth}");
    let factors = format!("{requests} x batch {batch}");
    let descriptors = pairs * threads * depth * batch;
    ensure!(
        descriptors <= MAX_DESCRIPTORS,
        "{factors} is {descriptors} descriptors in flight; the limit is {MAX_DESCRIPTORS}"
    );
    let request = workload.request_room();
    let factors = match workload.paging {
        None => format!("{factors} x block {}", format_size(block as u64)),
        Some(_) => format!("{requests} x the cache's {}", format_size(request as u64)),
    };
    let directions = workload.storage.directions();
    let factors = factors + if directions > 1 { " x 2 directions" } else { "" };
    let needed = request.checked_mul(pairs * threads * depth * directions);
    let Some(needed) = needed.filter(|&bytes| bytes <= MAX_BUFFER) else {
        bail!("{factors} is more than any buffer can hold; lower one of them");
    };
    if let Some(total) = workload.total_buffer_size {
        let [shown, limit] = [total, MAX_BUFFER].map(|bytes| format_size(bytes as u64));
        ensure!(total <= MAX_BUFFER, "--total_buffer_size is {shown}; the limit is {limit}");
        ensure!(
            needed <= total,
            "--total_buffer_size is {shown}, but {factors} needs {}; raise it, or lower one of those",
            format_size(needed as u64)
        );
    }
    let bytes = u128::from(workload.num_iter.unwrap_or(0)) * request as u128;
    ensure!(
        u64::try_from(bytes).is_ok(),
        "--num_iter asks for {bytes} bytes in one row; the limit is {}",
        u64::MAX
    );
    Ok(())
}

fn requests(workload: &Workload) -> Result<()> {
    let threads = workload.num_threads as u64;
    if let Some(count) = workload.num_iter {
        ensure!(
            count >= threads,
            "--num_iter is {count}; it counts over all threads, so it must be at least {threads}"
        );
    }
    ensure!(
        !(workload.prepared_xfer && workload.reregister_mem),
        "--prepared_xfer conflicts with --reregister_mem, since registering again voids what was \
         prepared; drop one"
    );
    Ok(())
}

/// A flag that is accepted and ignored would put a wrong label on the figures.
fn memory_kinds(workload: &Workload, local: &Local) -> Result<()> {
    let either = "--initiator_seg_type or --target_seg_type";
    let dram = (workload.uses(SegType::Dram), either, "DRAM");
    let vram = (workload.uses(SegType::Vram), either, "VRAM");
    let initiator = (workload.initiator_seg_type == SegType::Vram, "--initiator_seg_type", "VRAM");
    let target = (workload.target_seg_type == SegType::Vram, "--target_seg_type", "VRAM");
    for (flag, given, (met, other, kind)) in [
        ("--host_memory", workload.host_memory != HostMemory::Shared, dram),
        ("--use_hugepages", workload.use_hugepages, dram),
        ("--enable_vmm", workload.enable_vmm, vram),
        ("--gpu_copy", workload.gpu_copy != GpuCopy::Auto, vram),
        ("--staging always", workload.staging == Staging::Always, vram),
        ("--vram_provider", local.vram_provider != Choice::Auto, vram),
        ("--initiator_gpus", !local.initiator_gpus.is_empty(), initiator),
        ("--target_gpus", !local.target_gpus.is_empty(), target),
    ] {
        ensure!(!given || met, "{flag} would have no effect; drop it, or set {other} to {kind}");
    }
    Ok(())
}
