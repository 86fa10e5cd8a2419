//! Asynchronous copies, a whole batch to one submission.
//!
//! A command list holds buffers of the driver's, so a batch is only its copies, and the queue owns
//! a bounded number of lists. A batch is recorded again only if no idle list still holds it.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::gpu::Gpu;
use super::slot::Slot;
use super::status::{call, output};
use super::sys::{self, Handle};
use crate::device::{Batch, BlockCopy, Copies, Queue, Submitted};
use crate::memory::{Result, bail};

/// The most batches that run at once.
pub(super) const MAX_SLOTS: usize = 64;
/// How long a queue that is dropped waits for its work.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// Intel's driver looks for a hang only once a single wait has lasted half a second, so polling a
/// fence never finds one. Asking outright costs a system call for each engine, and is done only
/// after nothing has finished for this long.
const STALL: Duration = Duration::from_millis(100);

pub(super) struct GpuQueue {
    gpu: &'static Gpu,
    handle: Handle,
    /// The one that has been idle longest is first.
    idle: VecDeque<Slot>,
    /// In the order of submission.
    running: VecDeque<Slot>,
    /// For plain copies, which leave the others' recordings alone.
    spare: Option<Slot>,
    /// Since when polls have been in vain, and the driver has not been asked why.
    stalled_since: Option<Instant>,
}

struct GpuBatch {
    id: u64,
    copies: Box<[BlockCopy]>,
    method: &'static str,
}

impl Batch for GpuBatch {
    fn method(&self) -> &'static str {
        self.method
    }
}

impl GpuQueue {
    pub(super) fn open(gpu: &'static Gpu) -> Result<Self> {
        let (api, context) = (gpu.driver.api, gpu.driver.context()?.handle);
        let desc = gpu.queue_desc(sys::COMMAND_QUEUE_MODE_ASYNCHRONOUS);
        // SAFETY: the handles are alive, and `output` passes room for the queue.
        let handle = output(|to| unsafe {
            call!(api, zeCommandQueueCreate(context, gpu.handle, &desc, to))
        })?;
        let slots = || VecDeque::with_capacity(MAX_SLOTS);
        Ok(Self { gpu, handle, idle: slots(), running: slots(), spare: None, stalled_since: None })
    }

    fn check_stall(&mut self) -> Result<()> {
        if self.stalled_since.get_or_insert_with(Instant::now).elapsed() >= STALL {
            self.gpu.check_not_lost()?;
            self.stalled_since = None;
        }
        Ok(())
    }
}

impl Queue for GpuQueue {
    fn prepare(&mut self, copies: Copies<'_>) -> Result<Box<dyn Batch>> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        if self.idle.len() + self.running.len() < MAX_SLOTS {
            let mut slot = Slot::new(self.gpu, self.handle)?;
            slot.record(Some(id), copies.iter())?;
            self.idle.push_back(slot);
        }
        let dedicated = self.gpu.engine.dedicated;
        let method = if dedicated { "level-zero-copy-engine" } else { "level-zero-compute-engine" };
        Ok(Box::new(GpuBatch { id, copies: copies.iter().collect(), method }))
    }

    unsafe fn submit(&mut self, batch: &dyn Batch) -> Result<Submitted> {
        let batch = batch.downcast::<GpuBatch>()?;
        let recorded = self.idle.iter().position(|slot| slot.batch == Some(batch.id));
        let position = recorded.unwrap_or(0);
        let Some(slot) = self.idle.get_mut(position) else { return Ok(Submitted::Full) };
        if recorded.is_none() {
            slot.record(Some(batch.id), batch.copies.iter().copied())?;
        }
        // SAFETY: the slot is idle and holds the batch, whose memory the caller keeps alive.
        unsafe { slot.start()? };
        self.running.extend(self.idle.remove(position));
        Ok(Submitted::Queued)
    }

    fn reap(&mut self) -> Result<usize> {
        let mut finished = 0;
        while let Some(oldest) = self.running.front() {
            match oldest.finishes(Duration::ZERO) {
                Ok(true) => self.idle.extend(self.running.pop_front()),
                Ok(false) if finished == 0 => return self.check_stall().map(|()| 0),
                Err(failure) if finished == 0 => return Err(failure),
                // A failure comes up again, once what did finish has been reported.
                Ok(false) | Err(_) => break,
            }
            finished += 1;
        }
        self.stalled_since = None;
        Ok(finished)
    }

    unsafe fn copy_plainly(&mut self, copies: Copies<'_>) -> Result<()> {
        let slot = match &mut self.spare {
            Some(slot) => slot,
            none => none.insert(Slot::new(self.gpu, self.handle)?),
        };
        slot.record(None, copies.iter())?;
        // SAFETY: the slot was just recorded, and the caller's memory outlives the wait.
        unsafe { slot.start()? };
        if !slot.finishes(Duration::MAX)? {
            bail!(System, "the driver ended an unlimited wait before the copy");
        }
        Ok(())
    }
}

impl Drop for GpuQueue {
    fn drop(&mut self) {
        self.idle.clear();
        self.spare = None;
        if self.running.back().is_some_and(|last| matches!(last.finishes(DRAIN_TIMEOUT), Ok(false)))
        {
            // The device may still read these lists, so they and the queue are never destroyed.
            self.running.drain(..).for_each(std::mem::forget);
            return;
        }
        self.running.clear();
        // SAFETY: the queue is this value's, has no fence left, and runs nothing.
        unsafe { (self.gpu.driver.api.zeCommandQueueDestroy)(self.handle) };
    }
}
