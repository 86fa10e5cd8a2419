//! `lanebench nixlbench`, or the program under that name

use std::ffi::OsString;

use anyhow::{Context, Error, Result, anyhow};
use clap::Args;

use super::run::introduce;
use super::{Failure, status_of};
use crate::group::{Interrupted, Role, Venue, check_host_memory, meet, withdraw};
use crate::method::{Bench, measure_stages};
use crate::nixlbench::{
    self, Benchmark, ProvidedFiles, Request, Translation, banner, progress, table,
};
use crate::plan::Plan;
use crate::report::{Output, Recording, complain, printable, warn};
use crate::result::RunResult;
use crate::settings::{OutputOptions, Settings};
use crate::storage::fit_to_user_files;

#[derive(Args)]
pub(super) struct Nixlbench {
    /// They follow other rules than ours, so they bypass the parser.
    #[arg(skip)]
    pub(super) words: Vec<OsString>,
}

impl Nixlbench {
    /// nixlbench has one exit status for all that is not a success, a request for help included.
    pub(super) fn execute(self) -> Result<(), Failure> {
        let print = |text: &str| Output::open(&OutputOptions::default())?.print(text);
        nixlbench::exit_on_second_signal()?;
        match nixlbench::read(&self.words).map_err(|why| self.withdraw(&why))? {
            Request::Help(text) => {
                Err(print(&text).map_or_else(Failure::Failed, |()| Failure::Told))
            }
            Request::Version => Ok(print(&format!("{}\n", nixlbench::NAME))?),
            Request::Benchmark(benchmark) => {
                let (translation, output) = check(&benchmark).map_err(|why| self.withdraw(&why))?;
                run(&benchmark, translation, &output).map_err(Failure::Failed)
            }
        }
    }

    fn withdraw(&self, why: &Error) -> Failure {
        complain(&format!("{why:#}"));
        if let Some((meeting, workload)) = nixlbench::meeting_of(&self.words) {
            // The cause may quote a secret, so it stays on this host.
            withdraw(meeting, workload, "its command line or config file is invalid");
        }
        Failure::Told
    }
}

fn check(benchmark: &Benchmark) -> Result<(Translation, Output)> {
    benchmark.warnings.iter().for_each(|warning| warn(warning));
    let translation = benchmark.translate(0)?;
    let output = Output::open(&translation.output)?.sparing(&benchmark.inputs())?;
    nixlbench::changes_to_user_data(&translation.settings).iter().for_each(|change| warn(change));
    Ok((translation, output))
}

fn run(benchmark: &Benchmark, translation: Translation, output: &Output) -> Result<()> {
    let outcome = take_part(benchmark, translation, output);
    let is_interrupted = outcome.as_ref().is_err_and(|error| error.is::<Interrupted>());
    outcome.and(say(output, is_interrupted.then_some(progress::INTERRUPTED)))
}

fn take_part(
    benchmark: &Benchmark,
    Translation { settings, meeting, .. }: Translation,
    output: &Output,
) -> Result<()> {
    say(output, progress::before_meeting(benchmark))?;
    match meet(&meeting, &settings)? {
        Role::Leader(venue) => {
            say(output, progress::on_arrival(benchmark, 0))?;
            let mut recording =
                Recording::begin(RunResult::begin(serde_json::to_value(&settings)?), output)?;
            let outcome = start(venue, &settings).and_then(|mut bench| {
                let swept = sweep(benchmark, &mut bench, &settings, output, &mut recording);
                swept.inspect_err(|failure| bench.abandon(failure)).and_then(|()| bench.finish())
            });
            let saved = recording.finish(status_of(&outcome), &outcome);
            outcome.and(saved)
        }
        Role::Follower(relay) => {
            say(output, progress::on_arrival(benchmark, relay.rank()))?;
            let settings = benchmark.translate(relay.rank())?.settings;
            relay.run_as(settings, &|| say(output, [progress::READY]))
        }
    }
}

fn start(venue: Venue, settings: &Settings) -> Result<Bench> {
    let workload = settings.workload();
    let plan = Plan::for_this_host(workload).narrowed(workload);
    check_host_memory(workload, venue.own_ranks(&plan))
        .inspect_err(|why| venue.call_off(why, settings))?;
    let files = ProvidedFiles::new(settings)?;
    let bench = Bench::start_at(venue, &fit_to_user_files(settings.clone())?, plan)?;
    files.keep();
    Ok(bench)
}

fn sweep(
    benchmark: &Benchmark,
    bench: &mut Bench,
    settings: &Settings,
    output: &Output,
    recording: &mut Recording,
) -> Result<()> {
    introduce(bench, settings.workload(), recording);
    say(output, [progress::READY])?;
    output.print(&(banner(benchmark, settings) + &table::header(benchmark)))?;
    for (index, shape) in settings.workload().sweep.shapes().enumerate() {
        let workload = benchmark.workload_of_row(settings.workload(), shape);
        let (row, tallies) = measure_stages(bench, &workload, shape, index)
            .with_context(|| format!("at {shape}"))?;
        if row.route.staged && recording.rows().last().is_none_or(|last| last.route != row.route) {
            warn(&format!("the data passes through host memory: {}", row.route.reason));
        }
        let shown = match &row.failure {
            Some(why) => Err(anyhow!("Consistency check failed at {shape}: {why}")),
            None => output.print(&table::row(benchmark, shape, &tallies)),
        };
        shown.and(recording.add_row(row))?;
    }
    Ok(())
}

fn say(output: &Output, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
    lines.into_iter().try_for_each(|line| output.print(&(printable(line.as_ref()) + "\n")))
}
