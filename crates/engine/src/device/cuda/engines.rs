//! Copies by the driver's own calls.

use super::driver::call;
use super::gpu::{Current, Gpu};
use super::sys::{self, Handle, MemcpyAttributes};
use crate::device::{BlockCopy, Copies, Link};
use crate::memory::Result;

/// The blocks in columns, as the batch call wants them.
pub(super) struct EngineBatch {
    from: Vec<usize>,
    to: Vec<usize>,
    lengths: Vec<usize>,
    crosses_to_or_from_host: bool,
}

/// Drivers for CUDA 13 take many blocks in one call.
pub(super) fn has_batch_call(gpu: &Gpu) -> bool {
    gpu.driver.api.cuMemcpyBatchAsync_v2.is_some()
}

impl EngineBatch {
    pub(super) fn new(copies: Copies<'_>) -> Self {
        let (from, to, lengths) = copies.iter().map(|it| (it.from, it.to, it.len)).collect();
        let crosses_to_or_from_host = matches!(copies.link, Link::FromHost | Link::ToHost);
        Self { from, to, lengths, crosses_to_or_from_host }
    }

    /// # Safety
    /// The memory must stay alive until `stream` has copied it.
    pub(super) unsafe fn enqueue(
        &self,
        gpu: &Gpu,
        current: &Current,
        stream: Handle,
    ) -> Result<()> {
        let Self { from, to, lengths, .. } = self;
        let batch_call = gpu.driver.api.cuMemcpyBatchAsync_v2;
        let Some(copy_all) = batch_call.filter(|_| self.crosses_to_or_from_host && from.len() > 1)
        else {
            let block = |index| BlockCopy { from: from[index], to: to[index], len: lengths[index] };
            // SAFETY: the caller's promise.
            return unsafe { enqueue_each(gpu, current, stream, (0..from.len()).map(block)) };
        };
        let attributes = MemcpyAttributes {
            source_access_order: sys::MEMCPY_SRC_ACCESS_ORDER_STREAM,
            ..Default::default()
        };
        // SAFETY: the call reads the three equally long columns, and one set of attributes that
        // starts at block zero. The caller keeps the memory alive.
        let status = unsafe {
            copy_all(
                to.as_ptr(),
                from.as_ptr(),
                lengths.as_ptr(),
                from.len(),
                &attributes,
                &0,
                1,
                stream,
            )
        };
        gpu.driver.check("cuMemcpyBatchAsync", status)
    }
}

/// # Safety
/// The memory must stay alive until `stream` has copied it.
pub(super) unsafe fn enqueue_each(
    gpu: &Gpu,
    _: &Current,
    stream: Handle,
    mut blocks: impl Iterator<Item = BlockCopy>,
) -> Result<()> {
    // SAFETY: the caller keeps both ranges alive.
    blocks.try_for_each(|BlockCopy { from, to, len }| unsafe {
        call!(gpu.driver, cuMemcpyAsync(to, from, len, stream))
    })
}
