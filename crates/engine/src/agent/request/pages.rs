//! Caches that are described once, so that a request only names pages by index.

use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Run;
use super::table::{self, PageRow, Table};
use crate::agent::borrowing::Session;
use crate::agent::shared::Shared;
use crate::agent::transfer::Regions;
use crate::agent::{Region, RemoteRegion};
use crate::backend::{LocalMemory, RemoteMemory};
use crate::memory::{Blocks, Context, Paged, Result, bail};

/// The pages of a cache in this agent's regions, numbered from zero through its rows in turn.
///
/// Its cost depends on the rows, and not on the pages. It serves every lane of the agent, and keeps
/// the buffers alive.
///
/// ```
/// # use std::time::Duration;
/// # use lanebench_engine::{Agent, Buffer, Location, Op, PageRow, Pages, RemotePages, Result};
/// # fn main() -> Result<()> {
/// # let (agent, other) = (Agent::new("prefill")?, Agent::new("decode")?);
/// # let cache = |agent: &Agent| -> Result<Vec<_>> {
/// #     (0..2).map(|_| agent.register(&Buffer::allocate(Location::Host, 100 * 4096)?)).collect()
/// # };
/// # let (layers, _theirs) = (cache(&agent)?, cache(&other)?);
/// # let peer = agent.connect(&other.metadata())?;
/// # let mut lane = peer.lane()?;
/// // Once: each side has a region for each of two layers, with 100 pages in each.
/// let row = PageRow { offset: 0, len: 4096, stride: 4096, count: 100 };
/// let remote_layers: Vec<_> =
///     peer.region_ids().iter().map(|&id| peer.region(id)).collect::<Result<_>>()?;
/// let ours = Pages::new(layers.iter().map(|layer| (layer, row)))?;
/// let theirs = RemotePages::new(remote_layers.iter().map(|layer| (layer, row)))?;
///
/// // For each request: pages 7 and 2 of both layers go to pages 40 and 41.
/// let transfer =
///     lane.prepare_pages(Op::Write, &ours, &[7, 2, 107, 102], &theirs, &[40, 41, 140, 141])?;
/// let ticket = lane.post_and_notify(&transfer, b"request 1")?;
/// lane.wait(ticket, Duration::from_secs(10))
/// # }
/// ```
pub struct Pages(pub(in crate::agent) Cache<Shared, LocalMemory>);

/// Like [`Pages`], in the regions of one [`Peer`](crate::Peer).
///
/// Once the peer deregisters any of them, every new post of these pages fails with
/// [`ErrorKind::Revoked`](crate::ErrorKind::Revoked).
pub struct RemotePages(pub(in crate::agent) Cache<Session, RemoteMemory>);

pub(in crate::agent) struct Cache<Owner, Memory> {
    pub(in crate::agent) owner: Arc<Owner>,
    regions: Arc<[Arc<Memory>]>,
    table: Table,
}

impl Pages {
    /// Fails unless each row fits its region. There must be a row, and fewer than 2^32 pages.
    pub fn new<'a>(rows: impl IntoIterator<Item = (&'a Region, PageRow)>) -> Result<Self> {
        let rows =
            rows.into_iter().map(|(it, row)| (&it.shared, &it.memory, it.buffer().size(), row));
        Cache::new(rows, "agent").map(Self)
    }

    /// The number of pages.
    pub fn count(&self) -> usize {
        self.0.table.pages as usize
    }
}

impl RemotePages {
    /// As [`Pages::new`].
    pub fn new<'a>(rows: impl IntoIterator<Item = (&'a RemoteRegion, PageRow)>) -> Result<Self> {
        let rows = rows.into_iter().map(|(it, row)| (&it.session, &it.memory, it.size(), row));
        Cache::new(rows, "connection to a peer").map(Self)
    }

    /// The number of pages.
    pub fn count(&self) -> usize {
        self.0.table.pages as usize
    }
}

impl<Owner, Memory> Cache<Owner, Memory> {
    fn new<'a>(
        rows: impl Iterator<Item = (&'a Arc<Owner>, &'a Arc<Memory>, usize, PageRow)>,
        kind_of_owner: &str,
    ) -> Result<Self>
    where
        Owner: 'a,
        Memory: 'a,
    {
        let mut rows = rows.peekable();
        let Some(&(owner, ..)) = rows.peek() else {
            bail!(InvalidInput, "pages need at least one row")
        };
        let (mut table, mut regions, mut numbers) =
            (Table::default(), Vec::new(), FxHashMap::default());
        for (index, (its_owner, memory, size, row)) in rows.enumerate() {
            if !Arc::ptr_eq(its_owner, owner) {
                bail!(
                    InvalidInput,
                    "row {index} belongs to another {kind_of_owner} than the first"
                );
            }
            let region = *numbers.entry(Arc::as_ptr(memory)).or_insert_with(|| {
                regions.push(memory.clone());
                regions.len() - 1
            });
            table.add(region, size, row).context(format_args!("in row {index}"))?;
        }
        Ok(Self { owner: owner.clone(), regions: regions.into(), table })
    }
}

/// The runs of a request that stay within one row on each side, with the numbers of their regions.
pub(in crate::agent) struct CheckedPages<'a>(Vec<(usize, usize, Paged<'a>)>);

impl<'a> CheckedPages<'a> {
    pub(in crate::agent) fn of(
        (Pages(local), local_indices): (&Pages, &'a [u32]),
        (RemotePages(remote), remote_indices): (&RemotePages, &'a [u32]),
    ) -> Result<(Self, Regions)> {
        let mut runs = Vec::with_capacity(local.regions.len().min(local_indices.len()));
        let take = |local, remote, paged| runs.push((local, remote, paged));
        table::split((&local.table, local_indices), (&remote.table, remote_indices), take)?;
        Ok((Self(runs), Regions { local: local.regions.clone(), remote: remote.regions.clone() }))
    }

    pub(in crate::agent) fn runs(&self) -> Vec<Run<'_>> {
        let runs = self.0.iter();
        runs.map(|&(local, remote, ref paged)| Run { local, remote, blocks: Blocks::Paged(paged) })
            .collect()
    }
}

impl fmt::Debug for Pages {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Pages({} in {} regions)", self.count(), self.0.regions.len())
    }
}

impl fmt::Debug for RemotePages {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "RemotePages({} in {} regions)", self.count(), self.0.regions.len())
    }
}
