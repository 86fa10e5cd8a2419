//! The flags that choose the library to measure, and its transport.

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use lanebench_engine::BackendKind;
use serde::{Deserialize, Serialize};

use super::plugins::PLUGINS;
use super::quantity::parse_count;
use super::{COMMON, Local, NIXL};

pub(super) const AUTO: &str = "auto";

#[derive(Args, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Transport {
    #[arg(long, help_heading = COMMON, value_name = "NAME", default_value = AUTO)]
    #[arg(value_parser = parse_backend, help = backend_help())]
    pub(super) backend: String,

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
    pub(super) fn may_use(&self, kind: BackendKind) -> bool {
        self.worker_type == WorkerType::Native && self.native_backend().is_none_or(|it| it == kind)
    }

    pub(super) fn takes_devices(&self) -> bool {
        self.worker_type == WorkerType::Native
            || matches!(self.plugin(), Some("UCX" | "GPUNETIO" | "GUSLI"))
    }

    pub(super) fn has_thread_pool(&self) -> bool {
        matches!(self.plugin(), Some("UCX" | "LIBFABRIC"))
    }

    pub(super) fn choose(&mut self, worker_type: WorkerType, backend: &str) {
        (self.worker_type, self.backend) = (worker_type, backend.into());
    }

    /// Resets what concerns other transports, since a server's clients each choose their own.
    pub(super) fn drop_idle_flags(&self, local: &mut Local) {
        local.nixl.keep_for(self.plugin());
        if !self.takes_devices() {
            local.nics.device_list.clear();
        }
        if self.worker_type != WorkerType::Native {
            local.nics.socket_dir = None;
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
pub(super) fn parse_backend(text: &str) -> Result<String> {
    let text = text.trim();
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
    ensure!(!text.is_empty() && text.chars().all(is_plain), "expected a name such as UCX");
    let known = native_names().chain(PLUGINS).find(|name| name.eq_ignore_ascii_case(text));
    Ok(known.unwrap_or(text).into())
}
