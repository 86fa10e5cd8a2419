//! Things that a test needs beyond Rust and gcc. `scripts/test` installs them all.

use std::io::Write;
use std::path::{Path, PathBuf};

/// Passes `found` through. If it is `None`, says that the calling test skips, or fails the test when
/// `LANEBENCH_TEST_STRICT` is set.
pub fn require<T>(what: &str, found: Option<T>) -> Option<T> {
    if found.is_none() {
        let strict = std::env::var_os("LANEBENCH_TEST_STRICT").is_some();
        assert!(!strict, "{what} is missing, although scripts/test should have installed it");
        skip(what);
    }
    found
}

/// Says that the calling test skips for want of hardware, which is never a failure.
pub fn skip(what: &str) {
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    // Written directly, because the harness hides what a passing test prints with `eprintln!`.
    let _ = writeln!(std::io::stderr(), "skipped: {test} needs {what}");
}

/// A file that `scripts/test` installs: an absolute path, or one below `.test-tools`.
pub fn file(path: &str) -> Option<PathBuf> {
    let tools = match std::env::var_os("LANEBENCH_TEST_TOOLS") {
        Some(directory) => PathBuf::from(directory),
        None => Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.test-tools"),
    };
    require(path, tools.join(path).canonicalize().ok())
}

/// Whether this process may use io_uring, which containers often forbid.
pub fn has_io_uring() -> bool {
    // SAFETY: without its parameters the call makes nothing, and fails.
    unsafe { libc::syscall(libc::SYS_io_uring_setup, 1, std::ptr::null_mut::<u8>()) };
    // It looks for them only once it has found that it is allowed.
    let allowed = std::io::Error::last_os_error().raw_os_error() == Some(libc::EFAULT);
    require("permission to use io_uring", allowed.then_some(())).is_some()
}
