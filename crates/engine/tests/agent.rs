//! The agent's promises about lifetimes, notifications and bad input, on every backend's default.
//! Whether the right bytes move is the conformance suite's job: see `lanebench selftest`.

use std::sync::mpsc;
use std::time::Duration;

use lanebench_engine::{
    Agent, AgentOptions, AllocOptions, BackendKind, Buffer, Descriptor, ErrorKind, HostMemory,
    Lane, LaneOptions, Location, MAX_NOTIFICATION_LEN, Op, Pages, Peer, Region, RemotePages,
    RemoteRegion, Transfer,
};
use lanebench_test_drivers::{OtherProcess, prerequisite, until};

const SIZE: usize = 8192;
const WHOLE: Descriptor = Descriptor { local: 0, remote: 0, len: SIZE };
const PATIENCE: Duration = Duration::from_secs(30);

fn host_buffer() -> Buffer {
    Buffer::allocate(Location::Host, SIZE).unwrap()
}

/// Heap memory, and a channel that disconnects when the library lets go of it.
fn watched_buffer() -> (Buffer, mpsc::Receiver<()>) {
    let (alive, freed) = mpsc::channel();
    let mut memory = vec![0u8; SIZE];
    let address = memory.as_mut_ptr().expose_provenance();
    // SAFETY: the vector is the owner, and nothing else refers to it.
    let buffer = unsafe { Buffer::from_raw(Location::Host, address, SIZE, false, (memory, alive)) };
    (buffer.unwrap(), freed)
}

fn is_freed(watch: &mpsc::Receiver<()>, wait: Duration) -> bool {
    watch.recv_timeout(wait) == Err(mpsc::RecvTimeoutError::Disconnected)
}

fn tcp_lane(peer: &Peer) -> Lane {
    let mut options = LaneOptions::default();
    options.backend = Some(BackendKind::Tcp);
    peer.lane_with(&options).unwrap()
}

struct Initiator {
    lane: Lane,
    remote: RemoteRegion,
    local: Region,
    peer: Peer,
    agent: Agent,
}

impl Initiator {
    fn to(target: &Agent) -> Self {
        Self::with(&target.metadata())
    }

    fn with(metadata: &[u8]) -> Self {
        let agent = Agent::new("initiator").unwrap();
        let local = agent.register(&host_buffer()).unwrap();
        let peer = agent.connect(metadata).unwrap();
        let remote = peer.region(peer.region_ids()[0]).unwrap();
        Self { lane: peer.lane().unwrap(), remote, local, peer, agent }
    }

    fn prepare(&mut self) -> Transfer {
        self.lane.prepare(Op::Write, &self.local, &self.remote, &[WHOLE]).unwrap()
    }
}

fn target_with(buffer: Buffer) -> (Agent, Region) {
    let agent = Agent::new("target").unwrap();
    let region = agent.register(&buffer).unwrap();
    (agent, region)
}

#[test]
fn a_deregistered_region_is_freed_although_an_idle_peer_still_has_a_transfer_for_it() {
    let (buffer, watch) = watched_buffer();
    let (target, region) = target_with(buffer);
    let mut initiator = Initiator::to(&target);
    let transfer = initiator.prepare();
    let id = region.id();

    drop(region);
    assert!(is_freed(&watch, PATIENCE));
    assert_eq!(initiator.lane.post(&transfer).unwrap_err().kind(), ErrorKind::Revoked);
    assert_eq!(initiator.peer.region(id).unwrap_err().kind(), ErrorKind::Revoked);

    let later = target.register(&host_buffer()).unwrap();
    assert_ne!(later.id(), id);
    initiator.remote = initiator.peer.region(later.id()).unwrap();
    let transfer = initiator.prepare();
    let ticket = initiator.lane.post(&transfer).unwrap();
    initiator.lane.wait(ticket, PATIENCE).unwrap();
}

#[test]
fn a_slow_receiver_holds_back_the_sender_but_not_the_region_and_loses_nothing() {
    let (buffer, watch) = watched_buffer();
    let (target, region) = target_with(buffer);
    let mut initiator = Initiator::to(&target);
    let transfer = initiator.prepare();
    let lane = &mut initiator.lane;
    let payload = |index: usize| vec![index as u8; 4095 - index];
    let tickets: Vec<_> =
        (0..100).map(|index| lane.post_and_notify(&transfer, &payload(index)).unwrap()).collect();

    let stall = lane.wait(tickets[99], Duration::from_millis(20)).unwrap_err();
    assert_eq!(stall.kind(), ErrorKind::TimedOut);
    assert!(stall.to_string().contains("room for a notification"), "{stall}");
    drop(region);
    assert!(is_freed(&watch, PATIENCE));

    let mut received = 0;
    while received < 100 {
        lane.poll(tickets[99]).unwrap();
        let count = target.receive(PATIENCE, |notification| {
            assert_eq!(
                (notification.sender, notification.payload),
                ("initiator", &*payload(received))
            );
            received += 1;
        });
        assert_ne!(count.unwrap(), 0);
    }
    assert!(lane.poll(tickets[99]).unwrap());
}

#[test]
fn a_deregistered_region_is_held_until_the_work_in_flight_has_arrived() {
    let (buffer, watch) = watched_buffer();
    let (target, region) = target_with(buffer);
    let mut initiator = Initiator::to(&target);
    initiator.lane = tcp_lane(&initiator.peer);
    let transfer = initiator.prepare();
    let ticket = initiator.lane.post(&transfer).unwrap();

    drop(region);
    assert!(!is_freed(&watch, Duration::from_millis(200)));
    initiator.lane.wait(ticket, PATIENCE).unwrap();
    assert!(is_freed(&watch, PATIENCE));
}

#[test]
fn more_memory_than_the_host_has_is_an_error() {
    assert_eq!(
        Buffer::allocate(Location::Host, 1 << 50).unwrap_err().kind(),
        ErrorKind::OutOfMemory
    );
}

#[test]
fn notifications_outlive_their_sender() {
    let (target, _region) = target_with(host_buffer());
    let mut initiator = Initiator::to(&target);
    let ticket = initiator.lane.notify(b"last words").unwrap();
    initiator.lane.wait(ticket, PATIENCE).unwrap();
    drop(initiator);
    assert_eq!(
        target.receive(PATIENCE, |last| assert_eq!(last.payload, b"last words")).unwrap(),
        1
    );
}

#[test]
fn a_transfer_keeps_its_local_buffer_alive() {
    let (target, _region) = target_with(host_buffer());
    let agent = Agent::new("initiator").unwrap();
    let (buffer, watch) = watched_buffer();
    let local = agent.register(&buffer).unwrap();
    let peer = agent.connect(&target.metadata()).unwrap();
    let remote = peer.region(peer.region_ids()[0]).unwrap();
    let mut lane = peer.lane().unwrap();
    let transfer = lane.prepare(Op::Read, &local, &remote, &[WHOLE]).unwrap();

    drop((buffer, local, agent, peer, remote));
    assert!(!is_freed(&watch, Duration::ZERO));
    let ticket = lane.post(&transfer).unwrap();
    lane.wait(ticket, PATIENCE).unwrap();
    drop(transfer);
    assert!(is_freed(&watch, PATIENCE));
}

#[test]
fn a_dropped_agent_takes_its_memory_back_and_fails_later_posts() {
    let (buffer, watch) = watched_buffer();
    let (target, region) = target_with(buffer);
    let mut initiator = Initiator::to(&target);
    let transfer = initiator.prepare();
    drop((target, region));
    assert!(is_freed(&watch, PATIENCE));
    let refusal = initiator.lane.post(&transfer).unwrap_err();
    assert!(matches!(refusal.kind(), ErrorKind::Revoked | ErrorKind::PeerLost), "{refusal}");
}

#[test]
fn only_whole_metadata_with_the_right_key_connects() {
    let (target, agent) = (Agent::new("target").unwrap(), Agent::new("stranger").unwrap());
    let metadata = target.metadata();
    for cut in 0..metadata.len() {
        assert_eq!(agent.connect(&metadata[..cut]).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    let edited = |pointer: &str| {
        let mut json: serde_json::Value = serde_json::from_slice(&metadata).unwrap();
        let number = json.pointer_mut(pointer).unwrap();
        *number = (number.as_u64().unwrap() ^ 64).into();
        agent.connect(&serde_json::to_vec(&json).unwrap()).unwrap_err().to_string()
    };
    assert!(edited("/agent/key/0").contains("the key is wrong"));
    assert!(edited("/lanebench_protocol").contains("speaks protocol 66"));
    assert_eq!(agent.connect(&metadata).unwrap().name(), "target");
}

#[test]
fn things_of_another_lane_or_agent_are_refused_and_the_lane_goes_on() {
    let (target, target_region) = target_with(host_buffer());
    let (mut ours, mut theirs) = (Initiator::to(&target), Initiator::to(&target));
    let (transfer, their_transfer) = (ours.prepare(), theirs.prepare());
    let their_ticket = theirs.lane.post(&their_transfer).unwrap();
    let Initiator { lane, local, remote, .. } = &mut ours;
    let refusals = [
        lane.post(&their_transfer).unwrap_err(),
        lane.poll(their_ticket).unwrap_err(),
        lane.prepare(Op::Write, &target_region, remote, &[WHOLE]).unwrap_err(),
        lane.prepare(Op::Write, local, &theirs.remote, &[WHOLE]).unwrap_err(),
        lane.prepare(Op::Write, local, remote, &[Descriptor { remote: 1, ..WHOLE }]).unwrap_err(),
        lane.notify(&[0; MAX_NOTIFICATION_LEN + 1]).unwrap_err(),
        local.buffer().write(SIZE, &[0]).unwrap_err(),
        Buffer::allocate(Location::Host, 0).unwrap_err(),
        Buffer::allocate(Location::Host, usize::MAX).unwrap_err(),
    ];
    for refusal in refusals {
        assert_eq!(refusal.kind(), ErrorKind::InvalidInput, "{refusal}");
    }
    let ticket = lane.post(&transfer).unwrap();
    lane.wait(ticket, PATIENCE).unwrap();
}

#[test]
fn a_post_is_complete_although_the_peer_exited_right_after_acknowledging_it() {
    let mut target = OtherProcess::start(|| {
        let (target, region) = target_with(host_buffer());
        (target.metadata(), (region, target))
    });
    let Initiator { lane: mapped, remote, local, peer, .. } =
        &mut Initiator::with(&target.metadata);

    // The target acknowledges one write before it receives the next. Another lane watches them
    // arrive, so that this one is not polled.
    let mut lane = tcp_lane(peer);
    let first_byte = |local| [Descriptor { local, remote: 0, len: 1 }];
    let write = lane.prepare(Op::Write, local, remote, &first_byte(0)).unwrap();
    let look = mapped.prepare(Op::Read, local, remote, &first_byte(1)).unwrap();
    let [acknowledged, _] = [1, 2].map(|byte| {
        local.buffer().write(0, &[byte]).unwrap();
        let ticket = lane.post(&write).unwrap();
        until(PATIENCE, || {
            let mut seen = [0];
            mapped.post(&look).and_then(|ticket| mapped.wait(ticket, PATIENCE)).unwrap();
            local.buffer().read(1, &mut seen).unwrap();
            seen == [byte]
        });
        ticket
    });
    target.child.kill().and_then(|()| target.child.wait()).unwrap();
    until(PATIENCE, || mapped.post(&look).is_err());

    assert!(lane.poll(acknowledged).unwrap());
    assert_eq!(lane.post(&write).unwrap_err().kind(), ErrorKind::PeerLost);
}

#[test]
fn a_failed_post_keeps_its_memory_until_the_lane_has_drained() {
    let target = OtherProcess::start(|| {
        let mut private = AllocOptions::default();
        private.host_memory = HostMemory::Private;
        let (target, region) =
            target_with(Buffer::allocate_with(Location::Host, SIZE, &private).unwrap());
        let start = std::ptr::with_exposed_provenance_mut(region.buffer().address());
        // SAFETY: the buffer is a mapping of its own, which only the kernel accesses from here on.
        assert_eq!(unsafe { libc::mprotect(start, SIZE, libc::PROT_READ) }, 0);
        (target.metadata(), (region, target))
    });
    let (mut initiator, (buffer, watch)) = (Initiator::with(&target.metadata), watched_buffer());
    initiator.local = initiator.agent.register(&buffer).unwrap();
    let transfer = initiator.prepare();
    if transfer.route().name != "ipc/cross-memory" {
        return prerequisite::skip("process_vm_writev");
    }
    assert_eq!(initiator.lane.post(&transfer).unwrap_err().kind(), ErrorKind::System);

    drop((transfer, buffer, initiator.local));
    assert!(!is_freed(&watch, Duration::ZERO));
    drop(initiator.lane);
    assert!(is_freed(&watch, Duration::ZERO));
}

#[test]
fn wrong_options_are_named_and_an_endless_time_out_works() {
    let start = |name: &str, choose: fn(&mut AgentOptions)| {
        let mut options = AgentOptions::default();
        choose(&mut options);
        Agent::with_options(name, &options)
    };
    let misspelt = |it: &mut AgentOptions| {
        it.backend_parameters.insert("tcp_connection".into(), "2".into());
    };
    for (outcome, words) in [
        (start(&"n".repeat(257), |_| {}), "at most 256 bytes"),
        (start("", |it| it.timeout = Duration::ZERO), "1ms or more"),
        (start("", misspelt), "no backend has the parameter \"tcp_connection\""),
    ] {
        let refusal = outcome.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::InvalidInput);
        assert!(refusal.to_string().contains(words), "{refusal}");
    }

    let agent = start("patient", |it| it.timeout = Duration::MAX).unwrap();
    let mut lane = tcp_lane(&agent.connect(&agent.metadata()).unwrap());
    let ticket = lane.notify(b"").unwrap();
    lane.wait(ticket, Duration::MAX).unwrap();
    assert_eq!(agent.receive(Duration::MAX, |_| {}).unwrap(), 1);
}

// Programs rely on these, and a private field could take them away.
const _: () = {
    const fn moves_between_threads<T: Send>() {}
    const fn is_shared_by_threads<T: Send + Sync>() {}
    moves_between_threads::<Lane>();
    is_shared_by_threads::<(Agent, Region, Peer, RemoteRegion, Transfer, Buffer, Pages, RemotePages)>(
    );
};
