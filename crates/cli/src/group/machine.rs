//! What this machine offers. Each library is tried in a process of its own.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use lanebench_engine::{
    BackendKind, DeviceId, DeviceInfo, PeerAccess, Placement, ProviderInfo, Topology, Vendor,
};
use serde::{Deserialize, Serialize};

use super::child::Launch;
use super::{Group, Interrupted};
use crate::rank::{Command, Host, Network, Probe, Reply};
use crate::settings::Settings;

pub(crate) struct Machine {
    /// In order of preference.
    pub(crate) providers: Vec<(Vendor, ProviderInfo)>,
    /// Each with the reason why it is not available, if it is not.
    pub(crate) backends: Vec<(BackendKind, Option<String>)>,
}

impl Machine {
    /// A library that crashes or hangs counts as unavailable, for that reason.
    pub(crate) fn probe(timeout: Duration) -> Result<Self> {
        let backend = |&kind| match ask(Probe::Backend(kind), timeout)? {
            Reply::Verdict(problem) => Ok((kind, problem)),
            other => bail!("a probe answered with {other:?}"),
        };
        Ok(Self {
            providers: Self::probe_providers(timeout)?,
            backends: BackendKind::ALL.iter().map(backend).collect::<Result<_>>()?,
        })
    }

    /// The same for the vendors alone.
    pub(crate) fn probe_providers(timeout: Duration) -> Result<Vec<(Vendor, ProviderInfo)>> {
        let provider = |&vendor| match ask(Probe::Vendor(vendor), timeout)? {
            Reply::Provider(info) => Ok((vendor, info)),
            Reply::Verdict(problem) => {
                let mut info = ProviderInfo::default();
                (info.problem, info.has_failed) = (problem, true);
                Ok((vendor, info))
            }
            other => bail!("a probe answered with {other:?}"),
        };
        Vendor::ALL.iter().map(provider).collect()
    }

    /// The names of the vendors and backends that cannot be used.
    pub(crate) fn unavailable(&self) -> Vec<&'static str> {
        let providers = self.providers.iter().filter(|(_, info)| info.problem.is_some());
        let backends = self.backends.iter().filter(|(_, problem)| problem.is_some());
        providers
            .map(|(vendor, _)| vendor.name())
            .chain(backends.map(|(kind, _)| kind.name()))
            .collect()
    }
}

/// What a host brings to a check.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Profile {
    /// The same for processes that have no network between them.
    pub(crate) place: String,
    pub(crate) gpus: Vec<(DeviceInfo, Placement)>,
    /// Why a vendor's library that it has gave it no device.
    pub(crate) remarks: Vec<String>,
    /// The same where a library has failed, crashed or hung.
    pub(crate) driver_failures: Vec<String>,
    /// The rate of its fastest NIC.
    pub(crate) nic_gb_s: Option<f64>,
}

impl Profile {
    /// With the `wanted` devices, or else with all that are no part of another.
    pub(crate) fn probe(settings: &Settings, wanted: &[DeviceId]) -> Result<Self> {
        let providers = Machine::probe_providers(settings.workload().timeout)?;
        let all = || providers.iter().flat_map(|(_, provider)| &provider.devices);
        for &id in wanted {
            ensure!(
                all().any(|device| device.id == id),
                "--gpus names {id}, which this machine lacks; `lanebench devices` lists the ids"
            );
        }
        let is_wanted = |gpu: &&DeviceInfo| {
            if wanted.is_empty() { gpu.parent.is_none() } else { wanted.contains(&gpu.id) }
        };
        let placed = |gpu: &DeviceInfo| (gpu.clone(), Topology::system().placement(gpu));
        // Whoever names the GPUs has no use for other drivers.
        let (failed, others): (Vec<_>, Vec<_>) =
            providers.iter().partition(|(_, provider)| provider.has_failed && wanted.is_empty());
        let loaded = others.into_iter().filter(|(_, provider)| provider.library.is_some());
        let remark = |(vendor, it): &(Vendor, ProviderInfo)| {
            Some(format!("{vendor}: {}", it.problem.as_ref()?))
        };
        let (Network { namespace, nics, .. }, host) = (Network::of_rank(settings), Host::this());
        Ok(Self {
            place: format!("{} {} {namespace}", host.name, host.id),
            gpus: all().filter(is_wanted).map(placed).collect(),
            remarks: loaded.filter_map(remark).collect(),
            driver_failures: failed.into_iter().filter_map(remark).collect(),
            nic_gb_s: nics.iter().filter_map(|nic| nic.gb_s).reduce(f64::max),
        })
    }
}

/// Asks the drivers about each ordered pair. A crash or a hang is the answer for all of them.
pub(crate) fn peer_access(
    pairs: &[(DeviceId, DeviceId)],
    timeout: Duration,
) -> Result<Vec<Result<PeerAccess, String>>> {
    match ask(Probe::PeerAccess(pairs.to_vec()), timeout)? {
        Reply::PeerAccess(answers) => Ok(answers),
        Reply::Verdict(Some(failure)) => Ok(vec![Err(failure); pairs.len()]),
        other => bail!("a probe answered with {other:?}"),
    }
}

fn ask(probe: Probe, timeout: Duration) -> Result<Reply> {
    let mut group = Group::new(timeout);
    group.spawn(0, Launch::named("the process that tried it".into()))?;
    match group.ask(|_| Command::Probe(probe.clone())) {
        Ok(mut replies) => {
            group.finish(None);
            Ok(replies.remove(0))
        }
        Err(failure) if failure.is::<Interrupted>() => Err(failure),
        Err(failure) => Ok(Reply::Verdict(Some(format!("{failure:#}")))),
    }
}
