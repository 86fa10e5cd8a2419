//! One measurement, as JSON holds it.

use lanebench_engine::Op;
use serde::{Deserialize, Serialize};

use crate::settings::{Layout, REQUESTS_FOR_P99};

/// One measurement. GB is 10^9 bytes, and what is unknown is `None`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Row {
    pub(crate) worker: String,
    pub(crate) backend: String,
    pub(crate) op: Op,
    pub(crate) block_size: usize,
    pub(crate) batch_size: usize,
    /// The allocations that a request spans on either side.
    #[serde(default = "one")]
    pub(crate) regions: usize,
    pub(crate) threads: usize,
    pub(crate) pipeline_depth: usize,
    /// Finished in the timed phase, over all threads and pairs.
    pub(crate) requests: u64,
    /// The sum over `pairs`.
    pub(crate) bytes: u64,
    pub(crate) seconds: f64,
    /// `None` when verification failed.
    pub(crate) bandwidth_gb_s: Option<f64>,
    /// The speed of a plain copy of the same bytes, or the link's rate.
    pub(crate) limit_gb_s: Option<f64>,
    #[serde(default)]
    pub(crate) limit_is_link: bool,
    /// Whether its bytes were seen not to pass the network that lies between its ranks.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) bypassed_network: bool,
    /// The distinct bytes that the timed phase touched on one side.
    pub(crate) working_set: u64,
    pub(crate) fits_in_cache: bool,
    pub(crate) latency_us: Latency,
    /// The mean time to build a request, when each is rebuilt before its post.
    pub(crate) prepare_us: Option<f64>,
    pub(crate) descriptors: Descriptors,
    /// `None` when the check was turned off.
    pub(crate) verified: Option<bool>,
    /// What verification found, when it failed.
    pub(crate) failure: Option<String>,
    /// How much the speed varied within the row, as a fraction of that speed.
    pub(crate) spread: Option<f64>,
    pub(crate) unstable: bool,
    pub(crate) route: Route,
    pub(crate) pairs: Vec<Pair>,
    /// Empty unless the backend tells.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) links: Vec<Link>,
    /// Present if the target is files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) storage: Option<FileIo>,
    #[serde(flatten)]
    pub(crate) service: Service,
    #[serde(flatten)]
    pub(crate) labels: Labels,
}

fn one() -> usize {
    1
}

impl Row {
    /// Whether its figure is not that of its link. A burst from a shaper's bucket may add a little.
    pub(crate) fn is_above_link(&self) -> bool {
        let both = self.bandwidth_gb_s.zip(self.limit_gb_s.filter(|_| self.limit_is_link));
        self.bypassed_network || both.is_some_and(|(speed, link)| speed > 1.1 * link)
    }

    /// Whether its p99 is merely its slowest request.
    pub(crate) fn has_few_samples(&self) -> bool {
        self.requests < REQUESTS_FOR_P99
    }
}

/// How a row fared over time, under its load and against its budget.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Service {
    /// The requests that were due at each pair. `None` if each followed the last.
    pub(crate) rate_per_s: Option<f64>,
    /// Whether `--rate max` chose that rate.
    pub(crate) rate_is_max: bool,
    /// Whether requests came faster than some pair could serve them.
    pub(crate) overloaded: bool,
    /// Those that were still waiting when an overloaded row ended. No latency counts them.
    pub(crate) dropped_requests: u64,
    /// Whether it kept its budget. `None` if it had none, or was cut short.
    pub(crate) passed: Option<bool>,
    /// What it did not keep.
    pub(crate) over_budget: Option<String>,
    /// See [`Row::has_few_samples`], which also knows of older files.
    pub(crate) few_samples: bool,
    /// Whether the run ended within it, or has yet to finish it.
    pub(crate) cut_short: bool,
    /// How much of a row that was cut short had been verified by then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) verified_seconds: Option<f64>,
    pub(crate) intervals: Vec<Interval>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) beside_compute: Option<BesideCompute>,
    /// Both are present with `--read_share`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) read: Option<Direction>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) write: Option<Direction>,
    /// With `--bidirectional`, what the initiators posted and what the targets did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) forward: Option<Direction>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) reverse: Option<Direction>,
    /// With `--traffic`, what the same passes took without the other patterns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) alone_seconds: Option<f64>,
    /// The time of its quickest request, which a busy host hardly changes.
    #[serde(skip)]
    pub(crate) quickest_us: Option<f64>,
}

/// The reads or the writes of a mix, or what one side posted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Direction {
    pub(crate) requests: u64,
    pub(crate) bytes: u64,
    /// Over the row's time, so the two add up to the row's.
    pub(crate) bandwidth_gb_s: Option<f64>,
    pub(crate) latency_us: Option<Latency>,
}

/// What a row did to a decode-like load, on the GPU where that suffered most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct BesideCompute {
    /// The mean time of a step during the row, over that alone.
    pub(crate) slowdown: f64,
    pub(crate) step_ms: f64,
    pub(crate) step_ms_alone: f64,
    /// What each step read.
    pub(crate) weights_bytes: u64,
}

/// A stretch of a row. A request counts where it completed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Interval {
    pub(crate) start_s: f64,
    pub(crate) seconds: f64,
    pub(crate) bytes: u64,
    pub(crate) bandwidth_gb_s: f64,
    pub(crate) requests: u64,
    pub(crate) max_latency_us: Option<f64>,
}

/// What a command adds to a row that it had measured.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Labels {
    /// In a survey, such as `host to cuda:0`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) layout: Option<Layout>,
    /// In a survey, whether `--backend auto` chose the backend.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) automatic: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) kv_cache: Option<KvRate>,
    /// With `--traffic`, its place in the sequence and the name of its file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) pattern: Option<String>,
}

/// A row in the terms of whoever serves a model.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct KvRate {
    /// The prompt's length. Older files have it only in their settings.
    pub(crate) tokens: Option<usize>,
    /// The median time until one rank's share of a prompt's cache has arrived.
    pub(crate) ms_per_request: f64,
    /// Pairs stand for the ranks of one model, which each need their share of every token.
    pub(crate) tokens_per_s: f64,
}

/// How far a row's bytes went towards the storage device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FileIo {
    pub(crate) direct: bool,
    /// Whether memory served some or all of it.
    pub(crate) page_cache: bool,
    /// Whether the kernel answered some direct reads without a device, as it does for a hole.
    #[serde(default)]
    pub(crate) holes: bool,
    /// Whether each write was durable when it completed. `None` for reads.
    pub(crate) synced: Option<bool>,
    /// What the kernel read from storage, or took on to write to it.
    pub(crate) kernel_bytes: Option<u64>,
    /// Whether the user's own data was read, which cannot be verified.
    pub(crate) user_data: bool,
}

impl FileIo {
    /// Of this stretch of a row together with a `later` one.
    pub(crate) fn and(self, later: Self) -> Self {
        let kernel_bytes =
            self.kernel_bytes.zip(later.kernel_bytes).map(|(one, other)| one + other);
        Self {
            page_cache: self.page_cache || later.page_cache,
            holes: self.holes || later.holes,
            kernel_bytes,
            ..later
        }
    }
}

/// From the post of a request, or at a rate from when it was due, until its bytes are at the destination.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Latency {
    pub(crate) p50: f64,
    pub(crate) p99: f64,
    pub(crate) max: f64,
}

/// The descriptors of one request, before and after neighbours were merged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Descriptors {
    pub(crate) requested: usize,
    pub(crate) merged: usize,
}

/// The way that the bytes took, and why it was chosen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Route {
    pub(crate) name: String,
    pub(crate) staged: bool,
    pub(crate) reason: String,
}

/// The share of one initiator and one target, each counted from zero within its side. Where any
/// rank may post to any other, they are ranks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Pair {
    pub(crate) initiator: usize,
    pub(crate) target: usize,
    pub(crate) initiator_host: String,
    pub(crate) target_host: String,
    /// Whether the target posted, as in the second direction of `--bidirectional`.
    pub(crate) reversed: bool,
    pub(crate) bytes: u64,
    /// Over the time that the pair itself took.
    pub(crate) bandwidth_gb_s: Option<f64>,
    pub(crate) requests: u64,
    pub(crate) latency_us: Option<Latency>,
    /// Whether it was much slower than the other pairs.
    pub(crate) slow: bool,
    /// The name of its own route.
    pub(crate) route: String,
}

impl Pair {
    pub(crate) const SLOW: &str = "much slower than the other pairs";

    pub(crate) fn name(&self) -> String {
        let way = if self.reversed { "from" } else { "to" };
        format!("pair {} {way} {}", self.initiator, self.target)
    }

    /// Such as `node1 to node2`, starting with the one that posts. Older files name none.
    pub(crate) fn hosts(&self) -> Option<String> {
        let (one, other) = (&self.initiator_host, &self.target_host);
        let (from, to) = if self.reversed { (other, one) } else { (one, other) };
        (!from.is_empty())
            .then(|| if from == to { format!("on {from}") } else { format!("{from} to {to}") })
    }
}

/// The bytes that passed between two network addresses or NICs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Link {
    pub(crate) initiator: String,
    pub(crate) target: String,
    pub(crate) bytes: u64,
    /// How long it had bytes in flight, added up over its connections.
    #[serde(default)]
    pub(crate) busy_seconds: f64,
}

impl Link {
    /// While it was busy.
    pub(crate) fn gb_s(&self) -> f64 {
        if self.busy_seconds > 0.0 { self.bytes as f64 / self.busy_seconds / 1e9 } else { 0.0 }
    }
}
