//! The result of a run or a survey, and what tells its rows apart.

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::{Facts, flatten};
use crate::result::{Environment, Finding, Outline, Row, Setback, Status};
use crate::settings::{format_size, name_of, parse_time};

#[derive(Deserialize)]
pub(in crate::report) struct SavedRun {
    pub(crate) status: Status,
    pub(crate) error: Option<String>,
    pub(crate) started_at: Option<String>,
    pub(crate) settings: Value,
    pub(crate) environment: Environment,
    pub(crate) plan: Option<Outline>,
    pub(crate) rows: Vec<Row>,
    /// Only a survey has these.
    pub(crate) findings: Option<Vec<Finding>>,
    #[serde(default)]
    pub(crate) failures: Vec<Setback>,
}

impl SavedRun {
    pub(super) fn check(&self) -> Result<()> {
        for (number, row) in (1..).zip(&self.rows) {
            let figures = [row.bandwidth_gb_s, row.limit_gb_s, row.spread, row.service.rate_per_s];
            let latencies = [row.latency_us.p50, row.latency_us.p99];
            let series = row
                .service
                .intervals
                .iter()
                .flat_map(|it| [it.start_s, it.seconds, it.bandwidth_gb_s]);
            let is_sound =
                figures.into_iter().flatten().chain(latencies).chain(series).all(is_possible);
            ensure!(is_sound, "it is damaged: row {number} has a negative or absurd figure");
        }
        Ok(())
    }

    /// `--max_latency`, in microseconds.
    pub(crate) fn latency_budget(&self) -> Option<f64> {
        Some(parse_time(self.settings["max_latency"].as_str()?).ok()?.as_secs_f64() * 1e6)
    }

    pub(crate) fn setting_facts(&self) -> Facts {
        flatten(&self.settings)
    }

    pub(crate) fn environment_facts(&self) -> Facts {
        flatten(&serde_json::json!(self.environment))
    }
}

/// Sums and ratios of such figures are finite.
pub(super) fn is_possible(figure: f64) -> bool {
    figure == 0.0 || (1e-100..1e100).contains(&figure)
}

impl Row {
    /// `None` unless the row's bytes may be believed.
    pub(crate) fn bandwidth(&self) -> Option<f64> {
        self.bandwidth_gb_s.filter(|_| !self.failed())
    }

    pub(crate) fn failed(&self) -> bool {
        self.verified == Some(false)
    }

    pub(crate) fn route(&self) -> String {
        let route = &self.route;
        format!("{}{}", route.name, if route.staged { ", staged" } else { "" })
    }

    /// The requests a second of its slowest pair.
    pub(crate) fn served_per_s(&self) -> f64 {
        self.pairs.iter().map(|pair| pair.requests).min().unwrap_or(0) as f64 / self.seconds
    }

    /// What `--rate` was for it.
    pub(crate) fn rate(&self) -> Option<String> {
        let rate = self.service.rate_per_s?;
        Some(if self.service.rate_is_max { "highest rate".into() } else { format!("rate {rate}") })
    }

    /// `4 KiB`, `16 KiB x 256` for a batch, or the name of a pattern.
    pub(crate) fn shape(&self) -> String {
        if let Some(pattern) = &self.labels.pattern {
            return format!("pattern {pattern}");
        }
        let block = format_size(self.block_size as u64);
        match self.batch_size {
            1 => block,
            batch => format!("{block} x {batch}"),
        }
    }
}

type Property = fn(&Row) -> Option<String>;

// What rows of one size, rate and path can differ in.
const TRANSPORT: [Property; 2] = [|row| Some(row.worker.clone()), |row| Some(row.backend.clone())];
const PLACE: [Property; 3] = [
    |row| Some(name_of(row.op)),
    |row| row.labels.layout.map(name_of),
    |row| Some(format!("{} tokens", row.labels.kv_cache?.tokens?)),
];
const TUNING: [Property; 2] = [
    |row| Some(format!("threads {}", row.threads)),
    |row| Some(format!("depth {}", row.pipeline_depth)),
];

/// The properties that are needed to tell some rows apart.
pub(in crate::report) struct Distinctions(Vec<Property>);

impl Distinctions {
    /// Those that vary within any one of the groups.
    pub(crate) fn within(groups: &[Vec<&Row>]) -> Self {
        Self::among(&[&TRANSPORT[..], &PLACE, &TUNING].concat(), groups)
    }

    /// Only those that say which library and backend moved the bytes.
    pub(crate) fn of_transports(groups: &[Vec<&Row>]) -> Self {
        Self::among(&TRANSPORT, groups)
    }

    /// Only those that say what was asked of them.
    pub(crate) fn of_places(groups: &[Vec<&Row>]) -> Self {
        Self::among(&PLACE, groups)
    }

    fn among(properties: &[Property], groups: &[Vec<&Row>]) -> Self {
        let varies = |property: &Property| {
            let mut neighbours = groups.iter().flat_map(|group| group.windows(2));
            neighbours.any(|pair| property(pair[0]) != property(pair[1]))
        };
        Self(properties.iter().copied().filter(varies).collect())
    }

    pub(crate) fn of(&self, row: &Row) -> Vec<String> {
        self.0.iter().filter_map(|property| property(row)).collect()
    }

    /// Names a row among all those of its file.
    pub(crate) fn label(&self, row: &Row) -> String {
        let words = row.labels.path.iter().cloned().chain([row.shape()]).chain(row.rate());
        words.chain(self.of(row)).collect::<Vec<_>>().join(", ")
    }
}
