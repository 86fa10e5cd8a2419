//! `lanebench p2p`

use clap::Args;

use super::Failure;

#[derive(Args)]
pub(super) struct P2p {}

impl P2p {
    pub(super) fn execute(self) -> Result<(), Failure> {
        Err(anyhow::anyhow!("p2p is not implemented").into())
    }
}
