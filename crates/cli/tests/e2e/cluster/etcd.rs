//! Ranks that meet through a real etcd.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use lanebench_test_drivers::prerequisite;
use rustix::process::Signal;

use super::process::{Process, free_address, the_one_row};
use super::shape;
use crate::faults::eventually;
use crate::support::{Ended, SMALL, on_host};

pub(crate) struct Etcd {
    process: Process,
    pub(crate) at: SocketAddr,
    control: PathBuf,
}

impl Etcd {
    pub(crate) fn start() -> Option<Self> {
        let at = free_address();
        Self::listening(&format!("http://{at}"), at)
    }

    /// `at` is where it is reached among `clients`.
    pub(super) fn listening(clients: &str, at: SocketAddr) -> Option<Self> {
        let program = prerequisite::file("etcd/bin/etcd")?;
        let peers = format!("http://{}", free_address());
        let flags = format!(
            "--listen-client-urls {clients} --advertise-client-urls {clients} --listen-peer-urls \
             {peers} --initial-advertise-peer-urls {peers} --initial-cluster default={peers}"
        );
        let process = Process::of(Command::new(&program).args(flags.split(' ')));
        let etcd = Self { process, at, control: program.with_file_name("etcdctl") };
        eventually(|| etcd.ask("endpoint health").status == Some(0));
        Some(etcd)
    }

    fn ask(&self, words: &str) -> Ended {
        Ended::of(
            Command::new(&self.control)
                .arg(format!("--endpoints={}", self.at))
                .args(words.split(' ')),
        )
    }

    pub(super) fn keys(&self) -> String {
        self.ask("get lanebench --prefix --keys-only").succeeded().stdout.trim().into()
    }

    fn rank(&self, flags: &str) -> Process {
        Process::run(&format!("--etcd_endpoints {} --json - {flags}", self.at))
    }
}

#[test]
fn groups_meet_side_by_side_however_the_endpoint_is_spelled_and_leave_nothing() {
    let Some(etcd) = Etcd::start() else { return };
    let (at, closed) = (etcd.at, free_address());
    let spellings = [
        format!("{at}"),
        format!("http://{at}"),
        format!("http://{at}/"),
        format!("{closed},{at}"),
    ];
    let groups =
        [("a", "pairwise", 2, 2), ("b", "manytoone", 3, 1)].map(|(group, scheme, from, to)| {
            let flags = format!("{} --benchmark_group {group}", shape(scheme, from, to));
            (
                from,
                spellings
                    .each_ref()
                    .map(|urls| etcd.rank(&format!("{flags} --etcd_endpoints {urls}"))),
            )
        });
    for (pairs, ranks) in groups {
        assert_eq!(the_one_row(ranks)["pairs"].as_array().unwrap().len(), pairs);
    }
    assert_eq!(etcd.keys(), "");
    assert!(etcd.ask("lease list").stdout.starts_with("found 0 leases"));
}

#[test]
fn a_run_that_was_interrupted_killed_or_frozen_does_not_spoil_the_next() {
    let Some(etcd) = Etcd::start() else { return };
    for signal in [Signal::INT, Signal::KILL, Signal::STOP] {
        let mut first = etcd.rank(SMALL);
        eventually(|| etcd.keys() == "lanebench/default");
        first.signal(signal);
        if signal == Signal::INT {
            first.end().failed(130, &[]);
            assert_eq!(etcd.keys(), "");
        }
        the_one_row([(); 2].map(|()| etcd.rank(&format!("{SMALL} --timeout 2s"))));
    }
    for mut rank in ["READ", "WRITE"].map(|op| etcd.rank(&format!("{SMALL} --op_type {op}"))) {
        rank.end().failed(1, &["--op_type is", "READ", "WRITE"]);
    }
    assert_eq!(etcd.keys(), "");
}

#[test]
fn ranks_meet_after_a_long_pause_of_etcd_or_of_the_first_even_if_the_second_comes_during_it() {
    let (Some(paused), Some(steady)) = (Etcd::start(), Etcd::start()) else { return };
    let flags = format!("{SMALL} --timeout 1min --join_timeout 5s");
    let first = [&paused, &steady].map(|etcd| etcd.rank(&flags));
    eventually(|| !paused.keys().is_empty() && !steady.keys().is_empty());
    let pausing = [&paused.process, &first[0], &first[1]];
    pausing.iter().for_each(|it| it.signal(Signal::STOP));
    std::thread::sleep(Duration::from_secs(7));
    let during = steady.rank(&flags);
    std::thread::sleep(Duration::from_millis(300));
    pausing.iter().for_each(|it| it.signal(Signal::CONT));
    for pair in first.into_iter().zip([paused.rank(&flags), during]) {
        the_one_row(<[_; 2]>::from(pair));
    }
}

#[test]
fn a_key_that_is_lost_is_published_again_and_a_rank_0_that_was_replaced_says_so() {
    let Some(etcd) = Etcd::start() else { return };
    let flags = format!("{SMALL} --timeout 2s");
    let mut first = etcd.rank(&flags);
    eventually(|| !etcd.keys().is_empty());
    let leases = etcd.ask("lease list").stdout;
    etcd.ask(&format!("lease revoke {}", leases.lines().last().unwrap())).succeeded();
    eventually(|| !etcd.keys().is_empty());

    first.signal(Signal::STOP);
    etcd.ask("del lanebench/default").succeeded();
    let second = etcd.rank(&flags);
    eventually(|| !etcd.keys().is_empty());
    first.signal(Signal::CONT);
    first.end().failed(1, &["another process has become rank 0"]);
    the_one_row([second, etcd.rank(&flags)]);
}

#[test]
fn a_rank_whose_own_flags_are_invalid_tells_the_other_whichever_comes_first() {
    let Some(etcd) = Etcd::start() else { return };
    let (valid, invalid) = (("", 1), ("--num_threads 0", 2));
    for order in [[valid, invalid], [invalid, valid]] {
        let start = |own| etcd.rank(&format!("{SMALL} --timeout 1min {own}"));
        let mut first = start(order[0].0);
        eventually(|| !etcd.keys().is_empty());
        start(order[1].0).end().failed(order[1].1, &["--num_threads is 0"]);
        first.end().failed(order[0].1, &["--num_threads is 0"]);
        assert_eq!(etcd.keys(), "");
    }
}

#[test]
fn a_closed_port_is_named() {
    let [first, second] = [(); 2].map(|()| free_address().to_string());
    on_host(&format!("run --etcd_endpoints http://{first}/,{second}"))
        .failed(1, &["cannot reach etcd", &first, &second, "refused"]);
}

#[test]
fn the_ranks_of_a_list_meet_again_and_all_share_the_verdict_on_the_budget() {
    let Some(etcd) = Etcd::start() else { return };
    let flags =
        format!("{} --backend IPC,TCP --min_bandwidth 9000 --json -", shape("manytoone", 2, 1));
    for way in [format!("--etcd_endpoints {}", etcd.at), format!("--rendezvous {}", free_address())]
    {
        let ranks = [(); 3].map(|()| Process::run(&format!("{flags} {way}")));
        let ends = ranks.map(|mut rank| rank.end().failed(1, &["over budget in 2 of 2 rows"]));
        let reports = Vec::from_iter(ends.iter().filter(|ended| !ended.stdout.is_empty()));
        let [report] = reports.try_into().unwrap();
        let rows = &report.json()["rows"];
        assert!(rows[0]["backend"] == "IPC" && rows[1]["backend"] == "TCP", "{rows:#}");
    }
}
