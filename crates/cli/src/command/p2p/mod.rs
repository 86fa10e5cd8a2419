//! `lanebench p2p`

mod proof;
mod reasons;
mod render;
mod trial;

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use lanebench_engine::{DeviceId, DeviceInfo, ProviderInfo, Topology, Vendor};

use self::trial::Trials;
use super::Failure;
use crate::group::{Machine, peer_access};
use crate::report::Output;
use crate::result::reach::{Device, Pair, Reach};
use crate::result::{SCHEMA, Status, timestamp};
use crate::settings::OutputOptions;

#[derive(Args)]
pub(super) struct P2p {
    /// Only ask the drivers, and move no data
    #[arg(long)]
    query_only: bool,

    /// The devices to look at, as ids such as cuda:0,cuda:3 [default: all]
    #[arg(long, value_name = "IDS", value_delimiter = ',')]
    gpus: Vec<DeviceId>,

    #[command(flatten)]
    trials: Trials,

    #[command(flatten)]
    output: OutputOptions,
}

impl P2p {
    pub(super) fn execute(self) -> Result<(), Failure> {
        self.trials.check().map_err(Failure::Usage)?;
        let output = Output::open(&self.output).map_err(Failure::Usage)?;
        let providers = Machine::probe_providers(self.trials.timeout)?;
        let devices = self.choose(&providers).map_err(Failure::Usage)?;
        let mut reach = query(devices, self.trials.timeout)?;
        output.save(&reach)?;

        let proved = match self.query_only {
            true => Ok(()),
            false => proof::prove(&mut reach, &self.trials, &output),
        };
        let outcome = proved.and_then(|()| reach.verdict()).map_err(Failure::from);
        reach.status = match outcome {
            Ok(()) => Status::Complete,
            Err(Failure::Interrupted) => Status::Interrupted,
            Err(_) => Status::Failed,
        };
        let printed = output.print(&render::report(&reach, &providers));
        let saved = output.finish(&reach).and(printed);
        outcome.and(saved.map_err(Failure::from))
    }

    fn choose(&self, providers: &[(Vendor, ProviderInfo)]) -> Result<Vec<DeviceInfo>> {
        let all = || providers.iter().flat_map(|(_, provider)| &provider.devices);
        for &id in &self.gpus {
            ensure!(
                all().any(|device| device.id == id),
                "--gpus names {id}, which this machine lacks; `lanebench devices` lists the ids"
            );
        }
        let chosen = all().filter(|device| self.gpus.is_empty() || self.gpus.contains(&device.id));
        Ok(chosen.cloned().collect())
    }
}

/// Each device's pairs are asked about in a process of their own, so that a crash spares the rest.
fn query(devices: Vec<DeviceInfo>, timeout: Duration) -> Result<Reach> {
    let mut pairs = Vec::new();
    for from in &devices {
        let asked: Vec<_> = devices.iter().map(|to| (from.id, to.id)).collect();
        let mut answers = peer_access(&asked, timeout)?.into_iter();
        for (from, to) in asked {
            let answer = answers.next().ok_or_else(|| anyhow!("a probe left out {to}"))?;
            pairs.push(Pair::claimed(from, to, answer));
        }
    }
    let topology = Topology::system();
    let devices = devices.into_iter().map(|info| Device::new(topology.placement(&info), info));
    // The status is what a saved file should say if this process never gets to write another.
    Ok(Reach {
        schema: SCHEMA,
        status: Status::Interrupted,
        started_at: Some(timestamp()),
        devices: devices.collect(),
        pairs,
    })
}
