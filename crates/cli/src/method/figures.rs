//! The arithmetic that turns tallies into a row.

use anyhow::Result;
use lanebench_engine::Op;

use super::{Bench, pairs, tallies};
use crate::measure::{Tally, interval, latency, links};
use crate::result::{Descriptors, Direction, KvRate, Labels, Row, Service};
use crate::settings::{REQUESTS_FOR_P99, Shape, Workload, name_of};
use crate::worker::Described;

/// A row whose speed varies by more than this share of itself is marked.
const UNSTABLE_SPREAD: f64 = 0.1;

/// What is known of a row before it is timed.
pub(super) struct Basis<'a> {
    pub(super) workload: &'a Workload,
    pub(super) shape: Shape,
    pub(super) described: Described,
    pub(super) copy_limit: Option<f64>,
    /// Counts where there is no plain copy.
    pub(super) link_limit: Option<f64>,
    pub(super) bypassed_network: bool,
}

impl Basis<'_> {
    /// `failure` is what verification found.
    pub(super) fn row(
        &self,
        bench: &Bench,
        tallies: &[Tally],
        failure: Option<String>,
    ) -> Result<Row> {
        let Self { workload, shape, described, copy_limit, link_limit, .. } = self;
        tallies::check_totals(tallies)?;
        let sum = |part: fn(&Tally) -> u64| tallies.iter().map(part).sum::<u64>();
        let (requests, bytes) = (sum(|tally| tally.requests), sum(|tally| tally.bytes));
        let bandwidth = |bytes, seconds| failure.is_none().then(|| gb_s(bytes, seconds));
        let (seconds, spread) =
            (interval(tallies), tallies.iter().filter_map(Tally::spread).reduce(f64::max));
        let preparing_us = sum(|tally| tally.preparing_ns) as f64 / 1e3;
        let quickest_ns = tallies.iter().filter_map(Tally::min_latency).min();
        let backlogs = || tallies.iter().filter_map(|tally| tally.backlog);
        let (latency_us, pairs) =
            (latency(tallies)?, pairs::of_row(bench, &workload.sides, tallies, bandwidth)?);
        let prompt = workload.paging.as_ref().zip(shape.prompt).filter(|_| failure.is_none());
        let kv_cache = prompt.map(|(paging, it)| paging.prompts[it].tokens).map(|tokens| KvRate {
            tokens: Some(tokens),
            ms_per_request: latency_us.p50 / 1e3,
            tokens_per_s: requests as f64 / pairs.len() as f64 * tokens as f64 / seconds,
        });
        let [forward, reverse] = [false, true].map(|reversed| {
            let is_its = move |it: &&Tally| {
                bench.plan.is_reversed(&bench.plan.streams[it.stream]) == reversed
            };
            let figures =
                || direction(tallies.iter().filter(is_its), |bytes| bandwidth(bytes, seconds));
            workload.sides.bidirectional.then(figures).transpose()
        });
        let direction = |op| {
            let parts = tallies.iter().filter_map(move |it| it.towards(op, workload.op_type));
            let figures = |_| direction(parts, |bytes| bandwidth(bytes, seconds));
            workload.storage.read_share.map(figures).transpose()
        };
        let (read, write) = (direction(Op::Read)?, direction(Op::Write)?);
        Ok(Row {
            worker: name_of(workload.transport.worker_type),
            backend: described.backend.clone(),
            op: workload.op_type,
            block_size: shape.block,
            batch_size: shape.batch,
            regions: workload.regions(),
            threads: workload.num_threads,
            pipeline_depth: workload.pipeline_depth,
            requests,
            bytes,
            seconds,
            bandwidth_gb_s: bandwidth(bytes, seconds),
            limit_gb_s: copy_limit.or(*link_limit),
            limit_is_link: copy_limit.is_none() && link_limit.is_some(),
            bypassed_network: self.bypassed_network,
            working_set: sum(|tally| tally.working_set),
            fits_in_cache: pairs::fits_in_a_cache(bench, tallies),
            latency_us,
            prepare_us: workload.recreate_xfer.then(|| preparing_us / requests as f64),
            descriptors: Descriptors {
                requested: shape.batch,
                merged: described.merged_descriptors,
            },
            verified: if failure.is_some() {
                Some(false)
            } else {
                workload.check_consistency.then_some(true)
            },
            pairs,
            links: links(tallies.iter().flat_map(|tally| &tally.traffic)),
            storage: None,
            failure,
            spread,
            unstable: spread.is_some_and(|spread| spread > UNSTABLE_SPREAD),
            route: pairs::all_routes(bench),
            service: Service {
                overloaded: backlogs().any(|backlog| backlog.is_overloaded),
                dropped_requests: backlogs().map(|it| it.missed).fold(0, u64::saturating_add),
                few_samples: requests < REQUESTS_FOR_P99,
                read,
                write,
                forward: forward?,
                reverse: reverse?,
                quickest_us: quickest_ns.map(|ns| ns as f64 / 1e3),
                ..Service::default()
            },
            labels: Labels { kv_cache, ..Labels::default() },
        })
    }
}

fn direction<'a>(
    parts: impl Iterator<Item = &'a Tally> + Clone,
    bandwidth: impl Fn(u64) -> Option<f64>,
) -> Result<Direction> {
    let sum = |part: fn(&Tally) -> u64| parts.clone().map(part).fold(0, u64::saturating_add);
    let (requests, bytes) = (sum(|it| it.requests), sum(|it| it.bytes));
    let latency_us = (requests > 0).then(|| latency(parts)).transpose()?;
    Ok(Direction { requests, bytes, bandwidth_gb_s: bandwidth(bytes), latency_us })
}

/// Of all the streams together.
pub(super) fn speed(tallies: &[Tally]) -> Result<f64> {
    tallies::check_totals(tallies)?;
    Ok(gb_s(tallies.iter().map(|tally| tally.bytes).sum(), interval(tallies)))
}

fn gb_s(bytes: u64, seconds: f64) -> f64 {
    bytes as f64 / seconds / 1e9
}
