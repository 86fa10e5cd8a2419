//! Keeps memory for as long as a lost peer's requests may touch it.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::{Arc, Mutex, Weak};

use super::Threads;
use crate::backend::Borrower;
use crate::device::Buffer;
use crate::memory::{Result, lock};

/// A library's registration of a buffer, to be attached to its region.
///
/// A peer's loans end when it dies, although its writes may still wait in the library's queues. So
/// dropping this first stops that peer's threads. If one is stuck, the memory is never freed.
pub(crate) struct Exposed<T> {
    held: ManuallyDrop<(T, Buffer)>,
    threads: Arc<Threads>,
    peers: Mutex<Vec<Weak<dyn Borrower>>>,
}

impl<T> Exposed<T> {
    pub(crate) fn new(registration: T, buffer: &Buffer, threads: &Arc<Threads>) -> Self {
        let held = ManuallyDrop::new((registration, buffer.clone()));
        Self { held, threads: threads.clone(), peers: Mutex::default() }
    }

    /// Call this before `peer` gets the key.
    pub(crate) fn expose_to(&self, peer: &Arc<dyn Borrower>) -> Result<()> {
        peer.grant_own_access()?;
        let (mut peers, peer) = (lock(&self.peers), Arc::downgrade(peer));
        if !peers.iter().any(|known| known.ptr_eq(&peer)) {
            peers.retain(|known| known.strong_count() > 0 || self.threads.serves(known));
            peers.push(peer);
        }
        Ok(())
    }
}

impl<T> Deref for Exposed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.held.0
    }
}

impl<T> Drop for Exposed<T> {
    fn drop(&mut self) {
        if self.threads.stop_abandoned(&lock(&self.peers)) {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.held) };
        } else {
            let buffer = &self.held.1;
            tracing::warn!(?buffer, "memory is kept for good: a lost peer's thread did not stop");
        }
    }
}
