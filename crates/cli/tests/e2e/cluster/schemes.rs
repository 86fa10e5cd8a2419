//! Every scheme and mode, with all ranks started by one process.

use lanebench_test_drivers::{Emulation, Faults, GpuConfig, PeerFault};
use serde_json::Value;

use super::shape;
use crate::support::{VRAM, on, on_host};

fn each<'a>(list: &'a Value, field: &'a str) -> impl Iterator<Item = &'a Value> {
    list.as_array().unwrap().iter().map(move |entry| &entry[field])
}

fn bytes_in(list: &Value) -> u64 {
    each(list, "bytes").map(|bytes| bytes.as_u64().unwrap()).sum()
}

#[test]
fn every_shape_reports_the_bytes_that_the_backend_counted_or_is_refused() {
    let counts = [1, 2, 4].into_iter().flat_map(|from| [1, 2, 4].map(|to| (from, to)));
    for (from, to) in counts {
        for (scheme, is_possible) in [
            ("pairwise", from == to),
            ("manytoone", to == 1),
            ("onetomany", from == 1),
            ("tp", true),
        ] {
            for (mode, op) in [("SG", "WRITE"), ("MG", "READ")] {
                let flags = format!(
                    "run {} --mode {mode} --op_type {op} --backend TCP --num_threads 2 \
                     --batch_size 2 --num_iter 9 --json -",
                    shape(scheme, from, to)
                );
                if !is_possible {
                    on_host(&flags).failed(2, &[scheme, &format!("--num_target_dev is {to}")]);
                    continue;
                }
                let (row, pairs) = (on_host(&flags).verified_row(), from.max(to));
                let reported = [
                    row["bytes"].as_u64().unwrap(),
                    bytes_in(&row["pairs"]),
                    bytes_in(&row["links"]),
                ];
                assert_eq!(reported, [pairs as u64 * 9 * 2 * 4096; 3], "{flags}");
                assert_eq!(each(&row["pairs"], "target").count(), pairs, "{flags}");
            }
        }
    }
}

#[test]
fn impossible_counts_and_sizes_are_refused_with_the_numbers() {
    for (flags, expected) in [
        (shape("tp", 2, 3), "one count to divide the other"),
        (shape("tp", 0, 1), "--num_initiator_dev is 0; it must be from 1 to 1024"),
        (shape("tp", 1, 1025), "--num_target_dev is 1025"),
        (shape("manytoone", 65, 1), "is 256 KiB, but pairs 65 x threads 1"),
        (format!("{} {VRAM} --target_gpus 1", shape("pairwise", 2, 2)), "--num_target_dev is 2"),
    ] {
        on_host(&format!("run {flags}")).failed(2, &[expected]);
    }
}

#[test]
fn sixty_four_ranks_finish_and_each_pair_has_its_line() {
    let ended = on_host(&format!("run {} --notify", shape("pairwise", 32, 32))).succeeded();
    assert_eq!(ended.stdout.matches(" pair ").count(), 32, "{}", ended.stdout);
    assert!(ended.stdout.contains("pairwise 32 to 32") && ended.stdout.contains("pair 31 to 31"));
    let is_crowded = std::thread::available_parallelism().unwrap().get() < 64;
    assert_eq!(ended.stderr.contains("warning: 64 spinning threads"), is_crowded, "{ended:?}");
}

#[test]
fn each_pair_of_gpus_has_its_own_route_and_every_sender_is_verified() {
    let flags = format!("run {} {VRAM} --initiator_gpus 1,2 --json -", shape("manytoone", 2, 1));
    let apart =
        GpuConfig { devices: 3, no_peer_access: vec![(2, 0), (0, 2)], ..GpuConfig::default() };
    let faults = Faults { peer_copies: vec![(2, 0, PeerFault::Corrupt)], ..Faults::default() };
    let corrupting = GpuConfig { devices: 3, ..GpuConfig::with(faults) };
    let [apart, corrupting] = [apart, corrupting].map(|gpus| Emulation::new().cuda(gpus).install());
    for mode in ["SG", "MG"] {
        let row = on(&apart, &format!("{flags} --mode {mode}")).verified_row();
        let routes: Vec<_> =
            each(&row["pairs"], "route").map(|name| name.as_str().unwrap()).collect();
        assert_ne!(routes[0], routes[1]);
        assert!(routes.iter().all(|name| row["route"]["name"].as_str().unwrap().contains(name)));
        assert!(row["route"]["staged"] == true && row["limit_gb_s"].is_null(), "{row:#}");

        on(&corrupting, &format!("{flags} --mode {mode}")).failed(1, &["verification failed"]);
    }
}
