//! The flags that choose a rank's way onto the network.

use std::path::PathBuf;

use clap::{ArgAction, Args, value_parser};
use lanebench_engine::AgentOptions;
use serde::{Deserialize, Serialize};

pub(super) const NETWORK: &str = "Network";

#[derive(Args, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Nics {
    /// NICs to use: interfaces or IP addresses for TCP, devices for LIBFABRIC and UCX
    #[arg(long, help_heading = NETWORK, value_name = "NICS")]
    #[arg(action = ArgAction::Set, value_delimiter = ',')]
    pub(super) device_list: Vec<String>,

    /// TCP connections for each thread and NIC
    #[arg(long, help_heading = NETWORK, value_name = "N", default_value = "1")]
    #[arg(value_parser = value_parser!(u8).range(1..=64))]
    pub(super) tcp_connections: u8,

    /// The provider for LIBFABRIC, such as verbs, efa, cxi, tcp or shm [default: FI_PROVIDER]
    #[arg(long, help_heading = NETWORK, value_name = "NAME")]
    pub(super) libfabric_provider: Option<String>,

    /// A directory that containers of one host share, to reach each other's memory [default:
    /// LANEBENCH_SOCKET_DIR]
    #[arg(long, help_heading = NETWORK, value_name = "DIR")]
    pub(super) socket_dir: Option<PathBuf>,
}

/// What every agent of the program starts from.
pub(crate) fn agent_options() -> AgentOptions {
    let mut options = AgentOptions::default();
    // A rank ends with its peers anyway, and a server is another process.
    options.backend_parameters.insert("ucx_over_tcp".into(), "allow".into());
    options
}

impl Nics {
    /// Empty if the backend is to choose, which nixlbench spells `all`.
    pub(crate) fn names(&self) -> Vec<String> {
        match &self.device_list[..] {
            [only] if only.is_empty() || only.eq_ignore_ascii_case("all") => Vec::new(),
            names => names.iter().map(|name| name.trim().into()).collect(),
        }
    }

    pub(crate) fn apply(&self, options: &mut AgentOptions) {
        options.nics = self.names();
        options.socket_dir = self.socket_dir.clone().or(options.socket_dir.take());
        let parameters = &mut options.backend_parameters;
        parameters.insert("tcp_connections".into(), self.tcp_connections.to_string());
        parameters
            .extend(self.libfabric_provider.clone().map(|it| ("libfabric_provider".into(), it)));
    }
}
