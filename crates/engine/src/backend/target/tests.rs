use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rustix::process::Pid;

use super::caps::MAX_UNREAD;
use super::*;
use crate::backend::{
    BackendKind, Borrower, Claim, Doorbell, LoanId, LocalMemory, MAX_PIECE_LEN, Mailbox,
    Whereabouts,
};
use crate::device::Buffer;
use crate::memory::{ErrorKind, Location, Result, bail, error};

const PATIENCE: Duration = Duration::from_secs(60);

/// A borrower that has at most loan 1.
#[derive(Default)]
pub(crate) struct Peer {
    pub(crate) memory: Option<Arc<LocalMemory>>,
    pub(crate) is_gone: AtomicBool,
}

impl Borrower for Peer {
    fn loan(&self, id: LoanId) -> Result<Arc<LocalMemory>> {
        match &self.memory {
            Some(memory) if id == 1 => Ok(memory.clone()),
            _ => bail!(Revoked, "not on loan"),
        }
    }

    fn grant_own_access(&self) -> Result<()> {
        Ok(())
    }

    fn pid(&self) -> Option<Pid> {
        None
    }

    fn whereabouts(&self) -> Whereabouts {
        Whereabouts::SameHost
    }

    fn is_gone(&self) -> bool {
        self.is_gone.load(Ordering::Acquire)
    }

    fn listen_at(&self, _: IpAddr) -> Result<SocketAddr> {
        unreachable!()
    }

    fn add_mailbox(&self, _: Box<dyn Mailbox>) {}

    fn doorbell(&self) -> Option<&Arc<Doorbell>> {
        None
    }

    fn presence(&self) -> Claim {
        Arc::new(())
    }

    fn wake_at_departure(&self, _: std::sync::Weak<crate::backend::Wake>) {}
}

/// Counts the bytes that were released.
#[derive(Clone, Default)]
pub(crate) struct Released(Arc<AtomicUsize>);

impl mailbox::Source for Released {
    fn release(&mut self, len: usize) {
        self.0.fetch_add(len, Ordering::Relaxed);
    }
}

pub(crate) fn drained(mailbox: &mut dyn Mailbox) -> (Vec<Vec<u8>>, Result<()>) {
    let mut payloads = Vec::new();
    let outcome = mailbox.drain(&mut |payload| payloads.push(payload.to_vec()));
    (payloads, outcome)
}

/// Starts a thread that does its duty, and returns a test of whether it still runs.
fn start_idle(threads: &Threads, peer: &Arc<dyn Borrower>) -> (DutyId, impl Fn() -> bool + use<>) {
    let owned = Arc::new(());
    let watch = Arc::downgrade(&owned);
    let work = move |duty: &Duty| {
        while !duty.is_over() {
            duty.sleep(&mut [], Some(Duration::from_millis(1)));
        }
        drop(owned);
    };
    (threads.start(peer, || {}, work).unwrap(), move || watch.strong_count() > 0)
}

#[test]
fn notifications_outlast_their_inlet_and_come_before_its_failure() {
    let ((inlet, outlet), released) = (mailbox::open(None), Released::default());
    let mut mailbox = outlet.with(released.clone());
    let payloads = [vec![], vec![1; MAX_PIECE_LEN], vec![2]];
    payloads.iter().for_each(|payload| inlet.push(payload).unwrap());
    inlet.fail(error!(PeerLost, "cut"));
    assert!(!mailbox.is_open() && !mailbox.is_empty());
    let (seen, outcome) = drained(&mut *mailbox);
    assert_eq!((seen, outcome.unwrap_err().to_string()), (payloads.into(), "cut".into()));
    assert_eq!(released.0.load(Ordering::Relaxed), MAX_PIECE_LEN + 1);
    assert!(mailbox.is_empty());
}

#[test]
fn a_sender_that_ignores_the_limits_is_refused_even_with_empty_notifications() {
    let (inlet, _outlet) = mailbox::open(None);
    assert!(inlet.push(&[0; MAX_PIECE_LEN + 1]).is_err());
    assert!((0..MAX_UNREAD).any(|_| inlet.push(&[]).is_err()));
}

#[test]
fn a_thread_is_stopped_by_its_own_peer_or_with_its_backend() {
    let threads = Threads::new(BackendKind::Ucx, PATIENCE);
    let [peer, other]: [Arc<dyn Borrower>; 2] = [(); 2].map(|()| Arc::new(Peer::default()) as _);
    let [(id, first_runs), (_, second_runs)] = [(); 2].map(|()| start_idle(&threads, &peer));
    threads.stop(&[id], &other).unwrap();
    assert!(first_runs());
    threads.stop(&[id], &peer).unwrap();
    assert!(!first_runs() && second_runs());
    drop(threads);
    assert!(!second_runs());
}

#[test]
fn memory_outlasts_the_threads_of_a_lost_peer_even_one_that_is_stuck() {
    for (is_stuck, timeout) in [(false, PATIENCE), (true, Duration::from_millis(10))] {
        let threads = Arc::new(Threads::new(BackendKind::Ucx, timeout));
        let (lost, (unstick, stuck)) = (Arc::new(Peer::default()), mpsc::channel::<()>());
        let (peer, bystander): (Arc<dyn Borrower>, Arc<dyn Borrower>) =
            (lost.clone(), Arc::new(Peer::default()));
        let [(_, lost_runs), (_, bystander_runs)] =
            [&peer, &bystander].map(|peer| start_idle(&threads, peer));
        if is_stuck {
            let id = threads.start(&peer, || {}, move |_| _ = stuck.recv()).unwrap();
            assert_eq!(threads.stop(&[id], &peer).unwrap_err().kind(), ErrorKind::TimedOut);
        }
        let buffer = Buffer::allocate(Location::Host, 1).unwrap();
        let (exposed, memory) = (Exposed::new((), &buffer, &threads), buffer.downgrade());
        [&peer, &bystander].into_iter().for_each(|peer| exposed.expose_to(peer).unwrap());
        lost.is_gone.store(true, Ordering::Release);
        drop((buffer, exposed));
        assert_eq!(memory.upgrade().is_some(), is_stuck);
        assert!(bystander_runs() && (is_stuck || !lost_runs()));
        drop(unstick);
    }
}
