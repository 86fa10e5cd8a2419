//! The target's end of a lane.
//!
//! Without an RDMA NIC, UCX carries puts and gets as messages that the target's worker must handle.
//! So each lane has a worker and a thread there. Nothing is shared between lanes: they scale with
//! cores, and a peer that dies in the middle of a message blocks no other.

use std::ptr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use serde::{Deserialize, Serialize};

use super::arrivals::{Arrivals, Credit};
use super::context::{Context, Mapping, PackedKey};
use super::notifications::Counters;
use super::over_tcp::OverTcp;
use super::sys;
use super::transports::Transports;
use super::worker::Worker;
use crate::backend::target::{Duty, DutyId, Threads, mailbox};
use crate::backend::{Borrower, Whereabouts};
use crate::memory::{Backoff, Result, Waker, bail};

/// How long the thread polls after its last work. Waking it costs a request tens of microseconds.
const LINGER: Duration = Duration::from_millis(1);
/// How long it sleeps where not all traffic can wake it.
const NAP: Duration = Duration::from_millis(1);
/// How long a thread that is told to stop may go on with what has arrived.
const LAST_ORDERS: Duration = Duration::from_millis(100);

pub(super) type ResponderId = DutyId;

/// Tells the initiator how to reach its responder.
#[derive(Serialize, Deserialize)]
pub(super) struct Opened {
    pub(super) id: ResponderId,
    pub(super) address: Vec<u8>,
    pub(super) counters: PackedKey,
    /// Only the initiator learns which transports UCX chooses.
    pub(super) over_tcp: OverTcp,
}

/// What the thread owns. Fields drop in order, so the worker goes before what it refers to.
struct Responder {
    worker: Worker,
    counters: Mapping,
    arrivals: Arc<Arrivals>,
}

pub(super) fn open(
    threads: &Threads,
    context: &Arc<Context>,
    peer: &Arc<dyn Borrower>,
    over_tcp: OverTcp,
) -> Result<Opened> {
    // UCX would share memory with another network namespace of this kernel, but it wakes a worker
    // through an abstract socket, which is not seen from there.
    let network_only = peer.whereabouts() != Whereabouts::SameHost;
    let offered = Transports::offered_by(context);
    let offered = if network_only { offered.of_networks() } else { offered };
    if network_only && offered.is_empty() {
        bail!(Unavailable, "UCX has no network transport; check UCX_TLS and UCX_NET_DEVICES");
    }
    over_tcp.check(&offered)?;

    let (inlet, outlet) = mailbox::open(peer.doorbell());
    let responder = Responder::new(context, Arc::new(Arrivals::new(inlet)))?;
    let (address, counters) =
        (responder.worker.address(network_only)?, responder.counters.pack_key()?);
    let credit = Credit(responder.arrivals.counters.clone());
    let nap = (!offered.have_events()).then_some(NAP);
    tracing::debug!(?nap, "a peer's UCX lane is offered {offered}");
    let (waker, stop) = Waker::new().map(Arc::new).map(|waker| (waker.clone(), waker))?;
    threads.stop_at_exit();
    let id =
        threads.start(peer, move || waker.wake(), move |duty| responder.run(duty, &stop, nap))?;
    peer.add_mailbox(outlet.with(credit));
    Ok(Opened { id, address, counters, over_tcp })
}

impl Responder {
    fn new(context: &Arc<Context>, arrivals: Arc<Arrivals>) -> Result<Self> {
        let address = ptr::from_ref(&*arrivals.counters).expose_provenance();
        // SAFETY: the responder keeps the arrivals for longer than the mapping and the worker.
        unsafe {
            let counters =
                Mapping::new(context, address, size_of::<Counters>(), sys::UCS_MEMORY_TYPE_HOST)?;
            let responder = Self { worker: Worker::new(context)?, counters, arrivals };
            responder.arrivals.listen(&responder.worker)?;
            Ok(responder)
        }
    }

    fn run(self, duty: &Duty, stop: &Waker, nap: Option<Duration>) {
        let mut idle = Backoff::new(LINGER);
        while !duty.is_over() {
            if self.worker.progress() {
                idle = Backoff::new(LINGER);
            } else if !idle.pause()
                && let Some(events) = self.worker.arm()
                && duty.sleep(
                    &mut [PollFd::new(&events, PollFlags::IN), PollFd::new(stop, PollFlags::IN)],
                    nap,
                )
            {
                idle = Backoff::new(LINGER);
            }
        }
        let stopped = Instant::now();
        while self.worker.progress() && stopped.elapsed() < LAST_ORDERS {}
    }
}
