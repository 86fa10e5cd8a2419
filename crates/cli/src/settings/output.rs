//! The flags that name result files, for any subcommand to flatten.

use std::path::PathBuf;

use clap::Args;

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
}
