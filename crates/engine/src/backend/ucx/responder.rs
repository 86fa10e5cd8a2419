//! The target's end of a lane.
//!
//! Without an RDMA NIC, UCX carries puts and gets as messages that the target's worker must handle,
//! and the target's application never polls. So each lane has a worker and a thread there. Nothing
//! is shared between lanes: they scale with cores, and a peer that dies in the middle of a message
//! blocks no other.

use std::collections::HashMap;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};

use super::context::{Context, Mapping, PackedKey};
use super::notifications::{Counters, Queue};
use super::sys;
use super::transports::Transports;
use super::worker::Worker;
use crate::backend::{Borrower, Mailbox};
use crate::memory::{Backoff, Context as _, Result, lock};

/// How long the thread polls after its last work. Waking it costs a request tens of microseconds.
const LINGER: Duration = Duration::from_millis(1);
/// How long it sleeps where not all traffic can wake it.
const NAP: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };
/// How long a thread that is told to stop may go on with what has arrived.
const LAST_ORDERS: Duration = Duration::from_millis(100);

pub(super) type ResponderId = u64;

/// Tells the initiator how to reach its responder.
#[derive(Serialize, Deserialize)]
pub(super) struct Opened {
    pub(super) id: ResponderId,
    pub(super) address: Vec<u8>,
    pub(super) counters: PackedKey,
}

/// All of one agent's.
#[derive(Default)]
pub(super) struct Responders {
    next_id: AtomicU64,
    running: Mutex<HashMap<ResponderId, Arc<Responder>>>,
}

impl Responders {
    pub(super) fn open(&self, context: &Arc<Context>, peer: &Arc<dyn Borrower>) -> Result<Opened> {
        self.stop_abandoned();
        let station = Station::new(context)?;
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let opened = Opened {
            id,
            address: station.worker.address()?,
            counters: station.counters.pack_key()?,
        };
        let shared = station.shared.clone();
        let nap = (!Transports::offered_by(context).have_events()).then_some(NAP);
        let (bell, ringer) = io::pipe().context("cannot create a pipe")?;
        let thread = std::thread::Builder::new().name("lane-ucx".into());
        let thread =
            thread.spawn(move || station.run(&bell, nap)).context("cannot start a UCX thread")?;
        let responder = Arc::new(Responder {
            peer: Arc::downgrade(peer),
            shared: shared.clone(),
            thread: Mutex::new(Some((thread, ringer))),
        });
        let inlet = Inlet { shared, responder: Arc::downgrade(&responder), payload: Vec::new() };
        lock(&self.running).insert(id, responder);
        peer.add_mailbox(Box::new(inlet));
        Ok(opened)
    }

    pub(super) fn close(&self, id: ResponderId, peer: &Arc<dyn Borrower>) {
        let peer = Arc::as_ptr(peer);
        self.stop(|known, responder| known == id && ptr::addr_eq(responder.peer.as_ptr(), peer));
    }

    /// Once this returns, no request of a peer that has gone touches memory any more.
    pub(super) fn stop_abandoned(&self) {
        self.stop(|_, responder| responder.is_abandoned());
    }

    fn stop(&self, wanted: impl Fn(ResponderId, &Responder) -> bool) {
        // A copy, since looking at a peer may drop it, and its regions then come back here. Each
        // stays listed until it has stopped, so that other callers wait for it too.
        let running = lock(&self.running).clone();
        for (id, responder) in running.iter().filter(|(id, responder)| wanted(**id, responder)) {
            responder.stop();
            lock(&self.running).remove(id);
        }
    }
}

struct Responder {
    peer: Weak<dyn Borrower>,
    shared: Arc<Shared>,
    /// With the pipe that wakes it.
    thread: Mutex<Option<(JoinHandle<()>, PipeWriter)>>,
}

impl Responder {
    fn is_abandoned(&self) -> bool {
        self.peer.upgrade().is_none_or(|peer| peer.is_gone())
    }

    fn stop(&self) {
        let mut running = lock(&self.thread);
        if let Some((thread, mut ringer)) = running.take() {
            // In this order, so that the pipe still has its reader.
            let _ = ringer.write(&[0]);
            self.shared.stopping.store(true, Ordering::Release);
            let _ = thread.join();
        }
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        self.stop();
    }
}

struct Shared {
    queue: Queue,
    stopping: AtomicBool,
}

/// What the thread owns. Fields drop in order, so the worker goes before what it refers to.
struct Station {
    worker: Worker,
    counters: Mapping,
    shared: Arc<Shared>,
}

impl Station {
    fn new(context: &Arc<Context>) -> Result<Self> {
        let shared = Arc::new(Shared { queue: Queue::new(), stopping: AtomicBool::new(false) });
        let address = ptr::from_ref(&shared.queue.counters).expose_provenance();
        // SAFETY: the station keeps the queue for longer than the mapping and the worker.
        unsafe {
            let counters =
                Mapping::new(context, address, size_of::<Counters>(), sys::UCS_MEMORY_TYPE_HOST)?;
            let station = Self { worker: Worker::new(context)?, counters, shared };
            station.shared.queue.listen(&station.worker)?;
            Ok(station)
        }
    }

    fn run(self, bell: &PipeReader, nap: Option<Timespec>) {
        let mut idle = Backoff::new(LINGER);
        while !self.shared.stopping.load(Ordering::Acquire) {
            if self.worker.progress() {
                idle = Backoff::new(LINGER);
            } else if !idle.pause()
                && let Some(events) = self.worker.arm()
            {
                let woken = PollFd::new(bell, PollFlags::IN);
                // After an interruption the loop comes back here.
                if poll(&mut [PollFd::new(&events, PollFlags::IN), woken], nap.as_ref()) != Ok(0) {
                    idle = Backoff::new(LINGER);
                }
            }
        }
        let stopped = Instant::now();
        while self.worker.progress() && stopped.elapsed() < LAST_ORDERS {}
    }
}

/// The application's side of a responder's queue.
struct Inlet {
    shared: Arc<Shared>,
    responder: Weak<Responder>,
    payload: Vec<u8>,
}

impl Mailbox for Inlet {
    fn drain(&mut self, deliver: &mut dyn FnMut(&[u8])) -> Result<()> {
        self.shared.queue.drain(&mut self.payload, deliver)
    }

    fn is_open(&self) -> bool {
        self.responder.strong_count() > 0
    }

    fn is_empty(&self) -> bool {
        // The last words of a peer that has gone may still be in the worker.
        if let Some(responder) = self.responder.upgrade().filter(|known| known.is_abandoned()) {
            responder.stop();
        }
        self.shared.queue.is_empty()
    }
}
