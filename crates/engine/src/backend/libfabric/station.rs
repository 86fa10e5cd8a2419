//! The target's end of a rail: a port, and the thread that keeps it moving.
//!
//! Most providers serve a peer's reads and writes only inside calls on the completion queue, which
//! the application never makes. A thread sleeps in the queue where that is possible. Elsewhere one
//! thread polls all stations of a bundle while the lane says that it is busy, and otherwise naps.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::completions::Failure;
use super::messages::{Slots, WINDOW};
use super::port::Port;
use super::protocol::Secret;
use super::sys::{self, Completion};
use crate::backend::Borrower;
use crate::backend::target::{Duty, DutyId, Threads, mailbox};
use crate::memory::{Backoff, Op, Result};

/// How long the thread polls after a message, and the longest that it overlooks a lost peer.
pub(super) const ATTENTION_SPAN: Duration = Duration::from_millis(50);
const NAP: Duration = Duration::from_millis(1);

// Fields drop in order, so the provider is done with the slots and contexts when they go.
pub(super) struct Station {
    pub(super) port: Port,
    pub(super) slots: Slots,
    contexts: Box<[std::cell::UnsafeCell<sys::Context>]>,
}

// SAFETY: only the provider accesses the contexts.
unsafe impl Sync for Station {}

/// A station, as its thread holds it.
pub(super) struct Server {
    pub(super) station: Arc<Station>,
    secret: Secret,
    /// Of the message in each slot, once it has arrived. Slots fill in turn, but complete in any order.
    lengths: Vec<Option<usize>>,
    posted: usize,
    handled: usize,
    notifications: mailbox::Inlet,
}

type Started = (Secret, (Weak<Station>, DutyId));

/// The threads own the stations: upgrade the results only for a moment.
pub(super) fn start(
    threads: &Threads,
    servers: Vec<Server>,
    peer: &Arc<dyn Borrower>,
) -> Result<Vec<Started>> {
    let (sleepers, pollers): (Vec<_>, Vec<_>) = servers.into_iter().partition(Server::can_wait);
    let crews = sleepers.into_iter().map(|server| vec![server]).chain([pollers]);
    let mut started = Vec::new();
    threads.stop_at_exit();
    for crew in crews {
        let stations =
            Vec::from_iter(crew.iter().map(|it| (it.secret, Arc::downgrade(&it.station))));
        let Some((_, first)) = stations.first().cloned() else { continue };
        let wake = move || first.upgrade().map_or((), |station| station.port.completions.wake());
        let duty = threads.start(peer, wake, |duty| serve(crew, duty))?;
        started.extend(stations.into_iter().map(|(secret, station)| (secret, (station, duty))));
    }
    Ok(started)
}

fn serve(mut crew: Vec<Server>, duty: &Duty) {
    let can_wait = crew.iter().all(Server::can_wait);
    let mut attention = Backoff::new(ATTENTION_SPAN);
    while !duty.is_over() && !crew.is_empty() {
        if step_all(&mut crew, can_wait) {
            attention = Backoff::new(ATTENTION_SPAN);
        } else if !can_wait && !attention.pause() {
            duty.sleep(&mut [], Some(NAP));
        }
    }
    // The last notifications may have been acknowledged, and still be with the provider.
    for _ in 0..WINDOW {
        step_all(&mut crew, false);
    }
}

/// Returns whether a message came. A station that fails is closed.
fn step_all(crew: &mut Vec<Server>, wait: bool) -> bool {
    let mut has_news = false;
    for index in (0..crew.len()).rev() {
        match crew[index].step(wait) {
            Ok(came) => has_news |= came,
            Err(failure) => crew.swap_remove(index).notifications.fail(failure),
        }
    }
    has_news
}

impl Server {
    pub(super) fn new(port: Port, secret: Secret, peer: &dyn Borrower) -> Result<Self> {
        let slots = Slots::new(&port, secret)?;
        let depth = WINDOW.min(port.offer().limits.receives).max(1);
        let contexts = (0..depth).map(|_| Default::default()).collect();
        let (notifications, outlet) = mailbox::open(peer.doorbell());
        peer.add_mailbox(outlet.with(slots.clone()));
        let (station, lengths) = (Arc::new(Station { port, slots, contexts }), vec![None; depth]);
        Ok(Self { station, secret, lengths, posted: 0, handled: 0, notifications })
    }

    fn can_wait(&self) -> bool {
        self.station.port.completions.can_wait
    }

    /// Returns whether a message came.
    fn step(&mut self, wait: bool) -> Result<bool> {
        self.post_receives()?;
        let (queue, mut entries) = (&self.station.port.completions, [Completion::default(); 16]);
        let polled =
            if wait { queue.wait(&mut entries, ATTENTION_SPAN) } else { queue.poll(&mut entries) };
        let count = match polled {
            Ok(count) => count,
            // The sender hears of it too, and a stranger must not end the lane.
            Err(Failure { context, .. }) if !context.is_null() => {
                entries[0] = Completion { op_context: context, ..Default::default() };
                1
            }
            Err(_) => {
                std::thread::sleep(NAP);
                0
            }
        };
        for entry in &entries[..count] {
            let offset =
                entry.op_context.addr().wrapping_sub(self.station.contexts.as_ptr().addr());
            if let Some(length) = self.lengths.get_mut(offset / size_of::<sys::Context>()) {
                *length = Some(entry.len);
            }
        }
        self.hand_over().map(|()| count > 0)
    }

    fn post_receives(&mut self) -> Result<()> {
        let Station { port, slots, contexts, .. } = &*self.station;
        while self.posted < self.handled + contexts.len() {
            let slot = self.posted % contexts.len();
            // SAFETY: the slot and its context are free, and outlive the port.
            if !unsafe { port.message(Op::Read, slots.block(slot), contexts[slot].get().cast())? } {
                break;
            }
            self.posted += 1;
        }
        Ok(())
    }

    fn hand_over(&mut self) -> Result<()> {
        loop {
            let slot = self.handled % self.lengths.len();
            let Some(len) = self.lengths[slot].take() else { return Ok(()) };
            // SAFETY: the slot is posted again only once it counts as handled.
            if let Some(payload) = unsafe { self.station.slots.notification(slot, len) } {
                self.notifications.push(payload)?;
            }
            self.handled += 1;
        }
    }
}
