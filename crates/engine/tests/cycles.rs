//! A long-lived process: agents, connections, lanes and regions come and go, and leave nothing.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use lanebench_engine::{
    Agent, BackendKind, Buffer, Descriptor, Lane, LaneOptions, Location, Op, Peer,
};
use lanebench_test_drivers::Emulation;

const CYCLES: usize = 100;
const PATIENCE: Duration = Duration::from_secs(30);

/// Counts the bytes that are allocated.
struct Counting;

static HEAP_BYTES: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP_BYTES.fetch_add(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HEAP_BYTES.fetch_sub(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

#[derive(Debug)]
struct Holdings {
    descriptors: usize,
    threads: usize,
    shared_mappings: usize,
    heap_bytes: usize,
}

impl Holdings {
    /// Lists grow to the most that was ever open at once.
    const HEAP_SLACK: usize = 4 << 10;

    fn now() -> Self {
        let entries = |path| fs::read_dir(path).unwrap().count();
        let shared_mappings =
            fs::read_to_string("/proc/self/maps").unwrap().matches("memfd:").count();
        Self {
            descriptors: entries("/proc/self/fd"),
            threads: entries("/proc/self/task"),
            shared_mappings,
            heap_bytes: HEAP_BYTES.load(Ordering::Relaxed),
        }
    }

    fn are_within(&self, before: &Self) -> bool {
        self.descriptors <= before.descriptors
            && self.threads <= before.threads
            && self.shared_mappings <= before.shared_mappings
            && self.heap_bytes <= before.heap_bytes + Self::HEAP_SLACK
    }
}

/// Fails if `cycle` leaves anything behind, once its first round has set up what lasts.
fn leaves_nothing(what: &str, target: &Agent, mut cycle: impl FnMut()) {
    cycle();
    let before = Holdings::now();
    (0..CYCLES).for_each(|_| cycle());
    let deadline = Instant::now() + PATIENCE;
    while !Holdings::now().are_within(&before) {
        assert!(Instant::now() < deadline, "{what} grew from {before:?} to {:?}", Holdings::now());
        // A closed lane's mailbox goes when it is next looked at.
        target.receive(Duration::from_millis(1), |_| {}).unwrap();
    }
}

/// Registers a region on each side, writes from one to the other, and drops both.
fn exchange(initiator: &Agent, target: &Agent, peer: &Peer, lane: &mut Lane) {
    let [ours, theirs] = [initiator, target]
        .map(|agent| agent.register(&Buffer::allocate(Location::Host, 1).unwrap()).unwrap());
    let (remote, byte) =
        (peer.region(theirs.id()).unwrap(), Descriptor { local: 0, remote: 0, len: 1 });
    let transfer = lane.prepare(Op::Write, &ours, &remote, &[byte]).unwrap();
    lane.post_and_notify(&transfer, b"").and_then(|ticket| lane.wait(ticket, PATIENCE)).unwrap();
    assert_eq!(target.receive(PATIENCE, |_| {}).unwrap(), 1);
}

#[test]
fn descriptors_threads_mappings_and_the_heap_do_not_grow() {
    for backend in [BackendKind::Ipc, BackendKind::Tcp] {
        // In a process of its own, where nothing else opens anything.
        Emulation::new().run(|_| {
            let mut options = LaneOptions::default();
            options.backend = Some(backend);
            let agents = || ["initiator", "target"].map(|name| Agent::new(name).unwrap());
            let use_a_lane = |initiator: &Agent, target: &Agent, peer: &Peer| {
                exchange(initiator, target, peer, &mut peer.lane_with(&options).unwrap());
            };
            let use_a_peer = |initiator: &Agent, target: &Agent| {
                use_a_lane(initiator, target, &initiator.connect(&target.metadata()).unwrap());
            };

            let [initiator, target] = &agents();
            let peer = initiator.connect(&target.metadata()).unwrap();
            let mut lane = peer.lane_with(&options).unwrap();
            leaves_nothing("regions", target, || exchange(initiator, target, &peer, &mut lane));
            leaves_nothing("lanes", target, || use_a_lane(initiator, target, &peer));
            leaves_nothing("peers", target, || use_a_peer(initiator, target));
            leaves_nothing("agents", target, || {
                let [initiator, target] = &agents();
                use_a_peer(initiator, target);
            });
        });
    }
}
