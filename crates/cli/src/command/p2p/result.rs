//! What `p2p` found. Scripts rely on the names in its JSON: add, but never rename.

use anyhow::{Result, ensure};
use lanebench_engine::{DeviceId, DeviceInfo, PeerAccess, Placement};
use serde::Serialize;

use crate::report::{Column, Document, Status};

#[derive(Serialize)]
pub(super) struct Reach {
    pub(super) schema: u32,
    pub(super) status: Status,
    pub(super) devices: Vec<Device>,
    /// Row by row, with a row and a column for each device.
    pub(super) pairs: Vec<Pair>,
}

#[derive(Serialize)]
pub(super) struct Device {
    #[serde(flatten)]
    pub(super) info: DeviceInfo,
    #[serde(flatten)]
    pub(super) placement: Placement,
    pub(super) link_warning: Option<String>,
    pub(super) to_host_gb_s: Option<f64>,
    pub(super) from_host_gb_s: Option<f64>,
    /// What went wrong between it and the host.
    pub(super) failure: Option<String>,
}

/// `from` does the copying. What is unknown or was not measured is `None`.
#[derive(Serialize)]
pub(super) struct Pair {
    pub(super) from: DeviceId,
    pub(super) to: DeviceId,
    /// The driver's claim.
    pub(super) access: Option<bool>,
    pub(super) atomics: Option<bool>,
    pub(super) reason: String,
    /// Whether direct copies worked.
    pub(super) verified: Option<bool>,
    /// What went wrong, on the direct route or any other.
    pub(super) failure: Option<String>,
    #[serde(flatten)]
    pub(super) direct: Direct,
    pub(super) staged_gb_s: Option<f64>,
}

/// The figures of the direct route. A broken pair has none.
#[derive(Default, Serialize)]
pub(super) struct Direct {
    /// Of writes.
    pub(super) bandwidth_gb_s: Option<f64>,
    pub(super) read_gb_s: Option<f64>,
    /// The sum of both directions, while each device writes to the other.
    pub(super) both_ways_gb_s: Option<f64>,
    /// The median time of a small write.
    pub(super) latency_us: Option<f64>,
}

impl Reach {
    /// The devices are given by their positions.
    pub(super) fn pair(&self, from: usize, to: usize) -> &Pair {
        &self.pairs[from * self.devices.len() + to]
    }

    pub(super) fn pair_mut(&mut self, from: usize, to: usize) -> &mut Pair {
        &mut self.pairs[from * self.devices.len() + to]
    }

    pub(super) fn verdict(&self) -> Result<()> {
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
    pub(super) fn new(placement: Placement, info: DeviceInfo) -> Self {
        let link_warning = placement.link_warning();
        let (to_host_gb_s, from_host_gb_s, failure) = Default::default();
        Self { info, placement, link_warning, to_host_gb_s, from_host_gb_s, failure }
    }
}

impl Pair {
    pub(super) fn claimed(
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

    pub(super) fn fail(&mut self, why: &str) {
        let earlier = self.failure.take().map(|earlier| earlier + "; ").unwrap_or_default();
        self.failure = Some(earlier + why);
    }

    /// Records that the direct route does not work.
    pub(super) fn condemn(&mut self, why: &str) {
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
