//! The borrower's side: the regions on loan from one peer, and how they are given back.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use rustix::process::Pid;

use super::control::{self, Channel, ClientId, Key, Message, Purpose, Request};
use super::roster::PeerId;
use super::shared::Shared;
use super::usage::{Revocation, Usages};
use crate::backend::{BackendKind, Loan, LoanId, Parcel, PeerLink, RemoteMemory, Whereabouts};
use crate::memory::{Context, Result, lock};

/// A connection to a lender. It lasts as long as any peer, lane or mapping that came from it.
pub(super) struct Session {
    pub(super) id: PeerId,
    pub(super) shared: Arc<Shared>,
    pub(super) channel: Arc<Channel>,
    /// The lender's key, and its number for us.
    key: Key,
    client: ClientId,
    next_loan: AtomicU64,
    loans: Mutex<HashMap<LoanId, Weak<Loan>>>,
    lanes: Mutex<Vec<Weak<Usages>>>,
}

impl Session {
    pub(super) fn new(
        shared: Arc<Shared>,
        channel: Arc<Channel>,
        key: Key,
        client: ClientId,
    ) -> Arc<Self> {
        shared.sessions.fetch_add(1, Ordering::Relaxed);
        let next_loan = AtomicU64::new(0);
        Arc::new(Self {
            id: shared.roster.join(channel.name(), false),
            shared,
            channel,
            key,
            client,
            next_loan,
            loans: Mutex::default(),
            lanes: Mutex::default(),
        })
    }

    pub(super) fn borrow(
        self: &Arc<Self>,
        request: impl FnOnce(LoanId) -> Request,
    ) -> Result<Arc<RemoteMemory>> {
        self.shared.birthplace.check()?;
        // The loan exists before it is asked for, since its revocation may overtake the answer.
        let id = self.next_loan.fetch_add(1, Ordering::Relaxed);
        let loan = Arc::new(Loan::new(id, Arc::new(Receipt { session: self.clone(), id })));
        lock(&self.loans).insert(id, Arc::downgrade(&loan));
        let answer = self.channel.request(request(id), None)?.wait(self.channel.timeout())?;
        let ((info, near), _) = answer.open()?;
        Ok(Arc::new(RemoteMemory { info, near, loan }))
    }

    pub(super) fn add_lane(&self) -> Arc<Usages> {
        let (usages, mut lanes) = (Arc::default(), lock(&self.lanes));
        lanes.retain(|lane| lane.strong_count() > 0);
        lanes.push(Arc::downgrade(&usages));
        usages
    }

    /// `None` if the region is on its way back already.
    pub(super) fn revoke(&self, id: LoanId) -> Option<Revocation> {
        let loan = lock(&self.loans).get(&id)?.upgrade()?;
        let lanes = || lock(&self.lanes).iter().filter_map(Weak::upgrade).collect();
        Some(Revocation::start(loan, lanes))
    }
}

impl PeerLink for Session {
    fn name(&self) -> &str {
        self.channel.name()
    }

    fn is_lost(&self) -> bool {
        self.channel.check().is_err()
    }

    fn is_gone(&self) -> bool {
        self.channel.is_closed()
    }

    fn pid(&self) -> Option<Pid> {
        self.channel.pid()
    }

    fn whereabouts(&self) -> Whereabouts {
        self.channel.whereabouts()
    }

    fn call(&self, kind: BackendKind, request: Parcel) -> Result<Parcel> {
        self.call_within(kind, request, self.channel.timeout())
    }

    fn call_within(&self, kind: BackendKind, request: Parcel, wait: Duration) -> Result<Parcel> {
        let Parcel { body, fd } = request;
        self.channel.request(Request::Backend { kind, body }, fd)?.wait(wait)
    }

    fn dial(
        &self,
        kind: BackendKind,
        request: Parcel,
        from: IpAddr,
        to: SocketAddr,
    ) -> Result<OwnedFd> {
        let (name, timeout) = (self.name(), self.channel.timeout());
        let dial = || {
            let socket = control::tcp::connect(Some(from), to, timeout)?;
            let channel = Channel::new(socket, name, timeout, self.shared.waker.clone());
            let purpose = Purpose::Backend { client: self.client, kind, body: request.body };
            control::introduce(&channel, &self.key, purpose)?;
            channel.hand_over()
        };
        dial().context(format_args!("cannot connect from {from} to peer {name:?}"))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if !self.shared.birthplace.is_here() {
            return;
        }
        self.channel.close("the connection was dropped");
        self.channel.hang_up();
        self.shared.sessions.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Tells the lender, when dropped, that a loan has ended.
struct Receipt {
    session: Arc<Session>,
    id: LoanId,
}

impl Drop for Receipt {
    fn drop(&mut self) {
        lock(&self.session.loans).remove(&self.id);
        self.session.channel.tell(&Message::Release(self.id));
    }
}
