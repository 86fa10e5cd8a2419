//! The rules of each worker and its transports.

use anyhow::{Result, bail, ensure};
use lanebench_engine::{BackendKind, GpuCopy, Staging, Vendor};

use crate::settings::transport::{AUTO, Transport, parse_backend};
use crate::settings::{Gpu, Local, SegType, WorkerType, Workload, name_of, native_names};

const MAX_PROGRESS_THREADS: usize = 1024;

pub(super) fn check(workload: &Workload, local: &Local) -> Result<()> {
    let transport = &workload.transport;
    let Transport { backend, worker_type, enable_pt, progress_threads } = transport;
    match worker_type {
        WorkerType::Native => ensure!(
            native_names().any(|name| name == backend),
            "--backend is {backend:?}; use one of {}, or set --worker_type to nixl for a plugin",
            Vec::from_iter(native_names()).join(", ")
        ),
        WorkerType::Nixl => drop(parse_backend(backend)?),
        WorkerType::Nvshmem => check_nvshmem(workload, local)?,
    }
    ensure!(
        *progress_threads <= MAX_PROGRESS_THREADS,
        "--progress_threads is {progress_threads}; it must be from 0 to {MAX_PROGRESS_THREADS}"
    );

    let (is_native, plugin) = (*worker_type == WorkerType::Native, transport.plugin());
    let native = (is_native, "--worker_type native");
    let nixl = (plugin.is_some(), "--worker_type nixl");
    let pooled = transport.has_thread_pool();
    let tcp = (transport.may_use(BackendKind::Tcp), "--worker_type native --backend TCP");
    let libfabric =
        (transport.may_use(BackendKind::Libfabric), "--worker_type native --backend LIBFABRIC");
    for (flag, given, (met, needed)) in [
        ("--tcp_connections", local.nics.tcp_connections != 1, tcp),
        ("--libfabric_provider", local.nics.libfabric_provider.is_some(), libfabric),
        ("--socket_dir", local.nics.socket_dir.is_some(), native),
        ("--gpu_copy", workload.gpu_copy != GpuCopy::Auto, native),
        ("--staging always", workload.staging == Staging::Always, native),
        ("--enable_pt", *enable_pt, nixl),
        ("--progress_threads", *progress_threads > 0, (pooled, "NIXL's UCX or LIBFABRIC")),
        (
            "--device_list",
            !local.nics.names().is_empty(),
            (transport.takes_devices(), "the native worker, or NIXL's UCX, GPUNETIO or GUSLI"),
        ),
    ] {
        ensure!(!given || met, "{flag} would have no effect; drop it, or use {needed}");
    }
    local.nixl.check(plugin, workload.medium().is_some())
}

fn check_nvshmem(workload: &Workload, local: &Local) -> Result<()> {
    let worker = format!("--worker_type {}", name_of(WorkerType::Nvshmem));
    ensure!(
        !workload.uses(SegType::Dram),
        "{worker} moves GPU memory only; set --initiator_seg_type and --target_seg_type to VRAM"
    );
    let named = local.initiator_gpus.iter().chain(&local.target_gpus).filter_map(|gpu| match gpu {
        Gpu::Id(id) => Some(id.vendor),
        Gpu::Index(_) => None,
    });
    if let Some(other) = named.chain(local.vram_provider.named()).find(|&v| v != Vendor::Cuda) {
        bail!("{worker} works with CUDA alone; for {other} use --worker_type native");
    }
    for (flag, given) in [
        ("--backend", workload.transport.backend != AUTO),
        ("--notify", workload.notify),
        ("--prepared_xfer", workload.prepared_xfer),
        ("--reregister_mem", workload.reregister_mem),
        ("--enable_vmm", workload.enable_vmm),
    ] {
        ensure!(!given, "{flag} would have no effect with {worker}; drop it");
    }
    Ok(())
}
