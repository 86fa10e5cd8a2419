//! A peer in a process of its own.

use std::io::{BufRead, BufReader, Read, stdin};
use std::process::{Child, ChildStdout, Stdio};

use super::this_test;

const ROLE: &str = "LANEBENCH_TEST_IS_OTHER_PROCESS";
const PREFIX: &str = "metadata: ";

/// Dropping it lets the process end, and waits for that.
pub struct OtherProcess {
    pub metadata: Vec<u8>,
    pub child: Child,
    _output: BufReader<ChildStdout>,
}

impl OtherProcess {
    /// Runs the calling test again up to this call, where that process calls `start` and never
    /// returns. `start` gives an agent's metadata, and what is to be kept until the end.
    pub fn start<T>(start: impl FnOnce() -> (Vec<u8>, T)) -> Self {
        if std::env::var_os(ROLE).is_some() {
            let (metadata, kept) = start();
            println!("\n{PREFIX}{}", String::from_utf8(metadata).unwrap());
            stdin().read_to_end(&mut Vec::new()).unwrap();
            drop(kept);
            std::process::exit(0);
        }
        let mut child = this_test()
            .env(ROLE, "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap());
        let metadata = output
            .by_ref()
            .lines()
            .find_map(|line| line.unwrap().strip_prefix(PREFIX).map(Vec::from));
        Self { metadata: metadata.expect("the other process failed"), child, _output: output }
    }
}

impl Drop for OtherProcess {
    fn drop(&mut self) {
        self.child.wait().unwrap();
    }
}
