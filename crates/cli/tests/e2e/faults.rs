//! Ranks that die, freeze or stall, and supervisors that are stopped.

use std::fs;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use lanebench_test_drivers::{Emulation, Faults, GpuConfig, Stall};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Ended, SMALL, VRAM, lanebench, on};

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub(crate) fn eventually(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub(crate) fn has_a_row(result: &str) -> bool {
    serde_json::from_str::<Value>(result).is_ok_and(|result| result["rows"][0].is_object())
}

pub(crate) fn is_gone(pid: Pid) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "))
}

/// A run of many rows, of which at least one has finished.
struct Running {
    supervisor: Child,
    /// In the order of their start.
    ranks: Vec<Pid>,
    directory: TempDir,
}

impl Running {
    fn start(flags: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let sweep = "--start_block_size 64 --max_block_size 4K --max_batch_size 64 --total_buffer_size 256K";
        let mut run =
            lanebench(&format!("run {sweep} --duration 100ms --timeout 2s --json r.json {flags}"));
        let supervisor = run
            .current_dir(&directory)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        eventually(|| {
            has_a_row(&fs::read_to_string(directory.path().join("r.json")).unwrap_or_default())
        });
        let children =
            fs::read_to_string(format!("/proc/{0}/task/{0}/children", supervisor.id())).unwrap();
        let ranks =
            children.split_whitespace().map(|pid| Pid::from_raw(pid.parse().unwrap()).unwrap());
        Self { ranks: ranks.collect(), supervisor, directory }
    }

    /// Checks that no rank is left and that the finished rows were kept, and returns the status saved.
    fn end(self) -> (Ended, String) {
        let ended = Ended::from(self.supervisor.wait_with_output().unwrap());
        assert_eq!(self.ranks.len(), 2);
        eventually(|| self.ranks.iter().copied().all(is_gone));
        let result: Value =
            serde_json::from_slice(&fs::read(self.directory.path().join("r.json")).unwrap())
                .unwrap();
        assert_eq!(result["rows"][0]["verified"], true);
        (ended, result["status"].as_str().unwrap().into())
    }
}

#[test]
fn a_rank_that_dies_or_freezes_ends_the_run_and_is_named() {
    for (signal, complaint) in
        [(Signal::KILL, "killed by SIGKILL"), (Signal::STOP, "silent for 2s")]
    {
        for (rank, name) in ["rank 0 (initiator)", "rank 1 (target)"].into_iter().enumerate() {
            let running = Running::start("--notify");
            kill_process(running.ranks[rank], signal).unwrap();
            let (ended, status) = running.end();
            ended.failed(1, &[name, complaint, "at block"]);
            assert_eq!(status, "failed");
        }
    }
}

#[test]
fn an_interrupted_or_killed_supervisor_takes_even_a_frozen_rank_with_it() {
    for (signal, exit_status) in
        [(Signal::INT, Some(130)), (Signal::TERM, Some(130)), (Signal::KILL, None)]
    {
        let running = Running::start("");
        kill_process(running.ranks[1], Signal::STOP).unwrap();
        kill_process(Pid::from_child(&running.supervisor), signal).unwrap();
        let (ended, status) = running.end();
        assert_eq!((ended.status, &*status), (exit_status, "interrupted"), "{ended:?}");
    }
}

#[test]
fn a_job_that_is_suspended_for_longer_than_the_time_out_goes_on() {
    let running = Running::start("--max_batch_size 2");
    let all = [&running.ranks[..], &[Pid::from_child(&running.supervisor)]].concat();
    all.iter().for_each(|&pid| kill_process(pid, Signal::STOP).unwrap());
    std::thread::sleep(Duration::from_secs(3));
    all.iter().for_each(|&pid| kill_process(pid, Signal::CONT).unwrap());
    running.end().0.succeeded();
}

#[test]
fn a_stalled_transfer_is_a_time_out_that_names_its_row() {
    for stall in [Stall::Work, Stall::Call] {
        let config = GpuConfig { stall_launches: Some((100, stall)), ..GpuConfig::default() };
        let sweep =
            "--block_size 256 --start_batch_size 32 --max_batch_size 256 --layout scattered";
        let run = format!("run {SMALL} {VRAM} {sweep} --timeout 2s --json -");
        let ended = on(&Emulation::new().cuda(config).install(), &run);
        let result = ended.failed(1, &["block 256 B, batch 128", "rank 0", "timed out"]).json();
        assert_eq!(
            (result["rows"].as_array().unwrap().len(), &result["status"]),
            (2, &"failed".into())
        );
    }
}

#[test]
fn a_slow_allocation_is_no_time_out() {
    let faults = Faults { allocation_delay: Duration::from_secs(3), ..Faults::default() };
    let run = format!("run {SMALL} {VRAM} --gpu_copy engine --timeout 1s --json -");
    on(&Emulation::new().cuda(GpuConfig::with(faults)).install(), &run).verified_row();
}

#[test]
fn a_rank_that_is_stuck_inside_a_driver_is_killed() {
    let faults = Faults { allocation_hangs: true, ..Faults::default() };
    let run = format!("run {SMALL} --target_seg_type VRAM --timeout 300ms");
    let ended = on(&Emulation::new().cuda(GpuConfig::with(faults)).install(), &run);
    ended.failed(1, &["rank 1 (target)", "no progress for 18s"]);
}

#[test]
fn what_a_c_library_prints_stays_out_of_the_json() {
    let faults = Faults { banner: Some("driver ready".into()), ..Faults::default() };
    let drivers = Emulation::new().cuda(GpuConfig::with(faults)).install();
    let ended = on(&drivers, &format!("run {SMALL} {VRAM} --json -"));
    assert!(ended.stderr.contains("driver ready"));
    ended.verified_row();
}
