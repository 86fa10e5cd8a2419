//! The paths that a machine has, as flags of `run`.

use std::time::Duration;

use anyhow::Result;
use lanebench_engine::{BackendKind, DeviceId, Vendor};

use super::cases::SPAN;
use crate::group::Machine;
use crate::settings::Settings;

const THREADS: usize = 2;

pub(crate) struct Setup {
    pub(crate) name: String,
    flags: String,
}

impl Setup {
    pub(crate) fn settings(&self, timeout: Duration) -> Result<Settings> {
        let (flags, total, timeout) = (&self.flags, THREADS * SPAN, timeout.as_nanos());
        Settings::parse(&format!(
            "{flags} --num_threads {THREADS} --block_size 1 --total_buffer_size {total} --timeout {timeout}ns"
        ))
    }
}

pub(crate) fn setups(machine: &Machine) -> Vec<Setup> {
    let available = machine.backends.iter().filter(|(_, problem)| problem.is_none());
    let on_backend = |&(backend, _): &(BackendKind, _)| {
        paths(machine, backend).into_iter().map(move |(from, to, options)| {
            let side = |side: &str, device: Option<DeviceId>| {
                device
                    .map(|id| format!("--{side}_seg_type VRAM --{side}_gpus {id}"))
                    .unwrap_or_default()
            };
            let name = |device: Option<DeviceId>| device.map_or("host".into(), |id| id.to_string());
            Setup {
                name: format!("{backend} {} to {} {options}", name(from), name(to))
                    .trim_end()
                    .into(),
                flags: format!(
                    "--backend {backend} {} {} {options}",
                    side("initiator", from),
                    side("target", to)
                ),
            }
        })
    };
    available.flat_map(on_backend).collect()
}

/// The initiator's device, the target's, and further flags.
fn paths(
    machine: &Machine,
    backend: BackendKind,
) -> Vec<(Option<DeviceId>, Option<DeviceId>, &'static str)> {
    const PRIVATE: &str = "--host_memory private";
    let mut paths = vec![(None, None, "")];
    // Only IPC treats kinds of memory and ways of copying differently from each other.
    let is_ipc = backend == BackendKind::Ipc;
    paths.extend(is_ipc.then_some((None, None, PRIVATE)));
    // libfabric takes tcp, unless the environment names its providers.
    paths.extend(
        (backend == BackendKind::Libfabric && std::env::var_os("FI_PROVIDER").is_none())
            .then_some((None, None, "--libfabric_provider shm")),
    );
    let mut previous = None;
    for (vendor, provider) in &machine.providers {
        let Some(first) = provider.devices.first().map(|device| device.id) else { continue };
        let gpu = Some(first);
        paths.extend([(gpu, gpu, ""), (None, gpu, ""), (gpu, None, "")]);
        if !is_ipc {
            continue;
        }
        paths.extend([(None, gpu, PRIVATE), (gpu, None, PRIVATE)]);
        paths.extend([(gpu, gpu, "--staging always"), (None, gpu, "--staging always")]);
        if *vendor == Vendor::Cuda {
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
