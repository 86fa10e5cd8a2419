//! `lanebench survey`

use clap::Args;

use super::Failure;

#[derive(Args)]
pub(super) struct Survey {}

impl Survey {
    pub(super) fn execute(self) -> Result<(), Failure> {
        Err(anyhow::anyhow!("not implemented").into())
    }
}
