//! Reports a run while it goes on.

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use lanebench_engine::DeviceInfo;

use super::{Environment, Output, Row, RunResult, SCHEMA, Status, table};
use crate::settings::{Settings, Workload};

/// Prints and saves each row as it finishes, so that a later failure loses none.
pub(crate) struct LiveReport {
    workload: Workload,
    result: RunResult,
    output: Output,
    /// Drawn only on a terminal, and only between rows: no thread competes with a measurement.
    progress: ProgressBar,
}

impl LiveReport {
    pub(crate) fn start(settings: &Settings, output: Output) -> Result<Self> {
        let workload = settings.workload().clone();
        let result = RunResult {
            schema: SCHEMA,
            // What a saved file should say if this process never gets to write another.
            status: Status::Interrupted,
            error: None,
            settings: serde_json::to_value(settings)?,
            environment: Environment::of_host(),
            rows: Vec::new(),
        };
        let progress = ProgressBar::new(workload.sweep.shapes().count() as u64)
            .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {wide_msg}")?)
            .with_finish(ProgressFinish::AndClear);
        progress.set_message("starting");
        Ok(Self { workload, result, output, progress })
    }

    /// Records a device that a rank uses. Those known before the first row appear in the heading.
    pub(crate) fn add_device(&mut self, device: DeviceInfo) {
        let devices = &mut self.result.environment.devices;
        if !devices.iter().any(|known| (known.id, known.uuid) == (device.id, device.uuid)) {
            devices.push(device);
        }
    }

    pub(crate) fn set_other_hosts(&mut self, names: Vec<String>) {
        self.result.environment.other_hosts = names;
    }

    pub(crate) fn add_row(&mut self, row: Row) -> Result<()> {
        let mut text = String::new();
        if self.result.rows.is_empty() {
            text += &table::heading(&self.workload, &self.result.environment);
        }
        self.result.rows.push(row);
        text += &table::latest(&self.workload, &self.result.rows);

        let next = self.workload.sweep.shapes().nth(self.result.rows.len());
        self.progress.set_message(next.map(|shape| shape.to_string()).unwrap_or_default());
        self.progress.inc(1);
        let saved = self.output.save(&self.result);
        self.progress.suspend(|| self.output.print(&text)).and(saved)
    }

    /// Ends the table and writes the final result. The caller prints `error`.
    pub(crate) fn finish(mut self, status: Status, error: Option<String>) -> Result<()> {
        self.progress.finish_and_clear();
        (self.result.status, self.result.error) = (status, error);
        let printed = self.output.print(&table::legend(&self.result.rows));
        self.output.finish(&self.result).and(printed)
    }
}
