//! Measures one path in processes of its own, so that a hang or a lost device spoils no other.

use std::time::Duration;

use anyhow::{Error, Result, ensure};
use clap::Args;
use lanebench_engine::DeviceId;

use crate::group::Interrupted;
use crate::method::{Bench, measure_without_limit};
use crate::plan::Plan;
use crate::result::Row;
use crate::settings::{Settings, format_size, parse_size, parse_time, parse_timeout};

/// Blocks in each buffer.
const BLOCKS: usize = 4;
/// The buffer is then larger than the memory of any device.
const MAX_BLOCK: usize = 256 << 30;

#[derive(Args)]
pub(super) struct Trials {
    /// Bytes in each copy whose bandwidth is measured
    #[arg(long, value_name = "SIZE", default_value = "32M", value_parser = parse_size)]
    block_size: usize,

    /// Timed length of each measurement
    #[arg(long, value_name = "TIME", default_value = "20ms", value_parser = parse_time)]
    duration: Duration,

    /// Longest stall of a copy, after which its pair counts as broken
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_timeout)]
    pub(super) timeout: Duration,
}

#[derive(Clone, Copy)]
pub(super) enum Path {
    Host,
    /// Direct, if the engine finds a way.
    Peer(DeviceId),
    BothWays(DeviceId),
    Staged(DeviceId),
}

/// What is measured on a path: a name for messages, and flags of `run`.
pub(super) type Measurement = (&'static str, &'static str);

pub(super) const WRITE: Measurement = ("write", "--op_type WRITE");
pub(super) const READ: Measurement = ("read", "--op_type READ");
pub(super) const SMALL_WRITE: Measurement = ("small write", "--block_size 4 --addresses fixed");

pub(super) enum Setback {
    /// No copy was tried: a device had no memory to spare, say.
    NotStarted(String),
    /// A copy failed, stalled or delivered wrong bytes.
    Broken(String),
}

impl Setback {
    pub(super) fn into_message(self) -> String {
        let (Self::NotStarted(message) | Self::Broken(message)) = self;
        message
    }
}

impl Trials {
    pub(super) fn check(&self) -> Result<()> {
        // The errors of `run` would name flags that this command lacks.
        ensure!(
            (1..=MAX_BLOCK).contains(&self.block_size),
            "--block_size is {}; it must be from 1 to {}",
            format_size(self.block_size as u64),
            format_size(MAX_BLOCK as u64)
        );
        self.settings("").map(drop)
    }

    /// A verified row for each measurement. An error means that no other path should be tried.
    pub(super) fn run<const N: usize>(
        &self,
        from: DeviceId,
        path: Path,
        measurements: [Measurement; N],
    ) -> Result<Result<[Row; N], Setback>> {
        let peer = |to| format!("--target_seg_type VRAM --target_gpus {to}");
        let total = 2 * BLOCKS * self.block_size;
        let both_ways = format!(" --staging never --bidirectional --total_buffer_size {total}");
        let (target, manner) = match path {
            Path::Host => (String::new(), ""),
            Path::Peer(to) => (peer(to), ""),
            Path::BothWays(to) => (peer(to) + &both_ways, "two-way "),
            Path::Staged(to) => (peer(to) + " --staging always", "staged "),
        };
        let ends = format!("--initiator_seg_type VRAM --initiator_gpus {from} {target}");
        let settings = self.settings(&ends)?;
        let plan = Plan::new(settings.workload(), None);
        let mut bench = match Bench::start(&settings, plan) {
            Ok(bench) => bench,
            Err(error) => {
                let why = describe(error)?;
                return Ok(Err(Setback::NotStarted(format!("no {manner}copy was tried: {why}"))));
            }
        };

        let mut rows = Vec::new();
        for (index, (name, flags)) in measurements.into_iter().enumerate() {
            let settings = self.settings(&format!("{ends} {flags}"))?;
            let workload = settings.workload();
            let why = match measure_without_limit(
                &mut bench,
                workload,
                workload.sweep.largest(),
                index,
            ) {
                Ok(Row { failure: Some(wrong), .. }) => format!("delivered wrong bytes: {wrong}"),
                Ok(row) => {
                    rows.push(row);
                    continue;
                }
                Err(error) => format!("failed: {}", describe(error)?),
            };
            return Ok(Err(Setback::Broken(format!("a {manner}{name} {why}"))));
        }
        Ok(match bench.finish() {
            Ok(()) => Ok(std::array::from_fn(|_| rows.remove(0))),
            Err(error) => Err(Setback::Broken(format!("after its copies, {}", describe(error)?))),
        })
    }

    fn settings(&self, flags: &str) -> Result<Settings> {
        let (block, total) = (self.block_size, self.block_size * BLOCKS);
        let (duration, timeout) = (self.duration.as_nanos(), self.timeout.as_nanos());
        Settings::parse(&format!(
            "--backend IPC --block_size {block} --total_buffer_size {total} \
             --duration {duration}ns --timeout {timeout}ns {flags}"
        ))
    }
}

/// Passes an interruption on, since it says nothing of the path.
fn describe(error: Error) -> Result<String> {
    if error.is::<Interrupted>() { Err(error) } else { Ok(format!("{error:#}")) }
}
