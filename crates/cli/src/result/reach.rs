//! What `p2p` found.

use anyhow::{Result, ensure};
use lanebench_engine::{DeviceId, DeviceInfo, PeerAccess, Placement};
use serde::{Deserialize, Serialize};

use super::{Column, Document, Status};

#[derive(Serialize, Deserialize)]
pub(crate) struct Reach {
    pub(crate) schema: u32,
    pub(crate) status: Status,
    #[serde(default)]
    pub(crate) started_at: Option<String>,
    pub(crate) devices: Vec<Device>,
    /// Row by row, with a row and a column for each device.
    pub(crate) pairs: Vec<Pair>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Device {
    #[serde(flatten)]
    pub(crate) info: DeviceInfo,
    #[serde(flatten)]
    pub(crate) placement: Placement,
    pub(crate) link_warning: Option<String>,
    pub(crate) to_host_gb_s: Option<f64>,
    pub(crate) from_host_gb_s: Option<f64>,
    /// What went wrong between it and the host.
    pub(crate) failure: Option<String>,
}

/// `from` does the copying. What is unknown or was not measured is `None`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Pair {
    pub(crate) from: DeviceId,
    pub(crate) to: DeviceId,
    /// The driver's claim.
    pub(crate) access: Option<bool>,
    pub(crate) atomics: Option<bool>,
    pub(crate) reason: String,
    /// Whether direct copies worked.
    pub(crate) verified: Option<bool>,
    /// What went wrong, on the direct route or any other.
    pub(crate) failure: Option<String>,
    #[serde(flatten)]
    pub(crate) direct: Direct,
    pub(crate) staged_gb_s: Option<f64>,
}

/// The figures of the direct route. A broken pair has none.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Direct {
    /// Of writes.
    pub(crate) bandwidth_gb_s: Option<f64>,
    pub(crate) read_gb_s: Option<f64>,
    /// The sum of both directions, while each device writes to the other.
    pub(crate) both_ways_gb_s: Option<f64>,
    /// The median time of a small write.
    pub(crate) latency_us: Option<f64>,
}

/// A heading, and the figure below it.
pub(crate) type Figure = (&'static str, fn(&Pair) -> Option<f64>);

pub(crate) const FIGURES: [Figure; 5] = [
    ("Write GB/s", |pair| pair.direct.bandwidth_gb_s),
    ("Staged GB/s", |pair| pair.staged_gb_s),
    ("Read GB/s", |pair| pair.direct.read_gb_s),
    ("Both ways GB/s", |pair| pair.direct.both_ways_gb_s),
    ("Latency us", |pair| pair.direct.latency_us),
];

const SYMBOLS: [(&str, &str); 5] = [
    ("ok", "proved by verified copies"),
    ("yes", "claimed by the driver, not proved"),
    ("no", "only through host memory"),
    ("BAD", "claimed, but broken"),
    ("?", "the driver gave no answer"),
];

impl Reach {
    /// A sentence for each symbol that some pair has.
    pub(crate) fn legend(&self) -> Vec<String> {
        let is_used = |symbol| self.pairs.iter().any(|pair| pair.symbol() == symbol);
        let used = SYMBOLS.into_iter().filter(|&(symbol, _)| is_used(symbol));
        used.map(|(symbol, meaning)| format!("{symbol}: {meaning}.")).collect()
    }

    /// The devices are given by their positions.
    pub(crate) fn pair(&self, from: usize, to: usize) -> &Pair {
        &self.pairs[from * self.devices.len() + to]
    }

    pub(crate) fn pair_mut(&mut self, from: usize, to: usize) -> &mut Pair {
        &mut self.pairs[from * self.devices.len() + to]
    }

    pub(crate) fn verdict(&self) -> Result<()> {
        let failed = || self.pairs.iter().filter(|pair| pair.failure.is_some());
        let broken = failed().filter(|pair| pair.verified == Some(false)).count();
        let hosts = self.devices.iter().filter(|device| device.failure.is_some()).count();
        ensure!(
            broken == 0,
            "{broken} of {} pairs are broken; `lanebench run --staging always` avoids their direct \
             route",
            self.pairs.len()
        );
        let others = failed().count() + hosts;
        ensure!(others == 0, "{others} of the paths failed or could not be tested");
        Ok(())
    }
}

impl Device {
    pub(crate) fn new(placement: Placement, info: DeviceInfo) -> Self {
        let link_warning = placement.link_warning();
        let (to_host_gb_s, from_host_gb_s, failure) = Default::default();
        Self { info, placement, link_warning, to_host_gb_s, from_host_gb_s, failure }
    }
}

impl Pair {
    pub(crate) fn claimed(
        from: DeviceId,
        to: DeviceId,
        answer: Result<PeerAccess, String>,
    ) -> Self {
        let (access, atomics, reason, failure) = match answer {
            Ok(PeerAccess { access, atomics, reason, .. }) => (Some(access), atomics, reason, None),
            Err(why) => (None, None, "the driver gave no answer".into(), Some(why)),
        };
        let (verified, direct, staged_gb_s) = Default::default();
        Self { from, to, access, atomics, reason, verified, failure, direct, staged_gb_s }
    }

    pub(crate) fn symbol(&self) -> &'static str {
        match (self.access, self.verified) {
            (_, Some(true)) => "ok",
            (_, Some(false)) => "BAD",
            (Some(true), None) => "yes",
            (Some(false), None) => "no",
            (None, None) => "?",
        }
    }

    pub(crate) fn fail(&mut self, why: &str) {
        let earlier = self.failure.take().map(|earlier| earlier + "; ").unwrap_or_default();
        self.failure = Some(earlier + why);
    }

    /// Records that the direct route does not work.
    pub(crate) fn condemn(&mut self, why: &str) {
        (self.verified, self.direct) = (Some(false), Direct::default());
        self.fail(why);
    }
}

impl Document for Reach {
    type Record = Pair;

    const COLUMNS: &[Column<Pair>] = &[
        ("from", |pair| pair.from.to_string().into()),
        ("to", |pair| pair.to.to_string().into()),
        ("access", |pair| pair.access.into()),
        ("atomics", |pair| pair.atomics.into()),
        ("verified", |pair| pair.verified.into()),
        ("bandwidth_gb_s", |pair| pair.direct.bandwidth_gb_s.into()),
        ("read_gb_s", |pair| pair.direct.read_gb_s.into()),
        ("both_ways_gb_s", |pair| pair.direct.both_ways_gb_s.into()),
        ("latency_us", |pair| pair.direct.latency_us.into()),
        ("staged_gb_s", |pair| pair.staged_gb_s.into()),
        ("reason", |pair| pair.reason.as_str().into()),
        ("failure", |pair| pair.failure.as_deref().into()),
    ];

    fn records(&self) -> &[Pair] {
        &self.pairs
    }
}
