//! One file for each subcommand.

mod brief;
mod check;
mod compare;
mod completions;
mod devices;
mod nixlbench;
mod overhead;
mod p2p;
mod report;
mod run;
mod selftest;
mod serve;
mod survey;

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Error;
use clap::error::ErrorKind;
use clap::{Parser, Subcommand};

pub(crate) use self::run::withdraw_unparsed;
use crate::group::{Interrupted, allow_many_ranks, catch_interrupts};
use crate::report::{Output, show_events};
use crate::result::Status;
use crate::settings::OutputOptions;
use crate::{rank, settings};

/// Measures how fast data moves between GPUs and hosts, and checks that it arrives intact.
#[derive(Parser)]
#[command(name = "lanebench", version = env!("LANEBENCH_VERSION"))]
pub(crate) struct CommandLine {
    #[command(subcommand)]
    command: Command,

    /// Show the engine's events on stderr: routes, fallbacks, peers and memory that is held back
    #[arg(short, long, global = true, display_order = usize::MAX)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Sweep block and batch sizes over one path
    Run(Box<run::Run>),

    /// Show the libraries, devices and backends that were found, and why others were not
    #[command(mut_arg("html", OutputOptions::refuse_html))]
    Devices(devices::Devices),

    /// Show which GPUs can reach each other: claimed, proved by a copy, and measured
    P2p(p2p::P2p),

    /// Measure every path of this machine beside its limit, and say what to change
    Survey(Box<survey::Survey>),

    /// Accept or reject this host's GPUs, or a cluster, and name the part that is at fault
    #[command(mut_arg("peer", |flag| flag.hide(true)))]
    Check(Box<check::Check>),

    /// Check that every path of this machine moves the right bytes
    Selftest(selftest::Selftest),

    /// Compare two result files, and fail on a regression
    #[command(mut_arg("html", OutputOptions::refuse_html))]
    Compare(compare::Compare),

    /// Draw result files as charts on one page
    Report(report::Report),

    /// Wait for `run --peer HOST:PORT` from another host
    Serve(Box<serve::Serve>),

    /// Take the flags of nixlbench, and print its output
    Nixlbench(nixlbench::Nixlbench),

    /// Print a script with which a shell completes commands, flags and values
    Completions(completions::Completions),

    /// Print the timed loop's own cost, in nanoseconds for each request
    #[command(hide = true)]
    Overhead,

    #[command(name = rank::SUBCOMMAND, hide = true)]
    Rank {
        #[arg(value_parser = humantime::parse_duration)]
        timeout: Duration,
        name: String,
    },

    /// The answer to `-h`.
    #[command(skip)]
    Brief(&'static str),
}

/// Why a command did not succeed.
pub(crate) enum Failure {
    /// Found before anything was started.
    Usage(Error),
    Failed(Error),
    Interrupted,
    /// The command has said all that there is to say.
    Told,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if error.is::<Interrupted>() { Self::Interrupted } else { Self::Failed(error) }
    }
}

fn status_of(outcome: &anyhow::Result<()>) -> Status {
    match outcome {
        Ok(()) => Status::Complete,
        Err(error) if error.is::<Interrupted>() => Status::Interrupted,
        Err(_) => Status::Failed,
    }
}

impl CommandLine {
    /// `arguments` start with the program's name.
    pub(crate) fn read(arguments: &[OsString]) -> Result<Self, clap::Error> {
        let command = match crate::nixlbench::words_of(arguments) {
            Some(words) => Command::Nixlbench(nixlbench::Nixlbench { words: words.into() }),
            None => match settings::parse(arguments) {
                Err(help) if help.kind() == ErrorKind::DisplayHelp => {
                    Command::Brief(brief::asked_for(arguments).ok_or(help)?)
                }
                parsed => return parsed,
            },
        };
        Ok(Self { command, verbose: false })
    }

    pub(crate) fn execute(self) -> Result<(), Failure> {
        let process = if let Command::Rank { name, .. } = &self.command {
            name
        } else {
            catch_interrupts()?;
            allow_many_ranks();
            "supervisor"
        };
        if self.verbose {
            show_events(process.into());
        }
        match self.command {
            Command::Run(run) => run.execute(),
            Command::Devices(devices) => devices.execute(),
            Command::P2p(p2p) => p2p.execute(),
            Command::Survey(survey) => survey.execute(),
            Command::Check(check) => check.execute(),
            Command::Selftest(selftest) => selftest.execute(),
            Command::Compare(compare) => compare.execute(),
            Command::Report(report) => report.execute(),
            Command::Serve(serve) => serve.execute(),
            Command::Nixlbench(nixlbench) => nixlbench.execute(),
            Command::Completions(completions) => Ok(completions.execute()?),
            Command::Overhead => Ok(overhead::print()?),
            Command::Rank { timeout, .. } => Ok(rank::serve(timeout)?),
            Command::Brief(text) => Ok(Output::open(&OutputOptions::default())?.print(text)?),
        }
    }
}
