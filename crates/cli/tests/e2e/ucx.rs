//! `--backend UCX`, with the oldest and the newest real library.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use lanebench_test_drivers::{Emulation, GpuConfig, Installed};
use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Ended, SMALL, VRAM, lanebench, on};

/// Each version over shared memory and over TCP, with the start of the route's name.
fn installations() -> impl Iterator<Item = (Installed, &'static str)> {
    [("sm", "ucx/sysv"), ("tcp", "ucx/tcp")].into_iter().flat_map(|(transports, route)| {
        Emulation::each_ucx().map(move |ucx| (ucx.env("UCX_TLS", transports).install(), route))
    })
}

#[test]
fn passes_the_self_test() {
    for (ucx, route) in installations() {
        let report = on(&ucx, "selftest --only UCX").succeeded().stdout;
        assert!(report.contains("ok     UCX host to host") && report.contains(route), "{report}");
    }
}

#[test]
fn a_stream_of_notifications_is_counted_and_the_route_names_the_version() {
    for (ucx, route) in installations() {
        let flags = "--block_size 64 --total_buffer_size 64K --num_iter 20000 --pipeline_depth 64";
        let row = on(&ucx, &format!("run --backend ucx --notify {flags} --json -")).verified_row();
        let text = |field: &str| row["route"][field].as_str().unwrap();
        assert!(text("name").starts_with(route) && text("reason").starts_with("UCX 1."), "{row}");
    }
}

#[test]
fn device_memory_is_staged_or_refused_with_the_reason() {
    for ucx in Emulation::each_ucx() {
        let ucx = ucx.cuda(GpuConfig::default()).env("UCX_TLS", "sm").install();
        let run = format!("run --backend UCX {VRAM} {SMALL} --json -");
        let route = &on(&ucx, &run).verified_row()["route"];
        let why = "UCX cannot reach device memory directly";
        assert!(route["staged"] == true && route["reason"].as_str().unwrap().contains(why));
        on(&ucx, &format!("{run} --staging never")).failed(1, &[why]);
    }
}

#[test]
fn a_killed_rank_ends_the_run_and_is_named() {
    for (ucx, route) in installations() {
        for (victim, name) in ["rank 0 (initiator)", "rank 1 (target)"].into_iter().enumerate() {
            let mut run = lanebench("run --backend UCX --pipeline_depth 4 --duration 200ms");
            run.args(["--max_block_size", "4M", "--total_buffer_size", "16M"]);
            ucx.apply(&mut run).stdout(Stdio::piped()).stderr(Stdio::piped());
            let mut run = run.spawn().unwrap();
            let mut table = BufReader::new(run.stdout.take().unwrap()).lines();
            assert!(table.any(|row| row.unwrap().trim_start().starts_with("4 KiB")));

            let ranks =
                fs::read_to_string(format!("/proc/{0}/task/{0}/children", run.id())).unwrap();
            let rank = ranks.split_whitespace().nth(victim).unwrap().parse().unwrap();
            kill_process(Pid::from_raw(rank).unwrap(), Signal::KILL).unwrap();
            let ended = Ended::from(run.wait_with_output().unwrap());
            // Over TCP, UCX may abort the target too, and either death can be seen first.
            let both_died = route == "ucx/tcp" && victim == 0 && ended.stderr.contains("SIGABRT");
            let killed = [name, "SIGKILL"];
            ended.failed(1, if both_died { &["Fatal: unexpected error"] } else { &killed });
        }
    }
}
