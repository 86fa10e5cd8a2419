//! A prepared transfer, and what can be said about it.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::staging::StagedBatch;
use super::usage::Usage;
use crate::backend::{BackendKind, LoanId, LocalMemory, RemoteMemory};
use crate::device::Batch;
use crate::memory::{Homebound, Op};

/// Checked and merged descriptors, ready to be posted any number of times on the [`Lane`] that
/// prepared them. It keeps its local buffers alive, and may be dropped while it is in flight.
///
/// [`Lane`]: crate::Lane
pub struct Transfer(pub(super) Arc<Prepared>);

// Fields drop in order, so the work goes before the memory that it names.
pub(super) struct Prepared {
    pub(super) lane: LaneId,
    pub(super) op: Op,
    pub(super) legs: Homebound<Vec<Leg>>,
    pub(super) _local: Arc<[Arc<LocalMemory>]>,
    pub(super) usage: Arc<Usage>,
    pub(super) descriptors: usize,
    pub(super) backend: BackendKind,
}

/// The memory that a transfer may touch.
pub(super) struct Regions {
    pub(super) local: Arc<[Arc<LocalMemory>]>,
    pub(super) remote: Arc<[Arc<RemoteMemory>]>,
}

/// The blocks of a transfer whose routes are alike. Most transfers have one leg.
pub(super) struct Leg {
    pub(super) work: Work,
    pub(super) reason: Arc<str>,
}

pub(super) type LaneId = u64;

pub(super) enum Work {
    Direct(Box<dyn Batch>),
    Staged(Arc<StagedBatch>),
}

impl Leg {
    pub(super) fn remote_pool(&self) -> Option<LoanId> {
        match &self.work {
            Work::Direct(_) => None,
            Work::Staged(batch) => batch.remote_pool(),
        }
    }

    fn whole_reason(&self) -> String {
        match &self.work {
            Work::Direct(batch) if let Some(remark) = batch.remark() => {
                format!("{}; {remark}", self.reason)
            }
            _ => self.reason.to_string(),
        }
    }

    fn method(&self) -> String {
        match &self.work {
            Work::Direct(batch) => batch.method().into(),
            Work::Staged(batch) => batch.method(),
        }
    }
}

impl Transfer {
    /// How many descriptors are left after neighbours were merged and empty ones dropped.
    pub fn merged_descriptors(&self) -> usize {
        self.0.descriptors
    }

    /// The way that the bytes take. Where some regions need another way than the rest, it lists each.
    pub fn route(&self) -> Route {
        let Prepared { legs, backend, .. } = &*self.0;
        let list = |of: fn(&Leg) -> String, separator| {
            let mut all: Vec<_> = legs.iter().map(of).collect();
            all.dedup();
            all.join(separator)
        };
        Route {
            backend: *backend,
            name: format!("{}/{}", backend.name().to_ascii_lowercase(), list(Leg::method, ",")),
            staged: legs.iter().any(|leg| matches!(leg.work, Work::Staged(_))),
            reason: list(Leg::whole_reason, "; for other regions: "),
        }
    }
}

impl fmt::Debug for Transfer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Transfer({} descriptors by {})", self.0.descriptors, self.route().name)
    }
}

/// The way that a [`Transfer`] takes, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Route {
    /// The backend that carries it.
    pub backend: BackendKind,
    /// A short name, such as `ipc/memcpy` or `ipc/cuda-kernel`.
    pub name: String,
    /// Whether the bytes pass through intermediate host buffers.
    pub staged: bool,
    /// Why this route was chosen, as a sentence for people.
    pub reason: String,
}

/// Stands for one post, until it is seen to be complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use = "a post is only known to be complete once its ticket was polled or waited for"]
pub struct Ticket {
    pub(super) lane: LaneId,
    pub(super) sequence: u64,
}
