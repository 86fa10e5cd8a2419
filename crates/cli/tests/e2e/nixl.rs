//! `--worker_type nixl`: the real library from its wheel, and a stand-in that records its calls.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use lanebench_test_drivers::level_zero::{LevelZero, Loader};
use lanebench_test_drivers::{Emulation, GpuConfig, Installed, NixlConfig, Sysfs, prerequisite};

use crate::cluster::process::{Process, free_address};
use crate::support::{Ended, SMALL, VRAM, lanebench};

const IN_WHEEL: &str = ".nixl_cu12.mesonpy.libs";
/// The stand-in moves nothing.
const UNCHECKED: &str = "--check_consistency=false";

fn wheel() -> Option<PathBuf> {
    prerequisite::file("nixl")
}

/// Has none of the variables that would find a NIXL, or send it to other interfaces.
fn isolated(words: &str) -> Command {
    let mut command = lanebench(words);
    for name in ["VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "UCX_NET_DEVICES", "UCX_MODULES"] {
        command.env_remove(name);
    }
    command
}

fn run(flags: &str) -> Command {
    isolated(&format!("run --worker_type nixl {SMALL} --json - {flags}"))
}

fn on_loopback(command: &mut Command) -> Ended {
    Ended::of(command.env("UCX_NET_DEVICES", "lo").env("UCX_MODULES", "^efa"))
}

fn stand_in() -> Emulation {
    Emulation::new().nixl(NixlConfig::default())
}

fn on(drivers: &Installed, flags: &str) -> Ended {
    Ended::of(drivers.apply(&mut run(flags)))
}

#[track_caller]
fn assert_told(drivers: &Installed, lines: &[&str]) {
    let calls = drivers.nixl_calls();
    for line in lines {
        assert!(calls.iter().any(|call| call == line), "no {line:?} in {calls:#?}");
    }
}

#[test]
fn the_real_ucx_plugin_passes_the_conformance_suite() {
    let Some(wheel) = wheel() else { return };
    let mut selftest = isolated("selftest --worker_type nixl --timeout 60s");
    selftest.args(["--only", "host to host"]).env("PYTHONPATH", wheel);
    let report = on_loopback(&mut selftest).succeeded().stdout;
    assert!(report.contains("4 of 4 paths passed") && report.contains("nixl-ucx"), "{report}");
}

#[test]
fn the_real_ucx_plugin_gives_verified_rows() {
    let Some(wheel) = wheel() else { return };
    for (transports, flags) in [
        ("all", "--notify --backend_param ucx_error_handling_mode=none"),
        ("all", "--op_type READ --prepared_xfer --recreate_xfer --host_memory private"),
        ("all", "--progress_threads 2 --notify"),
        ("tcp", "--notify --pipeline_depth 4 --num_threads 2"),
    ] {
        let mut command = run(&format!("--batch_size 4 {flags}"));
        command.arg("--nixl_library").arg(wheel.join(IN_WHEEL).join("libnixl_capi.so"));
        let row = on_loopback(command.env("UCX_TLS", transports)).verified_row();
        assert!(row["worker"] == "nixl" && row["backend"] == "UCX", "{row}");
        assert_eq!(row["descriptors"]["merged"], 4);
    }
}

#[test]
fn the_wheel_is_found_in_the_active_environment() {
    let Some(wheel) = wheel() else { return };
    let prefix = tempfile::tempdir().unwrap();
    let python = prefix.path().join("lib/python3.12");
    fs::create_dir_all(&python).unwrap();
    symlink(wheel, python.join("site-packages")).unwrap();
    for variable in ["VIRTUAL_ENV", "CONDA_PREFIX"] {
        on_loopback(run("").env(variable, prefix.path())).verified_row();
    }
}

#[test]
fn a_real_plugin_that_cannot_serve_is_explained() {
    let Some(wheel) = wheel() else { return };
    for (flags, words) in [
        ("--backend Absent", &["has no Absent plugin", "POSIX, UCX"][..]),
        ("--backend INFINIA", &["cannot load its INFINIA plugin", "libred_"]),
        (
            "--backend_param ucx_error_handling_mode=wrong",
            &["UCX plugin did not start", "ucx_error_handling_mode"],
        ),
    ] {
        on_loopback(run(flags).env("PYTHONPATH", &wheel)).failed(1, words);
    }
}

#[test]
fn a_missing_library_gets_the_remedy() {
    Ended::of(&mut run("")).failed(1, &["NIXL was not found", "pip install", "--nixl_library"]);
    // The one that is named is used, or none.
    on(&stand_in().install(), "--nixl_library /no/such.so")
        .failed(1, &["--nixl_library must name", "/no/such.so"]);
}

#[test]
fn a_library_that_moves_nothing_fails_verification() {
    on(&stand_in().install(), "").failed(1, &["verification failed", "never written"]);
}

#[test]
fn ucx_stays_on_loopback_unless_the_user_names_a_nic() {
    let drivers = stand_in().install();
    on(&drivers, UNCHECKED).succeeded();
    assert_told(&drivers, &["variable UCX_NET_DEVICES=lo", "variable UCX_MODULES=^efa"]);

    let drivers = stand_in().install();
    on(&drivers, &format!("{UNCHECKED} --device_list mlx5_0")).succeeded();
    assert_told(&drivers, &["variable UCX_NET_DEVICES=", "parameter device_list=mlx5_0"]);
}

#[test]
fn ucx_keeps_the_rdma_nics_of_a_host() {
    let sysfs = Sysfs::with([""; 0]);
    sysfs.add_nic("infiniband/rdmap79s0", "pci0000:00/0000:4f:00.0");
    sysfs.set_port("infiniband/rdmap79s0", "4: ACTIVE", 100);
    let drivers = stand_in().env("LANEBENCH_SYSFS_ROOT", sysfs.root()).install();
    on(&drivers, UNCHECKED).succeeded();
    assert_told(&drivers, &["variable UCX_NET_DEVICES=lo,rdmap79s0:1", "variable UCX_MODULES="]);
}

#[test]
fn neurons_runtime_starts_before_the_plugin_that_looks_for_it() {
    let drivers = stand_in().neuron(Default::default()).install();
    on(&drivers, &format!("{UNCHECKED} --backend LIBFABRIC --initiator_seg_type VRAM")).succeeded();
    assert_told(&drivers, &["backend after nrt_init"]);
}

#[test]
fn ucx_stays_on_loopback_when_ranks_meet_on_loopback() {
    let drivers = stand_in().install();
    let flags = format!("{UNCHECKED} --rendezvous {}", free_address());
    for mut rank in [(); 2].map(|()| Process::of(drivers.apply(&mut run(&flags)))) {
        rank.end().succeeded();
    }
    assert_told(&drivers, &["variable UCX_NET_DEVICES=lo"]);
}

#[test]
fn a_cloud_sdk_asks_no_metadata_address_unless_the_user_allows_it() {
    for (plugin, name, off, on) in [
        ("OBJ", "AWS_EC2_METADATA_DISABLED", "true", "false"),
        ("AZURE_BLOB", "AZURE_TOKEN_CREDENTIALS", "dev", "prod"),
    ] {
        for (given, expected) in [(None, off), (Some((name, on)), on)] {
            let drivers = stand_in().install();
            let mut command = run(&format!("{UNCHECKED} --backend {plugin}"));
            command.env_clear().env("UCX_NET_DEVICES", "lo").envs(given);
            Ended::of(drivers.apply(&mut command)).succeeded();
            assert_told(&drivers, &[&format!("variable {name}={expected}")]);
        }
    }
}

#[test]
fn threads_get_workers_and_only_they_get_locks() {
    let drivers = stand_in().install();
    on(&drivers, &format!("{UNCHECKED} --num_threads 3 --enable_pt")).succeeded();
    let agent = |locking| format!("agent progress_thread=true listens=false locking={locking}");
    assert_told(&drivers, &["backend UCX", "parameter num_workers=4", &agent(2), &agent(0)]);
}

#[test]
fn requests_and_prepared_lists_are_reused() {
    // The warm-up posts the ring's 4 requests once, and then 20 posts are timed.
    let ring = "--total_buffer_size 16K --warmup_iter 0 --num_iter 20";
    for (flags, expected) in [
        ("", [4, 0, 0]),
        ("--recreate_xfer", [24, 0, 0]),
        ("--prepared_xfer", [0, 8, 4]),
        ("--prepared_xfer --recreate_xfer", [0, 8, 24]),
    ] {
        let drivers = stand_in().install();
        on(&drivers, &format!("{UNCHECKED} {ring} {flags}")).succeeded();
        let count = |function| drivers.count(&format!("nixl_capi_{function}"));
        let made = ["create_xfer_req", "prep_xfer_dlist", "make_xfer_req"].map(count);
        assert_eq!((made, count("post_xfer_req")), (expected, 24), "{flags}");
        assert_eq!(count("release_xfer_req"), made[0] + made[2]);
        assert_eq!(count("register_mem"), count("deregister_mem"));
    }
}

#[test]
fn secrets_reach_the_plugin_and_nothing_else() {
    let (drivers, directory) = (stand_in().install(), tempfile::tempdir().unwrap());
    let config = directory.path().join("run.toml");
    fs::write(&config, "obj_secret_key = 's3cr3t'\nbackend_param = ['token=s3cr3t', 'a=b,c']")
        .unwrap();
    let mut command = run(&format!("{UNCHECKED} --backend OBJ --obj_access_key s3cr3t"));
    let ended = Ended::of(drivers.apply(command.arg("--config_file").arg(config))).succeeded();
    assert!(!format!("{ended:?}").contains("s3cr3t"), "{ended:#?}");
    assert_told(
        &drivers,
        &[
            "parameter access_key=s3cr3t",
            "parameter secret_key=s3cr3t",
            "parameter token=s3cr3t",
            "parameter a=b,c",
        ],
    );
}

/// Both GPUs' own addresses are registered, and adjacent blocks stay apart.
fn assert_vram_is_handed_over(drivers: &Installed) {
    let flags = format!("{UNCHECKED} {VRAM} --target_gpus 1 --backend LIBFABRIC --batch_size 8");
    assert_eq!(on(drivers, &flags).succeeded().json()["rows"][0]["route"]["staged"], false);
    assert_told(
        drivers,
        &[
            "register VRAM 0 at a device address",
            "register VRAM 1 at a device address",
            "request WRITE local 8 x VRAM 0 remote 8 x VRAM 1",
        ],
    );
    assert_eq!(drivers.count("nixl_capi_register_mem"), 2);
}

#[test]
fn cuda_memory_is_registered_as_vram() {
    assert_vram_is_handed_over(&stand_in().cuda(GpuConfig::default()).install());
}

#[test]
fn level_zero_memory_is_registered_as_vram() {
    let Some(loader) = Loader::debian() else { return };
    assert_vram_is_handed_over(
        &stand_in().level_zero(&loader, &LevelZero::with_cards(2)).install(),
    );
}

#[test]
fn refused_level_zero_memory_gets_a_native_command_that_works() {
    let Some(loader) = Loader::debian() else { return };
    let nixl = Emulation::new().nixl(NixlConfig { refuses_vram: true });
    let drivers = nixl.level_zero(&loader, &LevelZero::with_cards(1)).install();
    for (flags, native) in [
        ("--backend UCCL --target_seg_type VRAM", "native --backend auto"),
        ("--backend GDS", "native --backend POSIX"),
    ] {
        let words = ["lacks Level Zero registration", "FI_HMEM_ZE", native];
        let refused = on(&drivers, &format!("--initiator_seg_type VRAM {flags}"));
        let refused = refused.failed(1, &words).json();
        let advice = refused["error"].as_str().unwrap().split('`').nth(1).unwrap();
        let advice = advice.strip_prefix("lanebench").unwrap();
        crate::support::on(&drivers, &format!("{advice} {SMALL} --json -")).verified_row();
    }
}
