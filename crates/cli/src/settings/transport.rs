//! The flags that choose the library to measure, and its transport.

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueEnum};
use lanebench_engine::{BackendKind, GpuCopy, Staging, Vendor};
use serde::{Deserialize, Serialize};

use super::plugins::PLUGINS;
use super::quantity::parse_count;
use super::{COMMON, Gpu, Local, NIXL, SegType, Workload, name_of};

const AUTO: &str = "auto";
const MAX_PROGRESS_THREADS: usize = 1024;

#[derive(Args, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Transport {
    #[arg(long, help_heading = COMMON, value_name = "NAME", default_value = AUTO)]
    #[arg(value_parser = parse_backend, help = backend_help())]
    backend: String,

    /// The transfer library to measure
    #[arg(long, help_heading = COMMON, value_name = "NAME", default_value = "native")]
    pub(crate) worker_type: WorkerType,

    /// Give each agent a progress thread
    #[arg(long, help_heading = NIXL)]
    pub(crate) enable_pt: bool,

    /// Size of the thread pool of the UCX or LIBFABRIC plugin
    #[arg(long, help_heading = NIXL, value_name = "N", default_value = "0")]
    #[arg(value_parser = parse_count::<usize>)]
    pub(crate) progress_threads: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum WorkerType {
    Native,
    Nixl,
    Nvshmem,
}

impl Transport {
    /// The native backend that was asked for by name.
    pub(crate) fn native_backend(&self) -> Option<BackendKind> {
        self.backend.parse().ok()
    }

    /// The plugin to use, if the worker is NIXL.
    pub(crate) fn plugin(&self) -> Option<&str> {
        let name = if self.backend == AUTO { "UCX" } else { &self.backend };
        (self.worker_type == WorkerType::Nixl).then_some(name)
    }

    /// Whether the run may go through that native backend.
    fn may_use(&self, kind: BackendKind) -> bool {
        self.worker_type == WorkerType::Native && self.native_backend().is_none_or(|it| it == kind)
    }

    fn takes_devices(&self) -> bool {
        self.worker_type == WorkerType::Native
            || matches!(self.plugin(), Some("UCX" | "GPUNETIO" | "GUSLI"))
    }

    /// Resets what concerns other transports, since a server's clients each choose their own.
    pub(super) fn drop_idle_flags(&self, local: &mut Local) {
        local.nixl.keep_for(self.plugin());
        if !self.takes_devices() {
            local.nics.device_list.clear();
        }
        if !self.may_use(BackendKind::Tcp) {
            local.nics.tcp_connections = 1;
        }
        if !self.may_use(BackendKind::Libfabric) {
            local.nics.libfabric_provider = None;
        }
    }
}

pub(crate) fn native_names() -> impl Iterator<Item = &'static str> {
    [AUTO].into_iter().chain(BackendKind::ALL.iter().map(|kind| kind.name()))
}

fn backend_help() -> String {
    let names = Vec::from_iter(native_names()).join(", ");
    format!("Transport: {names}, or a NIXL plugin; one that is named is used, or the run fails")
}

/// Known names ignore case. Any other may be a plugin's, and so becomes part of a file name.
fn parse_backend(text: &str) -> Result<String> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
    ensure!(!text.is_empty() && text.chars().all(is_plain), "expected a name such as UCX");
    let known = native_names().chain(PLUGINS).find(|name| name.eq_ignore_ascii_case(text));
    Ok(known.unwrap_or(text).into())
}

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
    let pooled = matches!(plugin, Some("UCX" | "LIBFABRIC"));
    let tcp = (transport.may_use(BackendKind::Tcp), "--worker_type native --backend TCP");
    let libfabric =
        (transport.may_use(BackendKind::Libfabric), "--worker_type native --backend LIBFABRIC");
    for (flag, given, (met, needed)) in [
        ("--tcp_connections", local.nics.tcp_connections != 1, tcp),
        ("--libfabric_provider", local.nics.libfabric_provider.is_some(), libfabric),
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
