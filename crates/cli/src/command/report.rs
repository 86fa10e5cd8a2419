//! `lanebench report`

use clap::Args;

use super::Failure;

#[derive(Args)]
pub(super) struct Report {}

impl Report {
    pub(super) fn execute(self) -> Result<(), Failure> {
        Err(anyhow::anyhow!("not implemented").into())
    }
}
