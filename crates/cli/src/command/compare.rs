//! `lanebench compare`

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;

use super::Failure;
use crate::report::{Comparison, Output, Saved};
use crate::settings::OutputOptions;

#[derive(Args)]
pub(super) struct Compare {
    /// The baseline, as `run`, `survey`, `check` or `p2p` saved it with --json
    old: PathBuf,

    /// The result to judge
    new: PathBuf,

    /// The bandwidth that a row may lose, beyond the noise of the two runs
    #[arg(long, value_name = "PERCENT", default_value = "10%", value_parser = parse_percent)]
    max_regression: f64,

    /// Also fail on missing rows, a pair that fell, latency that rose, and a loss that only noise excuses
    #[arg(long)]
    strict: bool,

    #[command(flatten)]
    output: OutputOptions,
}

impl Compare {
    pub(super) fn execute(self) -> Result<(), Failure> {
        let (comparison, output) = self.check().map_err(Failure::Usage)?;
        let printed = output.print(&comparison.render());
        output.finish(&comparison).and(printed)?;
        Ok(comparison.verdict()?)
    }

    fn check(&self) -> Result<(Comparison, Output)> {
        let (old, new) = (Saved::read(&self.old)?, Saved::read(&self.new)?);
        let output = Output::open(&self.output)?.sparing([&self.old, &self.new])?;
        Ok((Comparison::new(&old, &new, self.max_regression, self.strict)?, output))
    }
}

/// The sign is required, because 0.5 could mean either a half or half a percent.
fn parse_percent(text: &str) -> Result<f64> {
    let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse().ok());
    let percent = number.filter(|percent: &f64| (0.0..=100.0).contains(percent));
    Ok(percent.context("expected a percentage from 0% to 100%, with its sign")? / 100.0)
}
