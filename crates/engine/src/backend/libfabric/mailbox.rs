//! Notifications on their way from the target's thread to its application.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::messages::{Slots, WINDOW};
use crate::backend::Mailbox;
use crate::memory::{Error, Result, error, lock};

#[derive(Default)]
struct Arrived {
    payloads: Vec<u8>,
    lengths: Vec<usize>,
    failure: Option<Error>,
}

#[derive(Default)]
struct Shared {
    arrived: Mutex<Arrived>,
    has_news: AtomicBool,
    closed: AtomicBool,
}

pub(super) struct Sender(Arc<Shared>);

pub(super) struct Receiver {
    shared: Arc<Shared>,
    /// Swapped with the shared one, so that a slow application never holds up transfers.
    taken: Arrived,
    slots: Slots,
}

pub(super) fn open(slots: Slots) -> (Sender, Receiver) {
    let shared = Arc::<Shared>::default();
    (Sender(shared.clone()), Receiver { shared, taken: Arrived::default(), slots })
}

impl Sender {
    pub(super) fn push(&self, payload: &[u8]) -> Result<()> {
        let mut arrived = lock(&self.0.arrived);
        if arrived.lengths.len() == WINDOW {
            return Err(error!(PeerLost, "the peer sent a notification without credit"));
        }
        arrived.payloads.extend_from_slice(payload);
        arrived.lengths.push(payload.len());
        self.0.has_news.store(true, Ordering::Release);
        Ok(())
    }

    pub(super) fn fail(&self, failure: Error) {
        lock(&self.0.arrived).failure = Some(failure);
        self.0.has_news.store(true, Ordering::Release);
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.0.closed.store(true, Ordering::Release);
    }
}

impl Mailbox for Receiver {
    fn drain(&mut self, deliver: &mut dyn FnMut(&[u8])) -> Result<()> {
        if !self.shared.has_news.swap(false, Ordering::Acquire) {
            return Ok(());
        }
        self.taken.payloads.clear();
        self.taken.lengths.clear();
        std::mem::swap(&mut self.taken, &mut lock(&self.shared.arrived));
        let mut rest = &self.taken.payloads[..];
        for &len in &self.taken.lengths {
            deliver(rest.split_off(..len).unwrap_or_default());
            self.slots.count().fetch_add(1, Ordering::Release);
        }
        self.taken.failure.take().map_or(Ok(()), Err)
    }

    fn is_open(&self) -> bool {
        !self.shared.closed.load(Ordering::Acquire)
    }

    /// Until its thread ends, the provider may hold more.
    fn is_empty(&self) -> bool {
        !self.is_open() && !self.shared.has_news.load(Ordering::Acquire)
    }
}
