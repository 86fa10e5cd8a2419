//! Checks what ranks say of a phase, before figures are made of it. Some are on other hosts.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use crate::measure::Tally;
use crate::plan::{Plan, Stream};

/// Each of `streams` has one tally, from the rank that posts its requests. Otherwise its bytes would go
/// unverified, or count twice. In a phase that `is_optional`, a stream may have none.
pub(super) fn check(
    plan: &Plan,
    streams: &[Stream],
    by_rank: &[Vec<Tally>],
    is_optional: bool,
) -> Result<()> {
    let mut owed_by = BTreeMap::from_iter(streams.iter().map(|it| (it.id, it.initiator.rank)));
    for (rank, tallies) in by_rank.iter().enumerate() {
        for tally in tallies {
            let owner = owed_by.remove(&tally.stream);
            ensure!(owner == Some(rank), "{} made up a stream", plan.ranks[rank].name());
        }
    }
    if let Some(rank) = owed_by.into_values().next() {
        ensure!(is_optional, "{} left out a stream", plan.ranks[rank].name());
    }
    Ok(())
}

/// Only the rank that posts a stream's requests may tell of them.
pub(super) fn check_owner(plan: &Plan, rank: usize, tally: &Tally) -> Result<()> {
    let owner = plan.streams.get(tally.stream).map(|stream| stream.initiator.rank);
    ensure!(owner == Some(rank), "{} made up a stream", plan.ranks[rank].name());
    Ok(())
}

/// After this, no sum over the tallies overflows.
pub(super) fn check_totals(tallies: &[Tally]) -> Result<()> {
    let fits = |part: &dyn Fn(&Tally) -> Option<u64>| total(tallies.iter().map(part)).is_some();
    ensure!(
        fits(&|tally| Some(tally.requests))
            && fits(&|tally| Some(tally.bytes))
            && fits(&|tally| Some(tally.working_set))
            && fits(&|tally| Some(tally.preparing_ns))
            && fits(&|tally| total(tally.traffic.iter().map(|link| Some(link.bytes)))),
        "the ranks report more than can be counted"
    );
    Ok(())
}

fn total(mut parts: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    parts.try_fold(0, |sum: u64, part| sum.checked_add(part?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::group::extremes::{changed, changes};
    use crate::settings::Settings;

    fn tally(stream: usize) -> Tally {
        let mut tally = Tally::default();
        tally.stream = stream;
        tally
    }

    #[test]
    fn each_stream_is_reported_once_and_by_its_own_rank() {
        let settings = Settings::from_flags("--num_initiator_dev 2 --scheme manytoone");
        let plan = Plan::new(settings.workload(), None);
        let verdict = |streams: [&[usize]; 2], is_optional| {
            let by_rank = streams.map(|own| own.iter().copied().map(tally).collect());
            check(&plan, &plan.streams, &by_rank, is_optional)
                .err()
                .map(|why| why.to_string())
                .unwrap_or_default()
        };
        assert_eq!(verdict([&[0], &[1]], false), "");
        assert_eq!(verdict([&[0], &[]], true), "");
        assert_eq!(verdict([&[0], &[]], false), "rank 1 (initiator) left out a stream");
        for wrong in [[&[0][..], &[1, 1]], [&[], &[0]], [&[0], &[2]]] {
            assert_eq!(verdict(wrong, true), "rank 1 (initiator) made up a stream");
        }
    }

    proptest! {
        #![proptest_config(crate::plan::seeded())]

        #[test]
        fn totals_pass_exactly_if_they_fit(changes in changes()) {
            let Some(tallies) = changed(&[0, 1].map(tally), &changes) else { return Ok(()) };
            let sum = |part: fn(&Tally) -> u64| tallies.iter().map(part).map(u128::from).sum::<u128>();
            let sums = [
                sum(|tally| tally.requests),
                sum(|tally| tally.bytes),
                sum(|tally| tally.working_set),
                sum(|tally| tally.preparing_ns),
            ];
            let fit = sums.into_iter().all(|sum| u64::try_from(sum).is_ok());
            prop_assert_eq!(check_totals(&tallies).is_ok(), fit);
        }
    }
}
