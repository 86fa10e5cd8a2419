//! Transports: one folder for each, behind the traits of [`contract`].

mod contract;
mod doorbell;
mod kind;
mod meter;
mod region;
mod settings;
mod signals;
mod sockaddr;
mod target;

mod ipc;
mod libfabric;
mod posix;
mod tcp;
mod ucx;

use std::sync::Arc;

pub use contract::Traffic;
pub(crate) use contract::{
    Backend, Borrower, Connection, MAX_PIECE_LEN, Mailbox, Parcel, Part, Path, PeerLink, Wake,
    Whereabouts,
};
pub(crate) use doorbell::Doorbell;
pub use kind::BackendKind;
pub(crate) use region::{Claim, Loan, LoanId, LocalMemory, RemoteMemory};
pub(crate) use settings::{LaneSettings, Settings};

use crate::memory::{Result, bail};

impl BackendKind {
    /// **For the benchmark.** Its keys in
    /// [`AgentOptions::backend_parameters`](crate::AgentOptions::backend_parameters). A `*` at the
    /// end of one stands for any text.
    pub fn parameters(self) -> &'static [&'static str] {
        match self {
            Self::Ipc => &[],
            Self::Libfabric => libfabric::PARAMETERS,
            Self::Ucx => ucx::PARAMETERS,
            Self::Tcp => tcp::PARAMETERS,
            Self::Posix => posix::PARAMETERS,
        }
    }
}

/// Fails unless some backend has a parameter of this name.
pub(crate) fn check_parameter(key: &str) -> Result<()> {
    let known = Vec::from_iter(BackendKind::ALL.iter().flat_map(|kind| kind.parameters()).copied());
    let fits = |name: &&str| name.strip_suffix('*').map_or(*name == key, |it| key.starts_with(it));
    if !known.iter().any(fits) {
        bail!(InvalidInput, "no backend has the parameter {key:?}; they have {}", known.join(", "));
    }
    Ok(())
}

/// Starts a backend for one agent. This happens on first use, so an unused one costs nothing.
pub(crate) fn start(kind: BackendKind, settings: &Settings) -> Result<Arc<dyn Backend>> {
    tracing::debug!(backend = %kind, "starting");
    match kind {
        BackendKind::Ipc => Ok(Arc::new(ipc::Ipc)),
        BackendKind::Libfabric => Ok(Arc::new(libfabric::Libfabric::new(settings))),
        BackendKind::Ucx => Ok(Arc::new(ucx::Ucx::new(settings)?)),
        BackendKind::Tcp => Ok(Arc::new(tcp::Tcp::start(settings)?)),
        BackendKind::Posix => Ok(Arc::new(posix::Posix::new(settings)?)),
    }
}
