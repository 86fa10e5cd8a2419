//! What an agent's handles and threads share.

use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use super::control::{Key, Listeners};
use super::inbox::Inbox;
use super::lending::Ledger;
use super::progress::Progress;
use super::roster::Roster;
use crate::backend::{self, Backend, BackendKind, Doorbell, Settings};
use crate::memory::{Birthplace, Homebound, Result, TryOnce, Waker};

pub(super) struct Shared {
    pub(super) name: String,
    pub(super) key: Key,
    pub(super) settings: Settings,
    pub(super) listeners: Listeners,
    pub(super) waker: Arc<Waker>,
    pub(super) ledger: Mutex<Ledger>,
    pub(super) inbox: Inbox,
    pub(super) roster: Roster,
    pub(super) progress: Option<Progress>,
    pub(super) birthplace: Birthplace,
    /// Set when the `Agent` is dropped. The threads stay until nothing is lent or borrowed.
    pub(super) closing: AtomicBool,
    /// The connections that this agent made, and that are still in use.
    pub(super) sessions: AtomicUsize,
    backends: Homebound<[TryOnce<Arc<dyn Backend>>; BackendKind::ALL.len()]>,
}

impl Shared {
    pub(super) fn new(
        name: &str,
        settings: Settings,
        listeners: Listeners,
        progress_thread: bool,
    ) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            name: name.into(),
            key: Key::generate()?,
            settings,
            listeners,
            waker: Arc::new(Waker::new()?),
            ledger: Mutex::default(),
            inbox: Inbox::new(progress_thread.then(Doorbell::new).transpose()?),
            roster: Roster::new(),
            progress: progress_thread.then(Progress::start).transpose()?,
            birthplace: Birthplace::here(),
            closing: AtomicBool::new(false),
            sessions: AtomicUsize::new(0),
            backends: [const { TryOnce::new() }; BackendKind::ALL.len()].into(),
        }))
    }

    pub(super) fn backend(&self, kind: BackendKind) -> Result<&dyn Backend> {
        Ok(&**self.backends[kind as usize]
            .get_or_try_init(|| backend::start(kind, &self.settings))?)
    }
}
