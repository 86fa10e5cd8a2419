//! Reports a run while it goes on.

use anyhow::Result;
use lanebench_engine::DeviceInfo;

use super::kv_cache::{self, KvRate};
use super::{Output, Progress, Row, RunResult, Status, best, table};
use crate::settings::Series;

/// Prints and saves each row as it finishes, so that a later failure loses none.
pub(crate) struct LiveReport<'a> {
    series: &'a Series,
    /// In each of the series' runs.
    rows_per_run: usize,
    result: RunResult,
    output: Output,
    progress: Progress,
}

impl<'a> LiveReport<'a> {
    pub(crate) fn start(series: &'a Series, output: Output) -> Result<Self> {
        let rows_per_run = series.runs()[0].workload().sweep.shapes().count();
        let progress = Progress::new(rows_per_run * series.runs().len())?;
        progress.announce("starting".into());
        Ok(Self {
            series,
            rows_per_run,
            result: RunResult::begin(series.to_json()?),
            output,
            progress,
        })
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

    /// Rows come in the order of the runs, each of which gets a table.
    pub(crate) fn add_row(&mut self, mut row: Row) -> Result<()> {
        let (count, cache) = (self.result.rows.len(), self.series.kv_cache());
        let (run, position) = (count / self.rows_per_run, count % self.rows_per_run);
        let workload = self.series.runs()[run].workload();
        let mut text = String::new();
        if position == 0 {
            text += &if run == 0 {
                cache.map(kv_cache::heading).unwrap_or_default()
            } else {
                "\n".into()
            };
            text += &table::heading(workload, &self.result.environment);
        }
        row.labels.kv_cache = cache.and_then(|cache| KvRate::of(&row, cache));
        self.result.rows.push(row);
        text += &table::latest(workload, &self.result.rows[count - position..]);

        let next = workload.sweep.shapes().nth(position + 1);
        self.progress.announce(next.map(|shape| shape.to_string()).unwrap_or_default());
        let saved = self.output.save(&self.result);
        self.progress.advance(|| self.output.print(&text)).and(saved)
    }

    /// Ends the table and writes the final result. The caller prints `error`.
    pub(crate) fn finish(self, status: Status, error: Option<String>) -> Result<()> {
        let Self { mut result, output, progress, .. } = self;
        drop(progress);
        (result.status, result.error) = (status, error);
        let printed = output.print(&(table::legend(&result.rows) + &best::summary(&result.rows)));
        output.finish(&result).and(printed)
    }
}
