//! A job that a scheduler suspends while it starts.

use std::fs::read_to_string;
use std::thread::sleep;
use std::time::Duration;

use lanebench_test_drivers::{Emulation, libfabric};
use rustix::process::{Signal, kill_process};

use super::process::{Process, the_one_row};
use crate::faults::eventually;
use crate::support::{SMALL, lanebench};

#[test]
fn a_job_that_is_suspended_while_libfabric_starts_goes_on() {
    let Some(directory) = libfabric::packaged().into_iter().next() else { return };
    let library = Emulation::new().real_libfabric(&directory, "tcp").install();
    let flags = format!("run {SMALL} --backend LIBFABRIC --timeout 2s --json -");
    let job = Process::of(library.apply(&mut lanebench(&flags)));
    // The target loads the library while the initiator waits for its answer.
    let has_library =
        |pid| read_to_string(format!("/proc/{pid}/maps")).is_ok_and(|it| it.contains("libfabric"));
    eventually(|| job.children().get(1).is_some_and(|&target| has_library(target)));
    let [initiator, target] = job.children().try_into().unwrap();
    for pid in [target, initiator, job.pid()] {
        kill_process(pid, Signal::STOP).unwrap();
    }
    sleep(Duration::from_secs(3));
    for pid in [job.pid(), initiator, target] {
        kill_process(pid, Signal::CONT).unwrap();
        sleep(Duration::from_millis(50));
    }
    the_one_row([job]);
}
