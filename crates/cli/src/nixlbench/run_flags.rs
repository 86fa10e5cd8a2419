//! The flags of `run` that the dialect is translated into.

use anyhow::{Result, anyhow};
use clap::Parser;

use super::NAME;
use crate::settings::{self, Flags, MeetingFlags, OutputOptions};

#[derive(Parser)]
pub(super) struct RunFlags {
    #[command(flatten)]
    pub(super) flags: Flags,
    #[command(flatten)]
    pub(super) meeting: MeetingFlags,
    #[command(flatten)]
    pub(super) output: OutputOptions,
}

impl RunFlags {
    pub(super) fn of(words: impl IntoIterator<Item = String>) -> Result<Self> {
        settings::parse([NAME.into()].into_iter().chain(words)).map_err(|error| {
            // The rest is the usage of another command line than the user's.
            let text = error.to_string();
            let reason = text.trim_start_matches("error: ").split("\n\n").next();
            anyhow!("{}", reason.unwrap_or_default().trim_end())
        })
    }
}
