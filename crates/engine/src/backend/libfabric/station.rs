//! The target's end of a rail: a port, and the thread that keeps it moving.
//!
//! Most providers serve a peer's reads and writes only inside calls on the completion queue, which
//! the application never makes. The thread sleeps in the queue where that is possible. Elsewhere it
//! polls while the lane says that it is busy, and otherwise naps.

use std::sync::Arc;
use std::time::Duration;

use super::completions::Failure;
use super::messages::{Slots, WINDOW};
use super::port::Port;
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

impl Station {
    /// The thread owns the station: keep the result only for a moment.
    pub(super) fn start(
        threads: &Threads,
        port: Port,
        secret: u64,
        borrower: &Arc<dyn Borrower>,
    ) -> Result<(Arc<Self>, DutyId)> {
        let slots = Slots::new(&port, sys::RECV | sys::REMOTE_READ, secret)?;
        let depth = WINDOW.min(port.offer.limits.receives).max(1);
        let contexts = (0..depth).map(|_| Default::default()).collect();
        let (notifications, outlet) = mailbox::open();
        let station = Arc::new(Self { port, slots, contexts });
        let (lengths, weak) = (vec![None; depth], Arc::downgrade(&station));
        let server =
            Server { station: station.clone(), lengths, posted: 0, handled: 0, notifications };
        let wake = move || weak.upgrade().map_or((), |station| station.port.completions.wake());
        threads.stop_at_exit();
        let id = threads.start(borrower, wake, |duty| server.run(duty))?;
        borrower.add_mailbox(outlet.with(station.slots.clone()));
        Ok((station, id))
    }
}

struct Server {
    station: Arc<Station>,
    /// Of the message in each slot, once it has arrived. Slots fill in turn, but complete in any order.
    lengths: Vec<Option<usize>>,
    posted: usize,
    handled: usize,
    notifications: mailbox::Inlet,
}

impl Server {
    fn run(mut self, duty: &Duty) {
        if let Err(failure) = self.serve(duty) {
            self.notifications.fail(failure);
        }
    }

    fn serve(&mut self, duty: &Duty) -> Result<()> {
        let can_wait = self.station.port.completions.can_wait;
        let mut attention = Backoff::new(ATTENTION_SPAN);
        while !duty.is_over() {
            if self.step(can_wait)? {
                attention = Backoff::new(ATTENTION_SPAN);
            } else if !can_wait && !attention.pause() {
                duty.sleep(&mut [], Some(NAP));
            }
        }
        // The last notifications may have been acknowledged, and still be with the provider.
        for _ in 0..WINDOW {
            self.step(false)?;
        }
        Ok(())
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
