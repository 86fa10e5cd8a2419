//! One lane's notifications, on their way from its transport to the application.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::caps::MAX_UNREAD;
use crate::backend::{Doorbell, MAX_PIECE_LEN, Mailbox};
use crate::memory::{Error, Result, bail, lock};

/// What a transport does on the application's thread.
pub(crate) trait Source: Send + 'static {
    /// Pushes what has arrived, where no thread does that. Never blocks.
    fn fetch(&mut self) {}

    /// The application has taken a notification of `len` bytes, so the sender has room again.
    fn release(&mut self, _len: usize) {}
}

/// The transport's end. Dropping it says that no more can come.
pub(crate) struct Inlet(Arc<Shared>);

/// The application's end, still without its [`Source`].
pub(crate) struct Outlet(Arc<Shared>);

#[derive(Default)]
struct Shared {
    unread: Mutex<Unread>,
    has_news: AtomicBool,
    is_closed: AtomicBool,
    doorbell: Option<Arc<Doorbell>>,
}

#[derive(Default)]
struct Unread {
    payloads: Vec<u8>,
    lengths: Vec<u16>,
    failure: Option<Error>,
}

struct Receiver<S> {
    shared: Arc<Shared>,
    /// Swapped with the shared one, so that a slow application never holds up transfers.
    taken: Unread,
    source: S,
}

pub(crate) fn open(doorbell: Option<&Arc<Doorbell>>) -> (Inlet, Outlet) {
    let shared = Arc::new(Shared { doorbell: doorbell.cloned(), ..Shared::default() });
    (Inlet(shared.clone()), Outlet(shared))
}

impl Inlet {
    /// Queues the next notification.
    pub(crate) fn push(&self, payload: &[u8]) -> Result<()> {
        if payload.len() > MAX_PIECE_LEN {
            bail!(PeerLost, "it sent a notification of {} bytes", payload.len());
        }
        let mut unread = lock(&self.0.unread);
        if unread.payloads.len() + size_of_val(&unread.lengths[..]) > MAX_UNREAD {
            bail!(PeerLost, "it sent notifications without waiting for room");
        }
        unread.payloads.extend_from_slice(payload);
        unread.lengths.push(payload.len() as u16);
        self.announce();
        Ok(())
    }

    /// The application gets `failure` after the notifications that came before it.
    pub(crate) fn fail(self, failure: Error) {
        lock(&self.0.unread).failure = Some(failure);
        self.announce();
    }

    fn announce(&self) {
        if !self.0.has_news.swap(true, Ordering::AcqRel)
            && let Some(doorbell) = &self.0.doorbell
        {
            doorbell.waker.wake();
        }
    }
}

impl Drop for Inlet {
    fn drop(&mut self) {
        self.0.is_closed.store(true, Ordering::Release);
    }
}

impl Outlet {
    pub(crate) fn with(self, source: impl Source) -> Box<dyn Mailbox> {
        Box::new(Receiver { shared: self.0, taken: Unread::default(), source })
    }
}

impl<S: Source> Mailbox for Receiver<S> {
    fn drain(&mut self, deliver: &mut dyn FnMut(&[u8])) -> Result<()> {
        self.source.fetch();
        if !self.shared.has_news.load(Ordering::Acquire) {
            return Ok(());
        }
        self.taken.payloads.clear();
        self.taken.lengths.clear();
        {
            let mut unread = lock(&self.shared.unread);
            self.shared.has_news.store(false, Ordering::Release);
            std::mem::swap(&mut self.taken, &mut unread);
        }
        let mut rest = &self.taken.payloads[..];
        for len in self.taken.lengths.iter().map(|&len| usize::from(len)) {
            deliver(rest.split_off(..len).unwrap_or_default());
            self.source.release(len);
        }
        self.taken.failure.take().map_or(Ok(()), Err)
    }

    fn is_open(&self) -> bool {
        !self.shared.is_closed.load(Ordering::Acquire)
    }

    /// Until the inlet is dropped, the transport may hold more.
    fn is_empty(&self) -> bool {
        !self.is_open() && !self.shared.has_news.load(Ordering::Acquire)
    }
}
