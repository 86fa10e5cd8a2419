//! Copies by the calling thread, with one synchronous call for each block.

use super::core::Core;
use super::memory::Path;
use crate::device::{Batch, BlockCopy, Copies, Link, Queue, Submitted};
use crate::memory::{Result, bail};

pub(super) struct NeuronQueue(pub(super) &'static Core);

struct NeuronBatch {
    path: Path,
    /// As offsets from the ends of the path.
    blocks: Box<[BlockCopy]>,
}

impl Batch for NeuronBatch {
    fn method(&self) -> &'static str {
        "neuron-copy"
    }
}

impl NeuronQueue {
    fn path(&self, copies: Copies<'_>) -> Result<Path> {
        let (from, to) = copies.op.source_and_destination(copies.local, copies.remote);
        let place = |address| self.0.locate(address, 1);
        Ok(match copies.link {
            Link::FromHost => Path::FromHost(from, place(to)?),
            Link::ToHost => Path::ToHost(place(from)?, to),
            Link::Within => Path::Within(place(from)?, place(to)?),
            Link::Peer => bail!(Unavailable, "NeuronCores cannot copy each other's memory"),
        })
    }

    /// # Safety
    /// The memory must stay alive until the call returns.
    unsafe fn copy(&self, path: Path, mut blocks: impl Iterator<Item = BlockCopy>) -> Result<()> {
        // SAFETY: the caller keeps both ranges alive.
        blocks.try_for_each(|block| unsafe {
            path.copy(self.0.driver, block.from, block.to, block.len)
        })
    }
}

fn offsets(copies: Copies<'_>) -> impl Iterator<Item = BlockCopy> {
    Copies { local: 0, remote: 0, ..copies }.iter()
}

impl Queue for NeuronQueue {
    fn prepare(&mut self, copies: Copies<'_>) -> Result<Box<dyn Batch>> {
        Ok(Box::new(NeuronBatch { path: self.path(copies)?, blocks: offsets(copies).collect() }))
    }

    unsafe fn submit(&mut self, batch: &dyn Batch) -> Result<Submitted> {
        let NeuronBatch { path, blocks } = batch.downcast()?;
        // SAFETY: the caller keeps the memory alive.
        unsafe { self.copy(*path, blocks.iter().copied()) }.map(|()| Submitted::Done)
    }

    fn reap(&mut self) -> Result<usize> {
        Ok(0)
    }

    unsafe fn copy_plainly(&mut self, copies: Copies<'_>) -> Result<()> {
        // SAFETY: the caller keeps the memory alive.
        unsafe { self.copy(self.path(copies)?, offsets(copies)) }
    }
}
