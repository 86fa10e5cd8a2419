//! `--backend LIBFABRIC`, with the oldest and the newest real library.

use std::process::Command;

use lanebench_engine::Topology;
use lanebench_test_drivers::libfabric::packaged;
use lanebench_test_drivers::{Emulation, GpuConfig, Network, prerequisite};

use crate::support::{Ended, SMALL, VRAM, on};

/// Each version with each provider, and the name of the route.
fn emulations() -> impl Iterator<Item = (Emulation, String)> {
    packaged().into_iter().flat_map(|directory| {
        ["shm", "tcp"].map(|name| {
            (Emulation::new().real_libfabric(&directory, name), format!("libfabric/{name}"))
        })
    })
}

#[test]
fn passes_the_self_test() {
    for (emulation, route) in emulations() {
        let report = on(&emulation.install(), "selftest --only LIBFABRIC").succeeded().stdout;
        assert!(report.contains("ok     LIBFABRIC host to host"), "{report}");
        assert!(report.contains(&route), "{report}");
    }
}

#[test]
fn shared_memory_is_not_taken_for_the_link() {
    // In a namespace of its own, no other test's bytes are counted.
    Network::run(|_| {
        for (emulation, route) in emulations() {
            let run = format!("run --backend LIBFABRIC {SMALL} --link_rate 8Tbit --json -");
            let row = on(&emulation.install(), &run).verified_row();
            let can_tell = Topology::system().rdma_ports().is_empty();
            assert_eq!(
                row["bypassed_network"] == true,
                can_tell && route.ends_with("shm"),
                "{row:#}"
            );
        }
    });
}

#[test]
fn threads_pipeline_scattered_batches_with_notifications() {
    let shape = "--block_size 512 --batch_size 9 --layout scattered --total_buffer_size 1M";
    let load = "--num_threads 2 --pipeline_depth 32 --num_iter 1000 --notify";
    for (emulation, route) in emulations() {
        let run = format!("run --backend libfabric {shape} {load} --json -");
        assert_eq!(on(&emulation.install(), &run).verified_row()["route"]["name"], route);
    }
}

#[test]
fn flags_choose_the_provider_and_the_nic() {
    for directory in packaged() {
        let library = Emulation::new().real_libfabric(&directory, "shm,tcp").install();
        let run = |flags: &str| {
            on(&library, &format!("run --backend LIBFABRIC {SMALL} --json - {flags}"))
        };
        for (flags, route) in [
            ("--libfabric_provider shm", "libfabric/shm"),
            ("--libfabric_provider tcp", "libfabric/tcp"),
            ("--device_list lo", "libfabric/tcp"),
        ] {
            assert_eq!(run(flags).verified_row()["route"]["name"], route, "{flags}");
        }
        run("--libfabric_provider pigeon").failed(1, &["has no provider pigeon"]);
        run("--device_list absent0").failed(1, &["on absent0", "tcp on lo"]);
    }
}

#[test]
fn device_memory_that_cannot_be_registered_is_staged_or_refused_with_the_reason() {
    for (emulation, route) in emulations() {
        let drivers = emulation.cuda(GpuConfig::default()).install();
        let why = if route.ends_with("shm") { "built with --with-cuda" } else { "(FI_HMEM)" };
        let run = format!("run --backend LIBFABRIC {VRAM} {SMALL} --json -");
        let route = &on(&drivers, &run).verified_row()["route"];
        assert!(route["staged"] == true && route["reason"].as_str().unwrap().contains(why));
        on(&drivers, &format!("{run} --staging never")).failed(1, &[why]);
    }
}

/// `lanebench`, in a guest that has two Soft-RoCE devices.
fn over_soft_roce(arguments: &str) -> Option<String> {
    let Some(kernel) = std::env::var_os("LANEBENCH_TEST_GUEST_KERNEL") else {
        prerequisite::skip("a kernel for QEMU in LANEBENCH_TEST_GUEST_KERNEL");
        return None;
    };
    let mut guest = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/soft-roce"));
    // By default the provider asks for a longer queue than Soft-RoCE has.
    guest.arg(kernel).args(["env", "FI_PROVIDER=verbs", "FI_UNIVERSE_SIZE=4"]);
    guest.arg(env!("CARGO_BIN_EXE_lanebench")).args(arguments.split_whitespace());
    Some(Ended::of(guest.args(["--timeout", "60s"])).succeeded().stdout)
}

#[test]
fn verbs_passes_the_self_test_over_soft_roce() {
    let Some(report) = over_soft_roce("selftest --only LIBFABRIC") else { return };
    assert!(report.contains("libfabric/verbs"), "{report}");
}

#[test]
fn two_lanes_share_two_soft_roce_devices() {
    let run = "run --backend LIBFABRIC --device_list rxe0,rxe1 --block_size 1M --num_iter 4 \
               --total_buffer_size 4M --num_threads 2 --notify";
    let Some(table) = over_soft_roce(run) else { return };
    for nic in ["rxe0", "rxe1"] {
        assert!(table.contains(&format!("MiB between {nic} and {nic}")), "{table}");
    }
}
