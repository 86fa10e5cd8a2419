//! What `check` found.

use std::collections::HashMap;

use lanebench_engine::DeviceInfo;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Column, Document, Environment, Finding, SCHEMA, Status, timestamp};

#[derive(Serialize, Deserialize)]
pub(crate) struct Acceptance {
    pub(crate) schema: u32,
    /// A check that ran to its end is complete, whatever it found.
    pub(crate) status: Status,
    pub(crate) error: Option<String>,
    pub(crate) passed: bool,
    pub(crate) started_at: String,
    pub(crate) settings: Value,
    /// Of rank 0.
    pub(crate) environment: Environment,
    /// By rank.
    pub(crate) hosts: Vec<Member>,
    pub(crate) links: Vec<Edge>,
    pub(crate) all_at_once: Vec<Share>,
    pub(crate) findings: Vec<Finding>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) rank: usize,
    /// `None` if it never arrived.
    pub(crate) host: Option<String>,
    /// The lowest rank on its host, if that is another.
    pub(crate) shares_host_with: Option<usize>,
    pub(crate) devices: Vec<DeviceInfo>,
    /// Why a vendor's library that it has gave it no device.
    pub(crate) remarks: Vec<String>,
    /// The same where a library has failed, crashed or hung.
    #[serde(default)]
    pub(crate) driver_failures: Vec<String>,
    /// Why it took no part, or not to the end.
    pub(crate) problem: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Terminal {
    pub(crate) rank: usize,
    pub(crate) host: String,
    /// `host`, or an id such as `cuda:0`.
    pub(crate) device: String,
}

/// One direction between two memories. Each figure is the best of its measurements.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Edge {
    pub(crate) from: Terminal,
    pub(crate) to: Terminal,
    pub(crate) bandwidth_gb_s: Option<f64>,
    /// The median time of a small write.
    pub(crate) latency_us: Option<f64>,
    pub(crate) passed: bool,
    /// Why it did not pass.
    pub(crate) failure: Option<String>,
    pub(crate) verified: Option<bool>,
    /// What the links like it reach.
    pub(crate) like_gb_s: Option<f64>,
    /// The rate of its NICs or its PCIe link.
    pub(crate) limit_gb_s: Option<f64>,
    /// Between a GPU and its host, the sum of both directions at once.
    pub(crate) both_ways_gb_s: Option<f64>,
    /// The p99 of that small write, or the slowest of too few.
    pub(crate) tail_latency_us: Option<f64>,
    pub(crate) spread: Option<f64>,
    pub(crate) route: Option<String>,
    pub(crate) measurements: u32,
    /// If it was spread over several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) nics: Vec<Strand>,
}

/// What two NICs carried while they were busy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Strand {
    pub(crate) from: String,
    pub(crate) to: String,
    pub(crate) bandwidth_gb_s: f64,
}

/// What a host moved while all posted to each other.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Share {
    #[serde(flatten)]
    pub(crate) at: Terminal,
    pub(crate) sent_gb_s: f64,
    pub(crate) received_gb_s: f64,
    pub(crate) passed: bool,
}

impl Terminal {
    pub(crate) const HOST_MEMORY: &str = "host";

    pub(crate) fn is_gpu(&self) -> bool {
        self.device != Self::HOST_MEMORY
    }

    /// `names` are those of [`Member::names`].
    pub(crate) fn name(&self, names: &[String]) -> String {
        let host = &names[self.rank];
        if self.is_gpu() { format!("{} of {host}", self.device) } else { host.clone() }
    }
}

impl Member {
    /// What to call each. Those that share a name have their rank after it.
    pub(crate) fn names(all: &[Self]) -> Vec<String> {
        let mut counts = HashMap::new();
        all.iter().for_each(|member| *counts.entry(&member.host).or_insert(0) += 1);
        let name = |member: &Self| match &member.host {
            Some(name) if counts[&member.host] == 1 => name.clone(),
            Some(name) => format!("{name}#{}", member.rank),
            None => format!("rank {}", member.rank),
        };
        all.iter().map(name).collect()
    }

    /// The ranks, which may go by arrival, in the order of their names: node9 comes before node10.
    pub(crate) fn order(all: &[Self]) -> Vec<usize> {
        let key = |&rank: &usize| {
            let name = all[rank].host.as_deref().unwrap_or_default().as_bytes();
            let parts = name.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
            let digits = |part: &[u8]| part.iter().filter(|it| it.is_ascii_digit()).count();
            (name.is_empty(), Vec::from_iter(parts.map(|part| (digits(part), part))))
        };
        let mut ranks = Vec::from_iter(0..all.len());
        ranks.sort_by_cached_key(key);
        ranks
    }
}

impl Acceptance {
    /// Has the status that a saved file should show if this process never gets to write another.
    pub(crate) fn begin(settings: Value) -> Self {
        Self {
            schema: SCHEMA,
            status: Status::Interrupted,
            error: None,
            passed: false,
            started_at: timestamp(),
            settings,
            environment: Environment::of_host(),
            hosts: Vec::new(),
            links: Vec::new(),
            all_at_once: Vec::new(),
            findings: Vec::new(),
        }
    }
}

impl Document for Acceptance {
    type Record = Edge;

    const COLUMNS: &[Column<Edge>] = &[
        ("from_rank", |link| link.from.rank.into()),
        ("from_host", |link| link.from.host.as_str().into()),
        ("from_device", |link| link.from.device.as_str().into()),
        ("to_rank", |link| link.to.rank.into()),
        ("to_host", |link| link.to.host.as_str().into()),
        ("to_device", |link| link.to.device.as_str().into()),
        ("bandwidth_gb_s", |link| link.bandwidth_gb_s.into()),
        ("latency_us", |link| link.latency_us.into()),
        ("passed", |link| link.passed.into()),
        ("failure", |link| link.failure.as_deref().into()),
        ("verified", |link| link.verified.into()),
        ("like_gb_s", |link| link.like_gb_s.into()),
        ("limit_gb_s", |link| link.limit_gb_s.into()),
        ("both_ways_gb_s", |link| link.both_ways_gb_s.into()),
        ("tail_latency_us", |link| link.tail_latency_us.into()),
        ("route", |link| link.route.as_deref().into()),
        ("measurements", |link| link.measurements.into()),
    ];

    fn records(&self) -> &[Edge] {
        &self.links
    }
}
