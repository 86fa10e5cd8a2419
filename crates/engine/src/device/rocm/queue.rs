//! One stream, on which a batch is the kernel or a copy call for each block, and then an event.

use super::driver::Driver;
use super::gpu::Gpu;
use super::kernel::{Launcher, MOST_THREADS};
use super::sys::{self, Handle};
use crate::device::scatter::{Launch, Trials};
use crate::device::{
    Batch, BlockCopy, Buffer, Copies, CopyOptions, Device, GpuCopy, GpuStream, Link, Queue,
    Streams, Submitted,
};
use crate::loader::call;
use crate::memory::Result;

const MAX_RUNNING: usize = 256;

pub(super) struct HipQueue {
    gpu: &'static Gpu,
    stream: Handle,
    options: CopyOptions,
    trials: Trials,
    launcher: Launcher,
    /// A ring that grows on its first round. Batch `n` records `events[n % MAX_RUNNING]`.
    events: Vec<Handle>,
    submitted: usize,
    finished: usize,
}

enum HipBatch {
    Engine(Box<[BlockCopy]>),
    Kernel(Launch),
}

impl Batch for HipBatch {
    fn method(&self) -> &'static str {
        match self {
            Self::Engine(_) => "rocm-engine",
            Self::Kernel(_) => "rocm-kernel",
        }
    }
}

impl HipQueue {
    pub(super) fn open(gpu: &'static Gpu, options: CopyOptions) -> Result<Self> {
        if options.gpu_copy == GpuCopy::Kernel {
            gpu.kernel()?;
        }
        let (trials, launcher) = (Trials::new(gpu.location(), options), Launcher::default());
        let (stream, events) = (gpu.create_stream()?, Vec::with_capacity(MAX_RUNNING));
        Ok(Self { gpu, stream, options, trials, launcher, events, submitted: 0, finished: 0 })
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
    fn try_out(&mut self, link: Link, remote: &Buffer) -> Result<Option<String>> {
        self.trials.hold(link, remote)
    }

    fn stream(&self) -> Option<GpuStream> {
        // SAFETY: the stream lives as long as the queue, beyond which the result is not kept.
        Some(unsafe { GpuStream::of(self.gpu, self.stream.0) })
    }

    fn objection(&self, link: Link) -> Option<&str> {
        self.trials.objection(link)
    }

    fn prepare(&mut self, copies: Copies<'_>) -> Result<Box<dyn Batch>> {
        Ok(Box::new(match self.trials.choose_kernel(copies)? {
            true => HipBatch::Kernel(Launch::new(copies, self.options, MOST_THREADS)?),
            false => HipBatch::Engine(copies.collect()),
        }))
    }

    unsafe fn submit(&mut self, batch: &dyn Batch) -> Result<Submitted> {
        if self.submitted - self.finished == MAX_RUNNING {
            return Ok(Submitted::Full);
        }
        let (batch, progress) = (batch.downcast()?, (self.submitted, self.finished));
        self.gpu.within(|driver| {
            let event = self.next_event(driver)?;
            // SAFETY: the caller keeps the memory alive, and both handles are this queue's.
            let started = unsafe {
                match batch {
                    HipBatch::Engine(copies) => self.enqueue(driver, copies.iter().copied()),
                    HipBatch::Kernel(launch) => {
                        self.launcher.launch(self.gpu, self.stream, launch, progress)
                    }
                }
                .and_then(|()| call!(driver, hipEventRecord(event, self.stream)))
            };
            // After a failure the caller may free the memory, which earlier copies must not outlive.
            started.inspect_err(|_| drop(self.wait(driver)))
        })?;
        self.submitted += 1;
        Ok(Submitted::Queued)
    }

    fn reap(&mut self) -> Result<usize> {
        let before = self.finished;
        while self.finished < self.submitted {
            // SAFETY: the event lives as long as the queue.
            if !unsafe { self.gpu.has_passed(self.events[self.finished % MAX_RUNNING].0)? } {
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
        if self.finished < self.submitted {
            tracing::warn!("a kernel's lists are kept for good: it may still be reading them");
            std::mem::forget(std::mem::take(&mut self.launcher));
        }
        // SAFETY: this queue made the stream and the events, and uses them no more.
        let _ = self.gpu.within(|driver| unsafe {
            for &event in &self.events {
                let _ = call!(driver, hipEventDestroy(event));
            }
            call!(driver, hipStreamDestroy(self.stream))
        });
    }
}
