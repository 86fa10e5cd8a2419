//! The rows of `--traffic`: each pattern alone, and then amid the others.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};

use super::figures::Basis;
use super::overlap::{Act, play};
use super::{Bench, budget, limit};
use crate::measure::{Job, Length, Tally, interval};
use crate::plan::mix;
use crate::rank::Phase;
use crate::result::Row;
use crate::settings::{Cell, Pattern, Shape, Traffic, Workload};
use crate::workload::{Cells, Requests};

/// Unless the user gives a number.
const MAX_PASSES: f64 = 100.0;

/// What the passes of one pattern add up to. In each, every cell is posted once.
#[derive(Default)]
struct Passes {
    /// By stream, as if its passes had followed each other from the time 0.
    tallies: BTreeMap<usize, Tally>,
    seconds: f64,
}

impl Passes {
    fn add(&mut self, pass: Vec<Tally>) {
        self.seconds += interval(&pass);
        for part in pass {
            let whole = self.tallies.entry(part.stream).or_default();
            let end = whole.ended_at.saturating_add(part.ended_at.saturating_sub(part.started_at));
            whole.stream = part.stream;
            whole.absorb(part);
            whole.ended_at = end;
        }
    }

    fn tallies(&self) -> Vec<Tally> {
        self.tallies.values().cloned().collect()
    }
}

/// A row for each pattern. `announce` is told what is measured next.
pub(crate) fn replay(
    bench: &mut Bench,
    workload: &Workload,
    Traffic { patterns, .. }: &Traffic,
    announce: &dyn Fn(String),
) -> Result<Vec<Row>> {
    let act = |it: &Pattern| Act { job: job_of(workload, &it.cells, it.shards), sleeps: it.sleeps };
    let acts = Vec::from_iter(patterns.iter().map(act));
    // Every pattern moves the first bytes of the same slices, so this one stands for them all.
    let whole = job_of(workload, &workload.sides.cells, 1);
    announce("warming up".into());
    let count = warm_up(bench, workload, &whole, &acts)?;

    let mut measured = Vec::new();
    for (index, (pattern, act)) in patterns.iter().zip(&acts).enumerate() {
        announce(format!("pattern {}, alone", pattern.name));
        let outcome = alone(bench, workload, &act.job, (count, mix(workload.seed, index as u64)));
        measured.push(outcome.with_context(|| format!("at pattern {}", pattern.name))?);
    }
    let alone_seconds = Vec::from_iter(measured.iter().map(|(passes, _)| passes.seconds));
    if acts.len() > 1 {
        bench.load(&whole)?;
        bench.paint(mix(workload.seed, acts.len() as u64))?;
        measured.iter_mut().for_each(|(passes, _)| *passes = Passes::default());
        for pass in 1..=count {
            announce(format!("under load, pass {pass} of {count}"));
            let played = play(bench, &acts, repeat(1)).context("under load")?;
            measured.iter_mut().zip(played).for_each(|((passes, _), pass)| passes.add(pass));
        }
        bench.load(&whole)?;
        let each = BTreeMap::from_iter(measured.iter().flat_map(|(passes, _)| &passes.tallies));
        let wrong = verify(bench, workload, &Vec::from_iter(each.into_values().cloned()))?;
        // Unless some pattern has shown it alone, there is no telling which it was.
        if let Some(wrong) = wrong.filter(|_| measured.iter().all(|(_, wrong)| wrong.is_none())) {
            measured.iter_mut().for_each(|it| it.1 = Some(format!("under load, {wrong}")));
        }
    }

    let mut rows = Vec::new();
    for (index, (passes, wrong)) in measured.into_iter().enumerate() {
        let mut row =
            row_of(bench, workload, (&patterns[index], &acts[index].job), &passes, wrong)?;
        row.service.alone_seconds = Some(alone_seconds[index]);
        rows.push(budget::judge(row, workload.load.budget));
    }
    Ok(rows)
}

/// Each cell has one stream, and the workload lists them in order.
fn job_of(workload: &Workload, cells: &[Cell], shards: usize) -> Job {
    let ends = |cell: &Cell| (cell.from, cell.to);
    let stream = |cell| workload.sides.cells.partition_point(|other| ends(other) < ends(cell));
    let bytes = cells.iter().map(|cell| (stream(cell), cell.bytes)).collect();
    Job::of_workload(workload, Requests::Cells(Cells { bytes, shards, count: 1 }))
}

fn repeat(requests: u64) -> Phase {
    Phase { length: Length { requests, ..Length::default() }, each_at_least: 1, ..Phase::default() }
}

/// Returns how many passes are to be timed.
fn warm_up(bench: &mut Bench, workload: &Workload, whole: &Job, acts: &[Act]) -> Result<u64> {
    bench.load(whole)?;
    bench.paint(!workload.seed)?;
    bench.drive(repeat(workload.warmup_iter.unwrap_or(1)))?;
    if let Some(count) = workload.num_iter {
        return Ok(count);
    }
    let sleeps: Duration = acts.iter().flat_map(|act| act.sleeps).sum();
    let pass = interval(&bench.drive(repeat(1))?.tallies) + sleeps.as_secs_f64();
    Ok((workload.duration.as_secs_f64() / pass).clamp(1.0, MAX_PASSES).ceil() as u64)
}

/// Also returns what verification found.
fn alone(
    bench: &mut Bench,
    workload: &Workload,
    job: &Job,
    (count, seed): (u64, u64),
) -> Result<(Passes, Option<String>)> {
    bench.load(job)?;
    bench.paint(seed)?;
    let mut passes = Passes::default();
    for _ in 0..count {
        passes.add(bench.drive(repeat(1))?.tallies);
    }
    let wrong = verify(bench, workload, &passes.tallies())?;
    Ok((passes, wrong))
}

fn verify(bench: &mut Bench, workload: &Workload, tallies: &[Tally]) -> Result<Option<String>> {
    if workload.check_consistency { bench.verify(workload.op_type, tallies) } else { Ok(None) }
}

fn row_of(
    bench: &mut Bench,
    workload: &Workload,
    (pattern, job): (&Pattern, &Job),
    passes: &Passes,
    wrong: Option<String>,
) -> Result<Row> {
    let (described, tallies) = (bench.load(job)?, passes.tallies());
    let largest = pattern.cells.iter().map(|cell| cell.bytes).max().unwrap_or(1);
    let shape = Shape::new(largest.div_ceil(pattern.shards), pattern.shards.min(largest));
    let (copy_limit, link_limit) = (None, limit::of_links(bench, workload, &tallies));
    let basis =
        Basis { workload, shape, described, copy_limit, link_limit, bypassed_network: false };
    let mut row = basis.row(bench, &tallies, wrong)?;
    // A pass lasts from its first start to its last end, which no one stream tells.
    row.bandwidth_gb_s = row.bandwidth_gb_s.map(|speed| speed * row.seconds / passes.seconds);
    (row.seconds, row.spread, row.unstable) = (passes.seconds, None, false);
    // A small cell is slower than a large one on any link.
    row.pairs.iter_mut().for_each(|pair| pair.slow = false);
    row.labels.pattern = Some(pattern.name.clone());
    Ok(row)
}
