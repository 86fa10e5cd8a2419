//! One stream, with a copy call for each block and an event after each batch.

use super::driver::Driver;
use super::gpu::Gpu;
use super::sys::{self, Handle};
use crate::device::{Batch, BlockCopy, Copies, Queue, Submitted};
use crate::loader::call;
use crate::memory::Result;

const MAX_RUNNING: usize = 256;

pub(super) struct HipQueue {
    gpu: &'static Gpu,
    stream: Handle,
    /// A ring that grows on its first round. Batch `n` records `events[n % MAX_RUNNING]`.
    events: Vec<Handle>,
    submitted: usize,
    finished: usize,
}

struct HipBatch(Box<[BlockCopy]>);

impl Batch for HipBatch {
    fn method(&self) -> &'static str {
        "rocm-engine"
    }
}

impl HipQueue {
    pub(super) fn open(gpu: &'static Gpu) -> Result<Self> {
        let (stream, events) = (gpu.create_stream()?, Vec::with_capacity(MAX_RUNNING));
        Ok(Self { gpu, stream, events, submitted: 0, finished: 0 })
    }

    /// # Safety
    /// The memory must stay alive until the stream has copied it.
    unsafe fn enqueue(
        &self,
        driver: &Driver,
        mut copies: impl Iterator<Item = BlockCopy>,
    ) -> Result<()> {
        // SAFETY: the caller keeps both ranges alive.
        copies.try_for_each(|BlockCopy { from, to, len }| unsafe {
            call!(driver, hipMemcpyAsync(to, from, len, sys::MEMCPY_DEFAULT, self.stream))
        })
    }

    fn next_event(&mut self, driver: &Driver) -> Result<Handle> {
        let slot = self.submitted % MAX_RUNNING;
        if slot == self.events.len() {
            let mut event = Handle::default();
            // SAFETY: the call stores one handle.
            unsafe {
                call!(driver, hipEventCreateWithFlags(&mut event, sys::EVENT_DISABLE_TIMING))?
            };
            self.events.push(event);
        }
        Ok(self.events[slot])
    }

    fn wait(&self, driver: &Driver) -> Result<()> {
        // SAFETY: the stream lives as long as the queue.
        unsafe { call!(driver, hipStreamSynchronize(self.stream)) }
    }
}

impl Queue for HipQueue {
    fn prepare(&mut self, copies: Copies<'_>) -> Result<Box<dyn Batch>> {
        Ok(Box::new(HipBatch(copies.iter().collect())))
    }

    unsafe fn submit(&mut self, batch: &dyn Batch) -> Result<Submitted> {
        if self.submitted - self.finished == MAX_RUNNING {
            return Ok(Submitted::Full);
        }
        let HipBatch(copies) = batch.downcast()?;
        self.gpu.within(|driver| {
            let event = self.next_event(driver)?;
            // SAFETY: the caller keeps the memory alive, and both handles are this queue's.
            let started = unsafe {
                self.enqueue(driver, copies.iter().copied())
                    .and_then(|()| call!(driver, hipEventRecord(event, self.stream)))
            };
            // After a failure the caller may free the memory, which earlier copies must not outlive.
            started.inspect_err(|_| drop(self.wait(driver)))
        })?;
        self.submitted += 1;
        Ok(Submitted::Queued)
    }

    fn reap(&mut self) -> Result<usize> {
        let (driver, before) = (self.gpu.driver, self.finished);
        while self.finished < self.submitted {
            // SAFETY: the event lives as long as the queue.
            let status =
                unsafe { (driver.api.hipEventQuery)(self.events[self.finished % MAX_RUNNING]) };
            if !driver.check_unless("hipEventQuery", status, sys::ERROR_NOT_READY)? {
                break;
            }
            self.finished += 1;
        }
        Ok(self.finished - before)
    }

    unsafe fn copy_plainly(&mut self, copies: Copies<'_>) -> Result<()> {
        // SAFETY: the memory outlives this call, which waits even if only some copies started.
        self.gpu
            .within(|driver| unsafe { self.enqueue(driver, copies.iter()) }.and(self.wait(driver)))
    }
}

impl Drop for HipQueue {
    fn drop(&mut self) {
        // SAFETY: this queue made the stream and the events, and uses them no more.
        let _ = self.gpu.within(|driver| unsafe {
            for &event in &self.events {
                let _ = call!(driver, hipEventDestroy(event));
            }
            call!(driver, hipStreamDestroy(self.stream))
        });
    }
}
