//! `lanebench run`

use anyhow::{Context, Result, bail};
use clap::Args;
use lanebench_engine::host_cache_bytes;

use super::Failure;
use crate::group::{Bench, Interrupted, check_host_memory, measure_row};
use crate::plan::Plan;
use crate::report::{LiveReport, Output, Status, warn};
use crate::settings::{Flags, OutputOptions, Settings};

#[derive(Args)]
pub(super) struct Run {
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    output: OutputOptions,
}

impl Run {
    pub(super) fn execute(self) -> Result<(), Failure> {
        let (settings, plan, output) = self.check().map_err(Failure::Usage)?;
        let mut report = LiveReport::start(&settings, output)?;
        let outcome = sweep(&settings, plan, &mut report);
        let status = match &outcome {
            Ok(()) => Status::Complete,
            Err(error) if error.is::<Interrupted>() => Status::Interrupted,
            Err(_) => Status::Failed,
        };
        let saved = report.finish(status, outcome.as_ref().err().map(|error| format!("{error:#}")));
        Ok(outcome.and(saved)?)
    }

    fn check(self) -> Result<(Settings, Plan, Output)> {
        let settings = Settings::try_from(self.flags)?;
        let plan = Plan::new(settings.workload(), host_cache_bytes());
        check_host_memory(settings.workload(), &plan.ranks)?;
        Ok((settings, plan, Output::open(&self.output)?))
    }
}

fn sweep(settings: &Settings, plan: Plan, report: &mut LiveReport) -> Result<()> {
    let workload = settings.workload();
    let mut bench = Bench::start(settings, plan)?;
    bench.devices().for_each(|device| report.add_device(device.clone()));
    bench.crowding(workload).inspect(|crowding| warn(crowding));
    let mut first_failure = None;
    for (index, shape) in workload.sweep.shapes().enumerate() {
        let row = measure_row(&mut bench, workload, shape, index)
            .with_context(|| format!("at {shape}"))?;
        // The later rows show whether the fault depends on the size.
        first_failure = first_failure.or(row.failure.clone().map(|failure| (shape, failure)));
        report.add_row(row)?;
    }
    bench.finish()?;
    if let Some((shape, failure)) = first_failure {
        bail!("verification failed at {shape}: {failure}");
    }
    Ok(())
}
