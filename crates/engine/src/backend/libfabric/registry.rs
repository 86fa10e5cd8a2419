//! Closes each registration once: when its memory goes, or its port or domain, whichever is first.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, Weak};

use super::object::Object;
use super::protocol::Lent;
use super::sys;
use crate::backend::LocalMemory;
use crate::backend::target::{Exposed, Threads};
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

/// By the address of what owns the memory.
type Registry = Mutex<HashMap<usize, Registration>>;

/// The registrations of one port or domain. Dropping it closes them.
#[derive(Default)]
pub(super) struct OpenRegions(Arc<Registry>);

/// The registries that hold a region. It is attached to the region, and goes with it.
#[derive(Default)]
pub(super) struct Ties(Box<Mutex<Vec<Weak<Registry>>>>);

impl OpenRegions {
    pub(super) fn find_or_make(
        &self,
        ties: &Ties,
        make: impl FnOnce() -> Result<Registration>,
    ) -> Result<Keys> {
        let mut open = lock(&self.0);
        if let Some(known) = open.get(&ties.id()) {
            return Ok(known.keys);
        }
        let registration = make()?;
        let mut registries = lock(&ties.0);
        registries.retain(|registry| registry.strong_count() > 0);
        registries.push(Arc::downgrade(&self.0));
        Ok(open.entry(ties.id()).or_insert(registration).keys)
    }

    pub(super) fn close(&self) {
        lock(&self.0).clear();
    }
}

impl Drop for OpenRegions {
    fn drop(&mut self) {
        // A region that is going just now may hold the registry a little longer.
        self.close();
    }
}

impl Ties {
    pub(super) fn of(memory: &LocalMemory, threads: &Arc<Threads>) -> Result<Arc<Exposed<Self>>> {
        let untied = || Ok(Arc::new(Exposed::new(Self::default(), &memory.buffer, threads)));
        memory.attachment(|_| true, untied)
    }

    fn id(&self) -> usize {
        std::ptr::from_ref(&*self.0).addr()
    }
}

impl Drop for Ties {
    fn drop(&mut self) {
        let registries = std::mem::take(&mut *lock(&self.0));
        for registry in registries.iter().filter_map(Weak::upgrade) {
            lock(&registry).remove(&self.id());
        }
    }
}
