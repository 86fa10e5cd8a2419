//! Reports a run while it goes on.

use std::time::Instant;

use anyhow::Result;

use super::{Output, Progress, Recording, best, kv_cache, outline, service, table};
use crate::result::{Interval, Outline, Row, RunResult, Status};
use crate::settings::{Rate, Series, Shape, Workload};

/// A growing series is saved so rarely that this many times as long passes in between.
const PAUSE_PER_SAVE: u32 = 50;

/// Prints each row as it is recorded. Rows come in the order of the runs, each of which gets a table.
pub(crate) struct LiveReport<'a> {
    pub(crate) recording: Recording<'a>,
    series: &'a Series,
    /// In each of the series' runs.
    rows_per_run: usize,
    /// How many runs have their heading.
    introduced: usize,
    /// What is being measured, until its first interval has said so.
    subject: Option<String>,
    next_save: Instant,
    progress: Progress,
}

impl<'a> LiveReport<'a> {
    pub(crate) fn start(series: &'a Series, plan: Outline, output: &'a Output) -> Result<Self> {
        let rows_per_run = series.rows_per_run();
        let progress = Progress::new(rows_per_run * series.runs().len())?;
        let is_tier = series.runs()[0].workload().is_tier();
        progress.announce(if is_tier { "preparing the files" } else { "starting" }.into());
        let recording = Recording::begin(
            RunResult { plan: Some(plan), ..RunResult::begin(series.to_json()?) },
            output,
        )?;
        let (introduced, subject, next_save) = (0, None, Instant::now());
        Ok(Self { recording, series, rows_per_run, introduced, subject, next_save, progress })
    }

    /// Ends a run that only shows its plan.
    pub(crate) fn finish_dry(mut self) -> Result<()> {
        let (workload, mut text) = self.introduce();
        text.extend(self.recording.result.plan.as_ref().map(|plan| outline::lines(plan, workload)));
        let printed = self.progress.make_way(|| self.recording.output.print(&text));
        self.finish(Status::Complete, &Ok(())).and(printed)
    }

    /// Says what is measured next.
    pub(crate) fn announce(&mut self, shape: Shape, rate: Option<Rate>) {
        let subject = rate.map_or(shape.to_string(), |rate| format!("{shape}, rate {rate}"));
        self.progress.announce(subject.clone());
        self.subject = Some(subject);
    }

    /// The same for a step that makes no row of its own.
    pub(crate) fn announce_step(&self, step: String) {
        self.progress.announce(step);
    }

    /// The workload of the next row, and the heading of its run unless that has been printed.
    fn introduce(&mut self) -> (&'a Workload, String) {
        let run = self.recording.rows().len() / self.rows_per_run;
        let workload = self.series.runs()[run].workload();
        if std::mem::replace(&mut self.introduced, run + 1) > run {
            return (workload, String::new());
        }
        let model = || self.series.kv_cache().map(kv_cache::heading).unwrap_or_default();
        let before = if run == 0 { model() } else { "\n".into() };
        (workload, before + &table::heading(workload, &self.recording.result.environment))
    }

    /// `so_far` makes the row that it is part of.
    pub(crate) fn add_interval(
        &mut self,
        interval: &Interval,
        so_far: &dyn Fn() -> Result<Option<Row>>,
    ) -> Result<()> {
        let (_, mut text) = self.introduce();
        text.extend(self.subject.take().map(|subject| service::interval_heading(&subject)));
        text += &service::interval_line(interval);
        self.progress.make_way(|| self.recording.output.print(&text))?;

        let began = Instant::now();
        if began >= self.next_save
            && let Some(row) = so_far()?
        {
            self.recording.save_with(row)?;
            self.next_save = began + began.elapsed() * PAUSE_PER_SAVE;
        }
        Ok(())
    }

    pub(crate) fn add_row(&mut self, row: Row) -> Result<()> {
        let (workload, heading) = self.introduce();
        let first_of_run = self.recording.rows().len() / self.rows_per_run * self.rows_per_run;
        let saved = self.recording.add_row(row);
        let text = heading + &table::latest(workload, &self.recording.rows()[first_of_run..]);
        self.progress.advance(|| self.recording.output.print(&text)).and(saved)
    }

    /// All the rows of a run at once. Saving after each would take quadratic time.
    pub(crate) fn add_rows(&mut self, rows: Vec<Row>) -> Result<()> {
        let (workload, mut text) = self.introduce();
        text.extend((1..=rows.len()).map(|count| table::latest(workload, &rows[..count])));
        self.recording.result.rows.extend(rows);
        let saved = self.recording.output.save(&self.recording.result);
        self.progress.make_way(|| self.recording.output.print(&text)).and(saved)
    }

    /// Ends the table and the recording.
    pub(crate) fn finish(self, status: Status, outcome: &Result<()>) -> Result<()> {
        let Self { recording, progress, series, .. } = self;
        drop(progress);
        let rows = recording.rows();
        let mut text = table::legend(rows) + &best::summary(rows);
        if outcome.is_ok() {
            text += &service::verdict(rows, series.runs()[0].workload().load.budget);
        }
        let printed = recording.output.print(&text);
        recording.finish(status, outcome).and(printed)
    }
}
