//! `--worker_type nvshmem`, over an emulated library.

use lanebench_test_drivers::{Emulation, Faults, GpuConfig, Installed, NeuronConfig, PeerFault};

use crate::support::{Ended, SMALL, VRAM, lanebench, on};

fn machine(faults: Faults) -> Emulation {
    Emulation::new().cuda(GpuConfig::with(faults))
}

fn run(drivers: &Installed, flags: &str) -> Ended {
    let mut command =
        lanebench(&format!("run --worker_type nvshmem {VRAM} {SMALL} --json - {flags}"));
    for name in ["VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH"] {
        command.env_remove(name);
    }
    Ended::of(drivers.apply(&mut command))
}

#[test]
fn it_passes_the_conformance_suite() {
    let drivers = machine(Faults::default()).nvshmem().install();
    let report = on(&drivers, "selftest --worker_type nvshmem --timeout 60s").succeeded().stdout;
    assert!(
        report.contains("3 of 3 paths passed") && report.contains("nvshmem-mapped"),
        "{report}"
    );
}

#[test]
fn each_block_is_one_call_and_each_request_is_waited_for() {
    for (op, function) in [("WRITE", "putmem"), ("READ", "getmem")] {
        let drivers = machine(Faults::default()).nvshmem().install();
        let counts = "--warmup_iter 0 --num_iter 10 --addresses fixed --pipeline_depth 2";
        let row = run(&drivers, &format!("--op_type {op} --batch_size 8 {counts}")).verified_row();
        assert!(row["worker"] == "nvshmem" && row["limit_gb_s"].is_number(), "{row}");
        // The warm-up posts each of the two requests once.
        assert_eq!(drivers.count(&format!("nvshmemx_{function}_nbi_on_stream")), 12 * 8);
        assert_eq!(drivers.count("nvshmemx_quiet_on_stream"), 12);
    }
}

#[test]
fn it_takes_cuda_where_another_provider_would_come_first() {
    let drivers = machine(Faults::default()).neuron(NeuronConfig::default()).nvshmem().install();
    let result = run(&drivers, "").succeeded().json();
    assert_eq!(result["environment"]["devices"][0]["id"], "cuda:0");
}

#[test]
fn wrong_bytes_fail_the_row() {
    let faults = Faults { peer_copies: vec![(0, 1, PeerFault::Corrupt)], ..Faults::default() };
    run(&machine(faults).nvshmem().install(), "--target_gpus 1").failed(1, &["wrong data"]);
}

#[test]
fn a_missing_library_or_too_little_memory_gets_the_remedy() {
    run(&machine(Faults::default()).install(), "")
        .failed(1, &["NVSHMEM was not found", "pip install"]);
    let faults = Faults { memory_limit: Some(4096), ..Faults::default() };
    run(&machine(faults).nvshmem().install(), "")
        .failed(1, &["NVSHMEM cannot allocate", "--total_buffer_size"]);
}
