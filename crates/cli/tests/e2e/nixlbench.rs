//! The drop-in for nixlbench, started as its users' scripts start it.

use std::fs;
use std::path::Path;
use std::process::Command;

use lanebench_test_drivers::level_zero::{LevelZero, Loader};
use lanebench_test_drivers::{Emulation, libfabric, prerequisite};
use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::cluster::etcd::Etcd;
use crate::cluster::process::{Process, free_address};
use crate::faults::eventually;
use crate::support::{Ended, VRAM, lanebench, on_host};

const SHORT: &str = "--total_buffer_size 1048576 --max_block_size 8192 --num_iter 30";
const NATIVE: &str = "--worker_type native --check_consistency";
const WAITING: &str = "Waiting for all processes to start...";
const READY: &str = "All processes are ready to proceed\n";

fn nixlbench(flags: &str) -> Command {
    lanebench(&format!("nixlbench {SHORT} --json r.json {flags}"))
}

fn asio() -> String {
    let at = free_address();
    format!("--runtime_type ASIO --asio_address {} --asio_port {}", at.ip(), at.port())
}

/// Starts each process once the one before says that it waits, which decides their ranks.
fn start(command: &mut Command, count: usize) -> Vec<Process> {
    let start_one = |_| {
        let process = Process::of(command);
        eventually(|| {
            process.read("stdout").contains(WAITING) || process.read("stderr").contains("error: ")
        });
        process
    };
    (0..count).map(start_one).collect()
}

/// The cells of rank 0's table and its saved rows, of a run in which all must succeed.
#[track_caller]
fn finish(mut ranks: Vec<Process>) -> (Vec<Vec<f64>>, Vec<Value>) {
    let outputs = Vec::from_iter(ranks.iter_mut().map(|rank| rank.end().succeeded().stdout));
    assert!(outputs[1..].iter().all(|output| output.ends_with(READY)), "{outputs:#?}");
    let lines = outputs[0].lines().skip_while(|line| !line.starts_with("Block Size (B)")).skip(2);
    let cells = |line: &str| line.split_whitespace().map(|cell| cell.parse().unwrap()).collect();
    let result: Value = serde_json::from_str(&ranks[0].read("r.json")).unwrap();
    assert_eq!(result["status"], "complete");
    (lines.map(cells).collect(), result["rows"].as_array().unwrap().clone())
}

#[test]
fn two_processes_sweep_with_the_counts_of_nixlbench_and_print_what_they_measured() {
    let sizes = "--start_block_size 1048576 --max_block_size 2097152 --total_buffer_size 16777216";
    let flags = format!("{} {NATIVE} --backend IPC {sizes} --pipeline_depth 8", asio());
    let (table, rows) = finish(start(&mut nixlbench(&flags), 2));
    assert_eq!((table.len(), rows.len()), (2, 2));
    for ((cells, row), requests) in table.iter().zip(&rows).zip([32, 2]) {
        assert!(row["requests"] == requests && row["verified"] == true, "{row}");
        assert_eq!((cells.len(), Some(cells[0])), (10, row["block_size"].as_f64()));
        assert!((cells[2] - row["bandwidth_gb_s"].as_f64().unwrap()).abs() < 1e-6, "{row}");
        assert!(cells[6] + cells[8] > 0.0, "{cells:?}");
    }
}

#[test]
fn four_processes_meet_through_etcd_and_add_two_columns() {
    let Some(etcd) = Etcd::start() else { return };
    let sides = "--num_initiator_dev 2 --num_target_dev 2";
    let flags = format!("--etcd-endpoints http://{} {NATIVE} --backend TCP {sides}", etcd.at);
    let (table, rows) = finish(start(&mut nixlbench(&flags), 4));
    let speeds = rows[0]["pairs"].as_array().unwrap().iter();
    let speeds = Vec::from_iter(speeds.map(|pair| pair["bandwidth_gb_s"].as_f64().unwrap()));
    assert_eq!(table[0].len(), 12);
    assert!((table[0][2] - speeds[0]).abs() < 1e-6, "{table:?} {speeds:?}");
    assert!((table[0][3] - speeds[0] - speeds[1]).abs() < 1e-6, "{table:?} {speeds:?}");
}

#[test]
fn the_real_nixl_is_the_default_for_networks_and_files() {
    let Some(wheel) = prerequisite::file("nixl") else { return };
    for (flags, processes, backend) in [
        (asio(), 2, "UCX"),
        (asio() + " --op_type READ --reregister_mem --num_threads 2", 2, "UCX"),
        ("--backend POSIX --filepath .".into(), 1, "POSIX"),
        ("--backend POSIX --filenames a --op_type READ".into(), 1, "POSIX"),
    ] {
        let mut command = nixlbench(&format!("--check_consistency True {flags}"));
        command.env("PYTHONPATH", &wheel).env("UCX_NET_DEVICES", "lo").env("UCX_MODULES", "^efa");
        let (table, rows) = finish(start(&mut command, processes));
        assert!(rows[1]["worker"] == "nixl" && rows[1]["backend"] == backend, "{rows:?}");
        assert!(rows[1]["verified"] == true && table.len() == 2, "{rows:?}");
    }
}

#[test]
fn nothing_stands_in_for_a_missing_nixl() {
    let flags = format!("{} --nixl_library /absent/libnixl_capi.so", asio());
    for mut rank in start(&mut nixlbench(&flags), 2) {
        let stdout = rank.end().failed(1, &["--nixl_library"]).stdout;
        assert!(!stdout.contains("Block Size"), "{stdout}");
    }
}

/// The route of a verified run on emulated Level Zero memory, through the libfabric in `directory`.
fn level_zero_route(directory: &Path) -> Option<Value> {
    let driver = LevelZero { tolerant: true, ..LevelZero::with_cards(1) };
    // libfabric leaves the types of its structs unset, which the validation layer refuses.
    let emulation = Emulation::new().level_zero(&Loader::conda_forge()?, &driver);
    let emulation = emulation.env("ZE_ENABLE_VALIDATION_LAYER", "0").env("FI_HMEM", "ze");
    let drivers = emulation.real_libfabric(directory, "shm").install();
    let mut command = nixlbench(&format!("{} {NATIVE} --backend LIBFABRIC {VRAM}", asio()));
    let (_, rows) = finish(start(drivers.apply(&mut command), 2));
    assert!(rows.len() == 2 && rows.iter().all(|row| row["verified"] == true), "{rows:?}");
    Some(rows[1]["route"].clone())
}

#[test]
fn native_libfabric_stages_level_zero_memory_that_the_library_cannot_take() {
    for route in libfabric::packaged().iter().filter_map(|it| level_zero_route(it)) {
        assert_eq!(route["staged"], true, "{route}");
    }
}

#[test]
fn native_libfabric_hands_level_zero_memory_to_a_library_that_can() {
    let Some(route) = libfabric::device_enabled().and_then(|it| level_zero_route(&it)) else {
        return;
    };
    assert_eq!(route["staged"], false, "{route}");
}

#[test]
fn named_files_stay_for_a_later_read_and_scratch_files_do_not() {
    let directory = tempfile::tempdir().unwrap();
    let run = |flags: &str| {
        let words = format!("nixlbench {SHORT} --worker_type native --backend POSIX {flags}");
        Ended::of(lanebench(&words).current_dir(&directory))
    };
    run("--filepath . --check_consistency").succeeded();
    run("--filenames absent/a").failed(1, &["absent/a"]);
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);

    let [new, old] = ["new", "old"].map(|name| directory.path().join(name));
    fs::write(&old, "kept").unwrap();
    let warnings = |flags: &str| run(flags).succeeded().stderr;
    assert!(!warnings("--filenames new --check_consistency").contains("\"new\""));
    let written = fs::read(&new).unwrap();
    let said = warnings("--filenames new,old --num_files 2 --num_threads 2 --op_type READ");
    assert!(said.contains("\"old\" will grow from 4 B to 512 KiB"), "{said}");
    assert!(!said.contains("\"new\"") && !said.contains("overwritten"), "{said}");
    assert!(written.len() == 1 << 20 && fs::read(new).unwrap() == written);
    let checked_read = "--filenames old --op_type READ --check_consistency";
    run(checked_read).failed(1, &["--overwrite"]);
    assert!(fs::read(old).unwrap() == [&b"kept"[..], &[0xAA; (1 << 19) - 4]].concat());
    for flags in [&format!("{checked_read} --overwrite"), "--filenames old"] {
        assert!(warnings(flags).contains("\"old\" exists, and its data will be overwritten"));
    }
}

#[test]
fn a_failed_start_leaves_named_files_as_they_were() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("old"), "kept").unwrap();
    for (flags, cause) in [
        ("new,old --nixl_library /absent/libnixl_capi.so", "--nixl_library"),
        ("old,absent/a --worker_type native", "absent/a"),
        ("new,./new --worker_type native", "twice"),
    ] {
        let files = "--backend POSIX --num_files 2 --num_threads 2 --filenames";
        let mut command = lanebench(&format!("nixlbench {SHORT} {files} {flags}"));
        Ended::of(command.current_dir(&directory)).failed(1, &[cause]);
        assert_eq!(directory.path().read_dir().unwrap().count(), 1);
        assert_eq!(fs::read(directory.path().join("old")).unwrap(), b"kept");
    }
}

#[test]
fn a_checked_read_fills_a_new_file_first_and_is_saved_as_a_read() {
    let mut ranks =
        start(&mut nixlbench(&format!("{NATIVE} --backend POSIX --filenames a --op_type READ")), 1);
    ranks[0].end().succeeded();
    let result: Value = serde_json::from_str(&ranks[0].read("r.json")).unwrap();
    let row = &result["rows"][1];
    assert!(result["settings"]["op_type"] == "READ" && row["op"] == "READ", "{result:#}");
    assert!(row["verified"] == true && row["storage"]["user_data"] == false, "{row:#}");
}

#[test]
fn a_result_replaces_neither_the_config_file_nor_a_named_file() {
    let directory = tempfile::tempdir().unwrap();
    let (path, text) = (directory.path().join("r.json"), "num_threads = 1");
    fs::write(&path, text).unwrap();
    for flags in ["--config_file r.json", "--filenames ./r.json --op_type READ"] {
        let mut command = nixlbench(&format!("--worker_type native --backend POSIX {flags}"));
        Ended::of(command.current_dir(&directory)).failed(1, &["is an input"]);
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
    }
}

#[test]
fn a_process_with_bad_flags_tells_the_one_that_waits() {
    for (bad, cause) in [("--typo", "unknown flag"), ("--csv absent/r.csv", "absent/r.csv")] {
        let flags = format!("{} {NATIVE} --backend TCP", asio());
        let mut waiting = start(&mut nixlbench(&flags), 1);
        Process::of(&mut nixlbench(&format!("{bad} {flags}"))).end().failed(1, &[cause]);
        waiting[0].end().failed(1, &["rank 1", "is invalid"]);
    }
}

#[test]
fn a_copy_under_the_name_of_nixlbench_has_its_exit_statuses() {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let program = directory.path().join("nixlbench");
    fs::hard_link(env!("CARGO_BIN_EXE_lanebench"), &program).unwrap();
    let run = |flags: &str| {
        Ended::of(Command::new(&program).args(flags.split_whitespace()).current_dir(&directory))
    };
    assert_eq!(run("--version").succeeded().stdout, "nixlbench\n");
    assert!(run("--help").failed(1, &[]).stdout.contains("--large_blk_iter_ftr"));
    run("--num_iter 0").failed(1, &["--num_iter is 0"]);
    run(&format!("{SHORT} {NATIVE} --backend POSIX --json -")).verified_rows();
    assert!(on_host("--help").succeeded().stdout.contains("nixlbench"));
}

#[test]
fn a_signal_ends_a_waiting_process_with_status_1() {
    let mut ranks = start(&mut nixlbench(&asio()), 1);
    ranks[0].signal(Signal::TERM);
    assert!(ranks[0].end().failed(1, &[]).stdout.ends_with("Ctrl-C received, exiting...\n"));
}

#[test]
fn a_second_signal_ends_a_stuck_process_with_status_1() {
    let directory = tempfile::tempdir().unwrap();
    let pipe = directory.path().join("config");
    mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
    let mut child =
        nixlbench("--backend POSIX --config_file config").current_dir(&directory).spawn().unwrap();
    // This returns once the process has opened the other end, from which it then waits to read.
    let _silent = fs::File::create(&pipe).unwrap();
    eventually(|| {
        kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
        child.try_wait().unwrap().is_some()
    });
    assert_eq!(child.wait().unwrap().code(), Some(1));
}
