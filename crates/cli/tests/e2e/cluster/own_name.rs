//! A first host on which its own name stands for loopback, as on Debian and Ubuntu.

use lanebench_test_drivers::Network;

use super::etcd::Etcd;
use super::process::{Process, after};
use super::shape;
use crate::faults::eventually;
use crate::support::SMALL;

/// Starts the program on a host where `node1` has that address.
fn start(node1: &str, words: &str) -> Process {
    let hosts = format!("printf '127.0.0.1 localhost\\n{node1} node1\\n' >hosts");
    let mut command = after(&format!("{hosts} && mount --bind hosts /etc/hosts"), words);
    Process::of(command.env("LANEBENCH_SECRET", "shared"))
}

fn near(network: &Network, words: &str) -> Process {
    network.near.enter();
    start("127.0.1.1", words)
}

fn far(network: &Network, words: &str) -> Process {
    network.far.enter();
    start("10.0.0.1", words)
}

/// Two initiators and a target. The list makes the ranks meet a second time.
fn run(way: &str) -> String {
    format!("run {} --pipeline_depth 1,2 --json - {way}", shape("manytoone", 2, 1))
}

fn assert_two_rows(ranks: [Process; 3]) {
    let [first, ..] = ranks.map(|mut rank| rank.end().succeeded());
    assert_eq!(first.verified_rows().len(), 2);
}

#[test]
fn ranks_meet_through_an_etcd_that_the_first_reaches_over_loopback() {
    Network::run(|network| {
        for (clients, name) in [
            ("http://0.0.0.0:2379", "node1"),
            ("http://127.0.0.1:2379,http://10.0.0.1:2379", "localhost"),
        ] {
            network.near.enter();
            let Some(etcd) = Etcd::listening(clients, ([10, 0, 0, 1], 2379).into()) else { return };
            let [here, there] = [name, "node1"].map(|it| run(&format!("--etcd_endpoints {it}")));
            let first = near(network, &here);
            eventually(|| !etcd.keys().is_empty());
            assert_two_rows([first, far(network, &there), near(network, &here)]);
        }
    });
}

#[test]
fn a_target_beside_rank_0_is_reached_from_another_host() {
    Network::run(|network| {
        let rank = |rank| run(&format!("--rendezvous node1:5270 --rank {rank}"));
        assert_two_rows([near(network, &rank(0)), near(network, &rank(2)), far(network, &rank(1))]);
    });
}

#[test]
fn a_server_is_reached_by_the_name_at_which_it_listens() {
    Network::run(|network| {
        let server = near(network, "serve --listen node1:5270");
        eventually(|| !server.read("stdout").is_empty());
        far(network, &format!("run {SMALL} --peer node1:5270 --json -")).end().verified_row();
    });
}
