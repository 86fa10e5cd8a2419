//! A lane's endpoint on one NIC, joined to a station on one of the target's.

use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;

use super::batch::{Ends, RmaBatch, Running};
use super::messages::Slots;
use super::offer::Offer;
use super::operations::{Operations, Purpose};
use super::outbox::Outbox;
use super::port::Port;
use super::protocol::{Opened, Request, Secret, Wish};
use super::sys;
use crate::backend::{LocalMemory, PeerLink, RemoteMemory};
use crate::device::{Submitted, Token};
use crate::memory::{Backoff, Context, Error, Result, error, random};

/// How long a provider gets to fail the operations of a peer that has gone. Some never do.
const GRACE: Duration = Duration::from_millis(500);

// Fields drop in order, so the port closes before the memory of its messages goes.
pub(super) struct Rail {
    operations: Operations,
    outbox: Outbox,
    running: Running,
    peer: Arc<dyn PeerLink>,
    /// `None` once the station was told to close.
    secret: Option<Secret>,
    pub(super) their_nic: String,
}

impl Rail {
    pub(super) fn open(
        peer: &Arc<dyn PeerLink>,
        offer: Offer,
        wish: Wish,
        timeout: Duration,
    ) -> Result<Self> {
        let (mut port, secret) = (Port::open(offer, None)?, Secret::from_ne_bytes(random()?));
        let slots = Slots::new(&port, sys::SEND | sys::READ, secret)?;
        let request = Request::Open { wish, address: port.address()?, secret };
        let station: Opened = request.ask(&**peer).context("on the target")?;
        let connected = port.connect(&station.address);
        let mut rail = Self {
            operations: Operations::new(port),
            outbox: Outbox::new(slots, &station),
            running: Running::new(),
            peer: peer.clone(),
            secret: Some(secret),
            their_nic: station.nic,
        };
        connected?;
        rail.greet(timeout)?;
        rail.operations.port.remove_name();
        Request::Confirm(secret).ask::<()>(&**peer)?;
        Ok(rail)
    }

    /// Reads from the station once, so that a NIC without a path is refused now.
    fn greet(&mut self, timeout: Duration) -> Result<()> {
        let (mut backoff, mut has_started) = (Backoff::new(timeout), false);
        while !(has_started && self.operations.is_idle()) {
            has_started = has_started || self.outbox.read_count(&mut self.operations)?;
            self.reap().map_err(|failure| self.blame(failure))?;
            if self.peer.is_lost() || !backoff.pause() {
                return Err(self.blame(error!(
                    Unavailable,
                    "libfabric got no answer within {timeout:?} by {}; name NICs that reach each \
                     other, and use one version of libfabric on both sides",
                    self.describe()
                )));
            }
        }
        Ok(())
    }

    pub(super) fn offer(&self) -> &Offer {
        &self.operations.port.offer
    }

    pub(super) fn describe(&self) -> String {
        match self.offer() {
            offer if offer.is_shared_memory() => format!("the provider {}", offer.provider),
            Offer { provider, nic, .. } => {
                format!("the provider {provider} from {nic} to {}", self.their_nic)
            }
        }
    }

    /// Registers both regions. Also says whether the local one went as a dma-buf.
    pub(super) fn join(&self, local: &LocalMemory, remote: &RemoteMemory) -> Result<(Ends, bool)> {
        let keys = self.operations.port.register(local, sys::READ | sys::WRITE)?;
        let request = Request::Register(self.secret.unwrap_or_default(), remote.loan.id);
        let remote = request.ask(&*self.peer).context("on the target")?;
        let ends = Ends { address: local.buffer.address(), descriptor: keys.descriptor, remote };
        Ok((ends, keys.lent.by_dma_buf))
    }

    /// # Safety
    /// The batch and its regions must last until it is reported, or the rail closes.
    #[inline]
    pub(super) unsafe fn post(&mut self, batch: &RmaBatch, token: Token) -> Result<Submitted> {
        if batch.is_empty() {
            return Ok(Submitted::Done);
        }
        // SAFETY: the caller vouches for the batch.
        if !unsafe { self.running.push(batch, token) } {
            return Ok(Submitted::Full);
        }
        self.feed().map(|()| Submitted::Queued).map_err(|failure| self.blame(failure))
    }

    #[inline]
    pub(super) fn progress(&mut self, finished: &mut Vec<Token>) -> Result<()> {
        self.reap().map_err(|failure| self.blame(failure))?;
        self.running.report(finished);
        self.feed().map_err(|failure| self.blame(failure))
    }

    pub(super) fn notify(&mut self, payload: &[u8]) -> Result<bool> {
        self.outbox.notify(&mut self.operations, payload).map_err(|failure| self.blame(failure))
    }

    pub(super) fn notifications_under_way(&self) -> usize {
        self.outbox.under_way()
    }

    #[inline]
    fn feed(&mut self) -> Result<()> {
        if !self.running.is_empty() && self.outbox.make_way(&mut self.operations)? {
            self.running.feed(&mut self.operations)?;
        }
        Ok(())
    }

    #[inline]
    fn reap(&mut self) -> Result<()> {
        self.operations.reap(|purpose| match purpose {
            Purpose::Batch(number) => self.running.complete_one(number),
            Purpose::Message(slot) => self.outbox.complete_message(slot),
            Purpose::Credit => self.outbox.complete_read(),
        })
    }

    /// A provider reports a dead peer as any other failure.
    #[cold]
    fn blame(&self, failure: Error) -> Error {
        Request::Ping.ask::<()>(&*self.peer).err().unwrap_or(failure)
    }

    /// Waits for what has started, and closes the station. Returns whether the rail may be dropped.
    ///
    /// Closing an endpoint should cancel its work, but the tcp provider of 1.17 crashes if a read has
    /// half arrived, and over shm it is the target that copies.
    pub(super) fn drain(&mut self, timeout: Duration) -> bool {
        self.settle(timeout);
        let is_closed = self.close_station();
        if self.offer().is_shared_memory() {
            let has_exited = |pid| rustix::process::test_kill_process(pid) == Err(Errno::SRCH);
            return self.operations.is_idle()
                || is_closed
                || self.peer.pid().is_some_and(has_exited);
        }
        self.settle(GRACE.min(timeout));
        self.operations.is_idle()
    }

    /// Lets operations complete or fail, for as long as the peer is there and a little longer.
    fn settle(&mut self, timeout: Duration) {
        let (mut backoff, mut lost) = (Backoff::new(timeout), Backoff::new(GRACE));
        while !self.operations.is_idle()
            && backoff.pause()
            && (!self.peer.is_lost() || lost.pause())
        {
            // The lane has reported the first failure, or is past caring.
            let _ = self.reap();
        }
    }

    fn close_station(&mut self) -> bool {
        self.secret
            .take()
            .is_some_and(|secret| Request::Close(secret).ask::<()>(&*self.peer).is_ok())
    }
}

impl Drop for Rail {
    fn drop(&mut self) {
        self.close_station();
    }
}
