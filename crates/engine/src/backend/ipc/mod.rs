//! Between processes on one host. The side that posts a transfer does all the copying.

mod connection;
mod cross_memory;
mod mapping;
mod ring;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Backend, Borrower, Connection, LaneSettings, LoanId, Parcel, PeerLink, Whereabouts};
use crate::memory::{Location, Result, bail, duplicate};

pub(super) struct Ipc;

#[derive(Serialize, Deserialize)]
enum Request {
    /// Comes with the file of a notification ring. The answer may bring a waker for it.
    Listen,
    /// Asks for the allocation that holds a byte of a region, to be used by the device at `user`.
    Export { loan: LoanId, offset: usize, user: Location },
}

impl Backend for Ipc {
    fn connect(&self, peer: Arc<dyn PeerLink>, lane: LaneSettings) -> Result<Box<dyn Connection>> {
        if let Whereabouts::Network { theirs, .. } = peer.whereabouts() {
            bail!(
                Unavailable,
                "the peer at {theirs} is on another host or in another network namespace, and \
                 shares no socket directory with us"
            );
        }
        Ok(Box::new(connection::IpcConnection::open(peer, lane.copy)?))
    }

    fn serve(&self, request: Parcel, from: Arc<dyn Borrower>) -> Result<Parcel> {
        if !from.whereabouts().carries_descriptors() {
            bail!(Unavailable, "IPC serves only peers on this host");
        }
        // Any lane will do: the kernel copies private memory without asking us.
        from.grant_own_access()?;
        match request.open()? {
            (Request::Listen, file) => {
                let waker = from.doorbell().map(|it| duplicate(&it.waker)).transpose()?;
                from.add_mailbox(Box::new(ring::Receiver::open(file, waker.is_some())?));
                Parcel::new(&(), waker)
            }
            (Request::Export { loan, offset, user }, _) => {
                mapping::export(&from.loan(loan)?.buffer, offset, user, from.pid())
            }
        }
    }
}
