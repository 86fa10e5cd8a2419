//! Agents, connections, lanes and regions come and go, and leave nothing.

use std::time::Instant;

use super::holdings::Holdings;
use super::*;

const CYCLES: usize = 100;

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
