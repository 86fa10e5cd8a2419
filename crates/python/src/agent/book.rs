//! Finds the registration that an address lies in.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use lanebench_engine::{PageRow, RegionId};
use serde::{Deserialize, Serialize};

use super::{Result, bail};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Kind {
    Dram,
    Vram,
    File,
}

/// A range as NIXL names it. For a file, `device` is its descriptor and `address` an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub(crate) kind: Kind,
    pub(crate) device: u64,
    pub(crate) address: usize,
    pub(crate) len: usize,
}

/// `count` blocks like the `first`, each `stride` bytes after the one before.
#[derive(Clone, Copy)]
pub(crate) struct Strided {
    pub(crate) first: Extent,
    pub(crate) stride: usize,
    pub(crate) count: usize,
}

impl Extent {
    /// Whether registering it does nothing. For a file, a length of zero means all the rest.
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0 && self.kind != Kind::File
    }

    fn holds(&self, inner: &Self) -> bool {
        let len = if self.kind == Kind::File && self.len == 0 { usize::MAX } else { self.len };
        let room = inner.address.checked_sub(self.address).and_then(|at| len.checked_sub(at));
        (self.kind, self.device) == (inner.kind, inner.device) && room >= Some(inner.len)
    }

    /// Where `address` is in the region that registers this extent.
    fn offset_of(&self, address: usize) -> usize {
        if self.kind == Kind::File { address } else { address - self.address }
    }
}

impl Display for Extent {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, device, address, len } = self;
        match kind {
            Kind::Dram => write!(formatter, "{len} bytes of DRAM {device} at {address:#x}"),
            Kind::Vram => write!(formatter, "{len} bytes of VRAM {device} at {address:#x}"),
            Kind::File => write!(formatter, "{len} bytes at {address} in file descriptor {device}"),
        }
    }
}

/// One agent's registrations. They may overlap, and the same extent may be there several times.
#[derive(Default)]
pub(super) struct Book(BTreeMap<Extent, Vec<RegionId>>);

impl Book {
    pub(super) fn add(&mut self, extent: Extent, id: RegionId) {
        let ids = self.0.entry(extent).or_default();
        if let Err(position) = ids.binary_search(&id) {
            ids.insert(position, id);
        }
    }

    /// Removes the newest registration of exactly `extent`.
    pub(super) fn remove(&mut self, extent: &Extent) -> Option<RegionId> {
        let ids = self.0.get_mut(extent)?;
        let id = ids.pop();
        if ids.is_empty() {
            self.0.remove(extent);
        }
        id
    }

    /// The newest registration of exactly `extent`.
    pub(super) fn get(&self, extent: &Extent) -> Option<RegionId> {
        self.0.get(extent)?.last().copied()
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = (Extent, RegionId)> {
        self.0.iter().flat_map(|(extent, ids)| ids.iter().map(|id| (*extent, *id)))
    }

    /// `owner` names the agent in errors.
    pub(super) fn finder<'a>(&'a self, owner: &'a str) -> Finder<'a> {
        Finder { book: self, owner, last: None }
    }
}

/// Looks up the entries of one list, which mostly lie in the same registration as the one before.
pub(super) struct Finder<'a> {
    book: &'a Book,
    owner: &'a str,
    last: Option<(Extent, RegionId)>,
}

impl Finder<'_> {
    /// The region that holds all of `wanted`, and the offset in it.
    #[inline]
    pub(super) fn find(&mut self, wanted: &Extent) -> Result<(RegionId, usize)> {
        let (extent, id) = match self.last {
            Some(last) if last.0.holds(wanted) => last,
            _ => {
                let found = self.search(wanted)?;
                *self.last.insert(found)
            }
        };
        Ok((id, extent.offset_of(wanted.address)))
    }

    fn search(&self, wanted: &Extent) -> Result<(Extent, RegionId)> {
        let starts =
            Extent { address: 0, len: 0, ..*wanted }..=Extent { len: usize::MAX, ..*wanted };
        let found = self.book.0.range(starts).rev().find(|(extent, _)| extent.holds(wanted));
        match found.and_then(|(extent, ids)| Some((*extent, *ids.last()?))) {
            Some(found) => Ok(found),
            None => bail!(NotFound, "{wanted} lie in no registration of agent {:?}", self.owner),
        }
    }

    /// The rows of a list. Blocks that go on at an even stride become one row, so that a list which
    /// names every page costs a request no more than a strided one.
    pub(super) fn rows(&mut self, list: &[Strided]) -> Result<Vec<(RegionId, PageRow)>> {
        let mut rows: Vec<(RegionId, PageRow)> = Vec::new();
        for &Strided { first, stride, count } in list {
            let Some(steps) = count.checked_sub(1) else {
                bail!(InvalidParam, "the row of {first} has a count of zero");
            };
            let len = steps.saturating_mul(stride).saturating_add(first.len);
            let (id, offset) = self.find(&Extent { len, ..first })?;
            let row = PageRow { offset, len: first.len, stride, count };
            let last = rows.last_mut().filter(|last| last.0 == id && count == 1);
            if !last.is_some_and(|(_, last)| extend(last, &row)) {
                rows.push((id, row));
            }
        }
        Ok(rows)
    }
}

/// Adds one `block` to `row`, if that is where it goes on.
fn extend(row: &mut PageRow, block: &PageRow) -> bool {
    let distance = block.offset.saturating_sub(row.offset);
    let stride = if row.count == 1 { distance } else { row.stride };
    let goes_on = stride >= row.len && stride.checked_mul(row.count) == Some(distance);
    let fits = goes_on && block.len == row.len;
    if fits {
        (row.stride, row.count) = (stride, row.count + 1);
    }
    fits
}
