//! Transports: one folder for each, behind the traits of [`contract`].

mod contract;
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

pub(crate) use contract::{
    Backend, Borrower, Connection, Mailbox, Parcel, Part, Path, PeerLink, Whereabouts,
};
pub use contract::{MAX_NOTIFICATION_LEN, Traffic};
pub use kind::BackendKind;
pub(crate) use region::{Loan, LoanId, LocalMemory, RemoteMemory};
pub(crate) use settings::{LaneSettings, Settings};

use crate::memory::Result;

/// Starts a backend for one agent. This happens on first use, so an unused one costs nothing.
pub(crate) fn start(kind: BackendKind, settings: &Settings) -> Result<Arc<dyn Backend>> {
    tracing::debug!(backend = %kind, "starting");
    match kind {
        BackendKind::Ipc => Ok(Arc::new(ipc::Ipc)),
        BackendKind::Libfabric => Ok(Arc::new(libfabric::Libfabric::new(settings))),
        BackendKind::Ucx => Ok(Arc::new(ucx::Ucx::new(settings))),
        BackendKind::Tcp => Ok(Arc::new(tcp::Tcp::start(settings)?)),
        BackendKind::Posix => Ok(Arc::new(posix::Posix::new(settings)?)),
    }
}
