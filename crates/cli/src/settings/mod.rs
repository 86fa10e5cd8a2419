//! Turns flags and a config file into one checked, immutable value.
//!
//! A flag is a field of [`Workload`] or [`Local`]. That one declaration also makes it a line of the
//! help, a key of the config file and an entry of the result's `settings`.

mod check;
mod choice;
mod config;
mod local;
mod nics;
mod output;
mod quantity;
mod sides;
mod sweep;
mod syntax;
#[cfg(test)]
mod tests;
mod transport;
mod workload;

use clap::{Args, Parser};
use serde::{Deserialize, Serialize};

pub(crate) use check::parse_timeout;
pub(crate) use choice::{Choice, name_of};
pub(crate) use local::{Gpu, Local};
pub(crate) use output::OutputOptions;
pub(crate) use quantity::{format_size, format_size_roughly, parse_size, parse_time};
pub(crate) use sides::{Mode, Sides};
pub(crate) use sweep::Shape;
pub(crate) use syntax::parse;
pub(crate) use transport::WorkerType;
pub(crate) use workload::{Addresses, Layout, SegType, Workload};

// The sections of the help.
const COMMON: &str = "Common";
const SWEEP: &str = "Sweep";
const REQUESTS: &str = "Requests";
const MEMORY: &str = "Memory";
const GPUS: &str = "GPUs";
const PROCESSES: &str = "Processes";
const FILES: &str = "Files";

/// The flags of `run`, each valid alone but not yet checked against the others.
#[derive(Args, Clone, Debug, Deserialize)]
#[command(arg = config::flag())]
pub(crate) struct Flags {
    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) workload: Workload,
    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) local: Local,
}

/// Flags that have passed every check. Deserializing checks them again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Flags")]
pub(crate) struct Settings {
    #[serde(flatten)]
    workload: Workload,
    #[serde(flatten)]
    local: Local,
}

impl TryFrom<Flags> for Settings {
    type Error = anyhow::Error;

    fn try_from(Flags { mut workload, local }: Flags) -> anyhow::Result<Self> {
        check::all(&workload, &local)?;
        workload.recreate_xfer |= workload.reregister_mem;
        Ok(Self { workload, local })
    }
}

impl Settings {
    pub(crate) fn workload(&self) -> &Workload {
        &self.workload
    }

    pub(crate) fn local(&self) -> &Local {
        &self.local
    }

    /// The settings of `lanebench run FLAGS`, for flags that the program itself puts together.
    pub(crate) fn parse(flags: &str) -> anyhow::Result<Self> {
        #[derive(Parser)]
        struct Run {
            #[command(flatten)]
            flags: Flags,
        }
        parse::<Run>(["run"].into_iter().chain(flags.split_whitespace()))?.flags.try_into()
    }

    #[cfg(test)]
    pub(crate) fn from_flags(flags: &str) -> Self {
        Self::parse(flags).unwrap()
    }
}
