//! Moves bytes through host buffers where a backend cannot reach a region itself.
//!
//! A transfer is cut into chunks, and each chunk takes up to three steps: a copy between the local
//! region and a local pool, the backend's transfer, and a copy by the peer between its own pool and
//! its region. A pool has a few slots, so the steps of neighbouring chunks overlap. The peer's
//! answer to an order is the credit that frees a slot.

mod chunks;
mod orders;
mod pipeline;
mod plan;

use std::sync::Arc;

pub(super) use orders::{Copier, Order};
pub(super) use pipeline::Stager;
pub(super) use plan::{Sides, StagedBatch, StagedPath};

use crate::backend::LocalMemory;
use crate::device::Buffer;
use crate::memory::{Location, Result};

const SLOTS: usize = 4;
const SLOT_BYTES: usize = 2 << 20;

/// A lane has one on each side, for the first memory that it stages there. A device copy pins it.
pub(super) fn allocate_pool(first: &LocalMemory) -> Result<Arc<LocalMemory>> {
    Ok(LocalMemory::serving(first.near, Buffer::allocate(Location::Host, SLOTS * SLOT_BYTES)?))
}
