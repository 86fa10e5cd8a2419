//! Runs the program and reads what it says.

use std::process::{Command, Output};

use lanebench_test_drivers::Installed;
use serde_json::Value;

pub(crate) const VRAM: &str = "--initiator_seg_type VRAM --target_seg_type VRAM";
/// Keeps a run short, also on an emulated GPU in a debug build.
pub(crate) const SMALL: &str = "--block_size 4K --total_buffer_size 256K --duration 4ms";

/// `words` are split at white space.
pub(crate) fn lanebench(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lanebench"));
    command.args(words.split_whitespace());
    command
}

pub(crate) fn on_host(words: &str) -> Ended {
    Ended::of(&mut lanebench(words))
}

pub(crate) fn on(drivers: &Installed, words: &str) -> Ended {
    Ended::of(drivers.apply(&mut lanebench(words)))
}

#[derive(Debug)]
pub(crate) struct Ended {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl From<Output> for Ended {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Ended {
    pub(crate) fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub(crate) fn succeeded(self) -> Self {
        assert_eq!(self.status, Some(0), "{}\n{}", self.stdout, self.stderr);
        self
    }

    /// Checks the exit status, and that stderr has each of `words`.
    #[track_caller]
    pub(crate) fn failed(self, status: i32, words: &[&str]) -> Self {
        assert_eq!(self.status, Some(status), "{}\n{}", self.stdout, self.stderr);
        for word in words {
            assert!(self.stderr.contains(word), "no {word:?} in: {}", self.stderr);
        }
        self
    }

    /// What `--json -` printed.
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {self:#?}"))
    }

    /// The rows of a run with `--json -` that must have succeeded, with every row verified.
    #[track_caller]
    pub(crate) fn verified_rows(self) -> Vec<Value> {
        let result = self.succeeded().json();
        let rows = result["rows"].as_array().unwrap().clone();
        assert!(result["status"] == "complete" && !rows.is_empty(), "{result:#}");
        assert!(rows.iter().all(|row| row["verified"] == true), "{result:#}");
        rows
    }

    /// The one row of such a run.
    #[track_caller]
    pub(crate) fn verified_row(self) -> Value {
        let [row] = self.verified_rows().try_into().unwrap();
        row
    }
}
