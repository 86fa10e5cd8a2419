//! The threads that answer peers' lanes.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread::{self, ThreadId};
use std::time::Duration;

use rustix::event::{PollFd, Timespec, poll};

use super::caps::MAX_THREADS;
use crate::backend::{BackendKind, Borrower, Claim, Wake};
use crate::memory::limits::NO_THREAD;
use crate::memory::{Backoff, Birthplace, Result, bail, lock};

const EXIT_WAIT: Duration = Duration::from_secs(1);

/// Those whose threads must be out of a library before that tears itself down at exit.
static IN_LIBRARIES: Mutex<Vec<Weak<Running>>> = Mutex::new(Vec::new());

/// Names a thread to the peer that it serves.
pub(crate) type DutyId = u64;

type Running = Mutex<HashMap<DutyId, Arc<Duty>>>;

/// One backend's threads in one agent. Dropping it stops them.
pub(crate) struct Threads {
    backend: BackendKind,
    timeout: Duration,
    next_id: AtomicU64,
    running: Arc<Running>,
}

/// What a thread knows of its peer, and of its end.
pub(crate) struct Duty {
    peer: Weak<dyn Borrower>,
    wake: Arc<Wake>,
    presence: Mutex<Option<Claim>>,
    thread: OnceLock<ThreadId>,
    is_stopping: AtomicBool,
    /// Whether it was waited for in vain, which is not done again for each of its regions.
    is_stuck: AtomicBool,
    has_ended: AtomicBool,
}

impl Threads {
    /// A thread gets `timeout` to stop.
    pub(crate) fn new(backend: BackendKind, timeout: Duration) -> Self {
        Self { backend, timeout, next_id: AtomicU64::new(0), running: Arc::default() }
    }

    /// Makes the process stop these threads before it exits. Call it once their library is loaded.
    pub(crate) fn stop_at_exit(&self) {
        static HANDLER: OnceLock<Birthplace> = OnceLock::new();
        extern "C" fn stop_all() {
            if HANDLER.get().is_none_or(|birthplace| !birthplace.is_here()) {
                return;
            }
            let all = Vec::from_iter(lock(&IN_LIBRARIES).iter().filter_map(Weak::upgrade));
            stop(&Vec::from_iter(all.iter().flat_map(|running| list(running))), EXIT_WAIT);
        }
        HANDLER.get_or_init(|| {
            // SAFETY: the handler touches only statics. It runs before the destructors of libraries.
            unsafe { libc::atexit(stop_all) };
            Birthplace::here()
        });
        let mut known = lock(&IN_LIBRARIES);
        known.retain(|it| it.strong_count() > 0 && it.as_ptr() != Arc::as_ptr(&self.running));
        known.push(Arc::downgrade(&self.running));
    }

    /// Runs `work`, which should return once [`Duty::is_over`]. `wake` cuts its sleep short. The
    /// thread has ended when all that `work` owns is dropped.
    pub(crate) fn start(
        &self,
        peer: &Arc<dyn Borrower>,
        wake: impl Fn() + Send + Sync + 'static,
        work: impl FnOnce(&Duty) + Send + 'static,
    ) -> Result<DutyId> {
        let (backend, id) = (self.backend, self.next_id.fetch_add(1, Ordering::Relaxed));
        let duty = Arc::new(Duty {
            peer: Arc::downgrade(peer),
            wake: Arc::new(wake),
            presence: Some(peer.presence()).into(),
            thread: OnceLock::new(),
            is_stopping: AtomicBool::new(false),
            is_stuck: AtomicBool::new(false),
            has_ended: AtomicBool::new(false),
        });
        let listed = Listed { running: self.running.clone(), id, duty: duty.clone() };
        let others = {
            let mut running = lock(&self.running);
            running.insert(id, duty);
            running.len() - 1
        };
        if others >= MAX_THREADS {
            bail!(OutOfMemory, "the peer already runs {MAX_THREADS} threads for {backend} lanes");
        }
        peer.wake_at_departure(Arc::downgrade(&listed.duty.wake));
        let run = move || {
            listed.duty.thread.get_or_init(|| thread::current().id());
            work(&listed.duty);
        };
        let thread = thread::Builder::new().name(format!("lane-{backend}").to_lowercase());
        if let Err(cause) = thread.spawn(run) {
            bail!(OutOfMemory, "cannot start a thread for a {backend} lane: {cause}; {NO_THREAD}");
        }
        Ok(id)
    }

    /// Stops those of `ids` that serve `peer` and still run.
    pub(crate) fn stop(&self, ids: &[DutyId], peer: &Arc<dyn Borrower>) -> Result<()> {
        let duties = ids.iter().filter_map(|id| lock(&self.running).get(id).cloned());
        let duties = duties.filter(|duty| duty.peer.ptr_eq(&Arc::downgrade(peer)));
        if !stop(&Vec::from_iter(duties), self.timeout) {
            let Self { backend, timeout, .. } = self;
            bail!(TimedOut, "the peer's end of a {backend} lane did not close within {timeout:?}");
        }
        Ok(())
    }

    /// Stops the threads of those of `peers` that have gone. Returns whether they have all ended.
    pub(super) fn stop_abandoned(&self, peers: &[Weak<dyn Borrower>]) -> bool {
        let gone = Vec::from_iter(peers.iter().filter(|peer| is_gone(peer)));
        if gone.is_empty() {
            return true;
        }
        let mut duties = list(&self.running);
        duties.retain(|duty| gone.iter().any(|peer| peer.ptr_eq(&duty.peer)));
        stop(&duties, self.timeout)
    }

    pub(super) fn serves(&self, peer: &Weak<dyn Borrower>) -> bool {
        lock(&self.running).values().any(|duty| duty.peer.ptr_eq(peer))
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        stop(&list(&self.running), self.timeout);
    }
}

impl Duty {
    /// Whether the thread was told to stop, or its peer has gone.
    pub(crate) fn is_over(&self) -> bool {
        self.is_stopping.load(Ordering::Acquire) || is_gone(&self.peer)
    }

    /// Says, before the thread ends, that it touches no more memory for its peer.
    pub(crate) fn leave_memory(&self) {
        *lock(&self.presence) = None;
    }

    /// Sleeps until one of `events`, among which must be the wake's, or for at most `limit`. Returns
    /// whether an event may have come.
    pub(crate) fn sleep(&self, events: &mut [PollFd<'_>], limit: Option<Duration>) -> bool {
        poll(events, limit.and_then(|limit| Timespec::try_from(limit).ok()).as_ref()) != Ok(0)
    }
}

/// Takes a thread off the list as it ends, or fails to start.
struct Listed {
    running: Arc<Running>,
    id: DutyId,
    duty: Arc<Duty>,
}

impl Drop for Listed {
    fn drop(&mut self) {
        self.duty.leave_memory();
        lock(&self.running).remove(&self.id);
        self.duty.has_ended.store(true, Ordering::Release);
    }
}

/// A copy, since looking at a peer may drop it, and its regions then come back here.
fn list(running: &Running) -> Vec<Arc<Duty>> {
    lock(running).values().cloned().collect()
}

fn is_gone(peer: &Weak<dyn Borrower>) -> bool {
    peer.upgrade().is_none_or(|peer| peer.is_gone())
}

/// Returns whether all have ended. The calling thread may be one of them, and is not waited for.
fn stop(duties: &[Arc<Duty>], timeout: Duration) -> bool {
    for duty in duties {
        duty.is_stopping.store(true, Ordering::Release);
        (duty.wake)();
    }
    let (mut backoff, current) = (Backoff::new(timeout), thread::current().id());
    let has_ended = |duty: &Arc<Duty>| duty.has_ended.load(Ordering::Acquire);
    for duty in duties.iter().filter(|duty| duty.thread.get() != Some(&current)) {
        while !has_ended(duty) && !duty.is_stuck.load(Ordering::Relaxed) {
            duty.is_stuck.fetch_or(!backoff.pause(), Ordering::Relaxed);
        }
    }
    duties.iter().all(has_ended)
}
