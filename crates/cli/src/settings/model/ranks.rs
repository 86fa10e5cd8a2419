//! The tensor parallelism of the two sides, and what that leaves to a pair.

use anyhow::{Result, ensure};
use lanebench_engine::Op;

use super::cache::Cache;
use crate::settings::sides::{Scheme, Sides};

pub(super) struct Ranks {
    pub(super) target_tp: usize,
    /// A pair shares all that its rank on the side with more ranks holds.
    pub(super) finest: usize,
    /// Those that send to one receiver in this run.
    senders: usize,
}

impl Ranks {
    pub(super) fn new(tp: usize, target_tp: Option<usize>, sides: &Sides, op: Op) -> Result<Self> {
        let (initiators, targets) = (sides.num_initiator_dev, sides.num_target_dev);
        let are_ranks = sides.scheme == Scheme::Tp;
        let scaled = tp.saturating_mul(targets);
        let is_implied = are_ranks && scaled > 0 && scaled.is_multiple_of(initiators);
        let implied = is_implied.then(|| scaled / initiators);
        if let Some(given) = target_tp {
            ensure!(
                !are_ranks || implied == target_tp,
                "--scheme tp joins {initiators} devices to {targets}, which is not the ratio of \
                 --tp {tp} to --target_tp {given}; make them agree"
            );
        }
        let target_tp = target_tp.or(implied).unwrap_or(tp);
        let finest = tp.max(target_tp);
        ensure!(
            finest.is_multiple_of(tp.min(target_tp)),
            "neither of --tp {tp} and --target_tp {target_tp} divides the other; change one"
        );
        let (sending, receiving) =
            op.source_and_destination((initiators, tp), (targets, target_tp));
        let senders = (sending.0 / receiving.0.max(1)).min(sending.1 / receiving.1).max(1);
        Ok(Self { target_tp, finest, senders })
    }

    /// A receiver needs each page once, so the senders that hold the same heads divide the pages.
    pub(super) fn dividing(&self, cache: &Cache) -> usize {
        cache.copies(self.finest).min(self.senders)
    }
}
