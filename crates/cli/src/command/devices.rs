//! `lanebench devices`

use std::time::Duration;

use clap::Args;

use super::Failure;
use crate::group::Machine;
use crate::report::{Inventory, Output};
use crate::settings::{OutputOptions, parse_timeout};

#[derive(Args)]
pub(super) struct Devices {
    /// Also show each place that was searched
    #[arg(short, long)]
    verbose: bool,

    /// Longest silence from a process that tries a library
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_timeout)]
    timeout: Duration,

    #[command(flatten)]
    output: OutputOptions,
}

impl Devices {
    pub(super) fn execute(self) -> Result<(), Failure> {
        let output = Output::open(&self.output).map_err(Failure::Usage)?;
        let Machine { providers, backends } = Machine::probe(self.timeout)?;
        let inventory = Inventory::new(providers, backends);
        output.print(&inventory.render(self.verbose))?;
        Ok(output.finish(&inventory)?)
    }
}
