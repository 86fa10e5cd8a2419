//! The lender's side: which regions are registered, and which peers have them on loan.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use rustix::process::Pid;

use super::RegionId;
use super::control::{Channel, ClientId, Message, StageOrder};
use super::inbox::Sender;
use super::roster::PeerId;
use super::shared::Shared;
use super::staging::{self, Copier, Order};
use crate::backend::{
    Borrower, Claim, Doorbell, LoanId, LocalMemory, Mailbox, Parcel, Wake, Whereabouts,
};
use crate::memory::{Location, Result, Waker, bail, error, lock};

/// Bounds the pinned memory that peers can ask of one agent.
const MAX_POOLS: usize = 1024;

/// Lock this before any [`Client`]'s loans.
#[derive(Default)]
pub(super) struct Ledger {
    next_id: u64,
    regions: BTreeMap<RegionId, Arc<LocalMemory>>,
    /// Each with its [`Borrower::presence`], which may outlast it.
    clients: HashMap<ClientId, (Weak<Client>, Weak<()>)>,
    /// Cloned into each loan, to count them until their memory has really been let go.
    loan_count: Arc<()>,
    pool_count: Arc<()>,
}

impl Ledger {
    pub(super) fn register(&mut self, memory: Arc<LocalMemory>) -> RegionId {
        self.next_id += 1;
        self.regions.insert(RegionId(self.next_id), memory);
        RegionId(self.next_id)
    }

    pub(super) fn region_ids(&self) -> Vec<RegionId> {
        self.regions.keys().copied().collect()
    }

    pub(super) fn first_on_device(&self) -> Option<Arc<LocalMemory>> {
        self.regions
            .values()
            .find(|it| matches!(it.buffer.location(), Location::Device(_)))
            .cloned()
    }

    pub(super) fn deregister(&mut self, id: RegionId) {
        if self.regions.remove(&id).is_some() {
            self.clients().for_each(|client| client.recall(|lent| lent.region == Some(id)));
        }
    }

    /// Returns the regions, for the caller to drop once it has unlocked the ledger.
    pub(super) fn deregister_all(&mut self) -> impl Sized + use<> {
        self.clients().for_each(|client| client.recall_all());
        std::mem::take(&mut self.regions)
    }

    fn clients(&self) -> impl Iterator<Item = Arc<Client>> {
        self.clients.values().filter_map(|(client, _)| client.upgrade())
    }

    pub(super) fn client(&self, id: ClientId) -> Option<Arc<Client>> {
        self.clients.get(&id)?.0.upgrade()
    }

    /// Whether anything may still touch memory on behalf of a client.
    pub(super) fn is_present(&self, id: ClientId) -> bool {
        self.clients.get(&id).is_some_and(|(_, presence)| presence.strong_count() > 0)
    }

    pub(super) fn has_loans(&self) -> bool {
        Arc::strong_count(&self.loan_count) > 1
    }
}

/// A peer that has proved that it holds this agent's key.
pub(super) struct Client {
    pub(super) id: PeerId,
    pub(super) name: String,
    pub(super) channel: Arc<Channel>,
    shared: Arc<Shared>,
    loans: Mutex<HashMap<LoanId, Lent>>,
    /// Whether it may have mappings or keys, with which it needs no thread of ours to reach memory.
    has_own_access: AtomicBool,
    is_evicted: AtomicBool,
    is_cut_off: AtomicBool,
    presence: Arc<()>,
    sleepers: Mutex<Vec<Weak<Wake>>>,
}

// Fields drop in order, so a loan is counted until its memory is gone.
struct Lent {
    memory: Arc<LocalMemory>,
    /// `None` for a staging pool, which has a copier.
    region: Option<RegionId>,
    copier: Option<Copier>,
    _count: Arc<Count>,
}

/// A share in the ledger's counts. The service thread may be waiting for it to end.
struct Count(Vec<Arc<()>>, Arc<Waker>);

impl Drop for Count {
    fn drop(&mut self) {
        self.0.clear();
        self.1.wake();
    }
}

impl Client {
    pub(super) fn admit(shared: &Arc<Shared>, name: String, channel: Arc<Channel>) -> Arc<Self> {
        // Locked first, so that whoever hears of the peer can evict it.
        let mut ledger = lock(&shared.ledger);
        let (id, shared) = (shared.roster.join(&name, true), shared.clone());
        let (loans, [has_own_access, is_evicted, is_cut_off], presence) = Default::default();
        let client = Arc::new(Self {
            id,
            name,
            channel,
            shared,
            loans,
            has_own_access,
            is_evicted,
            is_cut_off,
            presence,
            sleepers: Mutex::default(),
        });
        ledger.clients.retain(|_, (_, presence)| presence.strong_count() > 0);
        let entry = (Arc::downgrade(&client), Arc::downgrade(&client.presence));
        ledger.clients.insert(id.number, entry);
        client
    }

    pub(super) fn lend_region(&self, loan: LoanId, id: RegionId) -> Result<Parcel> {
        // Held to the end, so that a deregistration either comes first or finds this loan.
        let ledger = lock(&self.shared.ledger);
        let Some(memory) = ledger.regions.get(&id).cloned() else {
            bail!(
                Revoked,
                "peer {:?} has no region {}, or has deregistered it",
                self.shared.name,
                id.0
            );
        };
        let _count = self.count(vec![ledger.loan_count.clone()]);
        self.lend(loan, Lent { memory, region: Some(id), copier: None, _count })
    }

    pub(super) fn lend_pool(&self, loan: LoanId, region: LoanId) -> Result<Parcel> {
        let _count = {
            let ledger = lock(&self.shared.ledger);
            if Arc::strong_count(&ledger.pool_count) > MAX_POOLS {
                bail!(
                    OutOfMemory,
                    "peer {:?} already stages for {MAX_POOLS} lanes",
                    self.shared.name
                );
            }
            self.count(vec![ledger.loan_count.clone(), ledger.pool_count.clone()])
        };
        let memory = staging::allocate_pool(&*self.loan(region)?)?;
        let copier = Copier::start(self.channel.clone(), (self.presence(), _count.clone()))?;
        self.lend(loan, Lent { memory, region: None, copier: Some(copier), _count })
    }

    fn count(&self, counts: Vec<Arc<()>>) -> Arc<Count> {
        Arc::new(Count(counts, self.shared.waker.clone()))
    }

    fn lend(&self, loan: LoanId, lent: Lent) -> Result<Parcel> {
        let answer = Parcel::new(&(lent.memory.buffer.info(), lent.memory.near), None)?;
        let mut loans = lock(&self.loans);
        self.check_welcome()?;
        if loans.contains_key(&loan) {
            bail!(PeerLost, "loan {loan} is already in use");
        }
        loans.insert(loan, lent);
        Ok(answer)
    }

    /// Passes an order to its pool's thread, which answers it.
    pub(super) fn stage(&self, id: u64, wanted: StageOrder) -> Result<()> {
        let regions = wanted.parts.iter().map(|(loan, _)| self.loan(*loan));
        let regions = regions.collect::<Result<_>>()?;
        let loans = lock(&self.loans);
        let Some(Lent { memory, copier: Some(copier), .. }) = loans.get(&wanted.pool) else {
            bail!(Revoked, "the staging pool is not on loan");
        };
        copier.submit(Order { id, wanted, pool: memory.clone(), regions });
        Ok(())
    }

    fn recall(&self, wanted: impl Fn(&Lent) -> bool) {
        for (&loan, _) in lock(&self.loans).iter().filter(|(_, lent)| wanted(lent)) {
            self.channel.tell(&Message::Revoke(loan));
        }
    }

    fn recall_all(&self) {
        // Regions first: a borrower may use a pool for as long as it may use a region.
        self.recall(|lent| lent.region.is_some());
        self.recall(|lent| lent.region.is_none());
    }

    fn check_welcome(&self) -> Result<()> {
        if self.is_evicted.load(Ordering::Relaxed) {
            bail!(Revoked, "peer {:?} has evicted this agent", self.shared.name);
        }
        Ok(())
    }

    pub(super) fn evict(&self) {
        if !self.is_evicted.swap(true, Ordering::Relaxed) {
            self.recall_all();
            self.cut_off_if_evicted();
        }
    }

    /// Closes an evicted client's channel once it can reach memory only through our threads.
    pub(super) fn cut_off_if_evicted(&self) {
        let loans = lock(&self.loans);
        if self.is_evicted.load(Ordering::Relaxed)
            && (loans.is_empty() || !self.has_own_access.load(Ordering::Relaxed))
            && !self.is_cut_off()
        {
            self.channel.tell(&Message::Evicted);
            self.channel.close("it was evicted");
            self.is_cut_off.store(true, Ordering::Release);
            self.shared.waker.wake();
        }
    }

    pub(super) fn is_cut_off(&self) -> bool {
        self.is_cut_off.load(Ordering::Acquire)
    }

    pub(super) fn release(&self, loan: LoanId) {
        let lent = lock(&self.loans).remove(&loan);
        drop(lent);
        self.cut_off_if_evicted();
    }

    /// For a peer that has gone.
    pub(super) fn release_all(&self) {
        let loans = std::mem::take(&mut *lock(&self.loans));
        drop(loans);
        lock(&self.sleepers).iter().filter_map(Weak::upgrade).for_each(|wake| wake());
    }
}

impl Borrower for Client {
    fn pid(&self) -> Option<Pid> {
        self.channel.pid()
    }

    fn whereabouts(&self) -> Whereabouts {
        self.channel.whereabouts()
    }

    fn is_gone(&self) -> bool {
        self.channel.is_closed()
    }

    fn loan(&self, id: LoanId) -> Result<Arc<LocalMemory>> {
        let memory = lock(&self.loans).get(&id).map(|lent| lent.memory.clone());
        memory.ok_or_else(|| error!(Revoked, "the region is not on loan"))
    }

    fn grant_own_access(&self) -> Result<()> {
        let _loans = lock(&self.loans);
        self.check_welcome().map(|()| self.has_own_access.store(true, Ordering::Relaxed))
    }

    fn listen_at(&self, ip: IpAddr) -> Result<SocketAddr> {
        self.shared.listeners.listen_at(ip).inspect(|_| self.shared.waker.wake())
    }

    fn add_mailbox(&self, mailbox: Box<dyn Mailbox>) {
        let sender = Sender { id: self.id, name: self.name.clone(), channel: self.channel.clone() };
        self.shared.inbox.add(sender, mailbox);
    }

    fn doorbell(&self) -> Option<&Arc<Doorbell>> {
        self.shared.inbox.doorbell.as_ref()
    }

    fn presence(&self) -> Claim {
        self.presence.clone()
    }

    fn wake_at_departure(&self, wake: Weak<Wake>) {
        let mut sleepers = lock(&self.sleepers);
        sleepers.retain(|wake| wake.strong_count() > 0);
        sleepers.push(wake);
    }
}
