//! Shows the engine's `tracing` events on stderr.

use std::io::{self, Write};

use tracing::Level;
use tracing::level_filters::LevelFilter;

use super::printable;

/// Starts to show events, each under the name of this process.
pub(crate) fn show_events(process: String) {
    let lines = move || Line { process: process.clone() };
    let format = tracing_subscriber::fmt().with_max_level(Level::DEBUG).with_target(false);
    let _ = format.with_writer(lines).try_init();
}

pub(crate) fn shows_events() -> bool {
    LevelFilter::current() != LevelFilter::OFF
}

/// Gets each event in one call.
struct Line {
    process: String,
}

impl Write for Line {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        // Events quote peers, and one write keeps the lines of several ranks apart.
        let line = format!("{}: {}", self.process, String::from_utf8_lossy(event).trim_end());
        io::stderr().write_all((printable(&line) + "\n").as_bytes()).map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
