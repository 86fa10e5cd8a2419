//! Host memory, notifications and lifetimes.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use lanebench_engine::{Descriptor, ErrorKind, Location, Op};
use lanebench_test_drivers::libfabric::{self, Libfabric};
use lanebench_test_drivers::{Emulation, this_test};

use crate::{PATIENCE, SIZE, Side, assert_says, contents, pattern, prefix, remote, until, watched};

/// Runs `body` in a process of its own for each library and provider.
fn on_real_providers(body: impl Fn(&str)) {
    for directory in libfabric::packaged() {
        for provider in ["tcp", "shm"] {
            Emulation::new().real_libfabric(&directory, provider).run(|_| body(provider));
        }
    }
}

/// Debian's shm waits for ever for a lock that its peer died with.
fn on_providers_that_survive_a_peer(body: impl Fn()) {
    for directory in libfabric::packaged() {
        let is_old = directory.starts_with("/usr/lib");
        for provider in ["tcp"].into_iter().chain((!is_old).then_some("shm")) {
            Emulation::new().real_libfabric(&directory, provider).run(|_| body());
        }
    }
}

fn on_all_providers(body: impl Fn(&str)) {
    on_real_providers(&body);
    for (name, rules) in
        [("verbs", Libfabric::verbs()), ("efa", Libfabric::efa()), ("cxi", Libfabric::cxi())]
    {
        Emulation::new().libfabric(&rules).run(|_| body(name));
    }
}

fn hosts() -> (Side, Side) {
    (Side::at(Location::Host), Side::at(Location::Host))
}

/// The scheduler's account of each of the target's threads.
pub(crate) fn station_threads() -> Vec<String> {
    let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
    let accounts = tasks.filter_map(|task| fs::read_to_string(task.path().join("stat")).ok());
    accounts.filter(|account| account.contains("(lane-libfabric)")).collect()
}

#[test]
fn bytes_arrive_on_several_lanes_whose_threads_sleep_when_idle_and_end_with_them() {
    on_all_providers(|provider| {
        let (initiator, target) = hosts();
        let mut links = [initiator.link_to(&target), initiator.link_to(&target)];
        for link in &mut links {
            let route = link.check_against(&target);
            assert_eq!((route.name, route.staged), (format!("libfabric/{provider}"), false));
        }
        until(PATIENCE, || station_threads().iter().filter(|it| it.contains(") S ")).count() == 2);
        drop(links);
        until(PATIENCE, || station_threads().is_empty());
        initiator.link_to(&target).check_against(&target);
    });
}

#[test]
fn notifications_wait_for_a_slow_receiver_and_outlast_their_lane_in_order() {
    const COUNT: usize = 700;
    let bytes = pattern(0);
    let payload = |n: usize| bytes[n..][..[0, 4095, n][n % 3]].to_vec();
    on_all_providers(|_| {
        let ((initiator, target), mut got) = (hosts(), Vec::new());
        let payloads: Vec<_> = (0..COUNT).map(payload).collect();
        let mut link = initiator.link_to(&target);
        let transfer = link.prepare(Op::Write, &[prefix(10)]);
        let posts = payloads.iter().map(|it| link.lane.post_and_notify(&transfer, it).unwrap());
        let last = posts.last().unwrap();
        let stall = link.lane.wait(last, Duration::from_millis(300)).unwrap_err();
        assert_eq!(stall.kind(), ErrorKind::TimedOut);

        let mut receive = || {
            target.agent.receive(Duration::ZERO, |it| got.push(it.payload.to_vec())).unwrap();
        };
        until(PATIENCE, || {
            receive();
            link.lane.wait(last, Duration::from_millis(5)).is_ok()
        });
        drop((transfer, link));
        receive();
        assert!(got == payloads, "{} notifications came, or in another order", got.len());
    });
}

#[test]
fn a_notification_is_not_kept_waiting_by_the_transfers_behind_it() {
    Emulation::new().libfabric(&Libfabric::verbs()).run(|_| {
        let (initiator, target) = hosts();
        let mut link = initiator.link_to(&target);
        let apart = |n: usize| Descriptor { local: 2 * n, remote: 2 * n, len: 1 };
        let transfer = link.prepare(Op::Write, &Vec::from_iter((0..100).map(apart)));
        let first = link.lane.post_and_notify(&transfer, b"first").unwrap();
        let later = [(); 500].map(|()| link.lane.post(&transfer).unwrap());
        link.lane.wait(first, PATIENCE).unwrap();
        assert!(!link.lane.poll(later[400]).unwrap());
    });
}

#[test]
fn a_complete_notification_arrives_although_its_lane_is_not_polled_again() {
    on_all_providers(|_| {
        let (initiator, target) = hosts();
        let mut link = initiator.link_to(&target);
        let [small, large] = [1, SIZE].map(|len| link.prepare(Op::Write, &[prefix(len)]));
        let first = link.lane.post_and_notify(&small, &[7; 4095]).unwrap();
        // More than a socket holds, for the message to queue behind.
        let _later = [(); 200].map(|()| link.lane.post(&large).unwrap());
        link.lane.wait(first, PATIENCE).unwrap();
        assert_eq!(target.agent.receive(PATIENCE / 10, |_| {}).unwrap(), 1);
    });
}

#[test]
fn a_region_can_be_replaced_under_a_lane_that_stays_open() {
    on_all_providers(|_| {
        let (initiator, mut target) = hosts();
        let peer = initiator.agent.connect(&target.agent.metadata()).unwrap();
        let mut link = initiator.link_to(&target);
        link.lane = peer.lane_with(&crate::by_name()).unwrap();
        for _ in 0..2 {
            target.region =
                target.agent.register(Side::at(Location::Host).region.buffer()).unwrap();
            link.remote = peer.region(target.region.id()).unwrap();
            link.check_against(&target);
        }
    });
}

#[test]
fn a_killed_target_is_a_lost_peer_and_leaves_no_file() {
    on_providers_that_survive_a_peer(|| {
        let Some((mut child, metadata)) = remote::target(Location::Host) else { return };
        let initiator = Side::at(Location::Host);
        let mut link = initiator.link(&metadata).unwrap();
        let read = link.prepare(Op::Read, &[prefix(SIZE)]);
        link.run(&read).unwrap();
        assert!(contents(initiator.region.buffer()) == pattern(0));

        let tickets = [(); 64].map(|()| link.lane.post(&read).unwrap());
        child.kill().and_then(|()| child.wait()).unwrap();
        let failure =
            link.lane.wait(tickets[63], PATIENCE).and_then(|()| link.run(&read)).unwrap_err();
        assert_eq!(failure.kind(), ErrorKind::PeerLost, "{failure}");
        let files = fs::read_dir("/dev/shm").unwrap().flatten();
        let mut names = files.map(|file| file.file_name().to_string_lossy().into_owned());
        assert_eq!(names.find(|name| name.starts_with(&format!("{}:", child.id()))), None);
    });
}

#[test]
fn a_target_outlives_an_initiator_that_is_killed_in_mid_transfer() {
    const METADATA: &str = "LANEBENCH_TEST_METADATA";
    on_providers_that_survive_a_peer(|| {
        let (initiator, (buffer, freed)) = (Side::at(Location::Host), watched());
        if let Ok(metadata) = std::env::var(METADATA) {
            let mut link = initiator.link(metadata.as_bytes()).unwrap();
            let write = link.prepare(Op::Write, &[prefix(SIZE)]);
            let _ = link.lane.post_and_notify(&write, b"writing").unwrap();
            while link.lane.post(&write).and_then(|post| link.lane.poll(post)).is_ok() {}
            return;
        }
        let mut target = Side::with(&buffer, |_| {});
        let metadata = String::from_utf8(target.agent.metadata()).unwrap();
        let mut child = this_test().env(METADATA, metadata).stdout(Stdio::null()).spawn().unwrap();
        let heard = target.agent.receive(PATIENCE, |_| {});
        target.region = target.agent.register(Side::at(Location::Host).region.buffer()).unwrap();
        drop(buffer);
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(heard.unwrap(), 1);
        until(PATIENCE, || freed() && station_threads().is_empty());
        initiator.link_to(&target).check_against(&target);
    });
}

#[test]
fn a_target_can_exit_under_an_open_lane() {
    on_real_providers(|_| {
        let Some((mut child, metadata)) = remote::target(Location::Host) else { return };
        let initiator = Side::at(Location::Host);
        let mut link = initiator.link(&metadata).unwrap();
        let write = link.prepare(Op::Write, &[prefix(SIZE)]);
        drop(child.stdin.take());
        while link.run(&write).is_ok() {}
        assert!(child.wait().unwrap().success());
    });
}

#[test]
fn an_error_completion_fails_the_lane_with_the_providers_words() {
    let rules = Libfabric { failing_len: Some(77), ..Libfabric::verbs() };
    Emulation::new().libfabric(&rules).run(|_| {
        let (initiator, target) = hosts();
        let mut link = initiator.link_to(&target);
        let [good, bad] = [76, 77].map(|len| link.prepare(Op::Write, &[prefix(len)]));
        link.run(&good).unwrap();
        for transfer in [&bad, &good] {
            let words = "verbs;ofi_rxm on mlx5_0 failed: Input/output error (remote access error)";
            assert_says(link.run(transfer).unwrap_err(), words);
        }
    });
}

#[test]
fn loading_the_library_takes_over_no_signal() {
    let caught = || {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        status.lines().find(|line| line.starts_with("SigCgt")).unwrap().to_owned()
    };
    for directory in libfabric::packaged() {
        Emulation::new().real_libfabric(&directory, "tcp").run(|_| {
            let ((initiator, target), before) = (hosts(), caught());
            initiator.link_to(&target);
            assert_eq!(caught(), before);
        });
    }
}
