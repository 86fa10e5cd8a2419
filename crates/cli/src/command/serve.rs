//! `lanebench serve`

use clap::Args;

use super::Failure;
use crate::group::Server;
use crate::report::Output;
use crate::settings::{OutputOptions, ServeFlags};

#[derive(Args)]
pub(super) struct Serve {
    #[command(flatten)]
    flags: ServeFlags,
}

impl Serve {
    pub(super) fn execute(self) -> Result<(), Failure> {
        let addresses = Server::check(&self.flags).map_err(Failure::Usage)?;
        let server = Server::open(self.flags, &addresses)?;
        let ready = format!("Listening on {}\n", server.address());
        Output::open(&OutputOptions::default())?.print(&ready)?;
        Err(anyhow::Error::from(server.run()).into())
    }
}
