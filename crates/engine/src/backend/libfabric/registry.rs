//! Closes each registration once: when its memory goes or its port does, whichever is first.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, Weak};

use super::object::Object;
use super::protocol::Lent;
use super::sys;
use crate::backend::{Borrower, LocalMemory};
use crate::device::Buffer;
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
    state: Mutex<State>,
    borrower: Option<Weak<dyn Borrower>>,
}

#[derive(Default)]
struct State {
    /// By the address of the memory's [`Ties`].
    open: HashMap<usize, Registration>,
    /// A lost peer's loans end while its last bytes may still be on their way into the memory. These
    /// stay until the endpoint has closed.
    held_back: (Vec<Registration>, Vec<Buffer>),
    is_closed: bool,
}

impl Registry {
    pub(super) fn new(borrower: Option<Weak<dyn Borrower>>) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), borrower })
    }

    pub(super) fn find_or_make(
        self: &Arc<Self>,
        memory: &LocalMemory,
        make: impl FnOnce() -> Result<Registration>,
    ) -> Result<Keys> {
        let untied = || Ties { buffer: memory.buffer.clone(), registries: Mutex::default() };
        let ties = memory.attachment(|_| true, || Ok(Arc::new(untied())))?;
        let open = &mut lock(&self.state).open;
        if let Some(known) = open.get(&ties.id()) {
            return Ok(known.keys);
        }
        let registration = make()?;
        let mut registries = lock(&ties.registries);
        registries.retain(|registry| registry.strong_count() > 0);
        registries.push(Arc::downgrade(self));
        Ok(open.entry(ties.id()).or_insert(registration).keys)
    }

    /// Closes the registrations, and keeps the memory that is held back.
    pub(super) fn unbind(&self) {
        let mut state = lock(&self.state);
        state.open.clear();
        state.held_back.0.clear();
    }

    /// To be called once the endpoint has closed.
    pub(super) fn close(&self) {
        self.unbind();
        let closed = State { is_closed: true, ..State::default() };
        // A buffer's owner is dropped with it, which must not happen under the lock.
        let last = std::mem::replace(&mut *lock(&self.state), closed);
        drop(last);
    }

    fn remove(&self, ties: &Ties) {
        let is_gone = |peer: &Weak<dyn Borrower>| peer.upgrade().is_none_or(|peer| peer.is_gone());
        let is_lost = self.borrower.as_ref().is_some_and(is_gone);
        let mut state = lock(&self.state);
        let registration = state.open.remove(&ties.id());
        if is_lost && !state.is_closed {
            state.held_back.0.extend(registration);
            state.held_back.1.push(ties.buffer.clone());
        }
    }
}

/// The registries that hold a region. It is attached to the region, and goes with it.
struct Ties {
    buffer: Buffer,
    registries: Mutex<Vec<Weak<Registry>>>,
}

impl Ties {
    fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

impl Drop for Ties {
    fn drop(&mut self) {
        let registries = std::mem::take(&mut *lock(&self.registries));
        registries.iter().filter_map(Weak::upgrade).for_each(|registry| registry.remove(self));
    }
}
