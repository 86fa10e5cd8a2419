//! The paths that a machine has, and the backends that may carry each.

use std::fmt::{self, Display};

use anyhow::{Context, Result};
use lanebench_engine::{BackendKind, DeviceId, DeviceInfo, Op, Vendor};

use crate::group::Machine;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    Host,
    Gpu(DeviceId),
    Files,
    PeerHost,
    PeerGpu(DeviceId),
}

/// What one pair of ranks can measure. Starting them is the slow part, so reads and writes share them.
pub(super) struct Path {
    pub(super) initiator: End,
    pub(super) target: End,
    pub(super) ops: Vec<Op>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Backend {
    /// Whichever `run` would take.
    Auto,
    Native(BackendKind),
    Nixl,
}

impl End {
    pub(super) fn is_remote(self) -> bool {
        matches!(self, Self::PeerHost | Self::PeerGpu(_))
    }

    fn flags(self, side: &str) -> String {
        match self {
            Self::Host | Self::PeerHost => String::new(),
            Self::Gpu(id) | Self::PeerGpu(id) => {
                format!("--{side}_seg_type VRAM --{side}_gpus {id}")
            }
            Self::Files => "--storage_enable_direct".into(),
        }
    }
}

impl Display for End {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => formatter.write_str("host"),
            Self::Gpu(id) => id.fmt(formatter),
            Self::Files => formatter.write_str("files"),
            Self::PeerHost => formatter.write_str("peer host"),
            Self::PeerGpu(id) => write!(formatter, "peer {id}"),
        }
    }
}

/// The name of the way that bytes take.
pub(super) fn label(from: End, to: End) -> String {
    format!("{from} to {to}")
}

impl Path {
    pub(super) fn both_ways(initiator: End, target: End) -> Self {
        let ops = if initiator == target { vec![Op::Write] } else { vec![Op::Write, Op::Read] };
        Self { initiator, target, ops }
    }

    pub(super) fn label(&self, op: Op) -> String {
        let (from, to) = op.source_and_destination(self.initiator, self.target);
        label(from, to)
    }

    /// Whether it has GPUs, and all of them can run the load of `--beside_compute`.
    pub(super) fn is_on_cuda(&self) -> bool {
        let vendors = [self.initiator, self.target].map(|end| match end {
            End::Gpu(id) | End::PeerGpu(id) => Some(id.vendor),
            _ => None,
        });
        vendors != [None; 2] && vendors.iter().flatten().all(|&vendor| vendor == Vendor::Cuda)
    }

    pub(super) fn flags(&self) -> String {
        format!("{} {}", self.initiator.flags("initiator"), self.target.flags("target"))
    }

    pub(super) fn backends(&self, machine: &Machine) -> Vec<Backend> {
        let on_files = self.target == End::Files;
        let native = machine.backends.iter().filter(|(kind, problem)| {
            problem.is_none()
                && (*kind == BackendKind::Posix) == on_files
                && !(*kind == BackendKind::Ipc && self.target.is_remote())
        });
        let auto = (!on_files).then_some(Backend::Auto);
        let native = native.map(|&(kind, _)| Backend::Native(kind));
        auto.into_iter().chain(native).chain([Backend::Nixl]).collect()
    }
}

impl Backend {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Native(kind) => kind.name(),
            Self::Nixl => "NIXL",
        }
    }

    pub(super) fn flags(self, path: &Path) -> String {
        match self {
            Self::Nixl if path.target == End::Files => "--worker_type nixl --backend POSIX".into(),
            Self::Nixl => "--worker_type nixl".into(),
            _ => format!("--backend {}", self.name()),
        }
    }
}

pub(super) fn choose_gpus(machine: &Machine, named: &[DeviceId]) -> Result<Vec<DeviceInfo>> {
    let providers = || machine.providers.iter().map(|(_, provider)| &provider.devices);
    if named.is_empty() {
        return Ok(providers().flat_map(|devices| devices.iter().take(2)).cloned().collect());
    }
    for &id in named {
        providers().flatten().find(|device| device.id == id).with_context(|| {
            format!(
                "--gpus names {id}, which this machine lacks; `lanebench devices` lists the ids"
            )
        })?;
    }
    Ok(providers().flatten().filter(|device| named.contains(&device.id)).cloned().collect())
}
