//! Two agents in different network namespaces.

use std::sync::mpsc;

use lanebench_engine::{ErrorKind, GpuCopy, Staging};
use lanebench_test_drivers::{Emulation, GpuConfig, Network};

use super::*;

fn on_far_host(network: &Network, make: impl FnOnce() -> Side) -> Side {
    network.far.enter();
    let side = make();
    network.near.enter();
    side
}

#[test]
fn auto_falls_back_to_tcp_and_says_why_and_asking_for_ipc_fails() {
    Network::run(|network| {
        for (ours, theirs) in [("10.0.0.1", "10.0.0.2"), ("fd00:1::1", "fd00:1::2")] {
            let target = on_far_host(network, || Side::new("target", &options(Some(theirs), &[])));
            let initiator = Side::new("initiator", &options(None, &[]));
            let mut pair = Pair::open(&initiator, &target, None).unwrap();
            let route = pair.check(&[WHOLE]);
            let why = format!("the peer at {theirs} is on another host");
            assert_eq!(route.backend, BackendKind::Tcp);
            assert!(route.reason.contains(&format!("not IPC: {why}")), "{route:?}");
            assert_eq!(pair.traffic(), [format!("{ours} {theirs} {}", 2 * SIZE)]);

            let refusal = pair.peer.lane_with(&by(Some(BackendKind::Ipc))).unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::Unavailable);
            assert!(refusal.to_string().contains(&why), "{refusal}");
        }
    });
}

#[test]
fn a_default_agent_listens_on_loopback_alone() {
    Network::run(|network| {
        let default = options(None, &[]);
        let target = on_far_host(network, || Side::new("target", &default));
        let (one, another) = (Side::new("one", &default), Side::new("another", &default));
        let refusal = one.agent.connect(&target.agent.metadata()).unwrap_err();
        assert!(refusal.to_string().contains("no address to listen on"), "{refusal}");

        let _pair = Pair::tcp(&one, &another);
        let table = std::fs::read_to_string("/proc/thread-self/net/tcp").unwrap();
        let listeners: Vec<_> = table.lines().filter(|line| line.contains(" 0A ")).collect();
        assert!(matches!(listeners[..], [only] if only.contains(": 0100007F:")), "{table}");
    });
}

#[test]
fn two_interfaces_both_carry_data_and_report_it() {
    Network::run(|network| {
        let theirs = options(Some("10.0.0.2"), &["10.0.0.2", "link1"]);
        let target = on_far_host(network, || Side::new("target", &theirs));
        let initiator = Side::new("initiator", &options(None, &["link0", "link1"]));
        let mut pair = Pair::tcp(&initiator, &target);
        const LEN: usize = 1 << 20;
        pair.check(&[Descriptor { len: LEN, ..WHOLE }]);
        assert_eq!(pair.traffic(), [0, 1].map(|n| format!("10.0.{n}.1 10.0.{n}.2 {LEN}")));
        assert!(network.bytes_sent(0) > LEN / 2 && network.bytes_sent(1) > LEN / 2);
        pair.check(&scattered());

        let mismatched = Side::new("initiator", &options(None, &["fd00::1"]));
        let refusal = Pair::open(&mismatched, &target, None).err().unwrap();
        assert!(refusal.to_string().contains("IPv4 or IPv6 on both sides"), "{refusal}");
    });
}

#[test]
fn a_much_slower_link_gets_less() {
    Network::run(|network| {
        let theirs = options(Some("10.0.0.2"), &["link0", "link1"]);
        let target = on_far_host(network, || Side::new("target", &theirs));
        let initiator = Side::new("initiator", &options(None, &["link0", "link1"]));
        network.shape(1, "50mbit");
        let mut pair = Pair::tcp(&initiator, &target);
        // The write is divided evenly, and the read by the pace that the links have then shown.
        pair.check(&[WHOLE]);
        let [fast, slow] = &pair.lane.traffic()[..] else { panic!("there are two links") };
        assert_eq!(fast.bytes + slow.bytes, 2 * SIZE as u64);
        assert!(slow.bytes < SIZE as u64 * 9 / 10, "{fast:?} {slow:?}");
    });
}

#[test]
fn device_memory_is_staged_and_says_so() {
    Network::run(|network| {
        Emulation::new().cuda(GpuConfig::default()).run(|_| {
            let gpu = Location::Device("cuda:0".parse().unwrap());
            let side = |name, listen, location| {
                Side::with(name, &options(listen, &[]), &Buffer::allocate(location, SIZE).unwrap())
            };
            for (ours, theirs, staged) in [
                (gpu, gpu, "on both sides"),
                (gpu, Location::Host, "by the initiator"),
                (Location::Host, gpu, "by the target"),
            ] {
                let target = on_far_host(network, || side("target", Some("10.0.0.2"), theirs));
                let initiator = side("initiator", None, ours);
                let mut pair = Pair::tcp(&initiator, &target);
                for blocks in [vec![WHOLE], scattered()] {
                    let route = pair.check(&blocks);
                    let why = format!("{staged}: TCP carries only host memory");
                    assert!(route.staged && route.reason.contains(&why), "{route:?}");
                }
                let mut direct = by(Some(BackendKind::Tcp));
                direct.staging = Staging::Never;
                let mut lane = pair.peer.lane_with(&direct).unwrap();
                let refusal = lane.prepare(Op::Write, &initiator.region, &pair.remote, &[WHOLE]);
                assert_eq!(refusal.unwrap_err().kind(), ErrorKind::Unavailable);
            }
        });
    });
}

#[test]
fn staging_copies_later_chunks_while_the_first_is_on_the_wire() {
    Network::run(|network| {
        Emulation::new().cuda(GpuConfig::default()).run(|drivers| {
            let target =
                on_far_host(network, || Side::new("target", &options(Some("10.0.0.2"), &[])));
            let memory = Buffer::allocate(Location::Device("cuda:0".parse().unwrap()), SIZE);
            let initiator = Side::with("initiator", &options(None, &[]), &memory.unwrap());
            let (mut pair, mut by_engine) =
                (Pair::tcp(&initiator, &target), by(Some(BackendKind::Tcp)));
            by_engine.gpu_copy = GpuCopy::Engine;
            pair.lane = pair.peer.lane_with(&by_engine).unwrap();
            let transfer = pair.prepare(Op::Write, &[WHOLE]);
            let copies = || drivers.count("cuMemcpyAsync") + drivers.count("cuMemcpyDtoHAsync_v2");

            network.set_cut(true);
            let (before, ticket) = (copies(), pair.lane.post(&transfer).unwrap());
            assert!((0..100).all(|_| !pair.lane.poll(ticket).unwrap()));
            assert_eq!((copies() - before, pair.lane.traffic()[0].bytes), (4, 0));
            network.set_cut(false);
            pair.lane.wait(ticket, PATIENCE).unwrap();
            assert_eq!(copies() - before, 6);
        });
    });
}

#[test]
fn a_write_completes_only_once_it_has_crossed_the_link() {
    Network::run(|network| {
        let target = on_far_host(network, || Side::new("target", &options(Some("10.0.0.2"), &[])));
        let initiator = Side::new("initiator", &options(None, &[]));
        let mut pair = Pair::tcp(&initiator, &target);
        let (source, transfer) =
            (initiator.paint(251), pair.prepare(Op::Write, &[Descriptor { len: 8, ..WHOLE }]));
        network.set_cut(true);
        let ticket = pair.lane.post(&transfer).unwrap();
        let stall = pair.lane.wait(ticket, Duration::from_millis(100)).unwrap_err();
        assert_eq!(stall.kind(), ErrorKind::TimedOut);
        network.set_cut(false);
        pair.lane.wait(ticket, PATIENCE).unwrap();
        assert_eq!(target.contents()[..8], source[..8]);
    });
}

#[test]
fn a_lane_dropped_behind_a_cut_link_leaves_nothing_to_arrive_later() {
    Network::run(|network| {
        let target = on_far_host(network, || Side::new("target", &options(Some("10.0.0.2"), &[])));
        let mut impatient = options(None, &[]);
        impatient.timeout = Duration::from_secs(2);
        let initiator = Side::new("initiator", &impatient);
        let mut pair = Pair::tcp(&initiator, &target);
        let transfer = pair.prepare(Op::Write, &[Descriptor { len: 9, ..WHOLE }]);
        network.set_cut(true);
        let _ticket = pair.lane.post(&transfer).unwrap();
        let frames_queued = || {
            // The header, one range and the payload: 0x29 bytes in the send queue, 0x2A with a FIN.
            let table = std::fs::read_to_string("/proc/thread-self/net/tcp").unwrap();
            let sockets = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
            let queued = |fields: &Vec<_>| {
                matches!(fields[3..5], ["01", "00000029:00000000"] | ["04", "0000002A:00000000"])
            };
            sockets.filter(queued).count()
        };
        assert_eq!(frames_queued(), 1);
        drop(pair.lane);
        assert_eq!(frames_queued(), 0);
    });
}

#[test]
fn a_cut_link_names_the_peer_and_in_the_end_frees_what_was_lent() {
    Network::run(|network| {
        let (alive, freed) = mpsc::channel::<()>();
        let memory = Buffer::allocate(Location::Host, SIZE).unwrap();
        // SAFETY: the owner holds the buffer, which gives out no reference.
        let watched = unsafe {
            Buffer::from_raw(Location::Host, memory.address(), SIZE, false, (memory, alive))
        };
        let (mut ours, mut theirs) = (options(None, &[]), options(Some("10.0.0.2"), &[]));
        (ours.timeout, theirs.timeout) = (Duration::from_secs(2), Duration::from_secs(2));
        let target = on_far_host(network, || Side::with("target", &theirs, &watched.unwrap()));
        let initiator = Side::new("initiator", &ours);
        let mut pair = Pair::tcp(&initiator, &target);
        let transfer = pair.prepare(Op::Write, &[WHOLE]);
        // The socket takes only a part, so the target is left in the middle of a frame.
        let ticket = pair.lane.post(&transfer).unwrap();
        network.set_cut(true);

        let Pair { mut lane, .. } = pair;
        let loss = lane.wait(ticket, PATIENCE).unwrap_err();
        assert_eq!(loss.kind(), ErrorKind::PeerLost);
        assert!(loss.to_string().contains("\"target\""), "{loss}");
        drop(target.region);
        assert_eq!(freed.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected));
    });
}
