//! One thread's puts and gets, on a stream of its own.

use std::ffi::c_int;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use lanebench_engine::{Buffer, Descriptor, Op, PlainCopy};

use super::library::Symmetric;
use crate::plan::Slices;
use crate::result::Route;
use crate::worker::{Described, Lane, Poster, cuda};

pub(super) struct NvshmemLane {
    /// Has a mark for each slot.
    pub(super) stream: cuda::Stream,
    /// Their blocks have symmetric addresses in place of offsets.
    pub(super) slots: Vec<(Op, Vec<Descriptor>)>,
    /// For each piece, on every PE.
    pub(super) regions: Vec<(Buffer, Arc<Symmetric>)>,
    pub(super) slices: Slices,
    pub(super) pe: c_int,
}

impl Poster for NvshmemLane {
    fn prepare(&mut self, slot: usize, op: Op, descriptors: &[Descriptor]) -> Result<()> {
        let locate = |(near, far, Descriptor { local, remote, len }): (usize, usize, _)| {
            let (near, far) = (&self.regions[near].1, &self.regions[far].1);
            ensure!(
                local + len <= near.size && remote + len <= far.size,
                "a block lies outside the symmetric memory"
            );
            Ok(Descriptor { local: near.address + local, remote: far.address + remote, len })
        };
        let request = (op, self.slices.placed(descriptors).map(locate).collect::<Result<_>>()?);
        self.stream.reserve(slot)?;
        match self.slots.get_mut(slot) {
            Some(old) => *old = request,
            None => self.slots.push(request),
        }
        Ok(())
    }

    fn post(&mut self, slot: usize, notification: Option<&[u8]>) -> Result<bool> {
        ensure!(notification.is_none(), "NVSHMEM has no notifications");
        let (op, blocks) = &self.slots[slot];
        // SAFETY: `prepare` checked the blocks, and the stream has just been entered.
        unsafe { self.regions[0].1.queue(*op, blocks, self.pe, self.stream.enter()?) };
        self.stream.record(slot).map(|()| false)
    }

    fn poll(&mut self, slot: usize) -> Result<bool> {
        self.stream.has_passed(slot)
    }
}

impl Lane for NvshmemLane {
    fn clear(&mut self) {
        self.slots.clear();
    }

    fn describe(&self, slot: usize) -> Result<Described> {
        let (_, blocks) = self.slots.get(slot).context("no request was prepared")?;
        let (name, reason) = match self.regions[0].1.mapping_of(self.pe) {
            Some(_) => ("nvshmem-mapped", "NVSHMEM has mapped the peer's memory"),
            None => ("nvshmem-remote", "NVSHMEM reaches the peer through its network transport"),
        };
        Ok(Described {
            backend: "NVSHMEM".into(),
            route: Route { name: name.into(), staged: false, reason: reason.into() },
            merged_descriptors: blocks.len(),
        })
    }

    fn plain_copy(&mut self, piece: usize) -> Result<Option<PlainCopy>> {
        let (local, memory) = &self.regions[piece];
        let Some(address) = memory.mapping_of(self.pe) else { return Ok(None) };
        // SAFETY: the peer's copy is mapped for this GPU until the memory is freed.
        let remote = unsafe {
            Buffer::from_raw(local.location(), address, memory.size, false, memory.clone())?
        };
        Ok(Some(PlainCopy::between(local, &remote)?))
    }
}
