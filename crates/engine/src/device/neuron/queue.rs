//! Copies by the calling thread, with one synchronous call for each block.

use super::core::Core;
use super::memory::Path;
use crate::device::{Batch, BlockCopy, Copies, Link, Queue, Span, Submitted};
use crate::memory::{Result, bail};

pub(super) struct NeuronQueue(pub(super) &'static Core);

/// Each block as offsets from the ends of its path.
struct NeuronBatch(Box<[(Path, BlockCopy)]>);

impl Batch for NeuronBatch {
    fn method(&self) -> &'static str {
        "neuron-copy"
    }
}

impl NeuronQueue {
    fn path(&self, copies: Copies<'_>, span: &Span<'_>) -> Result<Path> {
        let (from, to) = copies.op.source_and_destination(span.local.start, span.remote.start);
        let place = |address| self.0.locate(address, 1);
        Ok(match copies.link {
            Link::FromHost => Path::FromHost(from, place(to)?),
            Link::ToHost => Path::ToHost(place(from)?, to),
            Link::Within => Path::Within(place(from)?, place(to)?),
            Link::Peer => bail!(Unavailable, "NeuronCores cannot copy each other's memory"),
        })
    }

    /// Passes on each block, as offsets from the ends of its path.
    fn each(
        &self,
        copies: Copies<'_>,
        mut take: impl FnMut(Path, BlockCopy) -> Result<()>,
    ) -> Result<()> {
        copies.spans.iter().try_for_each(|span| {
            let path = self.path(copies, span)?;
            span.blocks.iter().try_for_each(|block| {
                let (from, to) = copies.op.source_and_destination(block.local, block.remote);
                take(path, BlockCopy { from, to, len: block.len })
            })
        })
    }

    /// # Safety
    /// The memory must stay alive until the call returns.
    unsafe fn copy(&self, path: Path, BlockCopy { from, to, len }: BlockCopy) -> Result<()> {
        // SAFETY: the caller keeps both ranges alive.
        unsafe { path.copy(self.0.driver, from, to, len) }
    }
}

impl Queue for NeuronQueue {
    fn prepare(&mut self, copies: Copies<'_>) -> Result<Box<dyn Batch>> {
        let mut blocks = Vec::with_capacity(copies.count());
        self.each(copies, |path, block| {
            blocks.push((path, block));
            Ok(())
        })?;
        Ok(Box::new(NeuronBatch(blocks.into())))
    }

    unsafe fn submit(&mut self, batch: &dyn Batch) -> Result<Submitted> {
        let NeuronBatch(blocks) = batch.downcast()?;
        // SAFETY: the caller keeps the memory alive.
        blocks.iter().try_for_each(|&(path, block)| unsafe { self.copy(path, block) })?;
        Ok(Submitted::Done)
    }

    fn reap(&mut self) -> Result<usize> {
        Ok(0)
    }

    unsafe fn copy_plainly(&mut self, copies: Copies<'_>) -> Result<()> {
        // SAFETY: the caller keeps the memory alive.
        self.each(copies, |path, block| unsafe { self.copy(path, block) })
    }
}
