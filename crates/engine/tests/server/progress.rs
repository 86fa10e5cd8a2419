//! A caller that posts and walks away.

use std::fs;

use lanebench_engine::MAX_NOTIFICATION_LEN;
use rustix::time::{ClockId, clock_gettime};

use super::*;

#[test]
fn a_post_completes_unpolled_and_both_sides_are_woken() {
    each_way(|Way(backend, at)| {
        let (ours, theirs) = (Side::with_thread(at, LARGE, 1), Side::with_thread(at, LARGE, 0));
        let (mut lane, write) = ours.link(&theirs.agent.metadata(), backend, Op::Write);
        let (completions, notifications) =
            (lane.completion_fd().unwrap(), theirs.agent.notification_fd().unwrap());
        for byte in [2, 3] {
            until(PATIENCE, || {
                assert!(theirs.receive(Duration::ZERO).is_empty());
                let _ = rustix::io::read(&completions, &mut [0; 8]);
                !is_readable(&completions, MOMENT) && !is_readable(&notifications, Duration::ZERO)
            });
            ours.fill(byte);
            let ticket = lane.post_and_notify(&write, &[byte]).unwrap();
            assert!(is_readable(&notifications, PATIENCE));
            assert_eq!(theirs.receive(PATIENCE), [[byte]]);
            assert!(theirs.holds(byte));
            assert!(is_readable(&completions, PATIENCE));
            lane.wait(ticket, PATIENCE).unwrap();
        }
    });
}

#[test]
fn descriptors_need_the_thread() {
    let side = Side::new(HOST, 1, 0);
    let (lane, _) = side.link(&side.agent.metadata(), BackendKind::Ipc, Op::Read);
    for refusal in [lane.completion_fd(), side.agent.notification_fd()] {
        assert!(refusal.unwrap_err().to_string().contains("progress thread"));
    }
}

#[test]
fn a_frozen_peer_delays_no_other_and_its_death_wakes_the_caller() {
    let frozen = OtherProcess::start(|| Side::new(HOST, LARGE, 0).offer());
    let (ours, healthy) = (Side::with_thread(HOST, LARGE, 1), Side::new(HOST, LARGE, 0));
    let (mut stuck, to_frozen) = ours.link(&frozen.metadata, BackendKind::Tcp, Op::Write);
    let (mut lane, to_healthy) = ours.link(&healthy.agent.metadata(), BackendKind::Tcp, Op::Write);
    let completions = stuck.completion_fd().unwrap();
    rustix::io::read(&completions, &mut [0; 8]).unwrap();
    freeze(&frozen);
    let ticket = stuck.post(&to_frozen).unwrap();
    let _ = lane.post_and_notify(&to_healthy, b"done").unwrap();
    let (received, is_early) = (healthy.receive(PATIENCE), is_readable(&completions, MOMENT));
    kill(frozen);
    assert_eq!((received, is_early), (vec![b"done".to_vec()], false));
    assert!(is_readable(&completions, PATIENCE));
    assert_eq!(stuck.poll(ticket).unwrap_err().kind(), ErrorKind::PeerLost);
}

#[test]
fn idle_agents_sleep() {
    // How often the threads of this process have been put on a core, this one aside.
    let wake_ups = || -> u64 {
        let ours = fs::read_link("/proc/thread-self").unwrap();
        let threads = fs::read_dir("/proc/self/task").unwrap().map(|it| it.unwrap().path());
        let others = threads.filter(|it| it.file_name() != ours.file_name());
        let status: String = others.flat_map(|it| fs::read_to_string(it.join("status"))).collect();
        let counts = status.lines().filter_map(|line| line.split_once("ctxt_switches:"));
        counts.map(|(_, count)| count.trim().parse::<u64>().unwrap()).sum()
    };
    // A thread that spins on a free core is never put on it again.
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
    each_way(|Way(backend, at)| {
        // Its targets keep calling their provider.
        if backend != BackendKind::Libfabric {
            let [ours, theirs] = [1, 0].map(|byte| Side::with_thread(at, 1, byte));
            let (mut lane, write) = ours.link(&theirs.agent.metadata(), backend, Op::Write);
            let _ = lane.post_and_notify(&write, b"").unwrap();
            assert_eq!(theirs.receive(PATIENCE).len(), 1);
            until(PATIENCE, || {
                let (woken, busy) = (wake_ups(), cpu_time());
                theirs.receive(10 * MOMENT).is_empty()
                    && cpu_time() - busy < MOMENT / 10
                    && wake_ups() == woken
            });
        }
    });
}

#[test]
fn long_notifications_arrive_whole_and_in_order_with_short_ones() {
    each_way(|Way(backend, at)| {
        let (ours, theirs) = (Side::new(at, 1, 1), Side::new(at, 1, 0));
        let (mut lane, write) = ours.link(&theirs.agent.metadata(), backend, Op::Write);
        let payload = |len: usize| Vec::from_iter((0..len).map(|at| (at % 251 + len) as u8));
        let sent = [1, MAX_NOTIFICATION_LEN, 0, 4096, 4095, 4097, 8192, 2].map(payload);
        // They complete although the receiver has not looked.
        let tickets = sent.each_ref().map(|payload| lane.post_and_notify(&write, payload).unwrap());
        lane.wait(tickets[1], PATIENCE).unwrap();
        let mut received = Vec::new();
        until(PATIENCE, || {
            lane.poll(tickets[sent.len() - 1]).unwrap();
            received.extend(theirs.receive(Duration::ZERO));
            received.len() >= sent.len()
        });
        assert!(received == sent);
    });
}

#[test]
fn long_notifications_still_complete_after_a_receiver_has_panicked() {
    let (ours, theirs) = (Side::new(HOST, 1, 1), Side::new(HOST, 1, 0));
    let (mut lane, _) = ours.link(&theirs.agent.metadata(), BackendKind::Ipc, Op::Write);
    let mut send = |payload: &[u8]| lane.notify(payload).and_then(|it| lane.wait(it, PATIENCE));
    send(b"short").unwrap();
    let receive = || theirs.agent.receive(PATIENCE, |_| panic!("the application's own fault"));
    assert!(std::thread::scope(|scope| scope.spawn(receive).join()).is_err());
    let long = vec![7; MAX_NOTIFICATION_LEN];
    send(&long).unwrap();
    assert!(theirs.receive(PATIENCE).last() == Some(&long));
}
