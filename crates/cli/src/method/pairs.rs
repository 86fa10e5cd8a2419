//! What a row's figures owe to there being several pairs.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::Bench;
use crate::measure::{Tally, interval, latency};
use crate::plan::{End, Side, Stream};
use crate::result::{Pair, Route};
use crate::settings::Sides;

/// A pair is pointed out when its speed is below this share of the median.
const SLOW_SHARE: f64 = 0.6;

/// `speed` takes bytes and seconds. A pair's own interval counts, so that one which is the last to
/// finish its requests shows as slow.
pub(super) fn of_row(
    bench: &Bench,
    sides: &Sides,
    tallies: &[Tally],
    speed: impl Fn(u64, f64) -> Option<f64>,
) -> Result<Vec<Pair>> {
    let (plan, mut grouped) = (&bench.plan, BTreeMap::<_, Vec<_>>::new());
    for tally in tallies {
        let stream = plan.streams[tally.stream];
        let (mut ends, reversed) =
            ([stream.initiator, stream.target], sides.bidirectional && plan.is_reversed(&stream));
        if reversed {
            ends.reverse();
        }
        let numbers = ends.map(|end| if sides.is_mesh() { end.rank } else { plan.device_at(end) });
        grouped.entry((numbers, reversed, ends.map(|end| end.rank))).or_default().push(tally);
    }
    let pair = |(key, tallies): (_, Vec<&Tally>)| {
        let ([initiator, target], reversed, ranks): (_, _, [usize; 2]) = key;
        let [initiator_host, target_host] = ranks.map(|rank| bench.hosts[rank].name.clone());
        let bytes = tallies.iter().map(|tally| tally.bytes).sum();
        let requests = tallies.iter().map(|tally| tally.requests).sum();
        let route = tallies.iter().find_map(|tally| bench.routes.get(&tally.stream));
        Ok(Pair {
            initiator,
            target,
            initiator_host,
            target_host,
            reversed,
            bytes,
            requests,
            latency_us: (requests > 0).then(|| latency(tallies.iter().copied())).transpose()?,
            route: route.map(|route| route.name.clone()).unwrap_or_default(),
            bandwidth_gb_s: speed(bytes, interval(tallies)),
            slow: false,
        })
    };
    let mut pairs = grouped.into_iter().map(pair).collect::<Result<Vec<_>>>()?;
    // At a rate, the speed of a pair that keeps up is merely that of its requests.
    if tallies.iter().any(|tally| tally.backlog.is_none_or(|backlog| backlog.is_overloaded)) {
        mark_slow(&mut pairs);
    }
    Ok(pairs)
}

fn mark_slow(pairs: &mut [Pair]) {
    let mut speeds: Vec<_> = pairs.iter().filter_map(|pair| pair.bandwidth_gb_s).collect();
    speeds.sort_by(f64::total_cmp);
    let Some(median) = speeds.get(speeds.len() / 2) else { return };
    for pair in pairs {
        pair.slow = pair.bandwidth_gb_s.is_some_and(|speed| speed < SLOW_SHARE * median);
    }
}

/// Names every route that some pair takes, with the reason of the first that does. A reason may have
/// addresses in it, and so differ for each of thousands of pairs.
pub(super) fn all_routes(bench: &Bench) -> Route {
    let firsts = BTreeMap::from_iter(bench.routes.values().rev().map(|route| (&route.name, route)));
    let joined = |part: fn(&Route) -> &str, separator| {
        Vec::from_iter(BTreeSet::from_iter(firsts.values().map(|route| part(route))))
            .join(separator)
    };
    Route {
        name: joined(|route| &route.name, " and "),
        staged: bench.routes.values().any(|route| route.staged),
        reason: joined(|route| &route.reason, "; "),
    }
}

/// What holds a slice, told apart from all others that do: a side, a host, and perhaps a GPU.
type Memory<'a> = (Side, &'a str, Option<[u8; 16]>);

pub(super) fn memory_at(bench: &Bench, end: End) -> Memory<'_> {
    let gpu = bench.started[end.rank].devices.get(end.buffer);
    (bench.plan.ranks[end.rank].side, &bench.hosts[end.rank].id, gpu.map(|gpu| gpu.uuid))
}

/// Whether all that some GPU or host holds for one side fits in its cache.
pub(super) fn fits_in_a_cache(bench: &Bench, tallies: &[Tally]) -> bool {
    let mut loads = BTreeMap::new();
    for tally in tallies {
        let Stream { initiator, target, .. } = bench.plan.streams[tally.stream];
        for end in [initiator, target].into_iter().filter(|end| !end.in_storage) {
            let cache = bench.started[end.rank].cache_bytes;
            loads.entry(memory_at(bench, end)).or_insert((0, cache)).0 += tally.working_set;
        }
    }
    loads.values().any(|(bytes, cache)| cache.is_some_and(|cache| *bytes <= cache))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pair_far_below_the_median_is_slow() {
        let slow = |speeds: &[f64]| {
            let pair = |&speed| Pair { bandwidth_gb_s: Some(speed), ..Pair::default() };
            let mut pairs: Vec<_> = speeds.iter().map(pair).collect();
            mark_slow(&mut pairs);
            pairs.iter().map(|pair| pair.slow).collect::<Vec<_>>()
        };
        assert_eq!(slow(&[10.0, 5.0]), [false, true]);
        assert_eq!(slow(&[10.0, 90.0, 8.0, 2.0, 9.0]), [false, false, false, true, false]);
    }
}
