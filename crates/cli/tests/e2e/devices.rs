//! `devices`, and the choice of who supplies VRAM.

use std::process::Command;

use lanebench_test_drivers::level_zero::{Card, GPU_DRIVER, LevelZero, Loader, NPU_DRIVER};
use lanebench_test_drivers::{
    Emulation, Faults, GpuConfig, Installed, NeuronConfig, Sysfs, broken, prerequisite,
};
use serde_json::{Value, json};

use crate::level_zero::{LOADER, copy_loader};
use crate::support::{Ended, SMALL, VRAM, lanebench, on};

/// In order of preference.
const VENDORS: [&str; 4] = ["neuron", "cuda", "rocm", "level-zero"];
const DEVICES: &str = "devices --json -";

/// What `devices --json -` said of one provider.
pub(crate) fn provider(ended: &Ended, name: &str) -> Value {
    let providers = ended.json()["providers"].take();
    providers.as_array().unwrap().iter().find(|it| it["name"] == name).unwrap().clone()
}

#[track_caller]
fn assert_shows(text: &str, expected: &[&str]) {
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in expected {
        assert!(words.contains(expected), "no {expected:?} in:\n{text}");
    }
}

/// Every vendor's library, each with two devices or none.
fn machine(loader: &Loader, has_devices: [bool; 4]) -> Installed {
    let [neuron, cuda, rocm, intel] = has_devices.map(|has| 2 * u8::from(has));
    let gpus = |devices: u8| GpuConfig { devices: devices.into(), ..GpuConfig::default() };
    let emulation = Emulation::new().cuda(gpus(cuda)).rocm(gpus(rocm));
    let emulation = emulation.neuron(NeuronConfig { cores: neuron.into(), ..Default::default() });
    emulation.level_zero(loader, &LevelZero::with_cards(intel)).install()
}

/// The vendor whose memory a verified run used.
fn supplier(drivers: &Installed, flags: &str) -> String {
    let ended = on(drivers, &format!("run {VRAM} {SMALL} --json - {flags}"));
    let devices = ended.json()["environment"]["devices"].take();
    ended.verified_row();
    let vendor = |device: &Value| device["id"].as_str().unwrap().replace(":0", "");
    let mut vendors: Vec<_> = devices.as_array().unwrap().iter().map(vendor).collect();
    vendors.dedup();
    vendors.join(" and ")
}

#[test]
fn the_first_provider_with_a_device_supplies_vram() {
    let Some(loader) = Loader::debian() else { return };
    for combination in 1..16 {
        let has_devices = [1, 2, 4, 8].map(|bit| combination & bit != 0);
        let drivers = machine(&loader, has_devices);
        let first = VENDORS[has_devices.iter().position(|&has| has).unwrap()];
        assert_eq!(supplier(&drivers, ""), first, "{has_devices:?}");

        let listed = on(&drivers, DEVICES).succeeded();
        assert_eq!(listed.json()["vram_provider"], first);
        assert_eq!(VENDORS.map(|name| provider(&listed, name)["available"] == true), has_devices);
    }
}

#[test]
fn the_user_can_name_another_provider_but_gets_no_substitute() {
    let Some(loader) = Loader::debian() else { return };
    let drivers = machine(&loader, [true, false, true, true]);
    for vendor in ["rocm", "level-zero"] {
        assert_eq!(supplier(&drivers, &format!("--vram_provider {vendor}")), vendor);
    }
    on(&drivers, &format!("run {VRAM} {SMALL} --vram_provider cuda"))
        .failed(1, &["cuda:0 is not available"]);
}

#[test]
fn without_a_device_vram_is_an_error_that_quotes_each_provider() {
    let Some(loader) = Loader::debian() else { return };
    let drivers = machine(&loader, [false; 4]);
    let listed = on(&drivers, DEVICES).succeeded();
    assert_eq!(listed.json()["vram_provider"], Value::Null);
    assert_shows(&listed.stderr, &["only DRAM can be measured"]);
    let said = VENDORS
        .map(|name| format!("{name}: {}", provider(&listed, name)["reason"].as_str().unwrap()));
    on(&drivers, &format!("run {VRAM} {SMALL}")).failed(1, &said.each_ref().map(String::as_str));
}

#[test]
fn libraries_drivers_and_devices_are_listed() {
    for loader in Loader::all() {
        let config = LevelZero::of([Card::discrete(0x3b), Card::integrated()]);
        let emulation = Emulation::new().level_zero(&loader, &config);
        let emulation = emulation.driver(NPU_DRIVER, &LevelZero::of([Card::npu()]));
        let drivers = emulation.neuron(NeuronConfig::default()).install();
        let (directory, library) = (drivers.directory(), loader.directory.join(LOADER));

        let table = on(&drivers, "devices").succeeded().stdout;
        assert_shows(
            &table,
            &[
                &format!("library {}, version 1.", library.display()),
                &format!("driver {}", directory.join(GPU_DRIVER).display()),
                "level-zero:0 16 GiB 0000:3b:00.0 no yes Emulated Intel GPU",
                "0000:00:02.0 yes yes Emulated Intel integrated GPU",
                "Emulated Intel NPU is an NPU",
                "IPC available",
            ],
        );
        assert!(!table.contains("searched") && !table.contains("level-zero:2"), "{table}");

        let verbose = on(&drivers, "devices --verbose --json -").succeeded();
        let first = format!("searched {} (LD_LIBRARY_PATH): {GPU_DRIVER}", directory.display());
        assert_shows(&verbose.stderr, &[&first, "(system)", "searched libnrt.so.1: loaded"]);
        assert!(!verbose.stderr.contains("ZE_ENABLE_ALT_DRIVERS"), "{}", verbose.stderr);
        let listed = verbose.json();
        let last = listed["devices"].as_array().unwrap().last().unwrap();
        assert_eq!((&last["id"], &last["integrated"]), (&json!("level-zero:1"), &json!(true)));
        assert_eq!(
            listed["backends"][0],
            json!({"name": "IPC", "available": true, "reason": null})
        );
    }
}

#[test]
fn two_gpus_beside_four_nics_are_shown_with_two_each() {
    let sysfs = Sysfs::with([""; 0]);
    for gpu in ["ca", "cb"] {
        sysfs.add_device(&format!("pci0000:c0/0000:{gpu}:00.0"), "0x10de", "0x2330");
    }
    for nic in 0..4 {
        sysfs.add_nic(&format!("infiniband/mlx5_{nic}"), &format!("pci0000:c0/0000:d{nic}:00.0"));
    }
    let emulation = Emulation::new().cuda(GpuConfig { devices: 2, ..GpuConfig::default() });
    let drivers = emulation.env("LANEBENCH_SYSFS_ROOT", sysfs.root()).install();
    let ended = on(&drivers, DEVICES).succeeded();
    assert_shows(&ended.stderr, &["would use cuda:0 mlx5_0, mlx5_1 cuda:1 mlx5_2, mlx5_3"]);
    assert_eq!(ended.json()["devices"][1]["nics"], json!(["mlx5_2", "mlx5_3"]));
}

#[test]
fn a_library_that_crashes_or_prints_spoils_nothing_else() {
    let faults = Faults { banner: Some("HIP is starting".into()), ..Faults::default() };
    let drivers = Emulation::new().rocm(GpuConfig::with(faults)).install();
    broken::crashing(&drivers.directory().join("libcuda.so.1"));
    let listed = on(&drivers, DEVICES).succeeded();
    assert_shows(provider(&listed, "cuda")["reason"].as_str().unwrap(), &["killed by SIGSEGV"]);
    assert_shows(&listed.stderr, &["HIP is starting"]);
    assert_eq!(provider(&listed, "rocm")["available"], true);
    assert_eq!(supplier(&drivers, "--vram_provider rocm"), "rocm");
}

#[track_caller]
fn level_zero_lacks(listed: Ended, expected: &[&str]) {
    let found = provider(&listed.succeeded(), "level-zero");
    assert_eq!(found["available"], false);
    assert_shows(found["reason"].as_str().unwrap(), expected);
}

#[test]
fn a_missing_loader_is_named() {
    let Some(loader) = Loader::debian() else { return };
    // In a mount namespace of its own, the program finds an empty file in the system's place.
    let without_loader = |program: &str| {
        let mut command = Command::new("unshare");
        let script = r#"mount --bind /dev/null "$0" && exec "$@""#;
        command.args(["--map-root-user", "--mount", "sh", "-c", script]);
        command.arg(loader.directory.join(LOADER)).arg(program).env_remove("LD_LIBRARY_PATH");
        command
    };
    let allowed = without_loader("true").output().ok().filter(|trial| trial.status.success());
    if prerequisite::require("user and mount namespaces", allowed).is_some() {
        let mut devices = without_loader(env!("CARGO_BIN_EXE_lanebench"));
        let listed = Ended::of(devices.args(DEVICES.split(' ')));
        level_zero_lacks(listed, &["loader (libze_loader.so.1) was not found", "install"]);
    }
}

#[test]
fn each_fault_of_a_driver_has_its_own_message() {
    for loader in Loader::all_without_drivers() {
        let drivers = Emulation::new().level_zero_loader(&loader).install();
        let driver = drivers.directory().join(GPU_DRIVER);
        level_zero_lacks(on(&drivers, DEVICES), &["no Level Zero GPU driver", "install"]);
        broken::missing_dependency(&driver);
        level_zero_lacks(on(&drivers, DEVICES), &["cannot be loaded", "libigc-absent.so"]);
        drivers.add_driver(&driver, &LevelZero::with_cards(0));
        level_zero_lacks(on(&drivers, DEVICES), &["reports no GPU", "/dev/dri"]);
    }
}

#[test]
fn a_driver_in_a_prefix_is_pointed_out_and_then_loaded_from_there() {
    for loader in Loader::all_without_drivers() {
        let drivers = Emulation::new().install();
        let prefix = drivers.directory();
        let (lib, lib64) = (prefix.join("lib"), prefix.join("lib64"));
        let driver = lib64.join(GPU_DRIVER);
        copy_loader(&loader, &lib);
        drivers.add_driver(&driver, &LevelZero::with_cards(1));
        let devices = |path: String| {
            Ended::of(lanebench(DEVICES).env("CONDA_PREFIX", prefix).env("LD_LIBRARY_PATH", path))
        };
        let hint = [driver.to_str().unwrap(), "LD_LIBRARY_PATH"];
        level_zero_lacks(devices(lib.display().to_string()), &hint);

        let listed = devices(format!("{}:{}", lib.display(), lib64.display())).succeeded();
        let found = provider(&listed, "level-zero");
        assert_eq!((&found["available"], &found["drivers"]), (&json!(true), &json!([driver])));
        assert_eq!(found["library"], json!(lib.join(LOADER)));
    }
}
