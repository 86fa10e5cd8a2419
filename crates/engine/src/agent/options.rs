//! Choices that a caller makes about agents and lanes.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::backend::{BackendKind, Settings};
use crate::device::GpuCopy;

/// How to start an [`Agent`](crate::Agent).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AgentOptions {
    /// How long a peer may be silent, or take to answer, before calls that need it fail. The
    /// default is 10 seconds.
    pub timeout: Duration,
    /// An address of this host at which peers on other hosts can connect. It goes into the metadata.
    /// The default is none: the agent then listens on a Unix socket and on loopback alone.
    pub listen: Option<IpAddr>,
    /// What network backends may use: IP addresses or interfaces for TCP, and devices by the names
    /// that libfabric or UCX gives them. If there is none, each backend chooses.
    pub nics: Vec<String>,
    /// Options of single backends. Each reads the keys that it knows.
    pub backend_parameters: BTreeMap<String, String>,
}

impl Default for AgentOptions {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(10),
            listen: None,
            nics: Vec::new(),
            backend_parameters: BTreeMap::new(),
        }
    }
}

impl AgentOptions {
    pub(super) fn settings(&self) -> Settings {
        let Self { timeout, nics, backend_parameters: parameters, .. } = self.clone();
        Settings { timeout, nics, parameters }
    }
}

/// How to open a [`Lane`](crate::Lane).
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct LaneOptions {
    /// This backend or an error. `None` takes the first of [`BackendKind::ALL`] that works.
    pub backend: Option<BackendKind>,
    /// Which part of a GPU moves the bytes.
    pub gpu_copy: GpuCopy,
    /// Whether data may pass through host buffers.
    pub staging: Staging,
}

/// Whether data may pass through intermediate host buffers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Staging {
    /// Only where there is no direct route.
    #[default]
    Auto,
    /// Fail where there is no direct route.
    Never,
    /// Whenever device memory is involved.
    Always,
}
