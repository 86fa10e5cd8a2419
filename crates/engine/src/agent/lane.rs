//! One thread's path to a peer.

use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::borrowing::Session;
use super::merge::checked;
use super::routing::{Known, Router, Way};
use super::staging::Stager;
use super::transfer::{LaneId, Prepared, Work};
use super::window::Window;
use super::{LaneOptions, Region, RemoteRegion, Ticket, Transfer};
use crate::backend::{Connection, MAX_NOTIFICATION_LEN, Traffic};
use crate::device::{PlainCopy, Submitted, Token};
use crate::memory::{Backoff, Descriptor, Error, Op, Result, bail, error};

/// One thread's path to a [`Peer`](crate::Peer), over one backend.
///
/// Transfers that are in flight together may move in any order, as may the descriptors of one
/// transfer. A lane advances only inside its own calls, so poll or wait for what you post.
///
/// After a failure of its device or backend, every call returns that error. Dropping a lane waits
/// for running copies, up to the agent's time-out, and discards what has not started. If the copies
/// cannot be shown to have ended, their memory is never freed.
pub struct Lane {
    id: LaneId,
    router: Router,
    merged: Vec<Descriptor>,
    finished: Vec<Token>,
    failure: Option<Error>,
    active: ManuallyDrop<Active>,
}

/// All that running work depends on. Fields drop in order, so the connection has closed by the time
/// that the window lets go of the memory.
struct Active {
    connection: Box<dyn Connection>,
    stager: Stager,
    window: Window,
    session: Arc<Session>,
}

impl Lane {
    pub(super) fn open(session: &Arc<Session>, options: &LaneOptions) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (router, connection) = Router::connect(session, options)?;
        let stager = Stager::new(session.clone(), options.gpu_copy);
        let window = Window::new(session.add_lane());
        Ok(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            router,
            merged: Vec::new(),
            finished: Vec::new(),
            failure: None,
            active: ManuallyDrop::new(Active {
                connection,
                stager,
                window,
                session: session.clone(),
            }),
        })
    }

    /// Checks and merges `descriptors`, and readies them for the route between the two regions. The
    /// first transfer between two regions also maps and pins them, which takes much longer.
    ///
    /// Where a destination overlaps a source or another destination, its bytes are unspecified.
    pub fn prepare(
        &mut self,
        op: Op,
        local: &Region,
        remote: &RemoteRegion,
        descriptors: &[Descriptor],
    ) -> Result<Transfer> {
        self.check_regions(local, remote)?;
        let merged = checked(descriptors, local.buffer().size(), remote.size(), &mut self.merged)?;
        let Active { connection, stager, .. } = &mut *self.active;
        let (backend, local, remote) = (self.router.backend, &local.memory, &remote.memory);
        let Known { way, reason, .. } =
            self.router.route(&mut **connection, stager, local, remote)?;
        let work = match way {
            Way::Direct(path) => Work::Direct(connection.prepare(&**path, op, merged)?),
            Way::Staged(path) => {
                Work::Staged(stager.prepare(&mut **connection, path, op, merged)?)
            }
        };
        Ok(Transfer(Arc::new(Prepared {
            lane: self.id,
            work,
            remote: remote.clone(),
            _local: local.clone(),
            descriptors: merged.len(),
            backend,
            reason: reason.clone(),
        })))
    }

    /// Starts a transfer, which moves what its source holds now. It may be in flight already.
    ///
    /// If the lane is full, this waits for room up to the agent's time-out.
    #[inline]
    pub fn post(&mut self, transfer: &Transfer) -> Result<Ticket> {
        self.start(Some(&transfer.0), None)
    }

    /// Like [`post`](Self::post), and sends `payload` once this transfer and all that were posted
    /// before it have arrived. The post is complete only when that has been sent.
    #[inline]
    pub fn post_and_notify(&mut self, transfer: &Transfer, payload: &[u8]) -> Result<Ticket> {
        self.start(Some(&transfer.0), Some(payload))
    }

    /// Sends `payload` once all transfers that were posted before have arrived.
    pub fn notify(&mut self, payload: &[u8]) -> Result<Ticket> {
        self.start(None, Some(payload))
    }

    /// Advances the lane, and says whether the bytes of a post are at their destination.
    #[inline]
    pub fn poll(&mut self, ticket: Ticket) -> Result<bool> {
        if ticket.lane != self.id {
            bail!(InvalidInput, "the ticket belongs to another lane");
        }
        if !self.active.window.is_complete(ticket.sequence) {
            // Asked first: a peer may well exit right after its last acknowledgement.
            let link = self.active.session.channel.check();
            self.advance()?;
            if !self.active.window.is_complete(ticket.sequence) {
                return link.map(|()| false);
            }
        }
        Ok(true)
    }

    /// Polls until a post is complete. After a time-out it is still in flight, and can be waited
    /// for again.
    #[inline]
    pub fn wait(&mut self, ticket: Ticket, timeout: Duration) -> Result<()> {
        let mut backoff = Backoff::new(timeout);
        while !self.poll(ticket)? {
            if !backoff.pause() {
                return Err(self.stalled(timeout));
            }
        }
        Ok(())
    }

    /// A plain copy between the very memory of two regions, as a yardstick for transfers between
    /// them. `None` unless their route is direct and maps the remote region into this process.
    ///
    /// The peer cannot free that region while the result exists.
    pub fn plain_copy(
        &mut self,
        local: &Region,
        remote: &RemoteRegion,
    ) -> Result<Option<PlainCopy>> {
        self.check_regions(local, remote)?;
        let Active { connection, stager, .. } = &mut *self.active;
        let known = self.router.route(&mut **connection, stager, &local.memory, &remote.memory)?;
        let mapped = match known.way {
            Way::Direct(_) => connection.mapping(&local.memory, &remote.memory),
            Way::Staged(_) => None,
        };
        mapped.map(|mapped| PlainCopy::between(local.buffer(), &mapped)).transpose()
    }

    /// The bytes that have arrived through each of the lane's network connections. Only TCP tells.
    pub fn traffic(&self) -> Vec<Traffic> {
        self.active.connection.traffic()
    }

    fn check_regions(&self, local: &Region, remote: &RemoteRegion) -> Result<()> {
        let session = &self.active.session;
        if !Arc::ptr_eq(&local.shared, &session.shared) {
            bail!(InvalidInput, "the local region belongs to another agent");
        }
        if !Arc::ptr_eq(&remote.session, session) {
            bail!(InvalidInput, "the remote region came from another connection to a peer");
        }
        self.check_health()?;
        remote.memory.loan.check()
    }

    #[inline]
    fn check_health(&self) -> Result<()> {
        match &self.failure {
            Some(failure) => Err(failure.clone()),
            None => self.active.session.channel.check(),
        }
    }

    fn start(
        &mut self,
        transfer: Option<&Arc<Prepared>>,
        notification: Option<&[u8]>,
    ) -> Result<Ticket> {
        if transfer.is_some_and(|transfer| transfer.lane != self.id) {
            bail!(InvalidInput, "the transfer was prepared on another lane");
        }
        let len = notification.map_or(0, <[u8]>::len);
        if len > MAX_NOTIFICATION_LEN {
            bail!(
                InvalidInput,
                "a notification has at most {MAX_NOTIFICATION_LEN} bytes, not {len}"
            );
        }
        let ticket = Ticket { lane: self.id, sequence: self.active.window.next_sequence() };
        let timeout = self.active.session.channel.timeout();
        let mut backoff = Backoff::new(timeout);
        while !self.try_start(transfer, notification)? {
            self.advance()?;
            if !backoff.pause() {
                return Err(self.stalled(timeout));
            }
        }
        Ok(ticket)
    }

    /// Returns false, having done nothing, if the lane is full.
    #[inline]
    fn try_start(
        &mut self,
        transfer: Option<&Arc<Prepared>>,
        mut notification: Option<&[u8]>,
    ) -> Result<bool> {
        self.check_health()?;
        if self.active.window.is_full() {
            return Ok(false);
        }
        self.active.window.announce();
        let submitted = transfer.map_or(Ok(Submitted::Done), |transfer| self.submit(transfer));
        let Active { connection, window, .. } = &mut *self.active;
        match submitted {
            Ok(Submitted::Queued) => window.push(transfer.cloned(), notification),
            Ok(Submitted::Done) => {
                // The common case needs no copy of the payload.
                notification.take_if(|payload| window.try_notify(&mut **connection, payload));
                window.push(None, notification);
            }
            Ok(Submitted::Full) | Err(_) => {
                window.withdraw();
                return submitted.map(|_| false);
            }
        }
        Ok(true)
    }

    #[inline]
    fn submit(&mut self, transfer: &Arc<Prepared>) -> Result<Submitted> {
        transfer.remote.loan.check()?;
        let Active { connection, stager, window, .. } = &mut *self.active;
        let token = window.next_sequence();
        // SAFETY: this lane prepared the work. The post was announced before the loan was checked,
        // so the loan lasts until the post retires. The window keeps the transfer until then, or
        // after a failure until the lane has drained.
        let submitted = unsafe {
            match &transfer.work {
                Work::Direct(batch) => connection.post(&**batch, token),
                Work::Staged(batch) => Ok(stager.post(batch, token)),
            }
        };
        submitted.inspect_err(|failure| {
            window.push(Some(transfer.clone()), None);
            self.failure = Some(failure.clone());
        })
    }

    fn advance(&mut self) -> Result<()> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let (Active { connection, stager, window, .. }, finished) =
            (&mut *self.active, &mut self.finished);
        let mut advance = || {
            connection.progress(finished)?;
            stager.progress(&mut **connection, finished)?;
            finished.drain(..).for_each(|sequence| window.mark_arrived(sequence));
            window.retire(&mut **connection)
        };
        advance().inspect_err(|failure| self.failure = Some(failure.clone()))
    }

    #[cold]
    fn stalled(&self, timeout: Duration) -> Error {
        let peer = self.active.session.channel.name();
        if self.active.window.is_held_by_receiver() {
            error!(
                TimedOut,
                "peer {peer:?} did not make room for a notification within {timeout:?}"
            )
        } else {
            error!(TimedOut, "a transfer with peer {peer:?} did not complete within {timeout:?}")
        }
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        let Active { connection, stager, session, .. } = &mut *self.active;
        let timeout = session.channel.timeout();
        if connection.drain(timeout) && stager.drain(timeout) {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.active) };
        }
    }
}

impl fmt::Debug for Lane {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "Lane({} to {:?})",
            self.router.backend,
            self.active.session.channel.name()
        )
    }
}
