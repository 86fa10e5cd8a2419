//! Who is connected, and the news of that for the application.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use crate::memory::{Birthplace, Result, Waker, await_news, bail, lock};

const MAX_UNREAD: usize = 1 << 16;

/// Names one connection of an agent. A peer that connects again gets another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerId {
    pub(super) number: u64,
    roster: u64,
    is_inbound: bool,
}

impl PeerId {
    /// Whether the peer connected to this agent, and so can use its regions. If not, this agent
    /// connected to it, and the id is a [`Peer`](crate::Peer)'s.
    pub fn is_inbound(self) -> bool {
        self.is_inbound
    }
}

/// A change in one connection.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeerEvent {
    /// The connection.
    pub peer: PeerId,
    /// The name that the peer gave itself.
    pub name: String,
    /// What has become of it.
    pub state: PeerState,
}

/// What a [`PeerEvent`] says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PeerState {
    /// It has connected, or answers again after a silence.
    Connected,
    /// It has not answered for the agent's time-out. It may wake, and keeps what it has borrowed.
    Silent,
    /// It has died, hung up or been evicted, which is final.
    Gone,
}

/// The events of an agent's connections, in order. Its descriptor is readable while one is unread.
pub struct PeerEvents {
    watcher: Arc<Watcher>,
    birthplace: Birthplace,
}

struct Watcher {
    /// `None` once too many were.
    unread: Mutex<Option<VecDeque<PeerEvent>>>,
    waker: Waker,
}

impl PeerEvents {
    /// The next event, for which this sleeps up to `timeout`. Fails for good after 65,536 were unread.
    pub fn next(&self, timeout: Duration) -> Result<Option<PeerEvent>> {
        self.birthplace.check()?;
        await_news(self, timeout, || {
            let mut unread = lock(&self.watcher.unread);
            let Some(unread) = &mut *unread else {
                bail!(OutOfMemory, "more than {MAX_UNREAD} events were left unread; watch anew");
            };
            if unread.len() <= 1 {
                self.watcher.waker.reset();
            }
            Ok(unread.pop_front())
        })
    }
}

impl AsFd for PeerEvents {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.watcher.waker.as_fd()
    }
}

impl fmt::Debug for PeerEvents {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("PeerEvents")
    }
}

impl Watcher {
    fn push(&self, event: PeerEvent) {
        let mut unread = lock(&self.unread);
        unread.take_if(|unread| unread.len() >= MAX_UNREAD);
        if let Some(unread) = &mut *unread {
            unread.push_back(event);
        }
        self.waker.wake();
    }
}

pub(super) struct Roster {
    id: u64,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    last_number: u64,
    /// The latest event of each that has not gone.
    present: BTreeMap<PeerId, PeerEvent>,
    watchers: Vec<Weak<Watcher>>,
}

impl Roster {
    pub(super) fn new() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), entries: Mutex::default() }
    }

    pub(super) fn has_named(&self, peer: PeerId) -> bool {
        peer.roster == self.id
    }

    pub(super) fn join(&self, name: &str, is_inbound: bool) -> PeerId {
        tracing::info!(peer = name, is_inbound, "connected");
        let mut entries = lock(&self.entries);
        entries.last_number += 1;
        let peer = PeerId { number: entries.last_number, roster: self.id, is_inbound };
        entries.publish(PeerEvent { peer, name: name.into(), state: PeerState::Connected });
        peer
    }

    pub(super) fn report(&self, peer: PeerId, state: PeerState, why: &str) {
        let mut entries = lock(&self.entries);
        let Some(PeerEvent { name, .. }) = entries.present.remove(&peer) else { return };
        entries.publish(PeerEvent { peer, name: name.clone(), state });
        drop(entries);
        tracing::info!(peer = name, is_inbound = peer.is_inbound, ?state, "{why}");
    }

    pub(super) fn watch(&self) -> Result<PeerEvents> {
        let unread = Mutex::new(Some(VecDeque::new()));
        let watcher = Arc::new(Watcher { unread, waker: Waker::new()? });
        let mut entries = lock(&self.entries);
        entries.present.values().for_each(|event| watcher.push(event.clone()));
        entries.watchers.retain(|watcher| watcher.strong_count() > 0);
        entries.watchers.push(Arc::downgrade(&watcher));
        Ok(PeerEvents { watcher, birthplace: Birthplace::here() })
    }
}

impl Entries {
    fn publish(&mut self, event: PeerEvent) {
        self.watchers.iter().filter_map(Weak::upgrade).for_each(|it| it.push(event.clone()));
        if event.state != PeerState::Gone {
            self.present.insert(event.peer, event);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watcher_that_falls_too_far_behind_is_told_and_a_new_one_starts_from_the_present() {
        let roster = Roster::new();
        let (late, stays) = (roster.watch().unwrap(), roster.join("stays", true));
        for _ in 0..MAX_UNREAD / 2 {
            roster.report(roster.join("", true), PeerState::Gone, "");
        }
        assert!(late.next(Duration::ZERO).is_err());
        let anew = roster.watch().unwrap();
        let events = std::iter::from_fn(|| anew.next(Duration::ZERO).unwrap());
        assert_eq!(Vec::from_iter(events.map(|event| event.peer)), [stays]);
    }
}
