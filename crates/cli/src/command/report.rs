//! `lanebench report`

use std::path::PathBuf;

use anyhow::Result;
use clap::{ArgGroup, Args};

use super::Failure;
use crate::report::{Output, Saved};

#[derive(Args)]
#[command(group = ArgGroup::new("drawing").required(true).multiple(true))]
pub(super) struct Report {
    /// What `run`, `survey`, `check` or `p2p` saved with --json; runs share their charts
    #[arg(required = true)]
    results: Vec<PathBuf>,

    /// Save the page, replacing the file; - is stdout
    #[arg(long, group = "drawing", value_name = "PATH")]
    html: Option<PathBuf>,

    /// Save the page's first bandwidth chart alone, replacing the file; - is stdout
    #[arg(long, group = "drawing", value_name = "PATH")]
    svg: Option<PathBuf>,
}

impl Report {
    pub(super) fn execute(self) -> Result<(), Failure> {
        let (results, output) = self.check().map_err(Failure::Usage)?;
        Ok(output.draw(&results)?)
    }

    fn check(&self) -> Result<(Vec<Saved>, Output)> {
        let results = self.results.iter().map(|path| Saved::read(path)).collect::<Result<_>>()?;
        Ok((results, Output::for_drawings(&self.html, &self.svg)?.sparing(&self.results)?))
    }
}
