//! Shows how far a command has come.

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Drawn only on a terminal, and only when there is news: no thread competes with a measurement.
/// Dropping it clears it.
pub(crate) struct Progress(ProgressBar);

impl Progress {
    pub(crate) fn new(steps: usize) -> Result<Self> {
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {wide_msg}")?;
        Ok(Self(
            ProgressBar::new(steps as u64).with_style(style).with_finish(ProgressFinish::AndClear),
        ))
    }

    pub(crate) fn announce(&self, next: String) {
        self.0.set_message(next);
    }

    /// Counts a step, and makes way for its output.
    pub(crate) fn advance(&self, print: impl FnOnce() -> Result<()>) -> Result<()> {
        self.0.inc(1);
        self.make_way(print)
    }

    pub(super) fn make_way(&self, print: impl FnOnce() -> Result<()>) -> Result<()> {
        self.0.suspend(print)
    }
}
