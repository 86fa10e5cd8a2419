//! NVIDIA GPUs: an emulated driver that runs the real kernel, and hardware where there is some.

use lanebench_test_drivers::{Emulation, Faults, GpuConfig, Installed, PeerFault, prerequisite};
use serde_json::Value;

use crate::support::{Ended, SMALL, VRAM, lanebench, on, on_host};

fn healthy() -> Installed {
    Emulation::new().cuda(GpuConfig::default()).install()
}

#[test]
fn the_self_test_passes_on_the_emulated_driver() {
    let drivers = healthy();
    for only in ["IPC cuda:0", "IPC host to cuda:0"] {
        let mut selftest = lanebench("selftest --timeout 60s --only");
        let report = Ended::of(drivers.apply(selftest.arg(only))).succeeded().stdout;
        assert!(
            report.contains("ipc/cuda-kernel") && report.contains("ipc/cuda-engine"),
            "{report}"
        );
    }
}

#[test]
fn the_self_test_passes_on_a_real_gpu() {
    if on_host("devices --json -").json()["vram_provider"].is_null() {
        return prerequisite::skip("a GPU");
    }
    on_host("selftest").succeeded();
}

#[test]
fn a_scattered_batch_is_one_launch_unless_the_engines_are_asked_for() {
    // The ring has two requests, which the warm-up posts once each.
    let flags = "--layout scattered --batch_size 24 --num_iter 8 --warmup_iter 0 --json -";
    for (choice, route, launches) in
        [("auto", "ipc/cuda-kernel", 10), ("engine", "ipc/cuda-engine", 0)]
    {
        let drivers = healthy();
        let row =
            on(&drivers, &format!("run {SMALL} {VRAM} {flags} --gpu_copy {choice}")).verified_row();
        assert_eq!(
            (&row["route"]["name"], drivers.count("cuLaunchKernel")),
            (&route.into(), launches)
        );
        assert!(row["limit_gb_s"].is_number());
    }
}

#[test]
fn one_block_between_host_and_gpu_goes_to_a_copy_engine() {
    for side in ["initiator", "target"] {
        let row =
            on(&healthy(), &format!("run {SMALL} --{side}_seg_type VRAM --json -")).verified_row();
        assert_eq!(row["route"]["name"], "ipc/cuda-engine");
    }
}

#[test]
fn vmm_memory_is_shared_by_file_descriptor() {
    let drivers = healthy();
    on(&drivers, &format!("run {SMALL} {VRAM} --enable_vmm --target_gpus 1 --json -"))
        .verified_row();
    let counts = ["cuMemCreate", "cuMemImportFromShareableHandle", "cuIpcOpenMemHandle_v2"];
    assert_eq!(counts.map(|call| drivers.count(call)), [2, 1, 0]);
}

#[test]
fn a_row_with_a_corrupt_byte_has_no_bandwidth_and_fails_the_run() {
    let faults = Faults { peer_copies: vec![(0, 1, PeerFault::Corrupt)], ..Faults::default() };
    let drivers = Emulation::new().cuda(GpuConfig::with(faults)).install();
    let ended = on(&drivers, &format!("run {SMALL} {VRAM} --target_gpus 1 --json -"));
    let result = ended.failed(1, &["verification failed", "rank 1 (target)", "offset"]).json();
    let row = &result["rows"][0];
    assert_eq!((&row["verified"], &row["bandwidth_gb_s"]), (&Value::Bool(false), &Value::Null));
    assert_eq!(result["status"], "failed");
}

#[test]
fn a_missing_device_or_too_little_memory_is_explained() {
    on(&healthy(), &format!("run {SMALL} {VRAM} --target_gpus 2"))
        .failed(1, &["there is no cuda:2"]);
    on(&healthy(), &format!("run {VRAM} --total_buffer_size 9T"))
        .failed(1, &["the buffer needs", "cuda:0 has"]);
    let faults = Faults { memory_limit: Some(1 << 20), ..Faults::default() };
    let small = Emulation::new().cuda(GpuConfig::with(faults)).install();
    on(&small, &format!("run {SMALL} {VRAM}")).failed(1, &["cannot allocate", "OUT_OF_MEMORY"]);
}
