//! Checks that apply to any vendor's devices.

use lanebench_test_drivers::Installed;
use serde_json::Value;

use crate::support::{Ended, SMALL, VRAM, lanebench, on};

/// Verifies a READ and a WRITE between two devices, which must take one route. Returns that.
#[track_caller]
pub(crate) fn route_between(drivers: &Installed, flags: &str) -> Value {
    let [read, write] = ["READ", "WRITE"].map(|op| {
        let run = format!("run {VRAM} {SMALL} --op_type {op} --json - {flags}");
        on(drivers, &run).verified_row()["route"].take()
    });
    // What follows these two clauses is the outcome of a timed trial.
    let path = |route: &Value| {
        Vec::from_iter(route["reason"].as_str().unwrap().split("; ").take(2).map(String::from))
    };
    assert_eq!((&read["staged"], path(&read)), (&write["staged"], path(&write)));
    write
}

#[track_caller]
pub(crate) fn assert_route(route: &Value, staged: bool, words: &str) {
    let reason = route["reason"].as_str().unwrap();
    assert!(route["staged"] == staged && reason.contains(words), "{route:#}");
}

/// The route is staged for `reason`, which is the error when staging is forbidden.
#[track_caller]
pub(crate) fn must_be_staged(drivers: &Installed, flags: &str, reason: &str) {
    assert_route(&route_between(drivers, flags), true, reason);
    let forbidden = format!("run {VRAM} {SMALL} {flags} --staging never");
    on(drivers, &forbidden).failed(1, &["staging is forbidden", reason]);
    assert_eq!(drivers.count("peer copy"), 0);
}

/// Runs the conformance suite on one path.
#[track_caller]
pub(crate) fn passes_selftest(drivers: &Installed, path: &str) {
    let ended = Ended::of(drivers.apply(lanebench("selftest --only").arg(path))).succeeded();
    assert!(ended.stdout.contains("1 of 1 paths passed"), "{}", ended.stdout);
}
