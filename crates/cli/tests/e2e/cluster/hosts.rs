//! Ranks in network namespaces that stand in for hosts.

use std::fs;
use std::process::Command;
use std::time::Instant;

use lanebench_test_drivers::{Network, prerequisite};

use super::process::{Process, the_one_row};
use super::{LONG, shape};
use crate::faults::eventually;
use crate::support::{Ended, SMALL, lanebench};

const PROGRAM: &str = env!("CARGO_BIN_EXE_lanebench");
const SECRET: (&str, &str) = ("LANEBENCH_SECRET", "shared");

fn run(flags: &str) -> Process {
    Process::of(lanebench(&format!("run {flags}")).envs([SECRET]))
}

#[test]
fn a_client_reaches_a_server_on_another_host_and_both_notice_a_cut_link() {
    Network::run(|network| {
        network.far.enter();
        let (server, _) = Process::server(lanebench("serve --listen [::]:5270").envs([SECRET]));
        network.near.enter();
        let mut client = run(&format!("{LONG} --peer 10.0.0.2:5270"));
        client.wait_for_a_row();
        network.set_cut(true);
        client.end().failed(1, &["at block", "rank 1 (target) on", "cut off"]);
        client.assert_kept_its_rows();
        eventually(|| server.children().is_empty() && server.read("stderr").contains("cut off"));

        network.set_cut(false);
        for at in ["10.0.0.2:5270", "[fd00:1::2]:5270"] {
            let row = the_one_row([run(&format!("{SMALL} --peer {at} --notify --json -"))]);
            assert!(row["backend"] == "TCP" && row["links"][0]["bytes"] == row["bytes"], "{row:#}");
        }
    });
}

#[test]
fn every_rank_ends_when_the_link_between_their_hosts_is_cut() {
    Network::run(|network| {
        let flags =
            format!("{LONG} --num_initiator_dev 2 --num_target_dev 2 --rendezvous 10.0.0.1:5270");
        let mut ranks = [0, 1, 2, 3].map(|rank| {
            if rank < 2 { &network.near } else { &network.far }.enter();
            run(&format!("{flags} --rank {rank}"))
        });
        ranks[0].wait_for_a_row();
        network.set_cut(true);
        for (rank, culprit) in ranks.iter_mut().zip(["(target)", "(target)", "rank 0", "rank 0"]) {
            rank.end().failed(1, &[culprit, "cut off"]);
        }
        ranks[0].assert_kept_its_rows();
    });
}

#[test]
fn initiators_whose_clocks_are_a_day_apart_share_one_interval() {
    Network::run(|network| {
        let a_day_ahead = || {
            let mut command = Command::new("unshare");
            command.args(["--time", "--monotonic=86400", "--kill-child", PROGRAM]).envs([SECRET]);
            command
        };
        let works = Ended::of(a_day_ahead().arg("--version")).status == Some(0);
        let Some(()) = prerequisite::require("time namespaces", works.then_some(())) else {
            return;
        };
        let flags =
            format!("{} --rendezvous 10.0.0.1:5270 --json - --rank", shape("manytoone", 2, 1));
        let near = [0, 2].map(|rank| run(&format!("{flags} {rank}")));
        network.far.enter();
        let far = Process::of(a_day_ahead().args(format!("run {flags} 1").split(' ')));
        let row = the_one_row(near.into_iter().chain([far]));
        assert!(row["seconds"].as_f64().unwrap() < 60.0, "{row:#}");
        assert_ne!(row["pairs"][0]["route"], row["pairs"][1]["route"]);
    });
}

#[test]
fn mpirun_starts_the_ranks() {
    let Some(mpirun) = prerequisite::file("/usr/bin/mpirun.openmpi") else { return };
    Network::run(|_| {
        let words = format!(
            "--allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo --mca plm isolated -np 6 \
             {PROGRAM} run {} --rendezvous 127.0.0.1:5270 --json -",
            shape("tp", 4, 2)
        );
        let mut command = Command::new(mpirun);
        let row = the_one_row([Process::of(command.args(words.split(' ')))]);
        assert_eq!(row["pairs"].as_array().unwrap().len(), 4);
    });
}

/// With `--nocapture`, also prints how long each run took.
#[test]
fn control_traffic_grows_in_step_with_the_ranks() {
    let loopback_bytes = || {
        let table = fs::read_to_string("/proc/thread-self/net/dev").unwrap();
        table
            .split_once("lo:")
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<usize>()
            .unwrap()
    };
    Network::run(|_| {
        let per_rank = [8, 16, 32, 64].map(|ranks| {
            let (before, began) = (loopback_bytes(), Instant::now());
            // The data goes through shared memory, so all that loopback carries is control.
            let flags = format!(
                "{} --backend IPC --duration 1us --timeout 1min --rendezvous 127.0.0.1:5270 --json -",
                shape("pairwise", ranks / 2, ranks / 2)
            );
            the_one_row((0..ranks).map(|rank| run(&format!("{flags} --rank {rank}"))));
            let bytes = loopback_bytes() - before;
            println!("{ranks} ranks: {:.2?}, {bytes} bytes", began.elapsed());
            bytes / ranks
        });
        assert!(per_rank[3] < 2 * per_rank[0], "{per_rank:?}");
    });
}
