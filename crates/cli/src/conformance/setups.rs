//! The paths that a machine has, as flags of `run`.

use std::time::Duration;

use anyhow::Result;
use lanebench_engine::{AgentOptions, BackendKind, DeviceId, Vendor};

use super::cases::SPAN;
use crate::group::Machine;
use crate::rank::open_lane;
use crate::settings::{Settings, WorkerType};

const THREADS: usize = 2;
/// Does not divide the span, so regions have odd lengths.
const REGIONS: &str = "--regions 5";

pub(crate) struct Setup {
    pub(crate) name: String,
    flags: String,
}

impl Setup {
    fn new(library: &str, flags: &str, (from, to, options): Path) -> Self {
        let side = |side: &str, device: Option<DeviceId>| {
            device
                .map(|id| format!("--{side}_seg_type VRAM --{side}_gpus {id}"))
                .unwrap_or_default()
        };
        let name = |device: Option<DeviceId>| device.map_or("host".into(), |id| id.to_string());
        Self {
            name: format!("{library} {} to {} {options}", name(from), name(to)).trim_end().into(),
            flags: format!("{flags} {} {} {options}", side("initiator", from), side("target", to)),
        }
    }

    pub(crate) fn settings(&self, timeout: Duration) -> Result<Settings> {
        let (flags, total, timeout) = (&self.flags, THREADS * SPAN, timeout.as_nanos());
        Settings::parse(&format!(
            "{flags} --num_threads {THREADS} --block_size 1 --batch_size 5 \
             --total_buffer_size {total} --timeout {timeout}ns"
        ))
    }
}

pub(crate) fn setups(machine: &Machine, worker: WorkerType) -> Vec<Setup> {
    let named = |name: &str, flags: String, paths: Vec<Path>| {
        Vec::from_iter(paths.into_iter().map(|path| Setup::new(name, &flags, path)))
    };
    match worker {
        WorkerType::Native => {
            let available = machine.backends.iter().filter(|(_, problem)| problem.is_none());
            let on_backend = |&(backend, _): &(BackendKind, _)| {
                if backend == BackendKind::Posix {
                    return on_files(machine);
                }
                named(backend.name(), format!("--backend {backend}"), paths(machine, backend))
            };
            available.flat_map(on_backend).collect()
        }
        WorkerType::Nixl => {
            let mut paths = paths(machine, BackendKind::Ucx);
            paths.extend(["--prepared_xfer", "--enable_pt"].map(|flag| (None, None, flag)));
            named("NIXL", "--worker_type nixl".into(), paths)
        }
        WorkerType::Nvshmem => {
            let cuda = machine.providers.iter().filter(|(vendor, _)| *vendor == Vendor::Cuda);
            let gpus = Vec::from_iter(cuda.flat_map(|(_, provider)| &provider.devices).take(2));
            let paths = gpus.iter().map(|to| (Some(gpus[0].id), Some(to.id), ""));
            let paths = paths.chain(gpus.first().map(|gpu| (Some(gpu.id), Some(gpu.id), REGIONS)));
            named("NVSHMEM", "--worker_type nvshmem".into(), paths.collect())
        }
    }
}

/// Through the page cache, since direct I/O takes none of the cases' odd offsets.
fn on_files(machine: &Machine) -> Vec<Setup> {
    // Flags are split at white space.
    let temporary = std::env::temp_dir();
    let directory = temporary.to_str().filter(|path| !path.contains(char::is_whitespace));
    let flags = format!("--backend POSIX --filepath {}", directory.unwrap_or("/tmp"));
    let mut paths = vec![(None, None, ""), (None, None, REGIONS)];
    paths.extend(has_io_uring().then_some((None, None, "--posix_api_type URING")));
    let gpus = machine.providers.iter().filter_map(|(_, provider)| provider.devices.first());
    paths.extend(gpus.map(|gpu| (Some(gpu.id), None, "")));
    let to_file = |setup: Setup| Setup { name: setup.name.replace("to host", "to file"), ..setup };
    paths.into_iter().map(|path| to_file(Setup::new("POSIX", &flags, path))).collect()
}

/// Containers often forbid it, which is no fault.
fn has_io_uring() -> bool {
    let mut options = AgentOptions::default();
    options.backend_parameters.insert("posix_api_type".into(), "URING".into());
    open_lane(BackendKind::Posix, &options).is_ok()
}

const AS_A_SERVER: [&str; 4] = [
    "--regions 5 --gpu_units 2",
    "--regions 5 --gpu_copy engine",
    "--regions 5 --caller_memory odd-tensors",
    "--regions 5 --caller_memory expandable",
];

/// The initiator's device, the target's, and further flags.
type Path = (Option<DeviceId>, Option<DeviceId>, &'static str);

fn paths(machine: &Machine, backend: BackendKind) -> Vec<Path> {
    const PRIVATE: &str = "--host_memory private";
    let mut paths = vec![(None, None, ""), (None, None, REGIONS)];
    // Only IPC treats kinds of memory and ways of copying differently from each other.
    let is_ipc = backend == BackendKind::Ipc;
    if is_ipc {
        paths.extend([PRIVATE, "--regions 5 --host_memory private"].map(|it| (None, None, it)));
    }
    // libfabric takes tcp, unless the environment names its providers.
    paths.extend(
        (backend == BackendKind::Libfabric && std::env::var_os("FI_PROVIDER").is_none())
            .then_some((None, None, "--libfabric_provider shm")),
    );
    let mut previous = None;
    for (vendor, provider) in &machine.providers {
        let Some(first) = provider.devices.first().map(|device| device.id) else { continue };
        let gpu = Some(first);
        paths.extend([(gpu, gpu, ""), (None, gpu, ""), (gpu, None, ""), (gpu, gpu, REGIONS)]);
        if !is_ipc {
            continue;
        }
        paths.extend([(None, gpu, PRIVATE), (gpu, None, PRIVATE)]);
        paths.extend([(gpu, gpu, "--staging always"), (None, gpu, "--staging always")]);
        paths.extend([(None, gpu, REGIONS), (gpu, gpu, "--regions 5 --staging always")]);
        if *vendor == Vendor::Cuda {
            paths.extend(AS_A_SERVER.map(|flags| (gpu, gpu, flags)));
            paths.push((gpu, None, "--regions 5 --gpu_units 1"));
            paths.extend(
                ["--gpu_copy engine", "--gpu_copy kernel", "--enable_vmm"]
                    .map(|flag| (gpu, gpu, flag)),
            );
        }
        paths.extend(provider.devices.get(1).map(|second| (gpu, Some(second.id), "")));
        paths.extend(previous.replace(first).map(|other_vendors| (Some(other_vendors), gpu, "")));
    }
    paths
}
