//! Several hosts, on links that the kernel shapes however busy the machine is.

use std::fs;

use lanebench_test_drivers::{Cluster, Emulation, GpuConfig, Installed};
use rustix::process::Signal;
use serde_json::Value;

use super::{QUICK, failed, findings, hard_findings, links, name};
use crate::cluster::etcd::Etcd;
use crate::cluster::process::{Process, free_address};
use crate::faults::eventually;
use crate::support::{lanebench, on_host};

const RATE: &str = "20mbit";
const SHAPED: &str = "--block_size 32K --duration 100ms";

/// A process on each host that has `drivers`, which takes its rank from a launcher.
fn start(cluster: &Cluster, drivers: &[&Installed], flags: &str) -> Vec<Process> {
    let start = |(host, drivers): (usize, &&Installed)| {
        let words = format!("check --rendezvous 10.0.0.1:5270 --json r.json --html r.html {flags}");
        let mut command = cluster.command(host, env!("CARGO_BIN_EXE_lanebench"));
        drivers.apply(command.args(words.split_whitespace())).env("LANEBENCH_SECRET", "shared");
        Process::of(command.env("SLURM_PROCID", host.to_string()))
    };
    drivers.iter().enumerate().map(start).collect()
}

/// Rank 0's result and its terminal. All must end with the status that goes with it.
fn end(processes: &mut [Process]) -> (Value, String) {
    let mut ends = Vec::from_iter(processes.iter_mut().map(Process::end));
    let result: Value = serde_json::from_str(&processes[0].read("r.json")).unwrap();
    let status = Some(i32::from(result["passed"] == false));
    assert!(
        result["status"] == "complete" && ends.iter().all(|it| it.status == status),
        "{ends:#?}"
    );
    (result, ends.remove(0).stdout)
}

fn check(cluster: &Cluster, hosts: usize, flags: &str) -> (Value, String) {
    let none = Emulation::new().install();
    end(&mut start(cluster, &vec![&none; hosts], &format!("--hosts {hosts} {flags}")))
}

#[track_caller]
fn assert_blames((result, terminal): &(Value, String), start: &str) {
    assert!(matches!(findings(result)[..], [only] if only.starts_with(start)), "{terminal}");
}

#[test]
fn sound_hosts_pass_and_one_that_sends_slowly_is_named_and_fails_the_comparison() {
    Cluster::run(3, 1, RATE, |cluster| {
        let (sound, terminal) = check(cluster, 3, &format!("{SHAPED} --link_rate {RATE}"));
        assert!(sound["passed"] == true && links(&sound).len() == 6, "{terminal}");
        assert_eq!(sound["all_at_once"].as_array().unwrap().len(), 3);
        assert!(terminal.lines().any(|it| it.split_whitespace().eq(["node0", "node1", "node2"])));

        cluster.shape_sending(2, 0, "5mbit");
        let slow = check(cluster, 3, SHAPED);
        assert_blames(&slow, "node2 sends at ");
        assert_eq!(failed(&slow.0), ["node2/host>node0/host", "node2/host>node1/host"]);
        assert!(slow.1.contains("for each host, among those whose links passed"), "{}", slow.1);
        assert_eq!(links(&slow.0)[5]["measurements"], 3);

        let files = tempfile::tempdir().unwrap();
        for (name, result) in [("old", sound), ("new", slow.0)] {
            fs::write(files.path().join(name), result.to_string()).unwrap();
        }
        let at = files.path().display();
        let compared = on_host(&format!("compare {at}/old {at}/new --max_regression 40%"));
        assert!(compared.failed(1, &["regressed"]).stdout.contains("node2 to node1"));
        let page = on_host(&format!("report {at}/new --html -")).succeeded().stdout;
        assert!(page.contains("node2 sends at ") && page.matches("class=\"faulty\"").count() == 2);
    });
}

#[test]
fn a_slow_cable_and_a_missing_route_are_blamed_on_no_host() {
    Cluster::run(4, 1, RATE, |cluster| {
        cluster.join_by_cable(0, 1, "5mbit");
        cluster.separate(2, 3);
        let (result, terminal) = check(cluster, 4, SHAPED);
        let [broken, slow] = findings(&result)[..] else { panic!("{terminal}") };
        assert_eq!(broken, "The link between node2 and node3 delivers nothing");
        assert!(slow.starts_with("The link between node0 and node1 runs at "), "{terminal}");
        assert_eq!(failed(&result).len(), 4);
        let evidence = result["findings"][0]["evidence"].as_str().unwrap();
        assert!(evidence.contains("cannot connect to node"), "{evidence}");
    });
}

#[test]
fn links_that_are_all_alike_are_held_against_their_rate() {
    Cluster::run(2, 1, RATE, |cluster| {
        let ended = check(cluster, 2, &format!("{SHAPED} --link_rate 100Mbit"));
        assert_blames(&ended, "The link between node0 and node1 runs at ");
        assert!(findings(&ended.0)[0].ends_with("of the link's rate"), "{}", ended.1);
    });
}

#[test]
fn one_slow_nic_of_two_is_named() {
    Cluster::run(3, 2, "80mbit", |cluster| {
        cluster.shape_receiving(1, 1, "16mbit");
        let flags = "--block_size 512K --duration 100ms --device_list link0,link1";
        assert_blames(&check(cluster, 3, flags), "The NIC link1 of node1 receives at ");
    });
}

#[test]
fn gpus_meet_across_hosts_and_a_host_with_fewer_is_named() {
    Cluster::run(3, 1, "1gbit", |cluster| {
        let with = |devices| {
            Emulation::new().cuda(GpuConfig { devices, ..GpuConfig::default() }).install()
        };
        let (two, one) = (with(2), with(1));
        let (result, terminal) =
            end(&mut start(cluster, &[&two, &two, &one], &format!("--hosts 3 {QUICK}")));
        assert_eq!(
            hard_findings(&result),
            ["node2 has 1 of the 2 GPUs that others have"],
            "{terminal}"
        );
        let verified =
            Vec::from_iter(links(&result).iter().filter(|it| it["verified"] == true).map(name));
        for link in
            ["node0/cuda:1>node1/cuda:1", "node2/cuda:0>node1/cuda:1", "node1/cuda:1>node1/cuda:0"]
        {
            assert!(verified.contains(&link.into()), "{verified:?}");
        }
        assert_eq!(verified.len(), (6 + 6 + 2) + 6 + 2 * 6);
    });
}

#[test]
fn hosts_that_never_arrive_die_or_freeze_are_findings_and_the_rest_are_measured() {
    Cluster::run(4, 1, RATE, |cluster| {
        let none = Emulation::new().install();
        let flags = format!("--hosts 5 {SHAPED} --join_timeout 6s --timeout 3s");
        let mut all = start(cluster, &[&none; 4], &flags);
        // Rank 0 has a rank of its own only once the trials have begun.
        eventually(|| !all[0].read("r.json").is_empty() && !all[0].children().is_empty());
        all[2].signal(Signal::KILL);
        all[3].signal(Signal::STOP);
        let (result, terminal) = end(&mut all[..2]);
        let expected = ["Rank 4 never arrived", "node2 dropped out", "node3 dropped out"];
        assert_eq!(findings(&result), expected, "{terminal}");
        let between = links(&result)
            .iter()
            .filter(|it| ["from", "to"].iter().all(|end| it[end]["rank"].as_u64() < Some(2)));
        assert_eq!(between.filter(|link| link["passed"] == true).count(), 2, "{terminal}");
    });
}

#[test]
fn hosts_meet_at_a_name_that_is_loopback_on_the_first_and_a_second_process_there_is_left_out() {
    Cluster::run(2, 1, RATE, |cluster| {
        let none = Emulation::new().install();
        let start = |(rank, (host, address)): (usize, (usize, &str))| {
            let script = format!(
                "echo {address} node0 >hosts && mount --bind hosts /etc/hosts && exec \"$0\" check \
                 --hosts 4 --rank {rank} --rendezvous node0:5270 --join_timeout 5s {SHAPED} --json r.json"
            );
            let mut command = cluster.command(host, "unshare");
            command.args(["--mount", "sh", "-c", &script, env!("CARGO_BIN_EXE_lanebench")]);
            Process::of(none.apply(&mut command).env("LANEBENCH_SECRET", "shared"))
        };
        let hosts = [(0, "127.0.1.1"), (0, "127.0.1.1"), (1, "10.0.0.1")];
        let (result, terminal) = end(&mut Vec::from_iter(hosts.into_iter().enumerate().map(start)));
        let expected =
            ["Rank 3 never arrived", "node0 has a process too many, so a host is missing"];
        assert_eq!(findings(&result), expected, "{terminal}");
        assert!(terminal.contains("did not arrive at node0:5270"), "{terminal}");
        assert_eq!((links(&result).len(), failed(&result)), (2, vec![]), "{terminal}");
    });
}

#[test]
fn processes_of_one_host_say_so_and_tell_each_other_of_an_interruption() {
    let none = Emulation::new().install();
    let start = |flags: &str| {
        let words =
            format!("check --hosts 2 --rendezvous {} --json r.json {flags}", free_address());
        [0, 1]
            .map(|rank| Process::of(none.apply(&mut lanebench(&format!("{words} --rank {rank}")))))
    };
    let (_, terminal) = end(&mut start(QUICK));
    assert!(terminal.contains("All processes are on one host"), "{terminal}");

    let [mut first, mut second] = start("--block_size 4K --duration 1min");
    eventually(|| first.has_thread("trial"));
    first.signal(Signal::INT);
    assert!(first.end().failed(130, &["interrupted"]).stdout.contains("UNFINISHED"));
    second.end().failed(1, &["rank 0 on ", "was interrupted"]);
}

#[test]
fn hosts_meet_through_etcd_and_one_that_cannot_begin_says_why() {
    let Some(etcd) = Etcd::start() else { return };
    let none = Emulation::new().install();
    let start = |flags: &str| {
        let words =
            format!("check --hosts 4 {QUICK} --etcd_endpoints {} --json r.json {flags}", etcd.at);
        Process::of(none.apply(&mut lanebench(&words)))
    };
    let first = start("");
    eventually(|| !first.read("r.json").is_empty());
    let mut all = [first, start(""), start("--gpus cuda:9"), start("--hosts 5")];
    let (result, terminal) = end(&mut all[..2]);
    assert_eq!(links(&result).iter().filter(|link| link["verified"] == true).count(), 2);
    let evidence = result["findings"].to_string();
    for words in ["cannot begin: --gpus names cuda:9", "--hosts is 5 there and 4 on rank 0"] {
        assert!(evidence.contains(words), "{terminal}");
    }
}
