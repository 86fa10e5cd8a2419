//! What a row costs a model on the same GPU.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::Bench;
use crate::measure::{Tally, now};
use crate::plan::End;
use crate::rank::{Card, Steps};
use crate::result::BesideCompute;

/// The loads of one row, in the order of their ranks.
pub(super) struct Beside {
    /// By rank.
    places: Vec<Vec<Card>>,
    alone: Vec<Steps>,
    during: Vec<Steps>,
}

impl Beside {
    /// Times the loads while nothing is copied. The row's requests are loaded.
    pub(super) fn alone(bench: &mut Bench, time: Duration) -> Result<Self> {
        let mut this = Self { places: places(bench), alone: Vec::new(), during: Vec::new() };
        this.start(bench)?;
        let from = now();
        std::thread::sleep(time);
        this.alone = this.steps(bench, from, now())?;
        this.during = vec![Steps::default(); this.alone.len()];
        Ok(this)
    }

    pub(super) fn start(&self, bench: &mut Bench) -> Result<()> {
        bench.compute(&self.places)
    }

    /// Adds the steps during the phase that gave `tallies`.
    pub(super) fn stop(&mut self, bench: &mut Bench, tallies: &[Tally]) -> Result<()> {
        let from = tallies.iter().map(|tally| tally.started_at).min().unwrap_or_default();
        let to = tallies.iter().map(|tally| tally.ended_at).max().unwrap_or(from);
        for (more, sum) in self.steps(bench, from, to)?.into_iter().zip(&mut self.during) {
            sum.count = sum.count.saturating_add(more.count);
            sum.nanoseconds = sum.nanoseconds.saturating_add(more.nanoseconds);
        }
        Ok(())
    }

    fn steps(&self, bench: &mut Bench, from: u64, to: u64) -> Result<Vec<Steps>> {
        let steps = bench.rest(from, to)?;
        ensure!(
            steps.len() == self.places.iter().map(Vec::len).sum::<usize>()
                && steps.iter().all(|it| it.count > 0 && it.nanoseconds > 0),
            "the load of --beside_compute made no step"
        );
        Ok(steps)
    }

    /// That of the GPU that was slowed most. The next timing places afresh.
    pub(super) fn take(&mut self) -> Option<BesideCompute> {
        let step_ms = |steps: Steps| steps.nanoseconds as f64 / steps.count as f64 / 1e6;
        let during = self.during.iter_mut().map(std::mem::take);
        let all = self.alone.iter().zip(during).map(|(&alone, during)| BesideCompute {
            slowdown: step_ms(during) / step_ms(alone),
            step_ms: step_ms(during),
            step_ms_alone: step_ms(alone),
            weights_bytes: alone.bytes,
        });
        all.max_by(|one, other| one.slowdown.total_cmp(&other.slowdown))
    }
}

/// For each rank, the GPUs that copy in its process. A GPU gets one load, however many use it.
fn places(bench: &Bench) -> Vec<Vec<Card>> {
    let mut loads = BTreeMap::new();
    for (&id, route) in &bench.routes {
        let Some(stream) = bench.plan.streams.get(id) else { continue };
        let gpu = |end: End| bench.started[end.rank].devices.get(end.buffer);
        // An initiator with host memory maps its target's GPU, and then launches the copies itself.
        let is_mapped = route.name.starts_with("ipc") && !route.staged;
        let (rank, gpu) = match (gpu(stream.initiator), gpu(stream.target)) {
            (Some(own), _) => (stream.initiator.rank, own),
            (None, Some(theirs)) if is_mapped => (stream.initiator.rank, theirs),
            (None, Some(theirs)) => (stream.target.rank, theirs),
            (None, None) => continue,
        };
        loads.entry((&bench.hosts[rank].id, gpu.uuid)).or_insert((rank, gpu.id));
    }
    let mut by_rank = vec![Vec::new(); bench.plan.ranks.len()];
    loads.into_iter().for_each(|((_, uuid), (rank, id))| by_rank[rank].push((id, uuid)));
    by_rank
}
