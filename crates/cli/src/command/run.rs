//! `lanebench run`

use std::ffi::OsString;

use anyhow::{Context, Error, Result, anyhow, ensure};
use clap::Parser;

use super::Failure;
use crate::group::{
    Bench, Interrupted, Role, Venue, check_host_memory, measure_row, meet, withdraw,
};
use crate::plan::Plan;
use crate::report::{LiveReport, Output, Status, warn};
use crate::settings::{
    self, Flags, Launched, Meeting, MeetingFlags, OutputOptions, Settings, Way, Workload,
};
use crate::storage::fit_to_user_files;

#[derive(Parser)]
pub(super) struct Run {
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    meeting: MeetingFlags,
    #[command(flatten)]
    output: OutputOptions,
}

impl Run {
    pub(super) fn execute(self) -> Result<(), Failure> {
        let (settings, meeting) = check(self.flags.clone(), self.meeting.clone())
            .inspect_err(|why| self.withdraw(&format!("{why:#}")))
            .map_err(Failure::Usage)?;
        match meet(&meeting, &settings)? {
            Role::Leader(venue) => lead(venue, &settings, &self.output),
            Role::Follower(relay) => Ok(relay.run()?),
        }
    }

    fn withdraw(&self, why: &str) {
        if let Ok(meeting) = self.meeting.clone().resolve(Launched::from_environment().as_ref()) {
            withdraw(meeting, self.flags.workload.clone(), why);
        }
    }
}

/// After a command line that cannot be parsed, reads just enough of it to tell the other ranks.
pub(crate) fn withdraw_unparsed(arguments: &[OsString]) {
    const NEEDED: [&str; 10] = [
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
            let value = if word.contains('=') { None } else { words.next() };
            kept.extend([word].into_iter().chain(value));
        }
    }
    if let Ok(run) = settings::parse::<Run>(kept.iter().map(|word| &**word)) {
        // The parser's own message may quote a secret.
        run.withdraw("its command line or config file is invalid");
    }
}

fn check(flags: Flags, meeting: MeetingFlags) -> Result<(Settings, Meeting)> {
    let (settings, launched) = (Settings::try_from(flags)?, Launched::from_environment());
    let meeting = meeting.check(&settings.workload().sides, launched.as_ref())?;
    if matches!(meeting.way, Way::Here) && launched.is_some_and(|it| it.has_siblings()) {
        warn("each process of the launcher runs a benchmark of its own; --rendezvous joins them");
    }
    ensure!(
        matches!(meeting.way, Way::Here) || settings.workload().medium().is_none(),
        "a run on storage is one process, which meets no other; drop --peer, --rendezvous or \
         --etcd_endpoints"
    );
    Ok((fit_to_user_files(settings)?, meeting))
}

fn lead(venue: Venue, settings: &Settings, output: &OutputOptions) -> Result<(), Failure> {
    let plan = Plan::for_this_host(settings.workload());
    let output = check_host_memory(settings.workload(), venue.own_ranks(&plan))
        .and_then(|()| Output::open(output))
        .inspect_err(|why| venue.call_off(why, settings))
        .map_err(Failure::Usage)?;
    let mut report = LiveReport::start(settings, output)?;
    let outcome = Bench::start_at(venue, settings, plan).and_then(|mut bench| {
        let wrong = sweep(&mut bench, settings.workload(), &mut report)
            .inspect_err(|failure| bench.abandon(failure))?;
        bench.conclude(wrong.map_or(Ok(()), Err))
    });
    let status = match &outcome {
        Ok(()) => Status::Complete,
        Err(error) if error.is::<Interrupted>() => Status::Interrupted,
        Err(_) => Status::Failed,
    };
    let saved = report.finish(status, outcome.as_ref().err().map(|error| format!("{error:#}")));
    Ok(outcome.and(saved)?)
}

/// Returns the first failure of a verification. The later rows show whether it depends on the size.
fn sweep(bench: &mut Bench, workload: &Workload, report: &mut LiveReport) -> Result<Option<Error>> {
    bench.devices().for_each(|device| report.add_device(device.clone()));
    report.set_other_hosts(bench.other_hosts());
    if let Some(crowding) = bench.crowding(workload) {
        warn(&crowding);
    }
    let mut first_wrong = None;
    for (index, shape) in workload.sweep.shapes().enumerate() {
        let row =
            measure_row(bench, workload, shape, index).with_context(|| format!("at {shape}"))?;
        let wrong =
            row.failure.as_ref().map(|why| anyhow!("verification failed at {shape}: {why}"));
        first_wrong = first_wrong.or(wrong);
        report.add_row(row)?;
    }
    Ok(first_wrong)
}
