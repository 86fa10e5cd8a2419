//! Requests that list their blocks.

use std::borrow::Cow;

use super::{Run, checked};
use crate::agent::transfer::Regions;
use crate::agent::{Region, RemoteRegion};
use crate::memory::{Blocks, Context, Descriptor, Result, bail};

/// The blocks of a transfer between one pair of regions, for
/// [`Lane::prepare_parts`](crate::Lane::prepare_parts).
#[derive(Clone, Copy, Debug)]
pub struct Part<'a> {
    /// The region that the descriptors' local offsets count from.
    pub local: &'a Region,
    /// Likewise for their remote offsets.
    pub remote: &'a RemoteRegion,
    /// There may be none.
    pub descriptors: &'a [Descriptor],
}

/// The descriptors of each part, within bounds and merged.
pub(in crate::agent) struct CheckedParts<'a>(Vec<Cow<'a, [Descriptor]>>);

impl<'a> CheckedParts<'a> {
    pub(in crate::agent) fn of(parts: &[Part<'a>]) -> Result<(Self, Regions)> {
        if parts.is_empty() {
            bail!(InvalidInput, "a transfer needs at least one part");
        }
        let check = |(index, part): (usize, &Part<'a>)| {
            let list = checked(part.descriptors, part.local.buffer().size(), part.remote.size());
            if parts.len() == 1 { list } else { list.context(format_args!("in part {index}")) }
        };
        let lists = parts.iter().enumerate().map(check).collect::<Result<_>>()?;
        let local = parts.iter().map(|part| part.local.memory.clone()).collect();
        let remote = parts.iter().map(|part| part.remote.memory.clone()).collect();
        Ok((Self(lists), Regions { local, remote }))
    }

    pub(in crate::agent) fn runs(&self) -> Vec<Run<'_>> {
        let lists = self.0.iter().map(|list| Blocks::Listed(list)).enumerate();
        lists.map(|(part, blocks)| Run { local: part, remote: part, blocks }).collect()
    }
}
