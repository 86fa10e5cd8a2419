//! Runs part of a test in a child process, since a process opens each driver only once.

use std::cell::Cell;
use std::env;
use std::process::{Command, Output};

use super::{Emulation, Installed};

const DIRECTORY: &str = "LANEBENCH_TEST_EMULATION";
const TURN: &str = "LANEBENCH_TEST_EMULATION_TURN";

/// A command that runs the calling test, alone, in a new process. Within [`Emulation::run`] that
/// process enters the same body with the same drivers, so a variable can make it a peer.
pub fn this_test() -> Command {
    let thread = std::thread::current();
    let test = thread.name().expect("the harness names a test's thread after it");
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([test, "--exact", "--include-ignored", "--nocapture"]);
    command
}

/// Fails unless the process that gave `output` ran a test, and passed it.
pub(super) fn judge(output: &Output) {
    let stdout = String::from_utf8_lossy(&output.stdout);
    eprint!("{stdout}{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "the test's child process failed: {}", output.status);
    assert!(stdout.contains("running 1 test"), "the child process did not find the test");
}

impl Emulation {
    /// Runs `body` in a child process that finds these drivers, and fails if it does, or if it
    /// leaves a violation. The child runs the test from its start, skipping other bodies.
    pub fn run(self, body: impl FnOnce(&Installed)) {
        if let Some((output, _installed)) = self.output(body) {
            judge(&output);
        }
    }

    /// As [`run`](Self::run), but leaves the verdict to the caller. `None` in the child.
    pub fn output(self, body: impl FnOnce(&Installed)) -> Option<(Output, Installed)> {
        thread_local!(static BODIES_SEEN: Cell<usize> = const { Cell::new(0) });
        let turn = BODIES_SEEN.replace(BODIES_SEEN.get() + 1).to_string();
        if let Some(directory) = env::var_os(DIRECTORY) {
            if env::var(TURN) == Ok(turn) {
                body(&Installed::at(directory.into()));
            }
            return None;
        }
        let installed = self.install();
        let mut child = this_test();
        installed.apply(&mut child).env(DIRECTORY, installed.directory()).env(TURN, turn);
        Some((child.output().unwrap(), installed))
    }
}
