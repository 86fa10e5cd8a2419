//! Hearing of peers, and getting rid of them.

use lanebench_engine::{PeerEvents, PeerId, PeerState};

use super::*;

fn is_brisk(options: &mut AgentOptions) {
    options.timeout = Duration::from_secs(2);
}

#[track_caller]
fn expect(events: &PeerEvents, state: PeerState) -> PeerId {
    let event = events.next(PATIENCE).unwrap().unwrap();
    assert_eq!((event.name.as_str(), event.state), ("a side", state));
    event.peer
}

#[test]
fn a_peer_connects_falls_silent_wakes_dies_and_is_replaced() {
    let start = || OtherProcess::start(|| Side::with(filled(HOST, 64, 1), is_brisk).offer());
    let theirs = start();
    let ours = Side::with(filled(HOST, 64, 0), is_brisk);
    let events = ours.agent.watch_peers().unwrap();
    assert!(!is_readable(&events, Duration::ZERO));
    let peer = ours.agent.connect(&theirs.metadata).unwrap();
    assert!(is_readable(&events, PATIENCE));
    assert_eq!(expect(&events, PeerState::Connected), peer.id());
    freeze(&theirs);
    let event = events.next(PATIENCE);
    thaw(&theirs);
    assert_eq!(event.unwrap().unwrap().state, PeerState::Silent);
    assert_eq!(expect(&events, PeerState::Connected), peer.id());
    kill(theirs);
    assert_eq!(expect(&events, PeerState::Gone), peer.id());

    let restarted = start();
    let (mut lane, read) = ours.link(&restarted.metadata, BackendKind::Ipc, Op::Read);
    assert_ne!(expect(&events, PeerState::Connected), peer.id());
    lane.post(&read).and_then(|ticket| lane.wait(ticket, PATIENCE)).unwrap();
    assert!(ours.holds(1));
}

#[test]
fn a_staged_post_outlasts_a_silence() {
    Emulation::new().cuda(GpuConfig::default()).run(|_| {
        let theirs = OtherProcess::start(|| Side::new(gpu(), 64, 1).offer());
        let ours = Side::with(filled(HOST, 64, 0), is_brisk);
        let events = ours.agent.watch_peers().unwrap();
        let (mut lane, read) = ours.link(&theirs.metadata, BackendKind::Tcp, Op::Read);
        expect(&events, PeerState::Connected);
        let ticket = lane.post(&read).unwrap();
        freeze(&theirs);
        let (event, polled) = (events.next(PATIENCE), lane.poll(ticket));
        thaw(&theirs);
        assert_eq!(event.unwrap().unwrap().state, PeerState::Silent);
        assert_eq!(polled.unwrap_err().kind(), ErrorKind::PeerLost);
        expect(&events, PeerState::Connected);
        lane.wait(ticket, PATIENCE).unwrap();
        assert!(read.route().staged && ours.holds(1));
    });
}

#[test]
fn a_peer_that_fell_back_to_tcp_is_cut_off_with_a_post_in_flight() {
    each_way(|Way(backend, at)| {
        let (key, value) = match backend {
            BackendKind::Ucx => ("UCX_TLS", "tcp"),
            BackendKind::Libfabric => ("libfabric_provider", "absent"),
            _ => return,
        };
        let ours = Side::with(filled(at, LARGE, 0), |options| {
            options.backend_parameters.insert(key.into(), value.into());
        });
        let (events, theirs) = (ours.agent.watch_peers().unwrap(), Side::new(at, LARGE, 1));
        let peer = theirs.agent.connect(&ours.agent.metadata()).unwrap();
        let mut refused = LaneOptions::default();
        refused.backend = Some(backend);
        assert!(peer.lane_with(&refused).is_err());
        let (mut lane, remote) = (lane_to(&peer, BackendKind::Tcp), peer.region(ours.region.id()));
        let write = whole(&mut lane, Op::Write, &theirs.region, &remote.unwrap()).unwrap();
        let _unpolled = lane.post(&write).unwrap();
        ours.agent.evict(expect(&events, PeerState::Connected), PATIENCE).unwrap();
    });
}

#[test]
fn nothing_of_an_evicted_peer_lands_and_others_go_on() {
    each_way(|Way(backend, at)| {
        let (ours, theirs) = (Side::new(at, LARGE, 0), Side::new(at, LARGE, 1));
        let (events, metadata) = (ours.agent.watch_peers().unwrap(), ours.agent.metadata());
        let (mut lane, write) = theirs.link(&metadata, backend, Op::Write);
        let (mut welcome, welcome_write) = theirs.link(&metadata, backend, Op::Write);
        let evicted = expect(&events, PeerState::Connected);
        let ticket = lane.post(&write).unwrap();
        let _ = lane.poll(ticket);
        if backend == BackendKind::Tcp {
            ours.agent.evict(evicted, PATIENCE).unwrap();
        }
        until(PATIENCE, || {
            let _ = lane.poll(ticket);
            ours.agent.evict(evicted, Duration::ZERO).is_ok()
        });
        ours.fill(2);
        let _ = lane.wait(ticket, MOMENT);
        until(PATIENCE, || lane.post(&write).is_err());
        lane.close(PATIENCE).unwrap();
        assert!(ours.holds(2));
        welcome.post(&welcome_write).and_then(|it| welcome.wait(it, PATIENCE)).unwrap();
        assert!(ours.holds(1));
    });
}

#[test]
fn evicting_fails_while_the_peers_copy_may_still_run() {
    Emulation::new().cuda(GpuConfig::default()).run(|_| {
        let (ours, theirs) = (Side::new(gpu(), 64, 0), Side::new(gpu(), 64, 1));
        let events = ours.agent.watch_peers().unwrap();
        let (mut lane, write) = theirs.link(&ours.agent.metadata(), BackendKind::Ipc, Op::Write);
        let (peer, _ticket) = (expect(&events, PeerState::Connected), lane.post(&write).unwrap());
        assert_eq!(theirs.agent.evict(peer, MOMENT).unwrap_err().kind(), ErrorKind::InvalidInput);
        assert_eq!(ours.agent.evict(peer, MOMENT).unwrap_err().kind(), ErrorKind::TimedOut);
        lane.close(PATIENCE).unwrap();
        ours.agent.evict(peer, PATIENCE).unwrap();
        assert_eq!(expect(&events, PeerState::Gone), peer);
    });
}
