//! Waits for what another thread or process brings about.

use std::time::{Duration, Instant};

/// Fails the test unless `holds` comes true within `patience`.
#[track_caller]
pub fn until(patience: Duration, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + patience;
    while !holds() {
        assert!(Instant::now() < deadline, "it never came true");
        std::thread::sleep(Duration::from_millis(1));
    }
}
