//! This agent's registrations, and the lists that were prepared over them.

use std::sync::{Arc, Mutex};

use lanebench_engine::{PageRow, Pages, Region, RegionId};
use rustc_hash::FxHashMap;

use super::book::{Book, Extent, Kind, Strided};
use super::{Key, Owner, Result, bail, failure, lock};

/// The local regions that a list or a transfer holds on to, in rising order.
pub(super) type Uses = Arc<[RegionId]>;

pub(super) struct Local {
    pub(super) engine: Arc<lanebench_engine::Agent>,
    pub(super) book: Book,
    regions: FxHashMap<RegionId, Registered>,
    lists: Mutex<FxHashMap<Key, Arc<List>>>,
}

pub(super) struct Registered {
    pub(super) region: Region,
    /// The buffer has the only other reference.
    pub(super) owner: Owner,
}

pub(super) struct List {
    pub(super) kind: Kind,
    pub(super) pages: Pages,
    pub(super) uses: Uses,
    /// For each run of equally long pages, the index after its last, and that length.
    lengths: Vec<(usize, usize)>,
}

impl Local {
    pub(super) fn new(engine: Arc<lanebench_engine::Agent>) -> Self {
        Self { engine, book: Book::default(), regions: <_>::default(), lists: <_>::default() }
    }

    pub(super) fn add(&mut self, extent: Extent, registered: Registered) {
        self.book.add(extent, registered.region.id());
        self.regions.insert(registered.region.id(), registered);
    }

    /// Removes all of `extents` or none, with the lists that use them.
    pub(super) fn remove(&mut self, extents: &[Extent]) -> Result<Vec<Registered>> {
        let mut ids: Vec<_> = extents.iter().map_while(|it| self.book.remove(it)).collect();
        if let Some(missing) = extents.get(ids.len()) {
            extents.iter().zip(ids).for_each(|(extent, id)| self.book.add(*extent, id));
            bail!(NotFound, "{missing} are not registered");
        }
        ids.sort();
        lock(&self.lists).retain(|_, list| !overlap(&list.uses, &ids));
        Ok(ids.iter().filter_map(|id| self.regions.remove(id)).collect())
    }

    /// `id` must have come from the book.
    pub(super) fn region(&self, id: RegionId) -> &Region {
        &self.regions[&id].region
    }

    pub(super) fn add_list(&self, key: Key, name: &str, list: &[Strided]) -> Result<()> {
        let rows = self.book.finder(name).rows(list)?;
        let pages = Pages::new(rows.iter().map(|&(id, row)| (self.region(id), row)))?;
        let (uses, lengths) = (uses(rows.iter().map(|row| row.0)), lengths(&rows));
        let list = Arc::new(List { kind: list[0].first.kind, pages, uses, lengths });
        lock(&self.lists).insert(key, list);
        Ok(())
    }

    pub(super) fn list(&self, key: Key) -> Result<Arc<List>> {
        let gone = || failure!(NotFound, "the local list was released, or its memory deregistered");
        lock(&self.lists).get(&key).cloned().ok_or_else(gone)
    }

    pub(super) fn remove_list(&self, key: Key) {
        lock(&self.lists).remove(&key);
    }
}

impl List {
    /// The size of the pages at `indices`. Those beyond the list count as nothing.
    pub(super) fn bytes(&self, indices: &[u32]) -> usize {
        if let [(_, len)] = self.lengths[..] {
            return len.saturating_mul(indices.len());
        }
        let run_of = |index: u32| self.lengths.partition_point(|&(end, _)| end <= index as usize);
        indices.iter().filter_map(|&index| self.lengths.get(run_of(index))).map(|run| run.1).sum()
    }
}

fn lengths(rows: &[(RegionId, PageRow)]) -> Vec<(usize, usize)> {
    let mut end = 0;
    let runs = rows.chunk_by(|one, next| one.1.len == next.1.len).map(|run| {
        end += run.iter().map(|(_, row)| row.count).sum::<usize>();
        (end, run[0].1.len)
    });
    runs.collect()
}

pub(super) fn uses(ids: impl Iterator<Item = RegionId>) -> Uses {
    let mut ids: Vec<_> = ids.collect();
    ids.sort();
    ids.dedup();
    ids.into()
}

/// Whether two sorted lists have an id in common.
pub(super) fn overlap(one: &[RegionId], other: &[RegionId]) -> bool {
    let (short, long) = if one.len() < other.len() { (one, other) } else { (other, one) };
    short.iter().any(|id| long.binary_search(id).is_ok())
}
