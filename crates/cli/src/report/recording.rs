//! The result of a run while it grows.

use anyhow::Result;
use lanebench_engine::DeviceInfo;

use super::Output;
use crate::result::{Row, RunResult, Status};

/// Saves each row as it finishes, so that a later failure loses none.
pub(crate) struct Recording<'a> {
    pub(super) result: RunResult,
    pub(super) output: &'a Output,
}

impl<'a> Recording<'a> {
    /// Saves at once, so that an older result cannot pass for this one if the process is killed.
    pub(crate) fn begin(result: RunResult, output: &'a Output) -> Result<Self> {
        output.save(&result)?;
        Ok(Self { result, output })
    }

    pub(crate) fn rows(&self) -> &[Row] {
        &self.result.rows
    }

    /// Records where some ranks run.
    pub(crate) fn add_site<'b>(
        &mut self,
        devices: impl Iterator<Item = &'b DeviceInfo>,
        other_hosts: Vec<String>,
    ) {
        let environment = &mut self.result.environment;
        for device in devices {
            let is_it = |known: &DeviceInfo| (known.id, known.uuid) == (device.id, device.uuid);
            if !environment.devices.iter().any(is_it) {
                environment.devices.push(device.clone());
            }
        }
        environment.other_hosts = other_hosts;
    }

    /// The row is kept even if it cannot be saved now.
    pub(crate) fn add_row(&mut self, row: Row) -> Result<()> {
        self.result.rows.push(row);
        self.output.save(&self.result)
    }

    /// Saves the rows so far, and after them one that is still being measured.
    pub(super) fn save_with(&mut self, unfinished: Row) -> Result<()> {
        self.result.rows.push(unfinished);
        let saved = self.output.save(&self.result);
        self.result.rows.pop();
        saved
    }

    /// Writes the final result. The caller prints the error of `outcome`.
    pub(crate) fn finish(mut self, status: Status, outcome: &Result<()>) -> Result<()> {
        self.result.status = status;
        self.result.error = outcome.as_ref().err().map(|error| format!("{error:#}"));
        self.output.finish(&self.result)
    }
}
