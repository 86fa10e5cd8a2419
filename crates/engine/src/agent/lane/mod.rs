//! One thread's path to a peer.

mod custody;
mod ending;
mod flight;
mod outbox;
mod posting;
mod window;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use self::custody::Custody;
pub use self::ending::{Closed, Ending};
use self::flight::Flight;
use super::borrowing::Session;
use super::request::{CheckedPages, CheckedParts, Run};
use super::shared::Shared;
use super::transfer::{LaneId, Leg, Prepared, Regions};
use super::usage::check_loans;
use super::{LaneOptions, Pages, Part, Region, RemotePages, RemoteRegion, Transfer, exit};
use crate::backend::{BackendKind, Traffic};
use crate::device::PlainCopy;
use crate::memory::{Descriptor, Op, Result, bail};

/// One thread's path to a [`Peer`](crate::Peer), over one backend.
///
/// Transfers that are in flight together may move in any order, as may the descriptors of one
/// transfer. A lane advances only inside its own calls, so poll or wait for what you post, unless
/// its agent has a [progress thread](crate::AgentOptions::progress_thread).
///
/// After a failure of its device or backend, every call returns that error. Dropping a lane waits
/// for running copies, up to the agent's time-out, and discards what has not started. Their memory
/// is not freed before they have ended. To know that before you reuse it, [`close`](Self::close).
pub struct Lane {
    id: LaneId,
    backend: BackendKind,
    custody: Custody,
    closed: Option<Closed>,
    session: Arc<Session>,
}

impl Lane {
    pub(super) fn open(session: &Arc<Session>, options: &LaneOptions) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        session.shared.birthplace.check()?;
        let flight = Flight::open(session, options)?;
        let (id, backend) = (NEXT_ID.fetch_add(1, Ordering::Relaxed), flight.router.backend);
        exit::precede(backend);
        let custody = Custody::of(flight);
        Ok(Self { id, backend, custody, closed: None, session: session.clone() })
    }

    /// Checks and merges `descriptors`, and readies them for the route between the two regions. The
    /// first transfer between two regions also maps and pins them, which takes much longer.
    ///
    /// Where a destination overlaps a source or another destination, its bytes are unspecified.
    pub fn prepare(
        &mut self,
        op: Op,
        local: &Region,
        remote: &RemoteRegion,
        descriptors: &[Descriptor],
    ) -> Result<Transfer> {
        self.prepare_parts(op, &[Part { local, remote, descriptors }])
    }

    /// Like [`prepare`](Self::prepare), between any number of regions. Those on the same two devices
    /// share one launch. Regions that need another route get it, under the same ticket.
    pub fn prepare_parts(&mut self, op: Op, parts: &[Part<'_>]) -> Result<Transfer> {
        parts
            .iter()
            .try_for_each(|part| self.check_owners(&part.local.shared, &part.remote.session))?;
        let (checked, regions) = CheckedParts::of(parts)?;
        self.prepare_runs(op, regions, &checked.runs())
    }

    /// Like [`prepare_parts`](Self::prepare_parts), for pages: each local index is paired with the
    /// remote one at its position, and the two pages must be equally long. It is fastest where the
    /// indices go through one row after another.
    pub fn prepare_pages(
        &mut self,
        op: Op,
        local: &Pages,
        local_indices: &[u32],
        remote: &RemotePages,
        remote_indices: &[u32],
    ) -> Result<Transfer> {
        self.check_owners(&local.0.owner, &remote.0.owner)?;
        let (checked, regions) =
            CheckedPages::of((local, local_indices), (remote, remote_indices))?;
        self.prepare_runs(op, regions, &checked.runs())
    }

    /// Does now what the first transfer between each pair of regions would: maps, pins or registers
    /// both, and opens their NICs.
    pub fn ready<'a>(
        &mut self,
        pairs: impl IntoIterator<Item = (&'a Region, &'a RemoteRegion)>,
    ) -> Result<()> {
        pairs
            .into_iter()
            .try_for_each(|(local, remote)| self.prepare(Op::Write, local, remote, &[]).map(drop))
    }

    fn prepare_runs(&mut self, op: Op, regions: Regions, runs: &[Run<'_>]) -> Result<Transfer> {
        let (lane, backend) = (self.id, self.backend);
        self.custody.with(|flight| {
            flight.check_health()?;
            check_loans(&regions.remote)?;
            let Flight { router, connection, stager, usages, .. } = flight;
            let legs = router.legs(&mut **connection, stager, op, &regions, runs)?;
            Ok(Transfer(Arc::new(Prepared {
                lane,
                op,
                usage: usages.add(regions.remote, legs.iter().find_map(Leg::remote_pool)),
                legs: legs.into(),
                _local: regions.local,
                descriptors: runs.iter().map(|run| run.blocks.count()).sum(),
                backend,
            })))
        })
    }

    /// **For the benchmark.** A plain copy between the very memory of two regions, as a yardstick
    /// for transfers between them. `None` unless their route is direct and maps the remote region
    /// into this process.
    ///
    /// The peer cannot free that region while the result exists.
    pub fn plain_copy(
        &mut self,
        local: &Region,
        remote: &RemoteRegion,
    ) -> Result<Option<PlainCopy>> {
        if self.prepare(Op::Write, local, remote, &[])?.route().staged {
            return Ok(None);
        }
        let mapped =
            self.custody.with(|it| Ok(it.connection.mapping(&local.memory, &remote.memory)))?;
        mapped.map(|mapped| PlainCopy::between(local.buffer(), &mapped)).transpose()
    }

    /// The bytes that have arrived through each of the lane's network connections or pairs of NICs.
    /// TCP and libfabric tell.
    pub fn traffic(&self) -> Vec<Traffic> {
        self.custody.look(|flight| flight.connection.traffic()).unwrap_or_default()
    }

    /// **For the benchmark.** Those of several links that have bytes in flight, in words: `the link
    /// from eth1 to eth1`.
    pub fn awaited_links(&self) -> Option<String> {
        let name = |it: &Traffic| format!("the link from {} to {}", it.local, it.remote);
        let traffic = self.traffic();
        let awaited =
            BTreeSet::from_iter(traffic.iter().filter(|it| it.bytes_in_flight > 0).map(name));
        let is_one_of_several =
            !awaited.is_empty() && traffic.iter().any(|it| name(it) != name(&traffic[0]));
        is_one_of_several.then(|| Vec::from_iter(awaited).join(" and "))
    }

    fn check_owners(&self, local: &Arc<Shared>, remote: &Arc<Session>) -> Result<()> {
        let session = &self.session;
        if !Arc::ptr_eq(local, &session.shared) {
            bail!(InvalidInput, "the local region belongs to another agent");
        }
        if !Arc::ptr_eq(remote, session) {
            bail!(InvalidInput, "the remote region came from another connection to a peer");
        }
        Ok(())
    }
}

impl fmt::Debug for Lane {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Lane({} to {:?})", self.backend, self.session.channel.name())
    }
}
