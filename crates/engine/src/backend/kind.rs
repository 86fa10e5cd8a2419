//! The list of backends.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::memory::{Error, Result, error};

/// A way of moving bytes between agents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum BackendKind {
    /// Between processes on one host: mapped memory, or cross-memory system calls.
    Ipc,
    /// Through libfabric, which is opened at run time. Unless it is asked for, it needs an RDMA NIC.
    Libfabric,
    /// Through UCX, which is opened at run time. Unless it is asked for, it needs an RDMA NIC.
    Ucx,
    /// Plain sockets, which need no library.
    Tcp,
    /// To and from files, and only when asked for.
    Posix,
}

impl BackendKind {
    /// Every backend, in order of preference.
    pub const ALL: &[Self] = &[Self::Ipc, Self::Libfabric, Self::Ucx, Self::Tcp, Self::Posix];

    /// The name in upper case, such as `IPC`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ipc => "IPC",
            Self::Libfabric => "LIBFABRIC",
            Self::Ucx => "UCX",
            Self::Tcp => "TCP",
            Self::Posix => "POSIX",
        }
    }
}

impl Display for BackendKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for BackendKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let known = || Self::ALL.iter().copied();
        known().find(|kind| kind.name().eq_ignore_ascii_case(text)).ok_or_else(|| {
            let names: Vec<_> = known().map(Self::name).collect();
            error!(InvalidInput, "unknown backend {text:?}; use one of {}", names.join(", "))
        })
    }
}
