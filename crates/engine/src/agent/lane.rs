//! One thread's path to a peer.

use std::collections::BTreeSet;
use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::borrowing::Session;
use super::flight::Flight;
use super::request::{CheckedPages, CheckedParts, Router, Run};
use super::shared::Shared;
use super::transfer::{LaneId, Prepared, Regions};
use super::{LaneOptions, Pages, Part, Region, RemotePages, RemoteRegion, Ticket, Transfer};
use crate::backend::{MAX_NOTIFICATION_LEN, Traffic};
use crate::device::PlainCopy;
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
    flight: ManuallyDrop<Flight>,
}

impl Lane {
    pub(super) fn open(session: &Arc<Session>, options: &LaneOptions) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (router, connection) = Router::connect(session, options)?;
        let flight = ManuallyDrop::new(Flight::new(session, connection, options.copy()));
        Ok(Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), router, flight })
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
        self.prepare_parts(op, &[Part { local, remote, descriptors }])
    }

    /// Like [`prepare`](Self::prepare), between any number of regions. Those on the same two devices
    /// share one launch. Regions that need another route get it, under the same ticket.
    pub fn prepare_parts(&mut self, op: Op, parts: &[Part<'_>]) -> Result<Transfer> {
        parts
            .iter()
            .try_for_each(|part| self.check_owners(&part.local.shared, &part.remote.session))?;
        let (checked, regions) = CheckedParts::of(parts)?;
        self.prepare_runs(op, regions, &checked.runs())
    }

    /// Like [`prepare_parts`](Self::prepare_parts), for pages: each local index is paired with the
    /// remote one at its position, and the two pages must be equally long. It is fastest where the
    /// indices go through one row after another.
    pub fn prepare_pages(
        &mut self,
        op: Op,
        local: &Pages,
        local_indices: &[u32],
        remote: &RemotePages,
        remote_indices: &[u32],
    ) -> Result<Transfer> {
        self.check_owners(&local.0.owner, &remote.0.owner)?;
        let (checked, regions) =
            CheckedPages::of((local, local_indices), (remote, remote_indices))?;
        self.prepare_runs(op, regions, &checked.runs())
    }

    /// Does now what the first transfer between each pair of regions would: maps, pins or registers
    /// both, and opens their NICs.
    pub fn ready<'a>(
        &mut self,
        pairs: impl IntoIterator<Item = (&'a Region, &'a RemoteRegion)>,
    ) -> Result<()> {
        pairs
            .into_iter()
            .try_for_each(|(local, remote)| self.prepare(Op::Write, local, remote, &[]).map(drop))
    }

    fn prepare_runs(&mut self, op: Op, regions: Regions, runs: &[Run<'_>]) -> Result<Transfer> {
        self.flight.check_health()?;
        regions.check_loans()?;
        let Flight { connection, stager, .. } = &mut *self.flight;
        let legs = self.router.legs(&mut **connection, stager, op, &regions, runs)?;
        let descriptors = runs.iter().map(|run| run.blocks.count()).sum();
        let backend = self.router.backend;
        Ok(Transfer(Arc::new(Prepared { lane: self.id, legs, regions, descriptors, backend })))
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
        if !self.flight.window.is_complete(ticket.sequence) {
            // Asked first: a peer may well exit right after its last acknowledgement.
            let link = self.flight.session.channel.check();
            self.flight.advance()?;
            if !self.flight.window.is_complete(ticket.sequence) {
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
            self.rest(timeout.min(Duration::from_millis(1)))?;
        }
        Ok(())
    }

    /// For a caller that has polled all its tickets in vain: sleeps until one may be complete, where
    /// that serves better than polling, as for large transfers with files. Says whether it slept.
    pub fn rest(&mut self, at_most: Duration) -> Result<bool> {
        self.flight.rest(at_most)
    }

    /// **For the benchmark.** A plain copy between the very memory of two regions, as a yardstick
    /// for transfers between them. `None` unless their route is direct and maps the remote region
    /// into this process.
    ///
    /// The peer cannot free that region while the result exists.
    pub fn plain_copy(
        &mut self,
        local: &Region,
        remote: &RemoteRegion,
    ) -> Result<Option<PlainCopy>> {
        if self.prepare(Op::Write, local, remote, &[])?.route().staged {
            return Ok(None);
        }
        let mapped = self.flight.connection.mapping(&local.memory, &remote.memory);
        mapped.map(|mapped| PlainCopy::between(local.buffer(), &mapped)).transpose()
    }

    /// The bytes that have arrived through each of the lane's network connections or pairs of NICs.
    /// TCP and libfabric tell.
    pub fn traffic(&self) -> Vec<Traffic> {
        self.flight.connection.traffic()
    }

    /// **For the benchmark.** Those of several links that have bytes in flight, in words: `the link
    /// from eth1 to eth1`.
    pub fn awaited_links(&self) -> Option<String> {
        let name = |it: &Traffic| format!("the link from {} to {}", it.local, it.remote);
        let traffic = self.traffic();
        let awaited =
            BTreeSet::from_iter(traffic.iter().filter(|it| it.bytes_in_flight > 0).map(name));
        let is_one_of_several =
            !awaited.is_empty() && traffic.iter().any(|it| name(it) != name(&traffic[0]));
        is_one_of_several.then(|| Vec::from_iter(awaited).join(" and "))
    }

    fn check_owners(&self, local: &Arc<Shared>, remote: &Arc<Session>) -> Result<()> {
        let session = &self.flight.session;
        if !Arc::ptr_eq(local, &session.shared) {
            bail!(InvalidInput, "the local region belongs to another agent");
        }
        if !Arc::ptr_eq(remote, session) {
            bail!(InvalidInput, "the remote region came from another connection to a peer");
        }
        Ok(())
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
        let ticket = Ticket { lane: self.id, sequence: self.flight.window.next_sequence() };
        let timeout = self.flight.session.channel.timeout();
        let mut backoff = Backoff::new(timeout);
        while !self.flight.try_start(transfer, notification)? {
            self.flight.advance()?;
            if !backoff.pause() {
                return Err(self.stalled(timeout));
            }
        }
        Ok(ticket)
    }

    #[cold]
    fn stalled(&self, timeout: Duration) -> Error {
        let peer = self.flight.session.channel.name();
        if self.flight.window.is_held_by_receiver() {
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

impl Drop for Lane {
    fn drop(&mut self) {
        let timeout = self.flight.session.channel.timeout();
        if self.flight.drain(timeout) {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.flight) };
        }
    }
}

impl fmt::Debug for Lane {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "Lane({} to {:?})",
            self.router.backend,
            self.flight.session.channel.name()
        )
    }
}
