//! The work of one queue on one engine.
//!
//! A command list holds buffers of the driver's, so a batch is only its work, and the stream owns a
//! bounded number of lists. A batch is recorded again only if no idle list still holds it.

use std::collections::VecDeque;
use std::time::Duration;

use super::engines::Engine;
use super::gpu::Gpu;
use super::kernel::Kernel;
use super::slot::{Slot, Work};
use super::status::{call, output};
use super::sys::{self, Handle};
use crate::memory::{Result, bail};

/// The most batches that run at once.
pub(super) const MAX_SLOTS: usize = 64;
/// How long a stream that is dropped waits for its work.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Stream {
    gpu: &'static Gpu,
    engine: Engine,
    handle: Handle,
    /// The one that has been idle longest is first.
    idle: VecDeque<Slot>,
    /// In the order of submission.
    running: VecDeque<Slot>,
    kernel: Option<Kernel>,
}

impl Stream {
    pub(super) fn open(gpu: &'static Gpu, engine: Engine) -> Result<Self> {
        let (api, context) = (gpu.driver.api, gpu.driver.context()?.handle);
        let desc = engine.queue_desc(sys::COMMAND_QUEUE_MODE_ASYNCHRONOUS);
        // SAFETY: the handles are alive, and `output` passes room for the queue.
        let handle = output(|to| unsafe {
            call!(api, zeCommandQueueCreate(context, gpu.handle, &desc, to))
        })?;
        let slots = || VecDeque::with_capacity(MAX_SLOTS);
        Ok(Self { gpu, engine, handle, idle: slots(), running: slots(), kernel: None })
    }

    /// Records `work` in a list of its own, if there is room for another.
    pub(super) fn prepare(&mut self, batch: u64, work: &Work) -> Result<()> {
        if self.idle.len() + self.running.len() < MAX_SLOTS {
            let mut slot = Slot::new(self.gpu, self.engine, self.handle)?;
            slot.record(batch, work, &mut self.kernel)?;
            self.idle.push_back(slot);
        }
        Ok(())
    }

    pub(super) fn has_idle_list(&self) -> bool {
        !self.idle.is_empty()
    }

    /// # Safety
    /// The memory that `work` names must outlive its run.
    pub(super) unsafe fn submit(&mut self, batch: u64, work: &Work) -> Result<()> {
        let recorded = self.idle.iter().position(|slot| slot.batch == Some(batch));
        let position = recorded.unwrap_or(0);
        let Some(slot) = self.idle.get_mut(position) else {
            bail!(System, "no command list is idle")
        };
        if recorded.is_none() {
            slot.record(batch, work, &mut self.kernel)?;
        }
        // SAFETY: the slot is idle and holds the work, whose memory the caller keeps alive.
        unsafe { slot.start()? };
        self.running.extend(self.idle.remove(position));
        Ok(())
    }

    /// Whether the oldest submission ends within `timeout`. If so, it is forgotten.
    pub(super) fn oldest_finishes(&mut self, timeout: Duration) -> Result<bool> {
        let finished = self.running.front().map_or(Ok(true), |oldest| oldest.finishes(timeout))?;
        if finished {
            self.idle.extend(self.running.pop_front());
        }
        Ok(finished)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.idle.clear();
        if self.running.back().is_some_and(|last| matches!(last.finishes(DRAIN_TIMEOUT), Ok(false)))
        {
            tracing::warn!("a queue and its lists are kept for good: the GPU may still read them");
            std::mem::forget((std::mem::take(&mut self.running), self.kernel.take()));
            return;
        }
        self.running.clear();
        // SAFETY: the queue is this value's, has no fence left, and runs nothing.
        unsafe { (self.gpu.driver.api.zeCommandQueueDestroy)(self.handle) };
    }
}
