//! What a backend implements, and what the agent offers it.
//!
//! A backend moves bytes between registered regions and emulates nothing. Bounds checks, merging,
//! the order of notifications, staging and lifetimes are the agent's job.

use std::any::Any;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};
use std::time::Duration;

use rustix::process::Pid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{BackendKind, Claim, Doorbell, LaneSettings, LoanId, LocalMemory, RemoteMemory};
use crate::device::{Batch, Buffer, GpuStream, Submitted, Token};
use crate::memory::{Blocks, Error, Op, Result, bail, error};

/// The longest notification that a backend carries. The agent cuts longer ones into such pieces.
pub(crate) const MAX_PIECE_LEN: usize = 4096;

/// What one network connection, or pair of NICs, of a [`Lane`](crate::Lane) has carried.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Traffic {
    /// The address or NIC of this end.
    pub local: String,
    /// That of the peer's end.
    pub remote: String,
    /// The payload of completed reads and writes.
    pub bytes: u64,
    /// **For the benchmark.** How long it had bytes in flight, up to the latest that arrived.
    #[serde(default)]
    pub busy: Duration,
    /// The payload that has started on it, and not yet arrived.
    #[serde(skip)]
    pub(crate) bytes_in_flight: u64,
}

/// One agent's instance of a transport.
pub(crate) trait Backend: Send + Sync {
    /// Opens one lane's connection, or says why this backend cannot reach the peer.
    fn connect(&self, peer: Arc<dyn PeerLink>, lane: LaneSettings) -> Result<Box<dyn Connection>>;

    /// Answers a [`PeerLink::call`] from the same backend in a peer. Requests are served one at a
    /// time, off the thread that keeps the heartbeat.
    fn serve(&self, request: Parcel, from: Arc<dyn Borrower>) -> Result<Parcel>;
}

/// One thread's path to a peer.
pub(crate) trait Connection: Send {
    /// Works out how to move bytes directly between two regions. An `Unavailable` or `System` error
    /// makes the agent try staging, and becomes the reason for it.
    fn route(&mut self, local: &LocalMemory, remote: &RemoteMemory) -> Result<Box<dyn Path>>;

    /// Fails if this device memory would be staged whatever is at the other end.
    fn check_reach(&self, _local: &LocalMemory) -> Result<()> {
        Ok(())
    }

    /// Makes one batch of `parts`, of which there is at least one. Their paths join the same two
    /// devices and are of one [class](Path::class). A part may have no block.
    fn prepare(&mut self, op: Op, parts: &[Part<'_>]) -> Result<Box<dyn Batch>>;

    /// Starts a batch, without allocating. It may be posted again while it runs.
    ///
    /// # Safety
    /// `batch` must come from this connection. It and its regions must stay alive, and the
    /// remote ones on loan, until `token` is reported or `drain` succeeds, also if this call fails.
    unsafe fn post(&mut self, batch: &dyn Batch, token: Token) -> Result<Submitted>;

    /// The GPU stream on which a batch of this connection runs, from start to end.
    fn stream_of(&self, _batch: &dyn Batch) -> Option<GpuStream> {
        None
    }

    /// Appends the tokens of `Queued` batches whose bytes are at the destination, in any order.
    /// Never blocks.
    fn progress(&mut self, finished: &mut Vec<Token>) -> Result<()>;

    /// Sleeps until `progress` may have news, or returns false at once if polling serves better.
    fn rest(&mut self, _at_most: Duration) -> Result<bool> {
        Ok(false)
    }

    /// Sends a notification after those sent before. Returns false if the receiver has no room, and
    /// the next call then has the same payload.
    fn notify(&mut self, payload: &[u8]) -> Result<bool>;

    /// How many of the latest notifications need more calls of `progress` to be sure to arrive.
    fn notifications_under_way(&self) -> usize {
        0
    }

    /// The real cause of a failure of the calls above. Unlike them, it may wait for the peer.
    fn explain(&self, failure: Error) -> Error {
        failure
    }

    /// Waits for or cancels all posted work. If this fails, the connection and all that its work
    /// uses are leaked instead of freed.
    fn drain(&mut self, timeout: Duration) -> bool;

    /// The remote region as a buffer of this process, if `route` mapped it.
    fn mapping(&mut self, _local: &LocalMemory, _remote: &RemoteMemory) -> Option<Buffer> {
        None
    }

    fn traffic(&self) -> Vec<Traffic> {
        Vec::new()
    }
}

/// A route between two regions. It must keep neither alive: what it needs of them is stored in them.
pub(crate) trait Path: Any + Send {
    /// Why the bytes take this way, for the user.
    fn reason(&self) -> &str;

    /// Tells apart the paths between two devices that cannot share a batch.
    fn class(&self) -> usize {
        0
    }
}

/// The blocks of a batch that take one path.
#[derive(Clone, Copy)]
pub(crate) struct Part<'a> {
    pub(crate) path: &'a dyn Path,
    pub(crate) blocks: Blocks<'a>,
}

impl dyn Path {
    pub(crate) fn downcast<T: Path>(&self) -> Result<&T> {
        match (self as &dyn Any).downcast_ref() {
            Some(path) => Ok(path),
            None => bail!(InvalidInput, "the route belongs to another backend"),
        }
    }
}

/// The receiving end of one lane's notifications.
pub(crate) trait Mailbox: Send {
    /// Hands over what has arrived, in order.
    fn drain(&mut self, deliver: &mut dyn FnMut(&[u8])) -> Result<()>;

    /// Whether the sending lane still exists.
    fn is_open(&self) -> bool;

    /// Whether all that was sent has been handed over.
    fn is_empty(&self) -> bool;
}

/// How the control channel reaches a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Whereabouts {
    /// By a Unix socket: the peer shares this host and its network namespace, and so its loopback.
    SameHost,
    /// By a Unix socket in a shared directory: the peer has this kernel, and another loopback. It
    /// reaches `ours`, if there is a network between us at all.
    Container { ours: Option<IpAddr> },
    /// By TCP, between these addresses.
    Network { ours: IpAddr, theirs: IpAddr },
}

impl Whereabouts {
    pub(crate) fn carries_descriptors(self) -> bool {
        !matches!(self, Self::Network { .. })
    }

    /// An address of ours that the peer reaches.
    pub(crate) fn our_address(self) -> Result<IpAddr> {
        match self {
            Self::SameHost => Ok(Ipv4Addr::LOCALHOST.into()),
            Self::Container { ours: Some(ours) } | Self::Network { ours, .. } => Ok(ours),
            Self::Container { ours: None } => bail!(
                Unavailable,
                "the peer shares only a directory with us; use IPC, or give it an address to listen on"
            ),
        }
    }
}

/// The control channel to a peer whose metadata this agent loaded.
pub(crate) trait PeerLink: Send + Sync {
    fn name(&self) -> &str;

    /// Whether the peer is gone or silent.
    fn is_lost(&self) -> bool;

    /// Whether the control channel has closed, which is final, and has ended our loans.
    fn is_gone(&self) -> bool;

    /// The peer's process as this one numbers it, if it can be seen from here.
    fn pid(&self) -> Option<Pid>;

    fn whereabouts(&self) -> Whereabouts;

    /// Sends a request to the peer's [`Backend::serve`], and waits for the answer.
    fn call(&self, backend: BackendKind, request: Parcel) -> Result<Parcel>;

    /// Like [`call`](Self::call), for less than the agent's time-out.
    fn call_within(&self, backend: BackendKind, request: Parcel, wait: Duration) -> Result<Parcel>;

    /// Opens a TCP connection to an address from the peer's [`Borrower::listen_at`], on which both
    /// sides prove the key. The peer's [`Backend::serve`] gets `request` with the other end.
    fn dial(
        &self,
        backend: BackendKind,
        request: Parcel,
        from: IpAddr,
        to: SocketAddr,
    ) -> Result<OwnedFd>;
}

/// A peer that loaded this agent's metadata.
pub(crate) trait Borrower: Send + Sync {
    /// As [`PeerLink::pid`].
    fn pid(&self) -> Option<Pid>;

    fn whereabouts(&self) -> Whereabouts;

    /// Whether its control channel has closed, which is final.
    fn is_gone(&self) -> bool;

    /// A region that it has on loan.
    fn loan(&self, id: LoanId) -> Result<Arc<LocalMemory>>;

    /// Call this before it can reach memory without a thread of ours, by a mapping or a key.
    /// Evicting it then waits for it to give that up.
    fn grant_own_access(&self) -> Result<()>;

    /// Where it can [`dial`](PeerLink::dial) this agent at `ip`.
    fn listen_at(&self, ip: IpAddr) -> Result<SocketAddr>;

    /// Makes notifications from it reach the application.
    fn add_mailbox(&self, mailbox: Box<dyn Mailbox>);

    /// What those mailboxes must ring, if the application may sleep on them.
    fn doorbell(&self) -> Option<&Arc<Doorbell>>;

    /// Held by whatever may touch memory on its behalf. Evicting it waits for all of these.
    fn presence(&self) -> Claim;

    /// Has `wake` called once it has gone, and its loans have ended.
    fn wake_at_departure(&self, wake: Weak<Wake>);
}

/// Cuts a thread's sleep short.
pub(crate) type Wake = dyn Fn() + Send + Sync;

/// A message on the control channel. The descriptor can only travel within one host.
pub(crate) struct Parcel {
    pub(crate) body: serde_json::Value,
    pub(crate) fd: Option<OwnedFd>,
}

impl Parcel {
    pub(crate) fn new(body: &impl Serialize, fd: Option<OwnedFd>) -> Result<Self> {
        match serde_json::to_value(body) {
            Ok(body) => Ok(Self { body, fd }),
            Err(cause) => bail!(InvalidInput, "cannot encode a control message: {cause}"),
        }
    }

    pub(crate) fn open<T: DeserializeOwned>(self) -> Result<(T, Option<OwnedFd>)> {
        let body = serde_json::from_value(self.body)
            .map_err(|cause| error!(PeerLost, "the peer sent a malformed message: {cause}"))?;
        Ok((body, self.fd))
    }
}
