//! `lanebench check`

// What there is to measure, and how.
mod path;
mod schedule;
mod trial;

// What the figures mean.
mod blame;
mod judge;
mod roll;
mod wording;

mod crowd;
mod inspector;
#[cfg(test)]
mod tests;

use anyhow::{Result, anyhow};
use clap::Args;

use self::inspector::Inspector;
use super::{Failure, status_of};
use crate::group::{Duty, Muster, Profile, muster};
use crate::report::{Output, Progress, acceptance};
use crate::result::acceptance::Acceptance;
use crate::settings::{CheckFlags, OutputOptions, Settings};

#[derive(Args)]
pub(super) struct Check {
    #[command(flatten)]
    flags: CheckFlags,
    #[command(flatten)]
    output: OutputOptions,
}

impl Check {
    pub(super) fn execute(self) -> Result<(), Failure> {
        let flags = &self.flags;
        let (meeting, settings) = flags.check().map_err(Failure::Usage)?;
        let profile = Profile::probe(&settings, &flags.gpus);
        crate::group::check_interrupt().map_err(|_| Failure::Interrupted)?;
        match (muster(&meeting, flags.hosts(), flags.timeout)?, profile) {
            (Duty::Attend(attendant), Ok(profile)) => Ok(attendant.attend(&settings, &profile)?),
            (Duty::Attend(attendant), Err(why)) => {
                attendant.excuse(&why);
                Err(Failure::Usage(why))
            }
            (Duty::Lead(muster), profile) => {
                let open = || Output::open(&self.output)?.sparing(&flags.config_file);
                match profile.and_then(|profile| Ok((profile, open()?))) {
                    Ok((profile, output)) => Ok(lead(flags, &settings, muster, profile, &output)?),
                    Err(why) => {
                        muster.call_off(&why);
                        Err(Failure::Usage(why))
                    }
                }
            }
        }
    }
}

fn lead(
    flags: &CheckFlags,
    settings: &Settings,
    muster: Muster,
    profile: Profile,
    output: &Output,
) -> Result<()> {
    let mut result = Acceptance::begin(serde_json::to_value(flags)?);
    output.save(&result)?;
    let waiting = Progress::new(flags.hosts())?;
    waiting.announce("waiting for the hosts".into());
    let crew = muster.gather(profile)?;
    drop(waiting);

    let mut inspector = Inspector::new(flags, settings, &crew);
    let outcome = inspector.inspect(&mut |inspector| {
        inspector.record(&mut result);
        output.save(&result)
    });
    inspector.record(&mut result);
    result.status = status_of(&outcome);
    result.error = outcome.as_ref().err().map(|error| format!("{error:#}"));
    result.passed = outcome.is_ok() && result.findings.is_empty();
    let printed = output.print(&acceptance::report(&result));
    let verdict = outcome.and(output.finish(&result)).and(printed).and(verdict(&result));
    crew.dismiss(verdict.as_ref().err());
    verdict
}

fn verdict(result: &Acceptance) -> Result<()> {
    match &result.findings[..] {
        [] => Ok(()),
        [only] => Err(anyhow!("the check failed: {}", only.summary)),
        [first, rest @ ..] => {
            Err(anyhow!("the check failed: {}; and {} more", first.summary, rest.len()))
        }
    }
}
