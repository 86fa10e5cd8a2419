//! Closes each registration once: when its memory goes or its port does, whichever is first.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Condvar, Mutex, Weak};

use super::object::Object;
use super::protocol::Lent;
use super::sys;
use crate::backend::{Borrower, LocalMemory};
use crate::memory::{Result, lock};

/// What operations need of a registration.
#[derive(Clone, Copy)]
pub(super) struct Keys {
    /// For this side.
    pub(super) descriptor: usize,
    /// For the peer.
    pub(super) lent: Lent,
}

// Fields drop in order.
pub(super) struct Registration {
    pub(super) _region: Object<sys::Mr>,
    pub(super) _dma_buf: Option<OwnedFd>,
    pub(super) keys: Keys,
}

/// One port's registrations.
pub(super) struct Registry {
    /// By the address of the memory's [`Ties`]. `None` once the endpoint has closed.
    open: Mutex<Option<HashMap<usize, Registration>>>,
    closed: Condvar,
    borrower: Option<Weak<dyn Borrower>>,
}

impl Registry {
    pub(super) fn new(borrower: Option<Weak<dyn Borrower>>) -> Arc<Self> {
        Arc::new(Self { open: Mutex::new(Some(HashMap::new())), closed: Condvar::new(), borrower })
    }

    pub(super) fn find_or_make(
        self: &Arc<Self>,
        memory: &LocalMemory,
        make: impl FnOnce() -> Result<Registration>,
    ) -> Result<Keys> {
        let ties: Arc<Ties> = memory.attachment(|_| true, || Ok(Arc::default()))?;
        let mut open = lock(&self.open);
        let open = open.get_or_insert_default();
        if let Some(known) = open.get(&ties.id()) {
            return Ok(known.keys);
        }
        let registration = make()?;
        let mut registries = lock(&ties.0);
        registries.retain(|registry| registry.strong_count() > 0);
        registries.push(Arc::downgrade(self));
        Ok(open.entry(ties.id()).or_insert(registration).keys)
    }

    /// Closes the registrations ahead of the endpoint.
    pub(super) fn unbind(&self) {
        lock(&self.open).iter_mut().for_each(HashMap::clear);
    }

    pub(super) fn close(&self) {
        *lock(&self.open) = None;
        self.closed.notify_all();
    }

    /// Only for a port that is about to close.
    pub(super) fn wait_until_closed(&self) {
        drop(self.closed.wait_while(lock(&self.open), |open| open.is_some()));
    }

    fn remove(&self, id: usize) {
        // A lost peer's loans end while its last bytes may still be on their way into the memory.
        let is_lost = |peer: &Weak<dyn Borrower>| peer.upgrade().is_none_or(|peer| peer.is_gone());
        if self.borrower.as_ref().is_some_and(is_lost) {
            self.wait_until_closed();
        }
        if let Some(open) = &mut *lock(&self.open) {
            open.remove(&id);
        }
    }
}

/// The registries that hold a region. It is attached to the region, and goes just before its memory.
#[derive(Default)]
struct Ties(Mutex<Vec<Weak<Registry>>>);

impl Ties {
    fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

impl Drop for Ties {
    fn drop(&mut self) {
        let registries = std::mem::take(&mut *lock(&self.0));
        registries.iter().filter_map(Weak::upgrade).for_each(|registry| registry.remove(self.id()));
    }
}
