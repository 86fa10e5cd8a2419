//! Registered regions, as backends see them.

use std::any::Any;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crate::device::Buffer;
use crate::memory::{Homebound, Location, MemoryInfo, Result, bail, lock, try_lock};

/// A region of this agent. It outlives its deregistration for as long as work or a peer uses it.
// Fields drop in order, so registrations end before the memory goes.
pub(crate) struct LocalMemory {
    attachments: Homebound<Mutex<Attachments>>,
    pub(crate) buffer: Buffer,
    /// What a NIC should be near: the buffer, or for a staging pool the memory that it serves.
    pub(crate) near: Location,
}

impl LocalMemory {
    pub(crate) fn new(buffer: Buffer) -> Arc<Self> {
        Self::serving(buffer.location(), buffer)
    }

    pub(crate) fn serving(near: Location, buffer: Buffer) -> Arc<Self> {
        Arc::new(Self { attachments: Homebound::default(), buffer, near })
    }

    /// Finds what a backend attached earlier (a registration with a NIC), or makes and attaches it.
    /// It is dropped before the buffer, so keep no clone for longer than the region.
    pub(crate) fn attachment<T: Any + Clone + Send + Sync>(
        &self,
        wanted: impl Fn(&T) -> bool,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        lock(&self.attachments).find_or_make(wanted, make)
    }
}

/// What backends have set up for a region.
#[derive(Default)]
struct Attachments(Vec<Box<dyn Any + Send + Sync>>);

impl Attachments {
    fn find_or_make<T: Any + Clone + Send + Sync>(
        &mut self,
        wanted: impl Fn(&T) -> bool,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let mut known = self.0.iter().filter_map(|attached| attached.downcast_ref());
        if let Some(attached) = known.find(|attached| wanted(attached)) {
            return Ok(attached.clone());
        }
        let attached = make()?;
        self.0.push(Box::new(attached.clone()));
        Ok(attached)
    }
}

/// A peer's region.
pub(crate) struct RemoteMemory {
    pub(crate) info: MemoryInfo,
    /// As in its [`LocalMemory`].
    pub(crate) near: Location,
    pub(crate) loan: Arc<Loan>,
}

/// Names a loan on one control channel. The borrower chooses it.
pub(crate) type LoanId = u64;

/// Keeps a peer from freeing a region until the last clone is dropped.
pub(crate) type Claim = Arc<dyn Send + Sync>;

/// The right to use a peer's region, and all that was set up to use it.
pub(crate) struct Loan {
    pub(crate) id: LoanId,
    revoked: AtomicBool,
    /// `None` once the region has been given back.
    held: Homebound<Mutex<Option<Held>>>,
}

// Fields drop in order, so the peer hears of the return only after the mappings are gone.
struct Held {
    attachments: Attachments,
    claim: Claim,
}

impl Loan {
    pub(crate) fn new(id: LoanId, claim: Claim) -> Self {
        let held = Mutex::new(Some(Held { attachments: Attachments::default(), claim }));
        Self { id, revoked: AtomicBool::new(false), held: held.into() }
    }

    /// Finds what a backend attached earlier (a mapping, a key), or makes and attaches it. It lives
    /// until the region is given back.
    pub(crate) fn attachment<T: Any + Clone + Send + Sync>(
        &self,
        wanted: impl Fn(&T) -> bool,
        make: impl FnOnce(Claim) -> Result<T>,
    ) -> Result<T> {
        let mut held = lock(&self.held);
        let Some(Held { attachments, claim }) = held.as_mut() else { return revoked() };
        attachments.find_or_make(wanted, || make(claim.clone()))
    }

    /// Sequentially consistent, to pair with a lane's announcement of new work: either the lane
    /// sees the revocation, or the revoker sees the work.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        if self.revoked.load(Ordering::SeqCst) { revoked() } else { Ok(()) }
    }

    pub(crate) fn revoke(&self) {
        self.revoked.store(true, Ordering::SeqCst);
    }

    /// Gives the region back, unless a backend is attaching to it just now.
    ///
    /// # Safety
    /// The loan must be revoked, and all work that began before that must have finished.
    pub(crate) unsafe fn try_give_back(&self) -> bool {
        try_lock(&self.held).map(|mut held| *held = None).is_some()
    }
}

#[cold]
fn revoked<T>() -> Result<T> {
    bail!(Revoked, "the peer has deregistered the region")
}
