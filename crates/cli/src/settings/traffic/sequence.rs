//! Parses kvbench's YAML, which names one matrix or a sequence of them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use lanebench_engine::Op;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::settings::SegType;

const MAX_SLEEP: Duration = Duration::from_secs(24 * 3600);

#[derive(Default, Deserialize)]
pub(super) struct Sequence {
    pub(super) iters: Option<u64>,
    pub(super) warmup_iters: Option<u64>,
    traffic_pattern: Option<Entry>,
    #[serde(default, rename = "traffic_patterns")]
    pub(super) entries: Vec<Entry>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
pub(super) struct Entry {
    #[serde(alias = "tp_file")]
    pub(super) matrix_file: PathBuf,
    pub(super) shards: Option<usize>,
    mem_type: Option<String>,
    xfer_op: Option<String>,
    sleep_before_launch_sec: Option<f64>,
    #[serde(alias = "sleep_after_launch_sec")]
    decode_compute_sec: Option<f64>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

impl Sequence {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let mut sequence: Self =
            serde_saphyr::from_str(text).context("it is not kvbench's YAML")?;
        ensure!(
            sequence.traffic_pattern.is_some() == sequence.entries.is_empty(),
            "it must have either a traffic_pattern or a list of traffic_patterns"
        );
        sequence.entries.extend(sequence.traffic_pattern.take());
        Ok(sequence)
    }

    /// The keys that mean nothing here, some perhaps several times.
    pub(super) fn ignored(&self) -> impl Iterator<Item = &String> {
        let of_entries = self.entries.iter().flat_map(|entry| entry.others.keys());
        self.others.keys().chain(of_entries).filter(|key| *key != "metadata")
    }

    pub(super) fn seg_type(&self) -> Result<Option<SegType>> {
        let names = [
            ("cuda", SegType::Vram),
            ("vram", SegType::Vram),
            ("cpu", SegType::Dram),
            ("dram", SegType::Dram),
        ];
        self.common("mem_type", |entry| &entry.mem_type, &names)
    }

    pub(super) fn op(&self) -> Result<Option<Op>> {
        self.common("xfer_op", |entry| &entry.xfer_op, &[("WRITE", Op::Write), ("READ", Op::Read)])
    }

    /// All patterns share their buffers, so they must agree on these.
    fn common<T: Copy + PartialEq>(
        &self,
        key: &str,
        text_of: fn(&Entry) -> &Option<String>,
        names: &[(&str, T)],
    ) -> Result<Option<T>> {
        let mut common = None;
        for (number, entry) in (1..).zip(&self.entries) {
            let Some(text) = text_of(entry) else { continue };
            let Some(&(_, value)) = names.iter().find(|it| it.0.eq_ignore_ascii_case(text)) else {
                let names = Vec::from_iter(names.iter().map(|it| it.0)).join(", ");
                bail!("pattern {number} has the {key} {text:?}; use one of {names}");
            };
            ensure!(
                *common.get_or_insert(value) == value,
                "pattern {number} has another {key} than those before it; give it a file of its own"
            );
        }
        Ok(common)
    }
}

impl Entry {
    /// Before and after the pattern.
    pub(super) fn sleeps(&self) -> Result<[Duration; 2]> {
        let time = |seconds: Option<f64>| {
            let seconds = seconds.unwrap_or(0.0);
            let time = Duration::try_from_secs_f64(seconds).ok().filter(|&it| it <= MAX_SLEEP);
            time.with_context(|| format!("it sleeps for {seconds} s; that must be from 0 to a day"))
        };
        Ok([time(self.sleep_before_launch_sec)?, time(self.decode_compute_sec)?])
    }
}
