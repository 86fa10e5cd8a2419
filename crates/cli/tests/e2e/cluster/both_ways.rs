//! Ranks that both post and receive: `--bidirectional` and `--scheme alltoall`.

use lanebench_test_drivers::libfabric::packaged;
use lanebench_test_drivers::{Cluster, Emulation, Faults, GpuConfig, PeerFault, prerequisite};
use serde_json::{Value, json};

use super::process::{Process, free_address, the_one_row};
use super::shape;
use crate::support::{SMALL, VRAM, lanebench, on, on_host};

/// Each way to move bytes, with its flags.
pub(super) fn stacks() -> Vec<(Emulation, String)> {
    let notifying = |flags: &str| format!("{flags} --notify");
    let mut all = Vec::from_iter(
        ["--backend IPC", "--backend TCP"].map(|flags| (Emulation::new(), notifying(flags))),
    );
    let ucx = Emulation::each_ucx().last().map(|ucx| ucx.env("UCX_TLS", "tcp"));
    all.extend(ucx.map(|ucx| (ucx, notifying("--backend UCX"))));
    let libfabric = packaged().pop().map(|it| Emulation::new().real_libfabric(&it, "tcp"));
    all.extend(libfabric.map(|libfabric| (libfabric, notifying("--backend LIBFABRIC"))));
    for flags in ["--worker_type nixl".into(), notifying("--worker_type nixl")] {
        all.extend(prerequisite::file("nixl").map(|wheel| {
            let nixl = Emulation::new().env("PYTHONPATH", wheel).env("UCX_NET_DEVICES", "lo");
            (nixl.env("UCX_MODULES", "^efa").env("UCX_TLS", "tcp"), flags)
        }));
    }
    let gpus = Emulation::new().cuda(GpuConfig { devices: 4, ..GpuConfig::default() });
    all.push((gpus.nvshmem(), format!("--worker_type nvshmem {VRAM}")));
    all
}

pub(super) fn ends(row: &Value) -> Vec<[u64; 2]> {
    let ends = |pair: &Value| ["initiator", "target"].map(|end| pair[end].as_u64().unwrap());
    row["pairs"].as_array().unwrap().iter().map(ends).collect()
}

#[test]
fn every_stack_goes_both_ways_and_the_row_is_the_sum() {
    for (stack, flags) in stacks() {
        let words = format!("run {SMALL} --bidirectional --num_iter 7 --json - {flags}");
        let row = on(&stack.install(), &words).verified_row();
        let bytes = [&row["forward"], &row["reverse"], &row].map(|it| &it["bytes"]);
        assert_eq!(json!(bytes), json!([7 * 4096, 7 * 4096, 14 * 4096]), "{flags}");
        let [forward, reverse, sum] = [&row["forward"], &row["reverse"], &row]
            .map(|it| it["bandwidth_gb_s"].as_f64().unwrap());
        assert!(((forward + reverse) / sum - 1.0).abs() < 1e-9, "{row:#}");
    }
}

#[test]
fn wrong_bytes_on_the_way_back_are_found() {
    let faults = Faults { peer_copies: vec![(1, 0, PeerFault::Corrupt)], ..Faults::default() };
    let drivers = Emulation::new().cuda(GpuConfig::with(faults)).install();
    let one_way = format!("run {SMALL} {VRAM} --target_gpus 1");
    on(&drivers, &one_way).succeeded();
    on(&drivers, &format!("{one_way} --bidirectional")).failed(1, &["rank 0", "wrong data"]);
}

#[test]
fn a_server_posts_too_and_each_direction_has_its_hosts_and_latency() {
    let (_server, at) = Process::server(&mut lanebench("serve --listen 127.0.0.1:0"));
    let ended = on_host(&format!("run {SMALL} --peer {at} --bidirectional --json -"));
    let host = ended.json()["environment"]["host_name"].clone();
    let line = format!("on {}, p50 ", host.as_str().unwrap());
    assert_eq!(ended.stderr.matches(&line).count(), 2, "{}", ended.stderr);
    let row = ended.verified_row();
    for (pair, reversed) in [(&row["pairs"][0], false), (&row["pairs"][1], true)] {
        assert!(pair["reversed"] == reversed && pair["latency_us"]["p50"].is_number(), "{pair:#}");
        assert_eq!([&pair["initiator_host"], &pair["target_host"]], [&host; 2]);
    }
}

#[test]
fn in_alltoall_each_rank_posts_to_every_other_however_they_meet() {
    let flags = format!("{} --num_iter 3 --notify --json -", shape("alltoall", 2, 1));
    let at = free_address();
    let apart =
        (0..3).map(|rank| Process::run(&format!("{flags} --rendezvous {at} --rank {rank}")));
    for row in [on_host(&format!("run {flags}")).verified_row(), the_one_row(apart)] {
        assert_eq!(ends(&row), [[0, 1], [0, 2], [1, 0], [1, 2], [2, 0], [2, 1]]);
        assert_eq!(row["bytes"], 6 * 3 * 4096);
    }
    for (flag, words) in [("--mode MG", "drop --mode"), ("--bidirectional", "both ways already")] {
        on_host(&format!("run {flags} {flag}")).failed(2, &[words]);
    }
}

#[test]
fn the_report_of_alltoall_does_not_grow_with_the_pairs_of_hosts() {
    Cluster::run(9, 1, "1gbit", |cluster| {
        let flags = format!(
            "run {} --num_iter 1 --rendezvous 10.0.0.1:5270 --json -",
            shape("alltoall", 5, 4)
        );
        let start = |host: usize| {
            let mut command = cluster.command(host, env!("CARGO_BIN_EXE_lanebench"));
            command.args(flags.split_whitespace()).env("RANK", host.to_string());
            Process::of(command.env("LANEBENCH_SECRET", "shared"))
        };
        let mut ranks = Vec::from_iter((0..9).map(start));
        let ended = ranks[0].end().succeeded();
        assert!(ended.stderr.lines().count() < 40, "{}", ended.stderr);
        let row = ended.verified_row();
        assert_eq!([&row["pairs"], &row["links"]].map(|it| it.as_array().unwrap().len()), [72; 2]);
        assert_eq!(row["route"]["reason"].as_str().unwrap().matches("not IPC").count(), 1);
    });
}

#[test]
fn the_ranks_of_alltoall_take_the_gpus_of_their_host_in_turn() {
    let drivers = Emulation::new().cuda(GpuConfig { devices: 3, ..GpuConfig::default() }).install();
    let ended = on(&drivers, &format!("run {} {VRAM} --json -", shape("alltoall", 2, 2)));
    assert_eq!(ended.json()["environment"]["devices"].as_array().unwrap().len(), 3);
    assert_eq!(ends(&ended.verified_row()).len(), 12);
}
