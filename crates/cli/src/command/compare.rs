//! `lanebench compare`

use clap::Args;

use super::Failure;

#[derive(Args)]
pub(super) struct Compare {}

impl Compare {
    pub(super) fn execute(self) -> Result<(), Failure> {
        Err(anyhow::anyhow!("not implemented").into())
    }
}
