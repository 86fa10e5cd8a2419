//! Posting transfers and notifications, and waiting for them.

use std::os::fd::OwnedFd;
use std::time::Duration;

use super::Lane;
use super::flight::{Flight, Order};
use crate::agent::{MAX_NOTIFICATION_LEN, Ticket, Transfer};
use crate::device::{GpuMark, GpuStream};
use crate::memory::{Backoff, Error, Result, bail, error};

impl Lane {
    /// Starts a transfer. It may be in flight already.
    ///
    /// The source is read, and the destination written, at any time until the post is complete, so
    /// leave both alone until then. Kernels that produce the source must have finished; see
    /// [`post_after`](Self::post_after) if they have not.
    ///
    /// If the lane is full, this waits for room up to the agent's time-out.
    #[inline]
    pub fn post(&mut self, transfer: &Transfer) -> Result<Ticket> {
        self.start(Order { transfer: Some(&transfer.0), ..Order::default() })
    }

    /// Like [`post`](Self::post), and sends `payload` once this transfer and all that were posted
    /// before it have arrived. The post is complete only when that has been sent.
    #[inline]
    pub fn post_and_notify(&mut self, transfer: &Transfer, payload: &[u8]) -> Result<Ticket> {
        self.start(Order { transfer: Some(&transfer.0), after: None, notification: Some(payload) })
    }

    /// Like [`post`](Self::post), or with a payload [`post_and_notify`](Self::post_and_notify), but
    /// touches no memory until a GPU has passed `mark`. The call does not wait for that, and later
    /// posts of the lane may wait with this one.
    ///
    /// Where a GPU of the mark's vendor does the copying, it does the waiting too. Any other route
    /// starts when the lane advances and finds the mark passed.
    pub fn post_after(
        &mut self,
        transfer: &Transfer,
        mark: &GpuMark,
        notification: Option<&[u8]>,
    ) -> Result<Ticket> {
        self.start(Order { transfer: Some(&transfer.0), after: Some(mark), notification })
    }

    /// Sends `payload` once all transfers that were posted before have arrived.
    pub fn notify(&mut self, payload: &[u8]) -> Result<Ticket> {
        self.start(Order { notification: Some(payload), ..Order::default() })
    }

    /// Keeps work that is added to `stream` from now on behind a post's data. Call it straight after
    /// the post: the stream may wait for later ones too. The ticket must still be polled.
    ///
    /// Where a GPU of the stream's vendor does the copying, this returns at once. On any other route
    /// the call itself waits, up to the agent's time-out.
    pub fn hold(&mut self, stream: &GpuStream, ticket: Ticket) -> Result<()> {
        let timeout = self.session.channel.timeout();
        let mut backoff = Backoff::new(timeout);
        while !self.poll(ticket)?
            && !self.custody.with(|it| it.try_hold(stream, ticket.sequence))?
        {
            if !backoff.pause() {
                return Err(self.stalled(timeout));
            }
        }
        Ok(())
    }

    /// Advances the lane, and says whether the bytes of a post are at their destination.
    #[inline]
    pub fn poll(&mut self, ticket: Ticket) -> Result<bool> {
        self.check_ticket(ticket)?;
        self.custody.note_poll();
        self.custody.with(|flight| {
            if flight.window.is_complete(ticket.sequence)? {
                return Ok(true);
            }
            // Asked first: a peer may well exit right after its last acknowledgement.
            let link = flight.session.channel.check();
            flight.advance()?;
            if flight.window.is_complete(ticket.sequence)? {
                Ok(true)
            } else {
                link.map(|()| false)
            }
        })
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
            self.rest(timeout.min(Duration::from_millis(1)))?;
        }
        Ok(())
    }

    /// For a caller that has polled all its tickets in vain: sleeps until one may be complete, where
    /// that serves better than polling, as for large transfers with files. Says whether it slept.
    pub fn rest(&mut self, at_most: Duration) -> Result<bool> {
        self.custody.with(|flight| flight.rest(at_most))
    }

    /// An `eventfd` that becomes readable when a post may have completed, or the lane or its peer
    /// failed with posts in flight. Read its eight bytes, and then poll the open tickets.
    ///
    /// It needs [`AgentOptions::progress_thread`](crate::AgentOptions::progress_thread).
    pub fn completion_fd(&self) -> Result<OwnedFd> {
        self.custody.completion_fd()
    }

    #[inline]
    pub(super) fn check_ticket(&self, ticket: Ticket) -> Result<()> {
        if ticket.lane != self.id {
            bail!(InvalidInput, "the ticket belongs to another lane");
        }
        Ok(())
    }

    fn start(&mut self, order: Order<'_>) -> Result<Ticket> {
        if order.transfer.is_some_and(|transfer| transfer.lane != self.id) {
            bail!(InvalidInput, "the transfer was prepared on another lane");
        }
        let len = order.notification.map_or(0, <[u8]>::len);
        if len > MAX_NOTIFICATION_LEN {
            bail!(
                InvalidInput,
                "a notification has at most {MAX_NOTIFICATION_LEN} bytes, not {len}"
            );
        }
        let timeout = self.session.channel.timeout();
        let mut backoff = Backoff::new(timeout);
        loop {
            if let Some(sequence) = self.custody.with(|flight| flight.try_start(order))? {
                return Ok(Ticket { lane: self.id, sequence });
            }
            self.custody.with(Flight::advance)?;
            if !backoff.pause() {
                return Err(self.stalled(timeout));
            }
        }
    }

    #[cold]
    fn stalled(&self, timeout: Duration) -> Error {
        let peer = self.session.channel.name();
        if self.custody.look(|flight| flight.window.is_held_by_receiver()) == Some(true) {
            error!(
                TimedOut,
                "peer {peer:?} did not make room for a notification within {timeout:?}"
            )
        } else {
            let links =
                self.awaited_links().map(|it| format!("; it waits for {it}")).unwrap_or_default();
            error!(
                TimedOut,
                "a transfer with peer {peer:?} did not complete within {timeout:?}{links}"
            )
        }
    }
}
