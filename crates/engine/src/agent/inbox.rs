//! Gathers the notifications of all lanes that lead here, and joins the pieces of long ones.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use super::control::Channel;
use super::roster::PeerId;
use crate::backend::{Doorbell, MAX_PIECE_LEN, Mailbox};
use crate::memory::{Context, Error, Result, bail, lock, try_lock};

/// The longest payload of a notification, in bytes.
pub const MAX_NOTIFICATION_LEN: usize = 1 << 20;
/// How much of one lane's notifications is collected for an application that does not receive.
const MAX_HELD: usize = 2 * MAX_NOTIFICATION_LEN;

/// A message from a peer. The transfers posted before it on its lane have arrived, unless they were
/// cancelled.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Notification<'a> {
    /// The name of the agent that sent it.
    pub sender: &'a str,
    /// What the sender passed.
    pub payload: &'a [u8],
    /// The connection by which it came.
    pub peer: PeerId,
}

#[derive(Default)]
pub(super) struct Inbox {
    /// Only receivers wait for this lock, so a slow one never holds up the agent's threads.
    sources: Mutex<Vec<Source>>,
    newcomers: Mutex<Vec<Source>>,
    has_newcomers: AtomicBool,
    pub(super) doorbell: Option<Arc<Doorbell>>,
}

/// Whose a mailbox is.
pub(super) struct Sender {
    pub(super) id: PeerId,
    pub(super) name: String,
    pub(super) channel: Arc<Channel>,
}

struct Source {
    sender: Sender,
    mailbox: Box<dyn Mailbox>,
    /// The pieces so far of a long notification. If it is cut short, its post never completed.
    partial: Vec<u8>,
    /// What was collected ahead of the application, and the failure that ended that.
    held: Vec<Box<[u8]>>,
    failure: Option<Error>,
}

impl Inbox {
    pub(super) fn new(doorbell: Option<Arc<Doorbell>>) -> Self {
        Self { doorbell, ..Self::default() }
    }

    pub(super) fn add(&self, sender: Sender, mailbox: Box<dyn Mailbox>) {
        // An agent that never receives would otherwise keep a mailbox for every lane it ever had.
        if let Some(mut sources) = try_lock(&self.sources) {
            sources.retain(Source::may_deliver);
        }
        let mut newcomers = lock(&self.newcomers);
        newcomers.retain(Source::may_deliver);
        let (partial, held, failure) = Default::default();
        newcomers.push(Source { sender, mailbox, partial, held, failure });
        self.has_newcomers.store(true, Ordering::Release);
    }

    pub(super) fn drain(&self, deliver: &mut dyn FnMut(Notification<'_>)) -> Result<usize> {
        let mut sources = lock(&self.sources);
        let mut count = self.drain_once(&mut sources, deliver)?;
        // Fetching rings the bell too, so it is silenced between two passes.
        if let Some(doorbell) = &self.doorbell {
            doorbell.waker.reset();
            count += self.drain_once(&mut sources, deliver)?;
        }
        Ok(count)
    }

    fn drain_once(
        &self,
        sources: &mut MutexGuard<'_, Vec<Source>>,
        deliver: &mut dyn FnMut(Notification<'_>),
    ) -> Result<usize> {
        self.adopt_newcomers(sources);
        let (mut count, mut outcome) = (0, Ok(()));
        sources.retain_mut(|Source { sender, mailbox, partial, held, failure }| {
            let Sender { id: peer, name, .. } = &*sender;
            let mut deliver = |payload: &[u8]| {
                count += 1;
                deliver(Notification { sender: name, payload, peer: *peer });
            };
            held.drain(..).for_each(|payload| deliver(&payload));
            let drained =
                failure.take().map_or_else(|| join(&mut **mailbox, partial, deliver), Err);
            if drained.is_err() {
                outcome = drained.context(format_args!("cannot receive from peer {name:?}"));
                return false;
            }
            may_hold_more(sender, &**mailbox)
        });
        outcome.map(|()| count)
    }

    /// Empties a peer's mailboxes, whose room is far less than a long notification. Returns false if
    /// the application must receive before any of them can take more.
    pub(super) fn collect(&self, peer: PeerId) -> bool {
        let Some(mut sources) = try_lock(&self.sources) else { return true };
        self.adopt_newcomers(&mut sources);
        let mut has_room = false;
        for source in sources.iter_mut().filter(|it| it.sender.id == peer && it.has_room()) {
            let Source { mailbox, partial, held, failure, .. } = source;
            *failure = join(&mut **mailbox, partial, |payload| held.push(payload.into())).err();
            if let Some(doorbell) = &self.doorbell
                && (!held.is_empty() || failure.is_some())
            {
                doorbell.waker.wake();
            }
            has_room |= !partial.is_empty() || !held.is_empty();
        }
        has_room
    }

    fn adopt_newcomers(&self, sources: &mut Vec<Source>) {
        if self.has_newcomers.load(Ordering::Acquire) {
            let mut newcomers = lock(&self.newcomers);
            self.has_newcomers.store(false, Ordering::Release);
            sources.append(&mut newcomers);
        }
    }
}

impl Source {
    fn may_deliver(&self) -> bool {
        !self.held.is_empty() || may_hold_more(&self.sender, &*self.mailbox)
    }

    fn has_room(&self) -> bool {
        let held = self.held.iter().map(|payload| size_of_val(payload) + payload.len());
        self.failure.is_none() && held.sum::<usize>() < MAX_HELD
    }
}

fn may_hold_more(sender: &Sender, mailbox: &dyn Mailbox) -> bool {
    // In this order, so that what a sender wrote before it went is seen.
    let sender_is_there = !sender.channel.is_closed() && mailbox.is_open();
    sender_is_there || !mailbox.is_empty()
}

/// Delivers the whole notifications in `mailbox`. A piece of full length says that more follows.
fn join(
    mailbox: &mut dyn Mailbox,
    partial: &mut Vec<u8>,
    mut deliver: impl FnMut(&[u8]),
) -> Result<()> {
    let mut is_too_long = false;
    mailbox.drain(&mut |piece| {
        is_too_long |= partial.len() + piece.len() > MAX_NOTIFICATION_LEN;
        match (piece.len() < MAX_PIECE_LEN, partial.is_empty()) {
            _ if is_too_long => {}
            (true, true) => deliver(piece),
            (true, false) => {
                partial.extend_from_slice(piece);
                deliver(&std::mem::take(partial));
            }
            (false, _) => partial.extend_from_slice(piece),
        }
    })?;
    if is_too_long {
        bail!(PeerLost, "it sent a notification of more than {MAX_NOTIFICATION_LEN} bytes");
    }
    Ok(())
}
