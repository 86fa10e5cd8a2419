//! The agent and its regions, as the application holds them.

use std::fmt;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::borrowing::Session;
use super::control::{self, Address, Channel, Listeners, Purpose};
use super::link::Role;
use super::metadata::Metadata;
use super::service::{self, Introduced};
use super::shared::Shared;
use super::{AgentOptions, Notification, Peer, PeerEvents, PeerId};
use crate::backend::{LocalMemory, Settings};
use crate::device::Buffer;
use crate::memory::{
    Backoff, Context, Homebound, Result, await_news, bail, duplicate, error, lock, try_lock,
};

const MAX_NAME_LEN: usize = 256;
/// How long dropping an agent waits for peers, so that a tidy exit frees everything.
const PARTING_WAIT: Duration = Duration::from_secs(1);

/// An endpoint that offers regions of memory to peers and reaches theirs.
///
/// Dropping it deregisters its regions. Memory that a peer has not yet given back stays allocated
/// until it does or dies. Its [`Peer`]s keep working. Drop them first if the process is about to
/// exit: the agent then also waits for its threads.
///
/// A forked child may drop the agents, regions, peers and lanes that it inherits, which leaves the
/// parent's alone. Using one fails.
pub struct Agent {
    shared: Arc<Shared>,
    address: Address,
    introductions: Homebound<mpsc::Sender<Introduced>>,
    last_thread: Homebound<JoinHandle<()>>,
}

impl Agent {
    /// Starts an agent with default options. Peers see `name` in errors and notifications.
    pub fn new(name: &str) -> Result<Self> {
        Self::with_options(name, &AgentOptions::default())
    }

    /// Starts an agent.
    pub fn with_options(name: &str, options: &AgentOptions) -> Result<Self> {
        if name.len() > MAX_NAME_LEN {
            bail!(
                InvalidInput,
                "an agent's name has at most {MAX_NAME_LEN} bytes, not {}",
                name.len()
            );
        }
        let settings = options.settings()?;
        let (listeners, address) = Listeners::bind(options.listen, options.socket_dir.as_deref())?;
        let shared = Shared::new(name, settings, listeners, options.progress_thread)?;
        let (introductions, last_thread) = service::spawn(shared.clone())?;
        Ok(Self {
            shared,
            address,
            introductions: introductions.into(),
            last_thread: last_thread.into(),
        })
    }

    /// Lets transfers use `buffer`, and peers read and write all of it, until the region is dropped.
    pub fn register(&self, buffer: &Buffer) -> Result<Region> {
        self.shared.birthplace.check()?;
        let memory = LocalMemory::new(buffer.clone());
        let id = lock(&self.shared.ledger).register(memory.clone());
        Ok(Region { shared: self.shared.clone(), id, memory })
    }

    /// What a peer needs to connect, with the ids of the regions registered so far. It holds a
    /// secret key: whoever has these bytes can use all of this agent's regions.
    pub fn metadata(&self) -> Vec<u8> {
        let Shared { name, key, ledger, birthplace, .. } = &*self.shared;
        // In a forked child, a lock that was held stays held.
        let ledger = if birthplace.is_here() { Some(lock(ledger)) } else { try_lock(ledger) };
        let regions = ledger.map(|ledger| ledger.region_ids()).unwrap_or_default();
        Metadata { name: name.clone(), address: self.address.clone(), key: key.clone(), regions }
            .encode()
    }

    /// Connects to the agent that exported `metadata`. To reach one that has restarted, connect with
    /// its new metadata: this agent's own regions serve every peer.
    pub fn connect(&self, metadata: &[u8]) -> Result<Peer> {
        self.shared.birthplace.check()?;
        let metadata = Metadata::decode(metadata)?;
        let session = self.open_session(&metadata);
        let session =
            session.context(format_args!("cannot connect to peer {:?}", metadata.name))?;
        Ok(Peer::new(session, metadata.regions))
    }

    fn open_session(&self, theirs: &Metadata) -> Result<Arc<Session>> {
        let Shared { name, settings: Settings { timeout, .. }, waker, .. } = &*self.shared;
        let socket = self.shared.listeners.connect(&theirs.address, *timeout)?;
        let channel = Channel::new(socket, &theirs.name, *timeout, waker.clone());
        let (reader, client) =
            control::introduce(&channel, &theirs.key, Purpose::Control(name.clone()))?;
        channel.close_when_cut()?;
        let session =
            Session::new(self.shared.clone(), channel.clone(), theirs.key.clone(), client);
        let role = Role::Lender(session.id, Arc::downgrade(&session));
        self.introductions
            .send(Introduced { channel, reader, role })
            .map_err(|_| error!(System, "the service thread has ended"))?;
        waker.wake();
        Ok(session)
    }

    /// Passes the notifications that have arrived to `deliver`, and returns their number. If there
    /// is none, waits for up to `timeout` first.
    ///
    /// Each lane's notifications come in order, and none is dropped: senders wait while they are
    /// not received. `deliver` must not call `receive`, which would deadlock. If it panics, the
    /// notifications of that call may be lost or repeated.
    pub fn receive(
        &self,
        timeout: Duration,
        mut deliver: impl FnMut(Notification<'_>),
    ) -> Result<usize> {
        self.shared.birthplace.check()?;
        let inbox = &self.shared.inbox;
        if let Some(doorbell) = &inbox.doorbell {
            let look = || Ok(Some(inbox.drain(&mut deliver)?).filter(|&count| count > 0));
            return Ok(await_news(&**doorbell, timeout, look)?.unwrap_or(0));
        }
        let mut backoff = Backoff::new(timeout);
        loop {
            let count = inbox.drain(&mut deliver)?;
            if count > 0 || !backoff.pause() {
                return Ok(count);
            }
        }
    }

    /// A descriptor for `poll` or `epoll` that is readable while [`receive`](Self::receive) has work,
    /// which may be less than a whole notification. Do not read from it.
    ///
    /// It needs [`AgentOptions::progress_thread`].
    pub fn notification_fd(&self) -> Result<OwnedFd> {
        self.shared.birthplace.check()?;
        match &self.shared.inbox.doorbell {
            Some(doorbell) => duplicate(&**doorbell),
            None => bail!(InvalidInput, "only an agent with a progress thread has this descriptor"),
        }
    }

    /// Tells when peers connect, fall silent and go, starting with those that are there now.
    pub fn watch_peers(&self) -> Result<PeerEvents> {
        self.shared.birthplace.check()?;
        self.shared.roster.watch()
    }

    /// Takes all regions back from an [inbound](PeerId::is_inbound) peer, and disconnects it.
    /// Success means that nothing touches this agent's memory on its behalf any more, so call this
    /// for a peer that is gone too, before reusing what it was writing to.
    ///
    /// A peer that has only used TCP is cut off whatever it does. One that has mappings or keys
    /// must finish its posts and give them up, or die. If this times out, the memory can still be
    /// touched; the eviction goes on, and can be awaited again. Whoever holds the metadata can
    /// connect anew.
    pub fn evict(&self, peer: PeerId, timeout: Duration) -> Result<()> {
        self.shared.birthplace.check()?;
        if !self.shared.roster.has_named(peer) {
            bail!(InvalidInput, "the id is of another agent's peer");
        }
        if !peer.is_inbound() {
            bail!(InvalidInput, "this agent made that connection; close its lanes and drop it");
        }
        let ledger = &self.shared.ledger;
        let client = lock(ledger).client(peer.number);
        if let Some(client) = client {
            client.evict();
        }
        let mut backoff = Backoff::new(timeout);
        while lock(ledger).is_present(peer.number) {
            if !backoff.pause() {
                bail!(TimedOut, "after {timeout:?}, the evicted peer can still touch memory");
            }
        }
        Ok(())
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let shared = &self.shared;
        if !shared.birthplace.is_here() {
            return;
        }
        let registered = lock(&shared.ledger).deregister_all();
        drop(registered);
        shared.closing.store(true, Ordering::Release);
        shared.waker.wake();
        let mut backoff = Backoff::new(PARTING_WAIT.min(shared.settings.timeout));
        // A thread that closed a library while the process exits would race with its destructors.
        let threads_are_ending =
            || shared.sessions.load(Ordering::Relaxed) == 0 && !self.last_thread.is_finished();
        while (lock(&shared.ledger).has_loans() || threads_are_ending()) && backoff.pause() {}
        if lock(&shared.ledger).has_loans() {
            tracing::info!(agent = shared.name, "memory is held until peers give it back or die");
        }
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Agent({:?})", self.shared.name)
    }
}

/// Names a region to peers. An agent never uses an id twice, so a stale one is an error and never
/// other memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RegionId(pub(super) u64);

/// A registered [`Buffer`]. Dropping it deregisters the buffer, whose memory is then held until
/// every peer that uses it has acknowledged or died.
#[must_use = "dropping a region deregisters it"]
pub struct Region {
    pub(super) shared: Arc<Shared>,
    pub(super) memory: Arc<LocalMemory>,
    id: RegionId,
}

impl Region {
    /// What a peer passes to [`Peer::region`].
    pub fn id(&self) -> RegionId {
        self.id
    }

    /// The memory.
    pub fn buffer(&self) -> &Buffer {
        &self.memory.buffer
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if self.shared.birthplace.is_here() {
            lock(&self.shared.ledger).deregister(self.id);
        }
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Region").field(&self.id).field(self.buffer()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_thread_is_left_to_close_the_backends_of_a_dropped_agent() {
        let [target, initiator] = ["target", "initiator"].map(|name| Agent::new(name).unwrap());
        drop(initiator.connect(&target.metadata()).unwrap());
        for agent in [target, initiator] {
            let shared = Arc::downgrade(&agent.shared);
            drop(agent);
            assert_eq!(shared.strong_count(), 0);
        }
    }
}
