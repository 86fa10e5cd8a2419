//! The flags that name result files, for any subcommand to flatten.

use std::path::PathBuf;

use clap::{Arg, Args};

use super::FILES;

/// Where results are saved. They concern the supervisor alone, and are no part of the settings.
#[derive(Args, Clone, Debug, Default)]
pub(crate) struct OutputOptions {
    /// Save the results as JSON, replacing the file; - is stdout
    #[arg(long, help_heading = FILES, value_name = "PATH")]
    pub(crate) json: Option<PathBuf>,

    /// Save the results as CSV, replacing the file; - is stdout
    #[arg(long, help_heading = FILES, value_name = "PATH")]
    pub(crate) csv: Option<PathBuf>,

    /// Save the results as a page of charts, replacing the file; - is stdout
    #[arg(long, help_heading = FILES, value_name = "PATH")]
    pub(crate) html: Option<PathBuf>,
}

impl OutputOptions {
    /// Changes `--html` for a subcommand whose results have no page.
    pub(crate) fn refuse_html(flag: Arg) -> Arg {
        let reason = "this command has no page; use --json or --csv";
        flag.hide(true).value_parser(move |_: &str| Err::<PathBuf, _>(reason))
    }
}
