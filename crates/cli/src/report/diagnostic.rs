//! Errors and warnings, which go to stderr.

use std::io::Write;

use super::printable;
use crate::settings::without_secrets;

pub(crate) fn complain(message: &str) {
    say("error", message);
}

pub(crate) fn warn(message: &str) {
    say("warning", message);
}

fn say(kind: &str, message: &str) {
    let lines: Vec<_> = without_secrets(message).lines().map(printable).collect();
    // With stderr closed there is nobody left to tell.
    let _ = std::io::stderr().write_all(format!("{kind}: {}\n", lines.join("\n")).as_bytes());
}
