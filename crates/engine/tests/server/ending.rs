//! Knowing when memory is no longer touched.

use super::*;

#[test]
fn a_post_may_read_its_source_until_it_is_complete() {
    let theirs = OtherProcess::start(|| Side::new(HOST, LARGE, 0).offer());
    let ours = Side::new(HOST, LARGE, 1);
    let [(mut lane, write), (mut back, read)] =
        [Op::Write, Op::Read].map(|op| ours.link(&theirs.metadata, BackendKind::Tcp, op));
    freeze(&theirs);
    let ticket = lane.post(&write);
    ours.fill(2);
    thaw(&theirs);
    ticket.and_then(|it| lane.wait(it, PATIENCE)).unwrap();
    ours.fill(3);
    back.post(&read).and_then(|it| back.wait(it, PATIENCE)).unwrap();
    let mut ends = [[0], [0]];
    for (offset, end) in [0, LARGE - 1].into_iter().zip(&mut ends) {
        ours.region.buffer().read(offset, end).unwrap();
    }
    assert_eq!(ends, [[1], [2]]);
}

#[test]
fn pages_of_a_read_from_a_frozen_peer_are_safe_only_once_that_is_said() {
    each_way(|Way(backend, at)| {
        let theirs = OtherProcess::start(|| Side::new(at, LARGE, 1).offer());
        let ours = Side::new(at, LARGE, 0);
        let (mut lane, read) = ours.link(&theirs.metadata, backend, Op::Read);
        lane.post(&read).and_then(|ticket| lane.wait(ticket, PATIENCE)).unwrap();
        freeze(&theirs);
        let ticket = lane.post(&read).unwrap();
        let _ = lane.wait(ticket, MOMENT);
        let is_safe = lane.cancel(ticket, MOMENT).is_ok() || lane.close(MOMENT).is_ok();
        if is_safe {
            ours.fill(2);
        }
        thaw(&theirs);
        if !is_safe {
            assert!(matches!(backend, BackendKind::Ucx | BackendKind::Libfabric));
            lane.close(PATIENCE).unwrap();
            ours.fill(2);
        }
        // The peer has been through its backlog once it has served another lane.
        let other = Side::new(at, LARGE, 0);
        let (mut later, read) = other.link(&theirs.metadata, backend, Op::Read);
        later.post(&read).and_then(|ticket| later.wait(ticket, PATIENCE)).unwrap();
        let _ = lane.poll(ticket);
        assert!(ours.holds(2));
    });
}

#[test]
fn closing_does_not_wait_for_a_frozen_peer_to_close_its_end() {
    each_way(|Way(backend, at)| {
        let theirs = OtherProcess::start(|| Side::new(at, 1, 1).offer());
        let (mut lane, _read) = Side::new(at, 1, 0).link(&theirs.metadata, backend, Op::Read);
        freeze(&theirs);
        let began = std::time::Instant::now();
        let (closed, waited) = (lane.close(MOMENT), began.elapsed());
        thaw(&theirs);
        assert!(!closed.unwrap().writes_may_land);
        assert!(waited < PATIENCE, "it ran into the agent's time-out");
    });
}

#[test]
fn cancelling_does_not_wait_for_a_dead_peer_and_closing_then_succeeds() {
    each_way(|Way(backend, at)| {
        let theirs = OtherProcess::start(|| Side::new(at, LARGE, 1).offer());
        let (mut lane, read) = Side::new(at, LARGE, 0).link(&theirs.metadata, backend, Op::Read);
        freeze(&theirs);
        let ticket = lane.post(&read);
        kill(theirs);
        if let Err(failure) = lane.cancel(ticket.unwrap(), PATIENCE) {
            assert_eq!(failure.kind(), ErrorKind::PeerLost, "{failure}");
        }
        lane.close(PATIENCE).unwrap();
    });
}

#[test]
fn a_cancelled_post_stops_early_sends_nothing_and_leaves_the_others_alone() {
    Emulation::new().cuda(GpuConfig::default()).run(|_| {
        let (ours, theirs) = (Side::new(gpu(), LARGE, 1), Side::new(gpu(), LARGE, 0));
        let (mut lane, write) = ours.link(&theirs.agent.metadata(), BackendKind::Tcp, Op::Write);
        let [started, queued] =
            [b"a", b"b"].map(|payload| lane.post_and_notify(&write, payload).unwrap());
        let last = lane.notify(b"c").unwrap();
        assert!(!lane.poll(started).unwrap());
        for ticket in [queued, started, started] {
            assert_eq!(lane.cancel(ticket, PATIENCE).unwrap(), Ending::Cancelled);
            assert_eq!(lane.poll(ticket).unwrap_err().kind(), ErrorKind::Cancelled);
        }
        lane.wait(last, PATIENCE).unwrap();
        assert_eq!(theirs.receive(PATIENCE), [b"c"]);
        assert!(!theirs.holds(0) && !theirs.holds(1));

        let again = lane.post(&write).unwrap();
        lane.wait(again, PATIENCE).unwrap();
        assert_eq!(lane.cancel(again, Duration::ZERO).unwrap(), Ending::Arrived);
        assert!(lane.poll(again).unwrap() && theirs.holds(1));
    });
}

#[test]
fn closing_says_whether_a_write_was_cut_off() {
    let theirs = OtherProcess::start(|| Side::new(HOST, LARGE, 0).offer());
    let ours = Side::new(HOST, LARGE, 1);
    let [(mut healthy, first), (mut cut, second)] =
        [(); 2].map(|()| ours.link(&theirs.metadata, BackendKind::Tcp, Op::Write));
    let ticket = healthy.post(&first).unwrap();
    assert!(!healthy.close(PATIENCE).unwrap().writes_may_land);
    for refusal in [healthy.poll(ticket).map(drop), healthy.post(&first).map(drop)] {
        assert_eq!(refusal.unwrap_err().kind(), ErrorKind::Cancelled);
    }

    freeze(&theirs);
    let ticket = cut.post(&second).unwrap();
    let (cancelled, closed) = (cut.cancel(ticket, MOMENT), cut.close(MOMENT));
    thaw(&theirs);
    assert_eq!(cancelled.unwrap_err().kind(), ErrorKind::TimedOut);
    assert!(closed.unwrap().writes_may_land && cut.close(MOMENT).unwrap().writes_may_land);
}

#[test]
fn an_unpolled_lane_holds_only_the_regions_of_its_posts() {
    let (ours, theirs) = (Side::new(HOST, LARGE, 1), Agent::new("theirs").unwrap());
    let [(used, used_is_freed), (other, other_is_freed)] = [(); 2].map(|()| {
        let (buffer, is_freed) = watched(LARGE);
        (theirs.register(&buffer).unwrap(), is_freed)
    });
    let peer = ours.agent.connect(&theirs.metadata()).unwrap();
    let mut lane = lane_to(&peer, BackendKind::Tcp);
    let [to_used, _to_other] = [&used, &other].map(|it| {
        whole(&mut lane, Op::Write, &ours.region, &peer.region(it.id()).unwrap()).unwrap()
    });
    let ticket = lane.post(&to_used).unwrap();
    drop((used, other));
    until(PATIENCE, other_is_freed);
    assert!(!used_is_freed());
    lane.wait(ticket, PATIENCE).unwrap();
    until(PATIENCE, used_is_freed);
}
