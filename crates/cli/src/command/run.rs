//! `lanebench run`

use std::ffi::OsString;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use clap::Parser;
use lanebench_engine::Op;

use super::{Failure, status_of};
use crate::group::{Relay, Role, Venue, check_host_memory, meet, withdraw};
use crate::method::{Bench, News, OverBudget, measure_live, replay};
use crate::plan::{Plan, outline};
use crate::report::{LiveReport, Output, Recording, place_of, warn};
use crate::result::Status;
use crate::settings::{
    self, Launched, Meeting, MeetingFlags, OutputOptions, Rate, Series, SeriesFlags, Settings,
    Traffic, Way, Workload,
};
use crate::storage::fit_to_user_files;

const LOST_PLACE: &str = "this process has another rank than in the first run";

#[derive(Parser)]
pub(super) struct Run {
    #[command(flatten)]
    flags: SeriesFlags,
    #[command(flatten)]
    meeting: MeetingFlags,
    #[command(flatten)]
    output: OutputOptions,

    /// Print the plan: rows, requests, memory and the bandwidth that --rate needs; start nothing
    #[arg(long, help_heading = "Common")]
    dry_run: bool,
}

impl Run {
    pub(super) fn execute(self) -> Result<(), Failure> {
        let (series, meeting) = check(self.flags.clone(), self.meeting.clone())
            .inspect_err(|why| self.withdraw(&format!("{why:#}")))
            .map_err(Failure::Usage)?;
        if self.dry_run {
            return show_plan(&series, &self.output);
        }
        let role = meet(&meeting, &series.runs()[0])?;
        let reunion = role.reunion(&meeting)?;
        match role {
            Role::Leader(venue) => lead(venue, &reunion, &series, &self.output),
            Role::Follower(relay) => Ok(follow(*relay, &reunion, &series)?),
        }
    }

    fn withdraw(&self, why: &str) {
        let meeting = self.meeting.clone().resolve(Launched::from_environment().as_ref());
        if let (Ok(meeting), false) = (meeting, self.dry_run) {
            withdraw(meeting, self.flags.workload().clone(), why);
        }
    }
}

/// After a command line that cannot be parsed, reads just enough of it to tell the other ranks.
pub(crate) fn withdraw_unparsed(arguments: &[OsString]) {
    const NEEDED: [&str; 11] = [
        "--dry_run",
        "--rendezvous",
        "--rank",
        "--etcd_endpoints",
        "--benchmark_group",
        "--host_address",
        "--join_timeout",
        "--timeout",
        "--mode",
        "--num_initiator_dev",
        "--num_target_dev",
    ];
    let mut words = arguments.iter().skip(1).map(|word| word.to_string_lossy());
    let Some(mut kept) = words.next().filter(|word| word == "run").map(|run| vec![run]) else {
        return;
    };
    while let Some(word) = words.next() {
        let name = word.split('=').next().unwrap_or_default().replace('-', "_");
        if NEEDED.contains(&&*name.replacen("__", "--", 1)) {
            let value =
                if word.contains('=') || name.ends_with("dry_run") { None } else { words.next() };
            kept.extend([word].into_iter().chain(value));
        }
    }
    if let Ok(run) = settings::parse::<Run>(kept.iter().map(|word| &**word)) {
        // The parser's own message may quote a secret.
        run.withdraw("its command line or config file is invalid");
    }
}

fn check(flags: SeriesFlags, meeting: MeetingFlags) -> Result<(Series, Meeting)> {
    let (series, launched) = (flags.check(fit_to_user_files)?, Launched::from_environment());
    let workload = series.runs()[0].workload();
    let meeting = meeting.check(&workload.sides, launched.as_ref())?;
    if matches!(meeting.way, Way::Here) && launched.is_some_and(|it| it.has_siblings()) {
        warn("each process of the launcher runs a benchmark of its own; --rendezvous joins them");
    }
    series.kv_cache().iter().flat_map(|cache| &cache.remarks.warnings).for_each(|it| warn(it));
    series.traffic().iter().flat_map(|traffic| &traffic.warnings).for_each(|it| warn(it));
    if workload.op_type == Op::Read && series.runs()[0].local().files.overwrite {
        warn("with --overwrite, a READ first replaces the data that it will read");
    }
    ensure!(
        matches!(meeting.way, Way::Here) || workload.medium().is_none(),
        "a run on storage is one process, which meets no other; drop --peer, --rendezvous or \
         --etcd_endpoints"
    );
    Ok((series, meeting))
}

/// The plan may be for other machines, so it need not fit this one.
fn show_plan(series: &Series, output: &OutputOptions) -> Result<(), Failure> {
    let output =
        Output::open(output).and_then(|it| it.sparing(series.inputs())).map_err(Failure::Usage)?;
    LiveReport::start(series, outline(series), &output)?.finish_dry()?;
    if let Err(why) = check_fit(&Venue::Here, series) {
        warn(&format!("with all ranks on this host, {why:#}"));
    }
    Ok(())
}

fn check_fit(venue: &Venue, series: &Series) -> Result<()> {
    series.runs().iter().try_for_each(|settings| {
        let plan = Plan::for_this_host(settings.workload());
        check_host_memory(settings.workload(), venue.own_ranks(&plan))
    })
}

/// Each run of a series has ranks of its own, for which the processes meet anew.
fn follow(first: Relay, reunion: &Meeting, series: &Series) -> Result<()> {
    first.run()?;
    series.runs()[1..].iter().try_for_each(|settings| match meet(reunion, settings)? {
        Role::Follower(relay) => relay.run(),
        Role::Leader(_) => bail!(LOST_PLACE),
    })
}

fn lead(
    venue: Venue,
    reunion: &Meeting,
    series: &Series,
    output: &OutputOptions,
) -> Result<(), Failure> {
    let output = check_fit(&venue, series)
        .and_then(|()| Output::open(output)?.sparing(series.inputs()))
        .inspect_err(|why| venue.call_off(why, &series.runs()[0]))
        .map_err(Failure::Usage)?;
    let mut report = LiveReport::start(series, outline(series), &output)?;
    let mut first = Some(venue);
    let outcome = series.runs().iter().enumerate().try_for_each(|(index, settings)| {
        let role =
            first.take().map_or_else(|| meet(reunion, settings), |it| Ok(Role::Leader(it)))?;
        let Role::Leader(venue) = role else { bail!(LOST_PLACE) };
        measure(venue, settings, series.traffic(), index + 1 == series.runs().len(), &mut report)
    });
    // A run that missed its budget has still measured all that it was asked to.
    let is_measured = outcome.as_ref().is_err_and(Error::is::<OverBudget>);
    let saved = match is_measured {
        true => report.finish(Status::Complete, &Ok(())),
        false => report.finish(status_of(&outcome), &outcome),
    };
    Ok(outcome.and(saved)?)
}

/// The ranks of the last run also share the verdict on the budget.
fn measure(
    venue: Venue,
    settings: &Settings,
    traffic: Option<&Traffic>,
    is_last: bool,
    report: &mut LiveReport,
) -> Result<()> {
    let workload = settings.workload();
    let mut bench = Bench::start_at(venue, settings, Plan::for_this_host(workload))?;
    introduce(&bench, workload, &mut report.recording);
    let measured = match traffic {
        Some(traffic) => patterns(&mut bench, workload, traffic, report),
        None => sweep(&mut bench, workload, report),
    };
    let wrong = measured.inspect_err(|failure| bench.abandon(failure))?;
    let missed = OverBudget::among(report.recording.rows()).filter(|_| is_last);
    bench.conclude(wrong.or(missed.map(Error::new)).map_or(Ok(()), Err))
}

/// Records where the ranks run, and warns if they crowd a host.
pub(super) fn introduce(bench: &Bench, workload: &Workload, recording: &mut Recording) {
    recording.add_site(bench.devices(), bench.other_hosts());
    bench.crowding(workload).iter().for_each(|crowding| warn(crowding));
}

/// Returns the first failure of a verification. The later rows show whether it depends on the size.
fn sweep(bench: &mut Bench, workload: &Workload, report: &mut LiveReport) -> Result<Option<Error>> {
    let mut first_wrong = None;
    for (index, (shape, rate)) in workload.rows().enumerate() {
        report.announce(shape, rate);
        let row = measure_live(bench, workload, (shape, rate), index, &mut |news| match news {
            News::Trying(rate) => {
                report.announce(shape, Some(Rate::PerSecond(rate)));
                Ok(())
            }
            News::Interval(interval, so_far) => report.add_interval(interval, so_far),
            News::CutShort(row) => report.add_row(row.clone()),
        });
        let row = row.with_context(|| format!("at {shape}"))?;
        let wrong =
            row.failure.as_ref().map(|why| anyhow!("verification failed at {shape}: {why}"));
        first_wrong = first_wrong.or(wrong);
        report.add_row(row)?;
    }
    Ok(first_wrong)
}

/// Returns the first failure of a verification.
fn patterns(
    bench: &mut Bench,
    workload: &Workload,
    traffic: &Traffic,
    report: &mut LiveReport,
) -> Result<Option<Error>> {
    let rows = replay(bench, workload, traffic, &|step| report.announce_step(step))?;
    let wrong = rows.iter().find_map(|row| {
        Some(anyhow!("verification failed at {}: {}", place_of(row), row.failure.as_ref()?))
    });
    report.add_rows(rows).map(|()| wrong)
}
