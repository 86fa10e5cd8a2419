//! The lender's side: which regions are registered, and which peers have them on loan.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, Weak};

use rustix::process::Pid;

use super::RegionId;
use super::control::{Channel, ClientId, Message};
use super::shared::Shared;
use super::staging;
use crate::backend::{Borrower, LoanId, LocalMemory, Mailbox, Parcel, Whereabouts};
use crate::memory::{Location, Result, bail, error, lock};

/// Bounds the pinned memory that peers can ask of one agent.
const MAX_POOLS: usize = 1024;

/// Lock this before any [`Client`]'s loans.
#[derive(Default)]
pub(super) struct Ledger {
    next_id: u64,
    regions: BTreeMap<RegionId, Arc<LocalMemory>>,
    next_client: ClientId,
    clients: HashMap<ClientId, Weak<Client>>,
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
            self.recall(|lent| lent.region == Some(id));
        }
    }

    /// Returns the regions, for the caller to drop once it has unlocked the ledger.
    pub(super) fn deregister_all(&mut self) -> impl Sized + use<> {
        // Regions first: a borrower may use a pool for as long as it may use a region.
        self.recall(|lent| lent.region.is_some());
        self.recall(|lent| lent.region.is_none());
        std::mem::take(&mut self.regions)
    }

    fn recall(&self, wanted: impl Fn(&Lent) -> bool) {
        for client in self.clients.values().filter_map(Weak::upgrade) {
            for (&loan, _) in lock(&client.loans).iter().filter(|(_, lent)| wanted(lent)) {
                client.channel.tell(&Message::Revoke(loan));
            }
        }
    }

    pub(super) fn client(&self, id: ClientId) -> Option<Arc<Client>> {
        self.clients.get(&id)?.upgrade()
    }

    pub(super) fn has_loans(&self) -> bool {
        Arc::strong_count(&self.loan_count) > 1
    }
}

/// A peer that has proved that it holds this agent's key.
pub(super) struct Client {
    pub(super) id: ClientId,
    pub(super) name: String,
    pub(super) channel: Arc<Channel>,
    shared: Arc<Shared>,
    loans: Mutex<HashMap<LoanId, Lent>>,
}

// Fields drop in order, so a loan is counted until its memory is gone.
struct Lent {
    memory: Arc<LocalMemory>,
    /// `None` for a staging pool.
    region: Option<RegionId>,
    _counts: Vec<Arc<()>>,
}

impl Client {
    pub(super) fn admit(shared: &Arc<Shared>, name: String, channel: Arc<Channel>) -> Arc<Self> {
        let mut ledger = lock(&shared.ledger);
        ledger.next_client += 1;
        let (id, shared) = (ledger.next_client, shared.clone());
        let client = Arc::new(Self { id, name, channel, shared, loans: Mutex::default() });
        ledger.clients.retain(|_, client| client.strong_count() > 0);
        ledger.clients.insert(id, Arc::downgrade(&client));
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
        self.lend(loan, Lent { memory, region: Some(id), _counts: vec![ledger.loan_count.clone()] })
    }

    pub(super) fn lend_pool(&self, loan: LoanId, region: LoanId) -> Result<Parcel> {
        let counts = {
            let ledger = lock(&self.shared.ledger);
            if Arc::strong_count(&ledger.pool_count) > MAX_POOLS {
                bail!(
                    OutOfMemory,
                    "peer {:?} already stages for {MAX_POOLS} lanes",
                    self.shared.name
                );
            }
            vec![ledger.loan_count.clone(), ledger.pool_count.clone()]
        };
        let memory = staging::allocate_pool(&*self.loan(region)?)?;
        self.lend(loan, Lent { memory, region: None, _counts: counts })
    }

    fn lend(&self, loan: LoanId, lent: Lent) -> Result<Parcel> {
        let answer = Parcel::new(&(lent.memory.buffer.info(), lent.memory.near), None)?;
        let mut loans = lock(&self.loans);
        if loans.contains_key(&loan) {
            bail!(PeerLost, "loan {loan} is already in use");
        }
        loans.insert(loan, lent);
        Ok(answer)
    }

    pub(super) fn release(&self, loan: LoanId) {
        let lent = lock(&self.loans).remove(&loan);
        drop(lent);
    }

    /// For a peer that has gone.
    pub(super) fn release_all(&self) {
        let loans = std::mem::take(&mut *lock(&self.loans));
        drop(loans);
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

    fn listen_at(&self, ip: IpAddr) -> Result<SocketAddr> {
        self.shared.listeners.listen_at(ip).inspect(|_| self.shared.waker.wake())
    }

    fn add_mailbox(&self, mailbox: Box<dyn Mailbox>) {
        self.shared.inbox.add(self.name.clone(), self.channel.clone(), mailbox);
    }
}
