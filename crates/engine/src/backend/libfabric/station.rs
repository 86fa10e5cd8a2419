//! The target's end of a rail: a port, and the thread that keeps it moving.
//!
//! Most providers serve a peer's reads and writes only inside calls on the completion queue, which
//! the application never makes. The thread sleeps in the queue where that is possible. Elsewhere it
//! polls while the lane says that it is busy, and otherwise naps.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Once};
use std::time::Duration;

use super::completions::Failure;
use super::mailbox;
use super::messages::{Slots, WINDOW};
use super::port::Port;
use super::sys::{self, Completion};
use crate::backend::Borrower;
use crate::memory::{Backoff, Context, Op, Result, bail};

/// How long the thread polls after a message, and the longest that it overlooks a lost peer.
pub(super) const ATTENTION_SPAN: Duration = Duration::from_millis(50);
const NAP: Duration = Duration::from_millis(1);

// Fields drop in order, so the provider is done with the slots and contexts when they go.
pub(super) struct Station {
    pub(super) port: Port,
    pub(super) slots: Slots,
    contexts: Box<[std::cell::UnsafeCell<sys::Context>]>,
    stopping: AtomicBool,
}

// SAFETY: only the provider accesses the contexts.
unsafe impl Sync for Station {}

impl Station {
    /// The thread owns the station: keep the result only for a moment.
    pub(super) fn start(port: Port, secret: u64, borrower: Arc<dyn Borrower>) -> Result<Arc<Self>> {
        let slots = Slots::new(&port, sys::RECV | sys::REMOTE_READ, secret)?;
        let depth = WINDOW.min(port.offer.limits.receives).max(1);
        let contexts = (0..depth).map(|_| Default::default()).collect();
        let (notifications, receiver) = mailbox::open(slots.clone());
        let station = Arc::new(Self { port, slots, contexts, stopping: AtomicBool::new(false) });
        let server = Server {
            station: station.clone(),
            lengths: vec![None; depth],
            posted: 0,
            handled: 0,
            notifications,
            borrower: borrower.clone(),
            _running: Running::new(),
        };
        let thread = std::thread::Builder::new().name("lane-libfabric".into());
        thread.spawn(move || server.run()).context("cannot start a thread for libfabric")?;
        borrower.add_mailbox(Box::new(receiver));
        Ok(station)
    }

    /// Succeeds once the provider touches no memory any more.
    pub(super) fn stop(self: Arc<Self>, timeout: Duration) -> Result<()> {
        self.stopping.store(true, Ordering::Release);
        self.port.completions.wake();
        let regions = self.port.regions.0.clone();
        drop(self);
        if !regions.wait_until_closed(timeout) {
            bail!(TimedOut, "a libfabric endpoint did not close within {timeout:?}");
        }
        Ok(())
    }
}

// Fields drop in order, so the port has closed when the thread counts as ended.
struct Server {
    station: Arc<Station>,
    /// Of the message in each slot, once it has arrived. Slots fill in turn, but complete in any order.
    lengths: Vec<Option<usize>>,
    posted: usize,
    handled: usize,
    notifications: mailbox::Sender,
    borrower: Arc<dyn Borrower>,
    _running: Running,
}

impl Server {
    fn run(mut self) {
        if let Err(failure) = self.serve() {
            self.notifications.fail(failure);
        }
    }

    fn serve(&mut self) -> Result<()> {
        let can_wait = self.station.port.completions.can_wait;
        let mut attention = Backoff::new(ATTENTION_SPAN);
        let mut is_awake = true;
        while !self.should_stop() {
            if self.step(can_wait)? {
                (attention, is_awake) = (Backoff::new(ATTENTION_SPAN), true);
            } else if !can_wait && is_awake {
                is_awake = attention.pause();
            } else if !can_wait {
                std::thread::sleep(NAP);
            }
        }
        // The last notifications may have been acknowledged, and still be with the provider.
        for _ in 0..WINDOW {
            self.step(false)?;
        }
        Ok(())
    }

    fn should_stop(&self) -> bool {
        self.station.stopping.load(Ordering::Acquire)
            || self.borrower.is_gone()
            || EXITING.load(Ordering::Acquire)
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

static EXITING: AtomicBool = AtomicBool::new(false);
static RUNNING: AtomicUsize = AtomicUsize::new(0);

/// Counts a thread that must be out of libfabric before that tears itself down at exit.
struct Running;

impl Running {
    fn new() -> Self {
        extern "C" fn stop_all() {
            EXITING.store(true, Ordering::Release);
            let mut backoff = Backoff::new(Duration::from_secs(1));
            while RUNNING.load(Ordering::Acquire) > 0 && backoff.pause() {}
        }
        static HANDLER: Once = Once::new();
        // SAFETY: the handler touches only statics. It runs before the destructors of libraries.
        HANDLER.call_once(|| _ = unsafe { libc::atexit(stop_all) });
        RUNNING.fetch_add(1, Ordering::AcqRel);
        Self
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, Ordering::AcqRel);
    }
}
