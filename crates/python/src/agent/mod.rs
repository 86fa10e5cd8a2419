//! NIXL's agent, on the engine. Every call may come from any thread.
//!
//! Locks are taken in this order: the registrations, the table of links, one link.

mod book;
mod failure;
mod handles;
mod inbox;
mod interface;
mod link;
mod local;
mod losses;
mod memory;
mod metadata;
mod peers;
mod registry;
mod request;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard};
use std::thread;
use std::time::Duration;

use lanebench_engine::{AgentOptions, LaneOptions};
use rustix::rand::{GetRandomFlags, getrandom};

pub(crate) use self::book::{Extent, Kind, Strided};
pub(crate) use self::failure::{Failure, Result, Status, bail, failure};
pub(crate) use self::handles::{ListHandle, TransferHandle};
pub(crate) use self::inbox::Notification;
use self::inbox::{Inbox, SharedInbox};
use self::link::Link;
pub(crate) use self::link::{NewRoute, Sort};
use self::local::Local;
pub(crate) use self::memory::Owner;
pub(crate) use self::request::{StreamOrder, Telemetry};

/// How long a thread may outlive its agent.
const LAST_WAIT: Duration = Duration::from_secs(1);

/// Names a list or a transfer within its agent, and is never used again.
type Key = u64;
type SharedLink = Arc<Mutex<Link>>;
/// By name, and by whether they lead to files, which need a lane of their own.
type Links = HashMap<(String, bool), SharedLink>;

pub(crate) struct Settings {
    pub(crate) interface: Option<String>,
    pub(crate) backend: Option<String>,
    pub(crate) nics: Vec<String>,
    pub(crate) timeout: Duration,
    pub(crate) telemetry: bool,
}

pub(crate) struct Agent {
    name: String,
    instance: [u8; 16],
    pub(crate) address: Option<IpAddr>,
    lane: LaneOptions,
    timeout: Duration,
    telemetry: bool,
    next_key: AtomicU64,
    /// `None` once the agent is closed.
    local: RwLock<Option<Local>>,
    links: Arc<Mutex<Links>>,
    inbox: SharedInbox,
}

impl Agent {
    pub(crate) fn new(name: &str, settings: Settings) -> Result<Self> {
        let Settings { interface, backend, nics, timeout, telemetry } = settings;
        let (mut options, mut lane) = (AgentOptions::default(), LaneOptions::default());
        lane.backend = backend.as_deref().map(str::parse).transpose()?;
        options.listen = interface::address(interface.as_deref())?;
        (options.nics, options.timeout, options.progress_thread) = (nics, timeout, true);
        let mut instance = [0; 16];
        getrandom(&mut instance, GetRandomFlags::empty())
            .map_err(|cause| failure!(Backend, "cannot get random bytes: {cause}"))?;
        let engine = Arc::new(lanebench_engine::Agent::with_options(name, &options)?);
        let links = Arc::default();
        losses::watch(engine.watch_peers()?, Arc::downgrade(&links))?;
        Ok(Self {
            name: name.into(),
            instance,
            address: options.listen,
            lane,
            timeout,
            telemetry,
            next_key: AtomicU64::new(0),
            inbox: Inbox::open(engine.clone())?,
            local: RwLock::new(Some(Local::new(engine))),
            links,
        })
    }

    /// Ends all connections and threads. Later calls fail, except those that only clean up.
    pub(crate) fn close(&self) {
        let local = self.local.write().unwrap_or_else(PoisonError::into_inner).take();
        let links = std::mem::take(&mut *lock(&self.links));
        // The engine holds on to the memory of a lane that will not close.
        links.values().for_each(|link| drop(lock(link).close()));
        lock(&self.inbox).take();
        drop(local);
    }

    pub(crate) fn receive(&self) -> Result<Vec<Notification>> {
        lock(&self.inbox).as_mut().ok_or_else(|| self.closed())?.take()
    }

    fn closed(&self) -> Failure {
        failure!(NotAllowed, "agent {:?} is closed", self.name)
    }

    fn local(&self) -> RwLockReadGuard<'_, Option<Local>> {
        self.local.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// For slow calls: a writer that waits for the registrations would hold up every reader.
    fn engine(&self) -> Result<Arc<lanebench_engine::Agent>> {
        self.with_local(|local| Ok(local.engine.clone()))
    }

    fn with_local<T>(&self, work: impl FnOnce(&Local) -> Result<T>) -> Result<T> {
        work(self.local().as_ref().ok_or_else(|| self.closed())?)
    }

    /// `None` if the agent is closed.
    fn change_local<T>(&self, change: impl FnOnce(&mut Local) -> T) -> Option<T> {
        self.local.write().unwrap_or_else(PoisonError::into_inner).as_mut().map(change)
    }

    fn key(&self) -> Key {
        self.next_key.fetch_add(1, Ordering::Relaxed)
    }
}

/// `work` returns `None` when its agent has gone.
fn spawn(name: &str, work: impl FnOnce() -> Option<()> + Send + 'static) -> Result<()> {
    let started = thread::Builder::new().name(name.into()).spawn(work);
    started.map(drop).map_err(|cause| failure!(Backend, "cannot start a thread: {cause}"))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
