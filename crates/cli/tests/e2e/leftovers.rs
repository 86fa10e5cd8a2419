//! Runs that are interrupted while a library makes its shared memory.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::{fs, io};

use lanebench_test_drivers::libfabric::packaged;
use lanebench_test_drivers::{Emulation, Installed, Network};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::faults::{eventually, is_gone};
use crate::support::{SMALL, lanebench};

/// Each run has many moments at which to catch it.
const ATTEMPTS: usize = 50;

/// Gives this thread, and the processes that it starts, shared memory that nothing else uses.
fn isolate() {
    // SAFETY: the call takes no memory, and moves only this thread.
    let status = unsafe { libc::unshare(libc::CLONE_NEWNS | libc::CLONE_NEWIPC) };
    assert_eq!(status, 0, "{}", io::Error::last_os_error());
    let mount = Command::new("mount").args(["-t", "tmpfs", "tmpfs", "/dev/shm"]).status();
    assert!(mount.unwrap().success());
}

fn files() -> usize {
    fs::read_dir("/dev/shm").unwrap().count()
}

/// Those that are not marked to go with their last user.
fn segments() -> usize {
    let table = fs::read_to_string("/proc/sysvipc/shm").unwrap();
    table.lines().skip(1).filter(|row| row.split_whitespace().nth(2).unwrap().len() <= 3).count()
}

/// Freezes a run at a moment when there are `named` pieces, and presses Ctrl-C. False if it ended
/// before one was seen.
fn interrupts(library: &Installed, backend: &str, named: fn() -> usize) -> bool {
    let mut run = lanebench(&format!("run {SMALL} --backend {backend} --num_threads 8"));
    library.apply(&mut run).process_group(0).stdout(Stdio::null()).stderr(Stdio::null());
    let mut run = run.spawn().unwrap();
    let job = Pid::from_child(&run);
    let mut is_caught = false;
    while !is_caught && !is_gone(job) {
        if named() > 0 {
            kill_process_group(job, Signal::STOP).unwrap();
            eventually(|| is_gone(job) || ranks_are_stopped(job));
            is_caught = named() > 0;
            if is_caught {
                kill_process_group(job, Signal::INT).unwrap();
            }
            kill_process_group(job, Signal::CONT).unwrap();
        }
    }
    assert_eq!(run.wait().unwrap().code(), Some(if is_caught { 130 } else { 0 }));
    is_caught
}

fn ranks_are_stopped(job: Pid) -> bool {
    let read = |path: String| fs::read_to_string(path).unwrap_or_default();
    let ranks = read(format!("/proc/{job}/task/{job}/children"));
    let tasks =
        ranks.split_whitespace().flat_map(|rank| fs::read_dir(format!("/proc/{rank}/task")));
    let mut states =
        tasks.flatten().flatten().map(|it| read(format!("{}/stat", it.path().display())));
    states.all(|state| !state.contains(") R "))
}

#[test]
fn ctrl_c_leaves_no_shared_memory_behind() {
    Network::run(|_| {
        isolate();
        let check = |library: Emulation, backend, named| {
            let library = library.install();
            assert!((0..ATTEMPTS).any(|_| interrupts(&library, backend, named)), "{backend}");
            assert_eq!([files(), segments()], [0, 0], "{backend}");
        };
        for (transport, named) in [("posix", files as fn() -> usize), ("sysv", segments)] {
            Emulation::each_ucx()
                .for_each(|ucx| check(ucx.env("UCX_TLS", transport), "UCX", named));
        }
        for directory in packaged() {
            check(Emulation::new().real_libfabric(&directory, "shm"), "LIBFABRIC", files);
        }
    });
}
