//! Programs that run beside the test.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU8, Ordering};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::faults::{eventually, has_a_row, is_gone};
use crate::support::{Ended, lanebench};

/// Each has a loopback address to itself, so that no other test takes its port.
pub(crate) fn free_address() -> SocketAddr {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let ip = Ipv4Addr::new(127, 0, 6, NEXT.fetch_add(1, Ordering::Relaxed));
    TcpListener::bind((ip, 0)).unwrap().local_addr().unwrap()
}

/// The program, after a shell command that may mount what only this process sees.
pub(super) fn after(preparation: &str, words: &str) -> Command {
    let (mut command, script) = (Command::new("unshare"), format!("{preparation} && exec \"$@\""));
    command.args(["--mount", "sh", "-c", &script, "sh", env!("CARGO_BIN_EXE_lanebench")]);
    command.args(words.split_whitespace());
    command
}

/// Runs in a directory of its own, and is killed when dropped.
pub(crate) struct Process {
    child: Child,
    directory: TempDir,
}

impl Process {
    pub(crate) fn of(command: &mut Command) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let file = |name| File::create(directory.path().join(name)).unwrap();
        command.current_dir(&directory).stdout(file("stdout")).stderr(file("stderr"));
        Self { child: command.spawn().unwrap(), directory }
    }

    pub(super) fn run(flags: &str) -> Self {
        Self::of(&mut lanebench(&format!("run {flags}")))
    }

    /// Returns once it listens, with the address.
    pub(crate) fn server(command: &mut Command) -> (Self, String) {
        let server = Self::of(command);
        eventually(|| server.read("stdout").ends_with('\n'));
        let address = server.read("stdout").trim().strip_prefix("Listening on ").unwrap().into();
        (server, address)
    }

    /// Empty if there is no such file.
    pub(crate) fn read(&self, file: &str) -> String {
        fs::read_to_string(self.directory.path().join(file)).unwrap_or_default()
    }

    pub(super) fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// The ranks that it has started.
    pub(crate) fn children(&self) -> Vec<Pid> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap().flatten();
        let lists =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
        let pids = lists.collect::<String>();
        pids.split_whitespace().map(|pid| Pid::from_raw(pid.parse().unwrap()).unwrap()).collect()
    }

    pub(crate) fn has_thread(&self, name: &str) -> bool {
        let mut threads = fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap().flatten();
        threads
            .any(|it| fs::read_to_string(it.path().join("comm")).is_ok_and(|it| it.trim() == name))
    }

    /// How many descriptors, threads and children it has.
    pub(super) fn holdings(&self) -> [usize; 3] {
        let count = |kind| fs::read_dir(format!("/proc/{}/{kind}", self.pid())).unwrap().count();
        [count("fd"), count("task"), self.children().len()]
    }

    pub(super) fn wait_for_a_row(&self) {
        eventually(|| has_a_row(&self.read("r.json")) || is_gone(self.pid()));
        assert!(!is_gone(self.pid()), "{}", self.read("stderr"));
    }

    #[track_caller]
    pub(super) fn assert_kept_its_rows(&self) {
        let result: Value = serde_json::from_str(&self.read("r.json")).unwrap();
        assert!(
            result["rows"][0]["verified"] == true && result["status"] != "complete",
            "{result:#}"
        );
    }

    pub(crate) fn end(&mut self) -> Ended {
        eventually(|| self.child.try_wait().unwrap().is_some());
        let status = self.child.wait().unwrap().code();
        Ended { status, stdout: self.read("stdout"), stderr: self.read("stderr") }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The row of a run with `--json -` in which all must succeed, and exactly one report.
#[track_caller]
pub(super) fn the_one_row(ranks: impl IntoIterator<Item = Process>) -> Value {
    let ends = Vec::from_iter(ranks).into_iter().map(|mut rank| rank.end().succeeded());
    let reports: Vec<_> = ends.filter(|ended| !ended.stdout.is_empty()).collect();
    let [report] = reports.try_into().unwrap();
    report.verified_row()
}
