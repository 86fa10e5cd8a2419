//! `lanebench survey`

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use lanebench_test_drivers::{Emulation, Faults, GpuConfig, PeerFault, Sysfs, broken};
use serde_json::Value;

use crate::support::{Ended, lanebench, on_host};

/// A short one, which finds no NIXL unless it is given one.
pub(crate) fn survey(flags: &str) -> Command {
    let mut command =
        lanebench(&format!("survey --block_size 64K --duration 2ms --json - {flags}"));
    for name in ["VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH"] {
        command.env_remove(name);
    }
    command
}

/// The different values of one field in a list.
pub(crate) fn texts<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    let items = list.as_array().unwrap().iter();
    Vec::from_iter(items.map(|item| item[field].as_str().unwrap()).collect::<BTreeSet<_>>())
}

#[track_caller]
fn assert_finds(result: &Value, summary: &str) {
    assert!(texts(&result["findings"], "summary").contains(&summary), "{:#}", result["findings"]);
}

#[test]
fn a_host_without_gpus_gets_a_ladder_that_other_commands_can_read() {
    let directory = tempfile::tempdir().unwrap();
    let mut command = survey("--csv s.csv --html s.html");
    let ended = Ended::of(command.args(["--only", "HOST to host"]).current_dir(&directory));
    for words in ["\nhost to host\n", "  limit ", "IPC (auto)", "  TCP "] {
        assert!(ended.stderr.contains(words), "no {words:?} in: {}", ended.stderr);
    }
    assert!(ended.json()["unavailable"].as_array().unwrap().contains(&"NIXL".into()));
    fs::write(directory.path().join("s.json"), &ended.stdout).unwrap();

    let rows = ended.verified_rows();
    for backend in ["IPC", "TCP"] {
        let own = rows.iter().filter(|row| row["backend"] == backend);
        let shape =
            |row: &Value| format!("{} {} {}", row["block_size"], row["batch_size"], row["layout"]);
        assert_eq!(
            Vec::from_iter(own.map(shape)),
            [r#"4096 1 "contiguous""#, r#"65536 1 "contiguous""#, r#"16384 4 "scattered""#]
        );
    }
    let read = |name| fs::read_to_string(directory.path().join(name)).unwrap();
    assert!(read("s.csv").contains(",host to host,scattered,"));
    assert!(read("s.html").contains("Bandwidth, host to host"));
    Ended::of(lanebench("compare s.json s.json").current_dir(&directory)).succeeded();
}

#[test]
fn a_gpu_adds_its_paths_and_what_its_place_in_the_machine_costs() {
    const GPU: &str = "pci0000:c0/0000:c0:01.0/0000:ca:00.0";
    const NIC: &str = "pci0000:00/0000:00:01.0/0000:01:00.0";
    let sysfs = Sysfs::with([GPU, NIC]);
    sysfs.add_nic("net/eth0", NIC);
    sysfs.set(GPU, "numa_node", "1");
    sysfs.set(NIC, "numa_node", "0");
    // Too fast for any emulated copy to refute.
    sysfs.set_link(GPU, "current", 6400.0, 8);
    for function in [GPU, "0000:c0:01.0"] {
        sysfs.set_link(function, "max", 6400.0, 16);
    }
    let emulation = Emulation::new().cuda(GpuConfig { devices: 1, ..GpuConfig::default() });
    let drivers = emulation.env("LANEBENCH_SYSFS_ROOT", sysfs.root()).install();
    let result = Ended::of(drivers.apply(&mut survey(""))).succeeded().json();
    assert_eq!(
        texts(&result["rows"], "path"),
        ["cuda:0 to cuda:0", "cuda:0 to host", "host to cuda:0", "host to host"]
    );
    assert_eq!(result["failures"], serde_json::json!([]));
    assert_finds(&result, "The PCIe link of cuda:0 is trained low");
    assert_finds(&result, "cuda:0 and its NIC are on different NUMA nodes");
}

#[test]
fn gpus_without_peer_access_are_found_to_be_staged() {
    let config = GpuConfig { no_peer_access: vec![(0, 1), (1, 0)], ..GpuConfig::default() };
    let drivers = Emulation::new().cuda(config).install();
    let ended = Ended::of(drivers.apply(survey("--only").arg("cuda:0 to cuda:1")));
    assert_finds(
        &ended.succeeded().json(),
        "Data from cuda:0 to cuda:1 is staged through host memory",
    );
}

#[test]
fn wrong_bytes_fail_the_survey_once_it_has_ended() {
    let faults = Faults { peer_copies: vec![(0, 1, PeerFault::Corrupt)], ..Faults::default() };
    let drivers = Emulation::new().cuda(GpuConfig::with(faults)).install();
    let ended = Ended::of(drivers.apply(survey("--only").arg("cuda:0 to cuda:1")));
    let result = ended.failed(1, &["FAILED", "IPC delivered wrong bytes"]).json();
    assert!(result["status"] == "failed" && texts(&result["rows"], "backend").contains(&"TCP"));
    assert_finds(&result, "IPC delivers wrong bytes from cuda:0 to cuda:1");
}

#[test]
fn a_library_that_crashes_is_a_line_and_files_are_measured_after_it() {
    let directory = tempfile::Builder::new().prefix("two words").tempdir().unwrap();
    let (library, files) = (directory.path().join("nixl.so"), directory.path().join("files"));
    broken::crashing(&library);
    fs::create_dir(&files).unwrap();
    let mut command = survey("--only files --nixl_library");
    let ended = Ended::of(command.arg(library).arg("--filepath").arg(&files)).succeeded();
    assert!(ended.stderr.contains("NIXL failed: "), "{}", ended.stderr);
    let result = ended.json();
    for list in ["rows", "failures"] {
        assert_eq!(texts(&result[list], "path"), ["files to host", "host to files"]);
    }
    assert!(texts(&result["failures"], "error")[0].contains("SIGSEGV"), "{result:#}");
    assert_eq!(ended.verified_rows().len(), 6);
    assert_eq!(files.read_dir().unwrap().count(), 0);
}

#[test]
fn mistakes_are_refused_before_anything_is_measured() {
    for (flags, words) in [
        ("--gpus cuda:99", "this machine lacks"),
        ("--only nowhere", "matches no path"),
        ("--block_size 20K", "whole pages"),
        ("--block_size 100G", "--block_size is 100 GiB"),
        ("--duration 0s", "--duration is 0s"),
        ("--filepath /dev/null", "no directory"),
        ("--nixl_library /", "no file"),
        ("--peer_gpu cuda:0", "--peer"),
    ] {
        assert_eq!(on_host(&format!("survey {flags}")).failed(2, &[words]).stdout, "");
    }
}
