//! Which loans the work in flight uses.
//!
//! When a peer revokes a loan, no new post may use the region, and it goes back once the posts that
//! name it have arrived. A post only writes a counter of its own transfer for this.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, Weak};

use crate::backend::{Loan, LoanId, RemoteMemory};
use crate::memory::{Result, lock};

/// One transfer's.
pub(super) struct Usage {
    regions: Arc<[Arc<RemoteMemory>]>,
    /// A staging pool is revoked only after all regions, so posts need not check it.
    pool: Option<LoanId>,
    /// Only the transfer's lane writes this.
    posts_in_flight: AtomicU32,
}

impl Usage {
    /// Counts a post, unless a region is revoked. Either this sees a revocation, or that sees this.
    #[inline]
    pub(super) fn begin(&self) -> Result<()> {
        let posts = self.posts_in_flight.load(Ordering::Relaxed);
        self.posts_in_flight.store(posts + 1, Ordering::SeqCst);
        check_loans(&self.regions).inspect_err(|_| self.end())
    }

    /// A post touches no memory any more.
    #[inline]
    pub(super) fn end(&self) {
        let posts = self.posts_in_flight.load(Ordering::Relaxed);
        self.posts_in_flight.store(posts - 1, Ordering::Release);
    }

    fn is_in_flight(&self) -> bool {
        self.posts_in_flight.load(Ordering::SeqCst) > 0
    }

    fn names(&self, id: LoanId) -> bool {
        self.pool == Some(id) || self.regions.iter().any(|region| region.loan.id == id)
    }
}

/// Fails if the peer has deregistered any of `regions`.
#[inline]
pub(super) fn check_loans(regions: &[Arc<RemoteMemory>]) -> Result<()> {
    regions.iter().try_for_each(|region| region.loan.check())
}

/// Those of one lane's transfers.
#[derive(Default)]
pub(super) struct Usages(Mutex<Vec<Weak<Usage>>>);

impl Usages {
    pub(super) fn add(
        &self,
        regions: Arc<[Arc<RemoteMemory>]>,
        pool: Option<LoanId>,
    ) -> Arc<Usage> {
        let usage = Arc::new(Usage { regions, pool, posts_in_flight: AtomicU32::new(0) });
        let mut usages = lock(&self.0);
        if usages.len() == usages.capacity() {
            usages.retain(|usage| usage.strong_count() > 0);
            // As many again, so that pruning costs each transfer the same.
            let live = usages.len();
            usages.reserve(live);
        }
        usages.push(Arc::downgrade(&usage));
        usage
    }
}

/// A revoked loan, and the transfers that still hold it.
pub(super) struct Revocation {
    loan: Arc<Loan>,
    holders: Vec<Arc<Usage>>,
}

impl Revocation {
    pub(super) fn start(loan: Arc<Loan>, lanes: impl FnOnce() -> Vec<Arc<Usages>>) -> Self {
        loan.revoke();
        let mut holders = Vec::new();
        for lane in lanes() {
            let usages = Vec::from_iter(lock(&lane.0).iter().filter_map(Weak::upgrade));
            holders.extend(usages.into_iter().filter(|it| it.is_in_flight() && it.names(loan.id)));
        }
        if !holders.is_empty() {
            let transfers = holders.len();
            tracing::debug!(transfers, "a peer's deregistered region is held for work in flight");
        }
        Self { loan, holders }
    }

    /// Gives the region back if that is safe by now.
    pub(super) fn try_finish(&mut self) -> bool {
        self.holders.retain(|usage| usage.is_in_flight());
        // SAFETY: the loan was revoked before the transfers were read, and their posts have ended.
        self.holders.is_empty() && unsafe { self.loan.try_give_back() }
    }
}
