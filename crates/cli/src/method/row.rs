//! The steps of one row.

use std::time::Duration;

use anyhow::Result;

use super::beside::Beside;
use super::bypass::Meter;
use super::figures::{Basis, speed};
use super::timing::{Listener, Timing};
use super::{Bench, budget, limit, search};
use crate::measure::{Job, Length, Tally, interval};
use crate::plan::mix;
use crate::rank::Phase;
use crate::result::Row;
use crate::settings::{Medium, Rate, Shape, Workload};
use crate::workload::{Cells, Requests};

/// The longest that the warm-up and the plain copy each go on posting, unless the user says.
const MAX_PRELUDE: Duration = Duration::from_secs(1);

/// A failed verification is a row that says so, and no error.
pub(crate) fn measure_row(
    bench: &mut Bench,
    workload: &Workload,
    shape: Shape,
    index: usize,
) -> Result<Row> {
    measure_live(bench, workload, (shape, None), index, &mut |_| Ok(()))
}

/// The same at a rate, if there is one, and with news of the row while it goes on.
pub(crate) fn measure_live(
    bench: &mut Bench,
    workload: &Workload,
    (shape, rate): (Shape, Option<Rate>),
    index: usize,
    listener: Listener,
) -> Result<Row> {
    let (mut timing, saturation) = prepare(bench, workload, shape, index, Extra::Limit)?;
    let row = match rate {
        None => timing.run(bench, None, listener)?.0,
        Some(Rate::PerSecond(rate)) => timing.run(bench, Some(rate), listener)?.0,
        Some(Rate::Max) => search::highest_rate(bench, &mut timing, saturation, listener)?,
    };
    Ok(budget::judge(row, workload.load.budget))
}

/// The same without the plain copy, for a caller that shows no limit.
pub(crate) fn measure_without_limit(
    bench: &mut Bench,
    workload: &Workload,
    shape: Shape,
    index: usize,
) -> Result<Row> {
    let (mut timing, _) = prepare(bench, workload, shape, index, Extra::Nothing)?;
    Ok(timing.run(bench, None, &mut |_| Ok(()))?.0)
}

/// The same for some `pairs` of ranks, in order, while the others rest. The workload may have fewer
/// threads than the bench.
pub(crate) fn measure_among(
    bench: &mut Bench,
    workload: &Workload,
    (pairs, block): (&[[usize; 2]], usize),
    index: usize,
) -> Result<Row> {
    let requests = (Shape::new(block, 1), among(bench, workload, pairs, block));
    let (mut timing, _) = prepare_for(bench, workload, requests, index, Extra::Nothing)?;
    Ok(timing.run(bench, None, &mut |_| Ok(()))?.0)
}

/// A quick and unverified look at those pairs. Returns the bytes a second of the mean thread, and
/// the most NICs that any uses.
pub(crate) fn glance(
    bench: &mut Bench,
    workload: &Workload,
    (pairs, block): (&[[usize; 2]], usize),
) -> Result<(f64, usize)> {
    bench.load(&Job::of_workload(workload, among(bench, workload, pairs, block)))?;
    // The first request may have connections to open.
    bench.drive(prelude(workload, Some(1)))?;
    let tallies = bench.drive(prelude(workload, None))?.tallies;
    let nics = tallies.iter().map(|tally| tally.traffic.len()).max().unwrap_or(0);
    Ok((1e9 * speed(&tallies)? / tallies.len() as f64, nics))
}

fn among(bench: &Bench, workload: &Workload, pairs: &[[usize; 2]], block: usize) -> Requests {
    let streams = bench.plan.streams.iter().filter(|stream| {
        let ends = [stream.initiator.rank, stream.target.rank];
        stream.thread < workload.num_threads && pairs.binary_search(&ends).is_ok()
    });
    let bytes = streams.map(|stream| (stream.id, block)).collect();
    Requests::Cells(Cells { bytes, shards: 1, count: workload.pipeline_depth })
}

/// A row as nixlbench takes it, whose tallies have the stages of its requests.
pub(crate) fn measure_stages(
    bench: &mut Bench,
    workload: &Workload,
    shape: Shape,
    index: usize,
) -> Result<(Row, Vec<Tally>)> {
    let (mut timing, _) = prepare(bench, workload, shape, index, Extra::Stages)?;
    timing.run(bench, None, &mut |_| Ok(()))
}

/// What is measured besides the row itself.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Extra {
    Nothing,
    Limit,
    Stages,
}

/// All that comes before the timing. Also returns the requests a second that a pair completed in
/// the warm-up.
fn prepare<'a>(
    bench: &mut Bench,
    workload: &'a Workload,
    shape: Shape,
    index: usize,
    extra: Extra,
) -> Result<(Timing<'a>, f64)> {
    let requests = Requests::of_row(workload, shape, bench.plan.span);
    prepare_for(bench, workload, (shape, requests), index, extra)
}

fn prepare_for<'a>(
    bench: &mut Bench,
    workload: &'a Workload,
    (shape, requests): (Shape, Requests),
    index: usize,
    extra: Extra,
) -> Result<(Timing<'a>, f64)> {
    let stages = extra == Extra::Stages;
    let described = bench.load(&Job { stages, ..Job::of_workload(workload, requests) })?;
    let seed = mix(workload.seed, index as u64);
    let medium = workload.medium();
    // Memory that was never written can be faster to copy than real data, and an object has the size
    // of the row that wrote it.
    if index == 0 || medium == Some(Medium::Objects) {
        bench.paint(!seed)?;
    }

    let meter = Meter::start(bench, workload);
    let warm_up = bench.drive(prelude(workload, workload.warmup_iter))?;
    let bypassed_network = meter.was_bypassed(bench, &warm_up.tallies);
    let plain =
        if medium.is_none() && extra == Extra::Limit && !limit::is_networked(bench, workload) {
            bench.drive(Phase { yardstick: true, ..prelude(workload, None) })?.tallies
        } else {
            Vec::new()
        };
    let copy_limit = (plain.len() == warm_up.tallies.len()).then(|| speed(&plain)).transpose()?;
    let link_limit = limit::of_links(bench, workload, &warm_up.tallies);

    let requests: f64 = warm_up.tallies.iter().map(|tally| tally.requests as f64).sum();
    let pairs = (warm_up.tallies.len() / workload.num_threads).max(1);
    let saturation = requests / pairs as f64 / interval(&warm_up.tallies);
    let alone = || Beside::alone(bench, MAX_PRELUDE.min(workload.duration));
    let beside = workload.application.beside_compute.then(alone).transpose()?;
    let basis = Basis { workload, shape, described, copy_limit, link_limit, bypassed_network };
    Ok((Timing { basis, seed, as_nixlbench: stages, fault: warm_up.fault, beside }, saturation))
}

/// `count` requests if the user gave a number, or else as many as fill a quarter of the row.
fn prelude(workload: &Workload, count: Option<u64>) -> Phase {
    let time =
        if count.is_some() { Duration::ZERO } else { MAX_PRELUDE.min(workload.duration / 4) };
    let length = Length { requests: count.unwrap_or(0), time, tour: MAX_PRELUDE };
    Phase { length, each_at_least: 1, ..Phase::default() }
}
