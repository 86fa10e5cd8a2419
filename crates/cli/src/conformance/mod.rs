//! The checks that every worker, backend and provider must pass, between real processes.

mod cases;
mod setups;

use anyhow::{Result, bail};
pub(crate) use cases::{Case, cases};
pub(crate) use setups::setups;

use crate::method::Bench;
use crate::plan::{Plan, mix};
use crate::rank::Phase;
use crate::result::Route;
use crate::settings::Settings;

/// Starts the ranks that [`check`] needs.
pub(crate) fn start(settings: &Settings) -> Result<Bench> {
    Bench::start(settings, Plan::new(settings.workload(), None))
}

/// The result of a case after which the ranks can go on.
pub(crate) struct Outcome {
    /// That of its first request, unless that is empty.
    pub(crate) route: Option<Route>,
    pub(crate) failure: Option<String>,
}

/// Runs a case twice over the same prepared requests, each time with new bytes and fresh poison.
pub(crate) fn check(bench: &mut Bench, case: &Case, seed: u64) -> Result<Outcome> {
    let first = bench.load(&case.job)?;
    let route = (first.merged_descriptors > 0).then_some(first.route);
    let mut found = None;
    for round in 0..2 {
        bench.paint(mix(seed, round))?;
        let driven = bench.drive(Phase { each_at_least: case.posts, ..Phase::default() })?;
        if driven.tallies.iter().any(|tally| tally.requests != case.posts) {
            bail!("a thread did not complete exactly {} requests", case.posts);
        }
        found = driven.fault.or(bench.verify(case.job.op, &driven.tallies)?);
        if found.is_some() {
            break;
        }
    }
    let failure = match (found, case.must_find) {
        (None, None) => None,
        (Some(found), Some(expected)) if found.contains(expected) => None,
        (None, Some(_)) => Some("an injected fault went unnoticed".into()),
        (found, _) => found,
    };
    Ok(Outcome { route, failure })
}
