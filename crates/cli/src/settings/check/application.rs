//! The rules for regions, the caller's memory and the GPU's units and load.

use anyhow::{Result, ensure};
use lanebench_engine::GpuCopy;

use crate::settings::application::{Application, MAX_REGIONS};
use crate::settings::{SegType, WorkerType, Workload};

pub(super) fn check(workload: &Workload) -> Result<()> {
    let Application { caller_memory, gpu_units, beside_compute, .. } = workload.application;
    regions(workload)?;
    let worker = workload.transport.worker_type;
    let vram = (workload.uses(SegType::Vram), "set a side's seg_type to VRAM");
    let (has_units, has_engines) = (gpu_units.is_some(), !workload.gpu_engines.is_empty());
    for (flag, given, (met, remedy)) in [
        ("--beside_compute", beside_compute, vram),
        ("--gpu_units", has_units, vram),
        ("--gpu_units", has_units, (worker == WorkerType::Native, "use --worker_type native")),
        ("--gpu_units", has_units, (workload.gpu_copy != GpuCopy::Engine, "drop --gpu_copy")),
        ("--gpu_units", has_units, (!has_engines, "drop --gpu_engines")),
        ("--gpu_engines", has_engines, vram),
        ("--gpu_engines", has_engines, (worker == WorkerType::Native, "use --worker_type native")),
        ("--gpu_engines", has_engines, (workload.gpu_copy != GpuCopy::Kernel, "drop --gpu_copy")),
        ("--caller_memory", caller_memory.is_some(), vram),
        ("--caller_memory", caller_memory.is_some(), (worker != WorkerType::Nvshmem, "use NIXL")),
        ("--enable_vmm", workload.enable_vmm, (caller_memory.is_none(), "drop --caller_memory")),
    ] {
        ensure!(!given || met, "{flag} would have no effect; drop it, or {remedy}");
    }
    ensure!(gpu_units != Some(0), "--gpu_units is 0; for no kernel at all, use --gpu_copy engine");
    Ok(())
}

fn regions(workload: &Workload) -> Result<()> {
    let regions = workload.regions();
    ensure!(
        (1..=MAX_REGIONS).contains(&regions),
        "--regions is {regions}; it must be from 1 to {MAX_REGIONS}"
    );
    let batch = workload.sweep.start_batch_size;
    match workload.paging.as_ref().map(|paging| paging.page_bytes.len()) {
        Some(tensors) => ensure!(
            regions <= tensors,
            "--regions is {regions}, but the model's cache has {tensors} tensors; lower it, or drop it"
        ),
        None => ensure!(
            regions <= batch,
            "a request has a block in each of the {regions} regions; set --batch_size or \
             --start_batch_size to {regions} or more"
        ),
    }
    Ok(())
}
