//! Reports a run while it goes on.

use anyhow::Result;

use super::{Output, Progress, Recording, best, kv_cache, table};
use crate::result::{KvRate, Row, Status};
use crate::settings::Series;

/// Prints each row as it is recorded.
pub(crate) struct LiveReport<'a> {
    pub(crate) recording: Recording<'a>,
    series: &'a Series,
    /// In each of the series' runs.
    rows_per_run: usize,
    progress: Progress,
}

impl<'a> LiveReport<'a> {
    pub(crate) fn start(series: &'a Series, output: &'a Output) -> Result<Self> {
        let rows_per_run = series.runs()[0].workload().sweep.shapes().count();
        let progress = Progress::new(rows_per_run * series.runs().len())?;
        progress.announce("starting".into());
        let recording = Recording::begin(series.to_json()?, output);
        Ok(Self { recording, series, rows_per_run, progress })
    }

    /// Rows come in the order of the runs, each of which gets a table.
    pub(crate) fn add_row(&mut self, mut row: Row) -> Result<()> {
        let (count, cache) = (self.recording.rows().len(), self.series.kv_cache());
        let (run, position) = (count / self.rows_per_run, count % self.rows_per_run);
        let workload = self.series.runs()[run].workload();
        row.labels.kv_cache = cache.and_then(|cache| KvRate::of(&row, cache));
        let saved = self.recording.add_row(row);

        let Recording { result, output } = &self.recording;
        let mut text = String::new();
        if position == 0 {
            text += &if run == 0 {
                cache.map(kv_cache::heading).unwrap_or_default()
            } else {
                "\n".into()
            };
            text += &table::heading(workload, &result.environment);
        }
        text += &table::latest(workload, &result.rows[count - position..]);
        let next = workload.sweep.shapes().nth(position + 1);
        self.progress.announce(next.map(|shape| shape.to_string()).unwrap_or_default());
        self.progress.advance(|| output.print(&text)).and(saved)
    }

    /// Ends the table and the recording.
    pub(crate) fn finish(self, status: Status, outcome: &Result<()>) -> Result<()> {
        let Self { recording, progress, .. } = self;
        drop(progress);
        let rows = recording.rows();
        let printed = recording.output.print(&(table::legend(rows) + &best::summary(rows)));
        recording.finish(status, outcome).and(printed)
    }
}
