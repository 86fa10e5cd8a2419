//! Puts the drivers' claims to the test, and measures each path.

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use lanebench_engine::{DeviceId, Vendor};

use super::trial::{Path, READ, SMALL_WRITE, Setback, Trials, WRITE};
use crate::report::Output;
use crate::result::reach::{Direct, Reach};

/// Saves the results as they come. Every device is tried alone before it is tried with another.
pub(super) fn prove(reach: &mut Reach, trials: &Trials, output: &Output) -> Result<()> {
    let count = reach.devices.len();
    let couples = (0..count).flat_map(|a| (a + 1..count).map(move |b| (a, b)));
    let steps: Vec<_> = (0..count).map(|device| (device, device)).chain(couples).collect();
    let progress = ProgressBar::new(steps.len() as u64)
        .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}, {eta} left")?)
        .with_finish(ProgressFinish::AndClear);
    let mut proof = Proof { reach, trials };
    for (a, b) in steps {
        if a == b {
            progress.set_message(proof.id(a).to_string());
            proof.host(a)?;
            proof.direct(a, a)?;
        } else {
            progress.set_message(format!("{} and {}", proof.id(a), proof.id(b)));
            proof.staged(a, b)?;
            proof.direct(a, b)?;
            proof.direct(b, a)?;
            proof.both_ways(a, b)?;
        }
        output.save(proof.reach)?;
        progress.inc(1);
    }
    Ok(())
}

/// Its methods take devices by their positions.
struct Proof<'a> {
    reach: &'a mut Reach,
    trials: &'a Trials,
}

impl Proof<'_> {
    fn id(&self, device: usize) -> DeviceId {
        self.reach.devices[device].info.id
    }

    /// Neuron's runtime gives each process cores of its own, so two cannot agree on a pair.
    fn can_meet(&self, a: usize, b: usize) -> bool {
        [a, b].iter().any(|&device| self.id(device).vendor != Vendor::Neuron)
    }

    fn host(&mut self, device: usize) -> Result<()> {
        let outcome = self.trials.run(self.id(device), Path::Host, [WRITE, READ])?;
        let device = &mut self.reach.devices[device];
        match outcome {
            Ok([write, read]) => {
                device.to_host_gb_s = write.bandwidth_gb_s;
                device.from_host_gb_s = read.bandwidth_gb_s;
            }
            Err(setback) => device.failure = Some(setback.into_message()),
        }
        Ok(())
    }

    fn direct(&mut self, from: usize, to: usize) -> Result<()> {
        if self.reach.pair(from, to).access != Some(true) || !self.can_meet(from, to) {
            return Ok(());
        }
        let path = Path::Peer(self.id(to));
        let outcome = self.trials.run(self.id(from), path, [WRITE, READ, SMALL_WRITE])?;
        // If another process could map this memory on the same device, a refusal is the pair's fault.
        let is_shareable = self.reach.pair(to, to).verified == Some(true);
        let pair = self.reach.pair_mut(from, to);
        match outcome {
            Ok([write, ..]) if write.route.staged && is_shareable => {
                pair.condemn(&format!("the direct route was refused: {}", write.route.reason));
            }
            Ok([write, ..]) if write.route.staged => {
                pair.reason += &format!(
                    "; unproved, as the driver shares no memory between processes ({})",
                    write.route.reason
                );
            }
            Ok([write, read, small]) => {
                pair.verified = Some(true);
                pair.direct = Direct {
                    bandwidth_gb_s: write.bandwidth_gb_s,
                    read_gb_s: read.bandwidth_gb_s,
                    both_ways_gb_s: None,
                    latency_us: Some(small.latency_us.p50),
                };
            }
            Err(Setback::Broken(why)) => pair.condemn(&why),
            Err(Setback::NotStarted(why)) => pair.fail(&why),
        }
        Ok(())
    }

    fn both_ways(&mut self, a: usize, b: usize) -> Result<()> {
        let directions = [(a, b), (b, a)];
        if directions.iter().any(|&(from, to)| self.reach.pair(from, to).verified != Some(true)) {
            return Ok(());
        }
        let outcome = self.trials.run(self.id(a), Path::BothWays(self.id(b)), [WRITE])?;
        for (from, to) in directions {
            let pair = self.reach.pair_mut(from, to);
            match &outcome {
                Ok([row]) => pair.direct.both_ways_gb_s = row.bandwidth_gb_s,
                Err(Setback::Broken(why)) => pair.condemn(why),
                Err(Setback::NotStarted(why)) => pair.fail(why),
            }
        }
        Ok(())
    }

    /// Each device copies only its own memory, so a read by `a` stands for a write by `b`.
    fn staged(&mut self, a: usize, b: usize) -> Result<()> {
        if !self.can_meet(a, b) {
            return Ok(());
        }
        let outcome = self.trials.run(self.id(a), Path::Staged(self.id(b)), [WRITE, READ])?;
        let outcome = outcome.map_err(Setback::into_message);
        for (index, (from, to)) in [(a, b), (b, a)].into_iter().enumerate() {
            let pair = self.reach.pair_mut(from, to);
            match &outcome {
                Ok(rows) => pair.staged_gb_s = rows[index].bandwidth_gb_s,
                Err(why) => pair.fail(why),
            }
        }
        Ok(())
    }
}
