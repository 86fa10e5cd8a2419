//! The steps of one row, and the figures that come of them.

use std::time::Duration;

use anyhow::Result;

use super::{Bench, pairs, tallies};
use crate::measure::{Job, Length, Tally, interval, latency, links};
use crate::plan::mix;
use crate::rank::Phase;
use crate::result::{Descriptors, Labels, Row};
use crate::settings::{Medium, Shape, Workload, name_of};
use crate::workload::{Requests, Walk};

/// A row whose speed varies by more than this share of itself is marked.
const UNSTABLE_SPREAD: f64 = 0.1;

/// A failed verification is a row that says so, and no error.
pub(crate) fn measure_row(
    bench: &mut Bench,
    workload: &Workload,
    shape: Shape,
    index: usize,
) -> Result<Row> {
    Ok(measure(bench, workload, shape, index, Extra::Limit)?.0)
}

/// The same without the plain copy, for a caller that shows no limit.
pub(crate) fn measure_without_limit(
    bench: &mut Bench,
    workload: &Workload,
    shape: Shape,
    index: usize,
) -> Result<Row> {
    Ok(measure(bench, workload, shape, index, Extra::Nothing)?.0)
}

/// A row as nixlbench takes it: the timed phase follows the warm-up as closely as the check allows,
/// and the tallies have the stages of its requests.
pub(crate) fn measure_stages(
    bench: &mut Bench,
    workload: &Workload,
    shape: Shape,
    index: usize,
) -> Result<(Row, Vec<Tally>)> {
    measure(bench, workload, shape, index, Extra::Stages)
}

/// What is measured besides the row itself.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Extra {
    Nothing,
    Limit,
    Stages,
}

fn measure(
    bench: &mut Bench,
    workload: &Workload,
    shape: Shape,
    index: usize,
    extra: Extra,
) -> Result<(Row, Vec<Tally>)> {
    let stages = extra == Extra::Stages;
    let walk = Walk::of_row(workload, shape, bench.plan.span);
    let described =
        bench.load(&Job { stages, ..Job::of_workload(workload, Requests::Walk(walk)) })?;
    let seed = mix(workload.seed, index as u64);
    let medium = workload.medium();
    // Memory that was never written can be faster to copy than real data, and an object has the size
    // of the row that wrote it.
    if index == 0 || medium == Some(Medium::Objects) {
        bench.paint(!seed)?;
    }

    let (quarter, whole_ring) = (workload.duration / 4, walk.count as u64);
    let warm_up = bench.drive(phase(workload.warmup_iter, quarter, whole_ring))?;
    let plain = if medium.is_none() && extra == Extra::Limit {
        bench.drive(Phase { yardstick: true, ..phase(None, quarter, whole_ring) })?.tallies
    } else {
        Vec::new()
    };
    if workload.check_consistency || !stages {
        // New bytes and fresh poison: nothing that came before can satisfy the check.
        bench.paint(seed)?;
    }
    let timed = bench.drive(phase(workload.num_iter, workload.duration, 1))?;
    let mut failure = warm_up.fault.or(timed.fault);
    if workload.check_consistency && failure.is_none() {
        failure = bench.verify(workload.op_type, &timed.tallies)?;
    }

    let (tallies, request_bytes) = (timed.tallies, (shape.block * shape.batch) as u64);
    [&plain, &tallies].into_iter().try_for_each(|all| tallies::check_totals(all, request_bytes))?;
    let (requests, seconds) = (requests_of(&tallies), interval(&tallies));
    let bandwidth = |bytes, seconds| failure.is_none().then(|| gb_s(bytes, seconds));
    let copy_limit = (plain.len() == tallies.len())
        .then(|| gb_s(requests_of(&plain) * request_bytes, interval(&plain)));
    let touched = |tally: &Tally| tally.requests.min(whole_ring) * request_bytes;
    let spread = tallies.iter().filter_map(|tally| tally.spread).reduce(f64::max);
    let preparing_ns: u64 = tallies.iter().map(|tally| tally.preparing_ns).sum();
    let on_files = medium == Some(Medium::Files);
    let row = Row {
        worker: name_of(workload.transport.worker_type),
        backend: described.backend,
        op: workload.op_type,
        block_size: shape.block,
        batch_size: shape.batch,
        threads: workload.num_threads,
        pipeline_depth: workload.pipeline_depth,
        requests,
        bytes: requests * request_bytes,
        seconds,
        bandwidth_gb_s: bandwidth(requests * request_bytes, seconds),
        limit_gb_s: copy_limit.or_else(|| pairs::link_limit(bench)),
        working_set: tallies.iter().map(touched).sum(),
        fits_in_cache: pairs::fits_in_a_cache(bench, &tallies, touched),
        latency_us: latency(&tallies)?,
        prepare_us: workload.recreate_xfer.then(|| preparing_ns as f64 / 1e3 / requests as f64),
        descriptors: Descriptors { requested: shape.batch, merged: described.merged_descriptors },
        verified: if failure.is_some() {
            Some(false)
        } else {
            workload.check_consistency.then_some(true)
        },
        pairs: pairs::of_row(bench, &tallies, request_bytes, bandwidth),
        links: links(tallies.iter().flat_map(|tally| &tally.traffic)),
        storage: on_files.then(|| bench.file_io(requests * request_bytes)).transpose()?,
        failure,
        spread,
        unstable: spread.is_some_and(|spread| spread > UNSTABLE_SPREAD),
        route: pairs::all_routes(bench),
        labels: Labels::default(),
    };
    Ok((row, tallies))
}

/// `count` requests if the user gave a number, or else as many as fill `time`.
fn phase(count: Option<u64>, time: Duration, each_at_least: u64) -> Phase {
    let length = match count {
        Some(requests) => Length { requests, time: Duration::ZERO },
        None => Length { requests: 0, time },
    };
    Phase { length, each_at_least, yardstick: false }
}

fn requests_of(tallies: &[Tally]) -> u64 {
    tallies.iter().map(|tally| tally.requests).sum()
}

fn gb_s(bytes: u64, seconds: f64) -> f64 {
    bytes as f64 / seconds / 1e9
}
