//! `run --traffic`

use std::fs;

use lanebench_test_drivers::{Emulation, Faults, GpuConfig, Network, PeerFault};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::both_ways::{ends, stacks};
use super::process::{Process, free_address, the_one_row};
use crate::support::{VRAM, lanebench, on, on_host};

/// Returns the flags that replay the first of these files.
fn saved(files: &[(&str, &str)]) -> (TempDir, String) {
    let directory = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| fs::write(directory.path().join(name), text).unwrap());
    let flags = format!("--traffic {} --json -", directory.path().join(files[0].0).display());
    (directory, flags)
}

fn of_pairs(row: &Value, field: &str) -> Value {
    row["pairs"].as_array().unwrap().iter().map(|pair| pair[field].clone()).collect()
}

#[test]
fn every_stack_moves_each_cell_once_a_pass() {
    let matrix = "\u{feff}0,3K,0,0\r\n\r\n1001,0,8K,0\r\n0,0,5,0\r\n0,0,0,0\r\n";
    let (_files, traffic) = saved(&[("m.csv", matrix)]);
    for (stack, flags) in stacks() {
        let flags = flags.replace("--notify", "");
        let row =
            on(&stack.install(), &format!("run {traffic} --num_iter 3 {flags}")).verified_row();
        assert_eq!(ends(&row), [[0, 1], [1, 0], [1, 2], [2, 2]], "{flags}");
        assert_eq!(of_pairs(&row, "bytes"), json!([3 * 3072, 3003, 3 * 8192, 15]), "{flags}");
    }
}

#[test]
fn a_sequence_has_a_row_for_each_pattern_and_the_command_line_wins_over_its_keys() {
    let yaml = "iters: 2\ntraffic_patterns:\n\
        - {matrix_file: a, shards: 3, mem_type: cuda, xfer_op: read, metadata: {isl: 7}}\n\
        - {matrix_file: b, sleep_before_launch_sec: 0.01, colour: red}\n\
        - {matrix_file: a, decode_compute_sec: 0.01}\n";
    let (files, traffic) = saved(&[("s.yaml", yaml), ("a", "0 1000\n0 0"), ("b", "0 4K\n2K 0")]);
    let drivers = Emulation::new().cuda(GpuConfig::default()).install();
    let page = files.path().join("page.html");
    let ended = on(&drivers, &format!("run {traffic} --html {}", page.display()));
    for words in
        ["\"colour\" in --traffic has no effect", "Under load", "Slowest pair: rank 0 to 1"]
    {
        assert!(ended.stderr.contains(words), "{}", ended.stderr);
    }
    assert!(fs::read_to_string(page).unwrap().contains("pattern 2 b"));
    assert_eq!(ended.json()["settings"]["target_seg_type"], "VRAM");
    let facts = |row: &Value| json!([row["pattern"], row["op"], row["bytes"], row["batch_size"]]);
    let rows = ended.verified_rows();
    let expected =
        json!([["1 a", "READ", 2000, 3], ["2 b", "READ", 12288, 1], ["3 a", "READ", 2000, 1]]);
    assert_eq!(Value::from_iter(rows.iter().map(facts)), expected);

    let own = "--initiator_seg_type DRAM --target_seg_type DRAM --op_type WRITE --num_iter 1";
    let rows = on_host(&format!("run {traffic} {own}")).verified_rows();
    assert_eq!(facts(&rows[1]), json!(["2 b", "WRITE", 6144, 1]));
}

#[test]
fn what_kvbenchs_generator_writes_is_replayed_and_what_is_left_out_is_said() {
    let yaml = "traffic_patterns:\n- tp_file: tp_0.tp\n  sleep_before_launch_sec: 1.2e-05\n  \
        metadata: {isl: 7}\niters: 2\nisolation_iters: 5\n";
    let pattern = "[rdma]\n0 1.25K\n512B 0\n\n[read]\n3M 0\n\n[write]\n1M 0\n";
    let (_files, traffic) = saved(&[("metadata.yaml", yaml), ("tp_0.tp", pattern)]);
    let ended = on_host(&format!("run {traffic}"));
    for words in ["names no mem_type", "[read] and [write] sections", "\"isolation_iters\""] {
        assert!(ended.stderr.contains(words), "{}", ended.stderr);
    }
    assert_eq!(of_pairs(&ended.verified_row(), "bytes"), json!([2 * 1280, 2 * 512]));
}

#[test]
fn patterns_with_other_senders_share_a_link_and_those_of_one_sender_take_turns() {
    Network::run(|network| {
        let secret = [("LANEBENCH_SECRET", "shared")];
        network.far.enter();
        let _server = Process::server(lanebench("serve --listen 10.0.0.2:5270").envs(secret));
        network.shape(0, "40mbit");
        let slowdown = |second: &str| {
            let yaml = "traffic_patterns: [{matrix_file: a}, {matrix_file: b}]";
            let (_files, traffic) =
                saved(&[("s", yaml), ("a", "0 0 2M\n0 0 0\n0 0 0"), ("b", second)]);
            let words = format!("run {traffic} --peer 10.0.0.2:5270 --num_iter 1");
            let rows = Process::of(lanebench(&words).envs(secret)).end().verified_rows();
            let longest =
                |field: &str| rows.iter().map(|it| it[field].as_f64().unwrap()).fold(0.0, f64::max);
            longest("seconds") / longest("alone_seconds")
        };
        let [shared, in_turn] = ["0 0 0\n0 0 2M\n0 0 0", "0 0 2M\n0 0 0\n0 0 0"].map(slowdown);
        assert!(shared > 1.3 * in_turn, "{shared} {in_turn}");
    });
}

#[test]
fn a_launcher_starts_a_rank_for_each_of_64_lines() {
    let line =
        |from: usize| (0..64).map(move |to| if to == (from + 1) % 64 { "1K " } else { "0 " });
    let matrix: String = (0..64).flat_map(|from| line(from).chain(["\n"])).collect();
    let ((_files, traffic), at) = (saved(&[("ring", &matrix)]), free_address());
    let flags = format!("{traffic} --num_iter 2 --timeout 60s --rendezvous {at}");
    let row = the_one_row((0..64).map(|rank| Process::run(&format!("{flags} --rank {rank}"))));
    assert_eq!(ends(&row), Vec::from_iter((0..64).map(|from| [from, (from + 1) % 64])));
    on_host(&format!("run {flags} --rank 64 --join_timeout 1ms"))
        .failed(2, &["--traffic has 64 ranks"]);
}

#[test]
fn wrong_bytes_fail_the_pattern_that_has_them() {
    let faults = Faults { peer_copies: vec![(1, 0, PeerFault::Corrupt)], ..Faults::default() };
    let drivers = Emulation::new().cuda(GpuConfig::with(faults)).install();
    let yaml = "traffic_patterns: [{matrix_file: a}, {matrix_file: b}]";
    let (_files, traffic) = saved(&[("s", yaml), ("a", "0 1K\n0 0"), ("b", "0 0\n1K 0")]);
    let ended = on(&drivers, &format!("run {traffic} {VRAM} --num_iter 1"));
    let rows = &ended.failed(1, &["verification failed at pattern 2 b"]).json()["rows"];
    assert_eq!([&rows[0]["verified"], &rows[1]["verified"]], [true, false]);
}

#[test]
fn a_file_that_cannot_be_replayed_is_refused_with_the_place() {
    let of_two =
        |more| format!("traffic_patterns: [{{matrix_file: a, xfer_op: READ}}, {{{more}}}]");
    for (text, flags, words) in [
        ("0 1\n\n1\n".into(), "", "line 3 has 1 cells"),
        ("0 1\n1 0".into(), "--block_size 4K", "--block_size conflicts with --traffic"),
        ("0 9T\n1 0".into(), "", "lower the sizes in --traffic"),
        ("0 1\n1 0".into(), "--backend POSIX", "goes to memory"),
        (of_two("matrix_file: absent"), "", "in pattern 2"),
        (of_two("matrix_file: wide"), "", "it has 3 ranks, but the first has 2"),
        (of_two("matrix_file: a, xfer_op: WRITE"), "", "pattern 2 has another xfer_op"),
        (of_two("matrix_file: a, decode_compute_sec: -1"), "", "sleeps for -1 s"),
        (of_two("shards: 2"), "", "matrix_file"),
        ("iters: 3".into(), "", "either a traffic_pattern or"),
    ] {
        let (_files, traffic) =
            saved(&[("s", &text), ("a", "0 1\n1 0"), ("wide", "0 1 1\n0 0 0\n0 0 0")]);
        on_host(&format!("run {traffic} {flags}")).failed(2, &[words]);
    }
    let (files, traffic) = saved(&[("s", "traffic_pattern: {matrix_file: a}"), ("a", "0 1\n1 0")]);
    on_host(&format!("run {traffic} --csv {}/a", files.path().display()))
        .failed(2, &["is an input"]);
}
