//! Buffers of many allocations, the caller's own memory, and a cap on compute units.

use lanebench_test_drivers::{Emulation, Faults, GpuConfig, Installed, PeerFault};

use crate::support::{SMALL, VRAM, on, on_host};

const SPREAD: &str = "--regions 3 --batch_size 8 --json -";

fn gpus() -> Installed {
    Emulation::new().cuda(GpuConfig::default()).install()
}

#[test]
fn host_regions_are_verified_and_have_a_limit() {
    for (flags, merged) in [
        ("--num_threads 2 --recreate_xfer", 3),
        ("--op_type READ --backend TCP --reregister_mem", 3),
        ("--host_memory private --notify --layout scattered", 8),
        ("--scheme manytoone --num_initiator_dev 2 --mode MG", 3),
    ] {
        let row = on_host(&format!("run {SMALL} {SPREAD} {flags}")).verified_row();
        assert!(row["regions"] == 3 && row["limit_gb_s"].is_number(), "{row:#}");
        assert_eq!(row["descriptors"]["merged"], merged, "{flags}");
    }
}

#[test]
fn a_request_over_many_allocations_is_one_launch_and_its_limit_one_copy() {
    let (drivers, counts) = (gpus(), "--layout scattered --num_iter 8 --warmup_iter 0");
    let row = on(&drivers, &format!("run {SMALL} {VRAM} {SPREAD} {counts}")).verified_row();
    assert!(row["limit_gb_s"].is_number(), "{row:#}");
    // The warm-up posts the ring's eight requests too. The fourth region is the limit's.
    assert_eq!(["cuLaunchKernel", "cuIpcOpenMemHandle_v2"].map(|it| drivers.count(it)), [16, 4]);
}

#[test]
fn the_callers_memory_goes_direct() {
    for (kind, imports) in [("expandable", [true, false]), ("tensors", [false, true])] {
        let (drivers, size) = (gpus(), "--block_size 4K --total_buffer_size 1M --num_iter 2");
        let row = on(&drivers, &format!("run {size} {VRAM} {SPREAD} --caller_memory {kind}"))
            .verified_row();
        assert_eq!(row["route"]["name"], "ipc/cuda-kernel");
        let calls = ["cuMemImportFromShareableHandle", "cuIpcOpenMemHandle_v2"];
        assert_eq!(calls.map(|call| drivers.count(call) > 0), imports);
    }
}

#[test]
fn a_wrong_byte_is_blamed_on_its_region() {
    let faults = Faults { peer_copies: vec![(0, 1, PeerFault::Corrupt)], ..Faults::default() };
    let drivers = Emulation::new().cuda(GpuConfig::with(faults)).install();
    on(&drivers, &format!("run {SMALL} {VRAM} {SPREAD} --target_gpus 1"))
        .failed(1, &["in its region", "on cuda:1, offset"]);
}

#[test]
fn a_cap_keeps_the_kernel_to_few_units() {
    let shape = "--block_size 16K --batch_size 64 --layout scattered --num_iter 1 --warmup_iter 0";
    for (cap, takes_many) in [("", true), ("--gpu_units 2", false)] {
        let drivers = gpus();
        on(&drivers, &format!("run {VRAM} {shape} {cap} --json -")).verified_row();
        assert_eq!(drivers.count("launch on many units") > 0, takes_many);
    }
}

#[test]
fn flags_that_cannot_hold_are_refused() {
    for (flags, words) in [
        ("--regions 0", "from 1 to 4096"),
        ("--regions 5000 --batch_size 5000", "from 1 to 4096"),
        ("--regions 4 --batch_size 3", "set --batch_size"),
        ("--gpu_units 2", "no effect"),
        ("--target_seg_type VRAM --gpu_units 0", "--gpu_copy engine"),
        ("--target_seg_type VRAM --gpu_units 2 --worker_type nixl", "--worker_type native"),
    ] {
        on_host(&format!("run {flags}")).failed(2, &[words]);
    }
}
