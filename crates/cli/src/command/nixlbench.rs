//! `lanebench nixlbench`, or the program under that name

use std::ffi::OsString;

use anyhow::{Context, Error, Result, bail};
use clap::Args;

use super::Failure;
use crate::group::{
    Bench, Interrupted, Role, Venue, check_host_memory, measure_stages, meet, withdraw,
};
use crate::nixlbench::{
    self, Benchmark, Request, Translation, banner, progress, provide_named_files, table,
};
use crate::plan::Plan;
use crate::report::{Output, RunResult, Status, complain, printable, warn};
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
                run(&benchmark, translation, output).map_err(Failure::Failed)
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
    Ok((translation, output))
}

fn run(benchmark: &Benchmark, translation: Translation, output: Output) -> Result<()> {
    let mut result = None;
    let outcome = take_part(benchmark, translation, &output, &mut result);
    let is_interrupted = outcome.as_ref().is_err_and(|error| error.is::<Interrupted>());
    let said = say(&output, is_interrupted.then_some(progress::INTERRUPTED));
    let Some(mut result) = result else { return outcome.and(said) };
    if !is_interrupted {
        result.status = if outcome.is_ok() { Status::Complete } else { Status::Failed };
    }
    result.error = outcome.as_ref().err().map(|error| format!("{error:#}"));
    outcome.and(output.finish(&result))
}

/// Only rank 0 has a `result`.
fn take_part(
    benchmark: &Benchmark,
    Translation { settings, meeting, .. }: Translation,
    output: &Output,
    result: &mut Option<RunResult>,
) -> Result<()> {
    say(output, progress::before_meeting(benchmark))?;
    match meet(&meeting, &settings)? {
        Role::Leader(venue) => {
            let result = result.insert(RunResult::begin(serde_json::to_value(&settings)?));
            result.settings["op_type"] = serde_json::to_value(benchmark.op())?;
            say(output, progress::on_arrival(benchmark, 0))?;
            let mut bench = start(venue, &settings)?;
            let swept = sweep(benchmark, &mut bench, &settings, output, result);
            swept.inspect_err(|failure| bench.abandon(failure)).and_then(|()| bench.finish())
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
    provide_named_files(settings)?;
    Bench::start_at(venue, &fit_to_user_files(settings.clone())?, plan)
}

fn sweep(
    benchmark: &Benchmark,
    bench: &mut Bench,
    settings: &Settings,
    output: &Output,
    result: &mut RunResult,
) -> Result<()> {
    result.environment.devices = bench.devices().cloned().collect();
    result.environment.other_hosts = bench.other_hosts();
    bench.crowding(settings.workload()).iter().for_each(|crowding| warn(crowding));
    say(output, [progress::READY])?;
    output.print(&(banner(benchmark, settings) + &table::header(benchmark)))?;
    for (index, shape) in settings.workload().sweep.shapes().enumerate() {
        let workload = benchmark.workload_of_row(settings.workload(), shape);
        let (mut row, tallies) = measure_stages(bench, &workload, shape, index)
            .with_context(|| format!("at {shape}"))?;
        // A rank watches the kernel for the operation of its settings.
        row.storage = row.storage.filter(|_| row.op == settings.workload().op_type);
        if row.route.staged && result.rows.last().is_none_or(|last| last.route != row.route) {
            warn(&format!("the data passes through host memory: {}", row.route.reason));
        }
        if let Some(why) = &result.rows.push_mut(row).failure {
            bail!("Consistency check failed at {shape}: {why}");
        }
        output.print(&table::row(benchmark, shape, &tallies))?;
        output.save(result)?;
    }
    Ok(())
}

fn say(output: &Output, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
    lines.into_iter().try_for_each(|line| output.print(&(printable(line.as_ref()) + "\n")))
}
