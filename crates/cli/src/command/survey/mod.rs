//! `lanebench survey`

mod findings;
mod flags;
mod ladder;
mod network;
mod nics;
mod paths;
mod site;
mod surveyor;
#[cfg(test)]
mod tests;

use anyhow::anyhow;
use clap::Args;
use serde::Serialize;

use self::flags::SurveyFlags;
use self::surveyor::Surveyor;
use super::Failure;
use crate::group::Machine;
use crate::report::Output;
use crate::result::{Column, Document, Finding, Row, RunResult, Setback};
use crate::settings::OutputOptions;

#[derive(Args)]
pub(super) struct Survey {
    #[command(flatten)]
    flags: SurveyFlags,
    #[command(flatten)]
    output: OutputOptions,
}

/// Scripts rely on these names: add, but never rename.
#[derive(Serialize)]
struct SurveyResult {
    #[serde(flatten)]
    run: RunResult,
    failures: Vec<Setback>,
    /// The backends and vendors whose libraries or devices this machine, or the peer, lacks.
    unavailable: Vec<String>,
    findings: Vec<Finding>,
}

impl Document for SurveyResult {
    type Record = Row;

    const COLUMNS: &[Column<Row>] = RunResult::COLUMNS;

    fn records(&self) -> &[Row] {
        &self.run.rows
    }
}

impl Survey {
    pub(super) fn execute(self) -> Result<(), Failure> {
        let flags = &self.flags;
        flags.check().map_err(Failure::Usage)?;
        let output = Output::open(&self.output).map_err(Failure::Usage)?;
        let machine = Machine::probe(flags.timeout)?;
        let gpus = paths::choose_gpus(&machine, &flags.gpus).map_err(Failure::Usage)?;
        let paths = flags.paths(&gpus);
        if paths.is_empty() {
            let only = flags.only.as_deref().unwrap_or_default();
            return Err(Failure::Usage(anyhow!(
                "--only {only:?} matches no path; their names are like \"host to cuda:0\""
            )));
        }
        Ok(Surveyor::new(flags, &machine, gpus, output)?.survey(&paths)?)
    }
}
