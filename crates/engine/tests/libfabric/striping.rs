//! One lane over several NICs.

use std::time::Duration;

use lanebench_engine::{Buffer, ErrorKind, Lane, Location, Op};
use lanebench_test_drivers::libfabric::{self, Libfabric};
use lanebench_test_drivers::{Emulation, Network};

use crate::hosts::sides;
use crate::lanes::station_threads;
use crate::selection::{add_pair, route, side};
use crate::{PATIENCE, SIZE, Side, assert_says, by_name, contents, pattern, prefix, until};

const EFA: [&str; 2] = ["rdmap32s27", "rdmap16s27"];
const VERBS: [&str; 2] = ["mlx5_0", "mlx5_1"];

fn hosts(nics: &[&str]) -> [Side; 2] {
    [(); 2].map(|()| side(Location::Host, None, nics))
}

fn bytes(lane: &Lane) -> Vec<u64> {
    lane.traffic().iter().map(|link| link.bytes).collect()
}

/// Runs `body` between two hosts with each real library's tcp provider.
fn over_two_links(body: impl Fn(&Network, &Side, &Side)) {
    Network::run(|network| {
        for directory in libfabric::packaged() {
            let emulation = Emulation::new().env("LD_LIBRARY_PATH", directory);
            emulation.env("FI_PROVIDER", "tcp").run(|_| {
                let (initiator, target) = sides(network, &["link0", "link1"]);
                body(network, &initiator, &target);
            });
        }
    });
}

#[test]
fn a_lane_uses_every_named_nic_and_the_target_polls_them_with_one_thread() {
    Emulation::new().libfabric(&Libfabric::efa()).run(|_| {
        let [initiator, target] = hosts(&EFA);
        let mut link = initiator.link_to(&target);
        let [small, whole] = [8, SIZE].map(|len| link.prepare(Op::Write, &[prefix(len)]));
        (0..4).for_each(|_| link.run(&small).unwrap());
        assert_eq!(bytes(&link.lane), [16, 16]);
        link.run(&whole).unwrap();
        assert_eq!(bytes(&link.lane).iter().sum::<u64>(), 32 + SIZE as u64);

        let both = EFA.map(|nic| format!("from {nic}-rdm to {nic}-rdm")).join(", ");
        assert_says(link.check_against(&target).reason, &both);
        // The other one is for notifications.
        until(PATIENCE, || station_threads().len() == 2);
    });
}

#[test]
fn a_notification_waits_for_the_slowest_nic() {
    let slow_domain = Some((VERBS[1].into(), 200));
    Emulation::new().libfabric(&Libfabric { slow_domain, ..Libfabric::verbs() }).run(|_| {
        let [initiator, target] = hosts(&VERBS);
        let mut link = initiator.link_to(&target);
        let write = link.prepare(Op::Write, &[prefix(SIZE)]);
        for seed in 0..5 {
            initiator.region.buffer().write(0, &pattern(seed)).unwrap();
            let ticket = link.lane.post_and_notify(&write, b"").unwrap();
            until(PATIENCE, || {
                link.lane.poll(ticket).unwrap();
                target.agent.receive(Duration::ZERO, |_| {}).unwrap() == 1
            });
            assert!(contents(target.region.buffer()) == pattern(seed));
        }
        assert!(bytes(&link.lane)[1] > 0);
    });
}

#[test]
fn a_nic_that_fails_is_an_error_if_it_was_named_and_otherwise_left_out() {
    let sysfs = tempfile::tempdir().unwrap();
    add_pair(sysfs.path(), 0x11, VERBS[0]);
    add_pair(sysfs.path(), 0x21, VERBS[1]);
    let second = Some(VERBS[1].into());
    for (rules, words) in [
        (Libfabric { broken_domain: second.clone(), ..Libfabric::verbs() }, "fi_domain failed"),
        (Libfabric { silent_domain: second, ..Libfabric::verbs() }, "libfabric got no answer"),
    ] {
        Emulation::new().libfabric(&rules).env("LANEBENCH_SYSFS_ROOT", sysfs.path()).run(|_| {
            let impatient = |nics: &[&str]| {
                Side::with(&Buffer::allocate(Location::Host, SIZE).unwrap(), |options| {
                    options.timeout = Duration::from_secs(3);
                    options.nics = nics.iter().map(|&nic| nic.into()).collect();
                })
            };
            let (initiator, target) = (impatient(&[]), Side::at(Location::Host));
            let mut link = initiator.link_to(&target);
            let reason = link.check_against(&target).reason;
            assert_says(reason, &format!("to mlx5_0; not from mlx5_1 to mlx5_1: {words}"));
            assert!(matches!(bytes(&link.lane)[..], [(1..), 0]));

            let initiator = impatient(&VERBS);
            let mut link = initiator.link_to(&target);
            let refusal = link.lane.prepare(Op::Write, link.local, &link.remote, &[]);
            assert_says(refusal.unwrap_err(), words);
        });
    }
}

#[test]
fn a_name_that_the_provider_does_not_know_is_not_passed_over() {
    Emulation::new().libfabric(&Libfabric::verbs()).run(|_| {
        let [initiator, target] = hosts(&["mlx5_0", "mlx5_7"]);
        assert_says(route(&initiator, &target).unwrap_err(), "has no NIC \"mlx5_7\"");
    });
}

#[test]
fn a_region_is_registered_once_for_each_nic_whatever_the_lanes_and_peers() {
    const REGIONS: u64 = 10;
    const PEERS: u64 = 3;
    Emulation::new().libfabric(&Libfabric::verbs()).run(|installed| {
        let sides = [(); 1 + PEERS as usize].map(|()| side(Location::Host, None, &VERBS));
        let layer = |side: &Side| {
            side.agent.register(&Buffer::allocate(Location::Host, 64).unwrap()).unwrap()
        };
        let layers = sides.each_ref().map(|side| [(); REGIONS as usize].map(|()| layer(side)));
        let mut lanes = 0;
        for (from, to) in (1..sides.len()).flat_map(|peer| [(0, peer), (peer, 0), (0, peer)]) {
            let peer = sides[from].agent.connect(&sides[to].agent.metadata()).unwrap();
            let mut lane = peer.lane_with(&by_name()).unwrap();
            let theirs = layers[to].each_ref().map(|layer| peer.region(layer.id()).unwrap());
            lane.ready(layers[from].iter().zip(&theirs)).unwrap();
            lanes += 1;
        }
        // Each end of a rail also registers the memory for its messages.
        let registrations = installed.count("iface 0 device 0 address on mlx5_1");
        assert_eq!(registrations, (1 + PEERS) * REGIONS + 2 * lanes);
        assert!(installed.count("fi_getinfo") <= 2 * (1 + PEERS));
    });
}

#[test]
fn both_links_carry_data_and_a_much_slower_one_gets_less() {
    over_two_links(|network, initiator, target| {
        network.shape(1, "8mbit");
        let (mut link, sent) =
            (initiator.link_to(target), || [0, 1].map(|it| network.bytes_sent(it)));
        let write = link.prepare(Op::Write, &[prefix(SIZE)]);
        let before = sent();
        link.run(&write).unwrap();
        assert_eq!(bytes(&link.lane), [SIZE as u64 / 2; 2]);
        assert!(sent().iter().zip(before).all(|(now, before)| now - before > SIZE / 2));

        assert_says(link.check_against(target).reason, "from link0 to link0, from link1 to link1");
        let [fast, slow] = &link.lane.traffic()[..] else { panic!("there are two links") };
        // However busy the machine is, the shaped link needs half a second for its first share.
        assert!(
            slow.busy > Duration::from_millis(400) && slow.bytes < fast.bytes,
            "{fast:?} {slow:?}"
        );
    });
}

#[test]
fn a_link_that_is_cut_in_mid_run_is_named_and_holds_back_the_notification_until_it_returns() {
    over_two_links(|network, initiator, target| {
        let mut link = initiator.link_to(target);
        link.check_against(target);
        let write = link.prepare(Op::Write, &[prefix(SIZE)]);
        initiator.region.buffer().write(0, &pattern(9)).unwrap();
        network.set_link_cut(1, true);
        let ticket = link.lane.post_and_notify(&write, b"").unwrap();
        until(PATIENCE, || {
            let stall = link.lane.wait(ticket, Duration::from_millis(50)).unwrap_err();
            assert_eq!(stall.kind(), ErrorKind::TimedOut);
            stall.to_string().ends_with("; it waits for the link from link1 to link1")
        });
        assert_eq!(target.agent.receive(Duration::ZERO, |_| {}).unwrap(), 0);

        network.set_link_cut(1, false);
        link.lane.wait(ticket, PATIENCE).unwrap();
        assert_eq!(target.agent.receive(PATIENCE, |_| {}).unwrap(), 1);
        assert!(contents(target.region.buffer()) == pattern(9));
    });
}
