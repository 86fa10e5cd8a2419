//! The result of a run, and the columns of its CSV. New columns go last.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Column, Direction, Document, Environment, Interval, Latency, Row, SCHEMA, Status, timestamp,
};
use crate::settings::name_of;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RunResult {
    pub(crate) schema: u32,
    pub(crate) status: Status,
    pub(crate) error: Option<String>,
    #[serde(default)]
    pub(crate) started_at: Option<String>,
    /// Keyed by flag. Untyped, so that a file opens in a version that has other flags.
    pub(crate) settings: Value,
    pub(crate) environment: Environment,
    /// Only `run` has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) plan: Option<Outline>,
    pub(crate) rows: Vec<Row>,
}

/// What a run is going to do. Where its rows differ, each figure is the largest.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Outline {
    pub(crate) rows: usize,
    pub(crate) pairs: usize,
    pub(crate) processes: usize,
    pub(crate) bytes_per_request: u64,
    pub(crate) blocks_per_request: usize,
    /// The allocations that a request spans on each side.
    pub(crate) regions: usize,
    /// The buffers of all initiators together.
    pub(crate) initiator_bytes: u64,
    pub(crate) target_bytes: u64,
    pub(crate) storage_bytes: u64,
    /// What a pair has to move to keep up with `--rate`.
    pub(crate) needed_gb_s: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) model: Option<Sizing>,
}

/// On what the size of a model's cache rests, in words.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Sizing {
    pub(crate) layers: Vec<String>,
    pub(crate) assumed: Vec<String>,
    pub(crate) left_out: Vec<String>,
    pub(crate) warnings: Vec<String>,
}

impl RunResult {
    /// Has the status that a saved file should show if this process never gets to write another.
    pub(crate) fn begin(settings: Value) -> Self {
        let (status, environment) = (Status::Interrupted, Environment::of_host());
        Self {
            schema: SCHEMA,
            status,
            error: None,
            started_at: Some(timestamp()),
            settings,
            environment,
            plan: None,
            rows: Vec::new(),
        }
    }
}

fn latency_of(direction: Option<Direction>) -> Option<Latency> {
    direction?.latency_us
}

impl Document for RunResult {
    type Record = Row;

    const COLUMNS: &[Column<Row>] = &[
        ("worker", |row| row.worker.as_str().into()),
        ("backend", |row| row.backend.as_str().into()),
        ("op", |row| name_of(row.op).into()),
        ("block_size", |row| row.block_size.into()),
        ("batch_size", |row| row.batch_size.into()),
        ("threads", |row| row.threads.into()),
        ("pipeline_depth", |row| row.pipeline_depth.into()),
        ("requests", |row| row.requests.into()),
        ("bytes", |row| row.bytes.into()),
        ("seconds", |row| row.seconds.into()),
        ("bandwidth_gb_s", |row| row.bandwidth_gb_s.into()),
        ("limit_gb_s", |row| row.limit_gb_s.into()),
        ("working_set", |row| row.working_set.into()),
        ("fits_in_cache", |row| row.fits_in_cache.into()),
        ("latency_us_p50", |row| row.latency_us.p50.into()),
        ("latency_us_p99", |row| row.latency_us.p99.into()),
        ("latency_us_max", |row| row.latency_us.max.into()),
        ("prepare_us", |row| row.prepare_us.into()),
        ("descriptors_requested", |row| row.descriptors.requested.into()),
        ("descriptors_merged", |row| row.descriptors.merged.into()),
        ("verified", |row| row.verified.into()),
        ("failure", |row| row.failure.as_deref().into()),
        ("spread", |row| row.spread.into()),
        ("unstable", |row| row.unstable.into()),
        ("route_name", |row| row.route.name.as_str().into()),
        ("route_staged", |row| row.route.staged.into()),
        ("route_reason", |row| row.route.reason.as_str().into()),
        ("storage_page_cache", |row| row.storage.map(|io| io.page_cache).into()),
        ("storage_synced", |row| row.storage.and_then(|io| io.synced).into()),
        ("path", |row| row.labels.path.as_deref().into()),
        ("layout", |row| row.labels.layout.map(name_of).into()),
        ("kv_cache_ms_per_request", |row| row.labels.kv_cache.map(|it| it.ms_per_request).into()),
        ("kv_cache_tokens_per_s", |row| row.labels.kv_cache.map(|it| it.tokens_per_s).into()),
        ("rate_per_s", |row| row.service.rate_per_s.into()),
        ("overloaded", |row| row.service.overloaded.into()),
        ("dropped_requests", |row| row.service.dropped_requests.into()),
        ("passed", |row| row.service.passed.into()),
        ("over_budget", |row| row.service.over_budget.as_deref().into()),
        ("few_samples", |row| row.has_few_samples().into()),
        ("limit_is_link", |row| row.limit_is_link.into()),
        ("cut_short", |row| row.service.cut_short.into()),
        ("regions", |row| row.regions.into()),
        ("beside_compute_slowdown", |row| row.service.beside_compute.map(|it| it.slowdown).into()),
        ("kv_cache_tokens", |row| row.labels.kv_cache.and_then(|it| it.tokens).into()),
        ("storage_holes", |row| row.storage.map(|io| io.holes).into()),
        ("read_bytes", |row| row.service.read.map(|it| it.bytes).into()),
        ("read_bandwidth_gb_s", |row| row.service.read.and_then(|it| it.bandwidth_gb_s).into()),
        ("read_latency_us_p50", |row| latency_of(row.service.read).map(|it| it.p50).into()),
        ("read_latency_us_p99", |row| latency_of(row.service.read).map(|it| it.p99).into()),
        ("write_bytes", |row| row.service.write.map(|it| it.bytes).into()),
        ("write_bandwidth_gb_s", |row| row.service.write.and_then(|it| it.bandwidth_gb_s).into()),
        ("write_latency_us_p50", |row| latency_of(row.service.write).map(|it| it.p50).into()),
        ("write_latency_us_p99", |row| latency_of(row.service.write).map(|it| it.p99).into()),
        ("forward_bandwidth_gb_s", |row| {
            row.service.forward.and_then(|it| it.bandwidth_gb_s).into()
        }),
        ("reverse_bandwidth_gb_s", |row| {
            row.service.reverse.and_then(|it| it.bandwidth_gb_s).into()
        }),
        ("pattern", |row| row.labels.pattern.as_deref().into()),
        ("alone_seconds", |row| row.service.alone_seconds.into()),
    ];

    const PART_HEADINGS: &[&str] = &[
        "interval_start_s",
        "interval_seconds",
        "interval_bytes",
        "interval_bandwidth_gb_s",
        "interval_requests",
        "interval_max_latency_us",
    ];

    fn parts(row: &Row) -> Vec<Vec<Value>> {
        let cells = |part: &Interval| {
            vec![
                part.start_s.into(),
                part.seconds.into(),
                part.bytes.into(),
                part.bandwidth_gb_s.into(),
                part.requests.into(),
                part.max_latency_us.into(),
            ]
        };
        row.service.intervals.iter().map(cells).collect()
    }

    fn records(&self) -> &[Row] {
        &self.rows
    }
}
