//! Choices that a caller makes about agents and lanes.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::backend::{BackendKind, Settings, check_parameter};
use crate::device::{CopyOptions, EngineSet, GpuCopy};
use crate::memory::{Result, bail};

const SOCKET_DIR: &str = "LANEBENCH_SOCKET_DIR";

/// How to start an [`Agent`](crate::Agent).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AgentOptions {
    /// How long a peer may be silent, or take to answer, before calls that need it fail. It is at
    /// least a millisecond, and by default 10 seconds.
    pub timeout: Duration,
    /// An address of this host at which peers on other hosts can connect. It goes into the metadata.
    /// The default is none: the agent then listens on a Unix socket and on loopback alone.
    pub listen: Option<IpAddr>,
    /// A directory that the containers of one host share, each at any path. Agents that have it take
    /// the same-host path to each other without a common namespace. The default is the variable
    /// `LANEBENCH_SOCKET_DIR`.
    pub socket_dir: Option<PathBuf>,
    /// What network backends may use: IP addresses or interfaces for TCP, and devices by the names
    /// that libfabric or UCX gives them. If there is none, each backend chooses.
    pub nics: Vec<String>,
    /// Options of single backends. Any other key is an error. A value is checked when its backend
    /// is first used.
    ///
    /// | Key | Value |
    /// |---|---|
    /// | `tcp_connections` | For each lane and pair of addresses: 1 (the default) to 64 |
    /// | `libfabric_provider` | Such as `verbs` or `shm` |
    /// | `posix_api_type` | `AIO` (the default) or `URING` |
    /// | `posix_kernel_queue_size` | Operations in flight on a lane; the default is 256 |
    /// | `ucx_over_tcp` | `refuse` (the default) or `allow`: there UCX can abort this process when a peer dies |
    /// | Any that starts with `UCX_` | As for UCX's environment variable of that name |
    pub backend_parameters: BTreeMap<String, String>,
    /// Whether a thread of the agent advances its lanes, so that a caller may post and walk away.
    /// Completions and notifications can then be awaited through file descriptors, and
    /// [`Agent::receive`](crate::Agent::receive) sleeps. The thread runs only while posts are in
    /// flight. The default is none.
    pub progress_thread: bool,
}

impl Default for AgentOptions {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(10),
            listen: None,
            socket_dir: std::env::var_os(SOCKET_DIR).filter(|it| !it.is_empty()).map(PathBuf::from),
            nics: Vec::new(),
            backend_parameters: BTreeMap::new(),
            progress_thread: false,
        }
    }
}

impl AgentOptions {
    pub(super) fn settings(&self) -> Result<Settings> {
        let Self { timeout, nics, backend_parameters: parameters, .. } = self.clone();
        if timeout < Duration::from_millis(1) {
            bail!(InvalidInput, "the time-out must be 1ms or more, not {timeout:?}");
        }
        parameters.keys().try_for_each(|key| check_parameter(key))?;
        Ok(Settings { timeout, nics, parameters })
    }
}

/// How to open a [`Lane`](crate::Lane).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LaneOptions {
    /// This backend or an error. `None` takes the first of [`BackendKind::ALL`] that works.
    pub backend: Option<BackendKind>,
    /// Which part of a GPU moves the bytes.
    pub gpu_copy: GpuCopy,
    /// The most compute units that a copy kernel may take. Without a cap it takes 4 to 16 across a
    /// link, which fills the link, and within a card as many as the driver's own copy would.
    pub gpu_units: Option<NonZeroU32>,
    /// The engines that copy, as positions in [`DeviceInfo::engines`](crate::DeviceInfo). If there is
    /// none, lanes and large transfers spread over all that suit the path. Naming some keeps
    /// [`GpuCopy::Auto`] from the kernel.
    pub gpu_engines: Vec<u8>,
    /// Whether data may pass through host buffers.
    pub staging: Staging,
}

impl LaneOptions {
    pub(super) fn copy(&self) -> CopyOptions {
        let gpu_engines = EngineSet::of(&self.gpu_engines);
        CopyOptions { gpu_copy: self.gpu_copy, gpu_units: self.gpu_units, gpu_engines }
    }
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
