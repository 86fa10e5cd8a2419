//! Over TCP, with nothing installed.
//!
//! A lane has one or more *data* connections, which it drives itself without blocking and which a
//! thread each answers in the peer. Notifications have a connection of their own, so a receiver that
//! holds them back never holds back data. The agent opens all of them, and proves the key on each.

mod batch;
mod connection;
mod flow;
mod frame;
mod nics;
mod notifications;
mod responder;

use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use rustix::net::{Shutdown, shutdown};
use serde::{Deserialize, Serialize};

use super::target::{Duty, Threads};
use super::{Backend, BackendKind, Borrower, Connection, LaneSettings, Parcel, PeerLink, Settings};
use crate::memory::{Result, bail};

const CONNECTIONS_KEY: &str = "tcp_connections";
pub(super) const PARAMETERS: &[&str] = &[CONNECTIONS_KEY];
const MAX_CONNECTIONS: usize = 64;

pub(super) struct Tcp {
    nics: nics::Nics,
    /// For each pair of addresses.
    connections: usize,
    receivers: Arc<notifications::Receivers>,
    threads: Threads,
}

/// Random, to tell the owner which connections belong together.
type LaneKey = u64;

#[derive(Serialize, Deserialize)]
enum Request {
    /// Answered with the addresses to connect to.
    Addresses,
    /// Comes with a new connection.
    Data(LaneKey),
    /// Likewise.
    Notifications(LaneKey),
}

impl Tcp {
    pub(super) fn start(settings: &Settings) -> Result<Self> {
        let text = settings.parameters.get(CONNECTIONS_KEY).map_or("1", String::as_str);
        let Ok(connections @ 1..=MAX_CONNECTIONS) = text.parse() else {
            bail!(InvalidInput, "{CONNECTIONS_KEY} must be 1 to {MAX_CONNECTIONS}, not {text:?}");
        };
        let receivers = Arc::new(notifications::Receivers::new(settings.timeout));
        let threads = Threads::new(BackendKind::Tcp, settings.timeout);
        Ok(Self { nics: nics::Nics::resolve(&settings.nics)?, connections, receivers, threads })
    }

    fn listen(&self, peer: &dyn Borrower) -> Result<Vec<SocketAddr>> {
        self.nics.facing(peer.whereabouts())?.into_iter().map(|ip| peer.listen_at(ip)).collect()
    }

    fn respond(&self, lane: LaneKey, socket: OwnedFd, peer: Arc<dyn Borrower>) -> Result<()> {
        let (receivers, served, socket) = (self.receivers.clone(), peer.clone(), Arc::new(socket));
        let watched = Arc::downgrade(&socket);
        let wake = move || _ = watched.upgrade().map(|socket| shutdown(socket, Shutdown::Both));
        let respond = move |duty: &Duty| {
            responder::run(socket.as_fd(), &*served, duty);
            drop((socket, served));
            duty.leave_memory();
            receivers.close(lane);
        };
        self.threads.start(&peer, wake, respond).map(drop)
    }
}

impl Backend for Tcp {
    fn connect(&self, peer: Arc<dyn PeerLink>, _: LaneSettings) -> Result<Box<dyn Connection>> {
        Ok(Box::new(connection::TcpConnection::open(self, peer)?))
    }

    fn serve(&self, request: Parcel, from: Arc<dyn Borrower>) -> Result<Parcel> {
        match request.open()? {
            (Request::Addresses, _) => return Parcel::new(&self.listen(&*from)?, None),
            (Request::Data(lane), Some(socket)) => self.respond(lane, socket, from)?,
            (Request::Notifications(lane), Some(socket)) => {
                from.add_mailbox(self.receivers.open(lane, socket, from.doorbell())?);
            }
            (_, None) => bail!(PeerLost, "the request must open a connection"),
        }
        Parcel::new(&(), None)
    }
}
