//! Knowing when memory is no longer touched.

use super::*;

const LARGE: usize = 40 << 20;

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

#[test]
fn a_forked_child_cannot_use_what_it_inherits_and_may_drop_it() {
    Emulation::new().run(|_| {
        let (ours, theirs) = (Side::with_thread(HOST, 64, 1), Side::new(HOST, 64, 0));
        let metadata = theirs.agent.metadata();
        let mut links =
            [BackendKind::Ipc, BackendKind::Tcp].map(|it| ours.link(&metadata, it, Op::Write));
        // SAFETY: the child calls only the engine and the allocator, both of which allow that.
        let Some(child) = Pid::from_raw(unsafe { libc::fork() }) else {
            let is_refused = links.iter_mut().all(|(lane, write)| lane.post(write).is_err())
                && ours.agent.connect(&metadata).is_err()
                && theirs.agent.receive(Duration::ZERO, |_| {}).is_err();
            drop((links, ours, theirs));
            // SAFETY: it only ends the process.
            unsafe { libc::_exit(i32::from(!is_refused)) };
        };
        let (_, status) = waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap();
        assert_eq!(status.exit_status(), Some(0));
        for (mut lane, write) in links {
            theirs.fill(0);
            lane.post_and_notify(&write, b"on").and_then(|it| lane.wait(it, PATIENCE)).unwrap();
            assert_eq!(theirs.receive(PATIENCE), [b"on"]);
            assert!(theirs.holds(1));
        }
    });
}
