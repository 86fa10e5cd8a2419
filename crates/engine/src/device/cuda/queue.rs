//! One stream, whose batches go to the copy kernel or to the driver's copy calls.

use std::collections::VecDeque;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use super::driver::call;
use super::engines::{self, EngineBatch};
use super::gpu::{Current, Gpu};
use super::kernel::{CopyKernel, KernelBatch, Signal};
use super::lists::{List, ListPool};
use super::scratch::Scratch;
use super::sys::{self, Handle};
use crate::device::scatter::{Grid, Scatter, Trials};
use crate::device::{
    Batch, Buffer, Copies, CopyOptions, Device, GpuCopy, GpuStream, Link, Queue, Streams, Submitted,
};
use crate::memory::{Result, bail};

/// Well below the depth at which the driver makes a launch block.
const MAX_RUNNING: usize = 256;
/// A failed kernel never raises its flag, so the driver is asked this often. Asking takes longer
/// than a small copy.
const QUERY_INTERVAL: Duration = Duration::from_micros(150);

pub(super) struct CudaQueue {
    gpu: &'static Gpu,
    stream: Handle,
    options: CopyOptions,
    /// `None` if only the driver's copy calls are used.
    launcher: Option<Launcher>,
    caveat: Option<String>,
    trials: Trials,
    running: VecDeque<Completion>,
    idle_events: Vec<Handle>,
    /// Since when the oldest kernel has been awaited without asking the driver.
    awaited_since: Option<Instant>,
}

struct Launcher {
    kernel: CopyKernel,
    lists: Arc<ListPool>,
    /// The flag is its host half, and the kernel's counter of arrivals its device half.
    signal: Scratch,
    last_sequence: u32,
}

enum Completion {
    /// The kernel's own, which is seen 1.5 µs sooner than an event.
    Flag(u32),
    Event(Handle),
}

enum CudaBatch {
    Engine(EngineBatch),
    Kernel(KernelBatch),
}

impl Batch for CudaBatch {
    fn method(&self) -> &'static str {
        match self {
            Self::Engine(_) => "cuda-engine",
            Self::Kernel(_) => "cuda-kernel",
        }
    }
}

impl Launcher {
    fn new(gpu: &'static Gpu, current: &Current, kernel: CopyKernel) -> Result<Self> {
        let signal = Scratch::allocate(gpu, current, size_of::<u32>())?;
        let arrivals = signal.addresses.device;
        // SAFETY: the range is the scratch memory just allocated.
        gpu.run_now(|stream| unsafe {
            call!(gpu.driver, cuMemsetD8Async(arrivals, 0, size_of::<u32>(), stream))
        })?;
        let launcher = Self { kernel, lists: ListPool::new(gpu), signal, last_sequence: 0 };
        launcher.flag().store(0, Ordering::Release);
        Ok(launcher)
    }

    fn flag(&self) -> &AtomicU32 {
        // SAFETY: the word is aligned and lives as long as `self`, and the GPU stores it whole.
        unsafe { AtomicU32::from_ptr(ptr::with_exposed_provenance_mut(self.signal.addresses.host)) }
    }

    fn next_signal(&mut self) -> Signal {
        self.last_sequence = self.last_sequence.wrapping_add(1);
        let at = self.signal.addresses;
        Signal { arrivals: at.device, flag: at.mapped, sequence: self.last_sequence }
    }

    fn has_passed(&self, sequence: u32) -> bool {
        self.flag().load(Ordering::Acquire).wrapping_sub(sequence).cast_signed() >= 0
    }
}

impl CudaQueue {
    pub(super) fn open(gpu: &'static Gpu, options: CopyOptions) -> Result<Self> {
        let (current, gpu_copy) = (gpu.enter()?, options.gpu_copy);
        let (launcher, caveat) = match (gpu_copy != GpuCopy::Engine).then(|| gpu.kernel(&current)) {
            None => (None, None),
            // A GPU that is too old for the kernel still has its copy engines.
            Some(Err(why)) if gpu_copy == GpuCopy::Auto => {
                (None, Some(format!("each block costs a driver call, because {why}")))
            }
            Some(kernel) => (Some(Launcher::new(gpu, &current, kernel?)?), None),
        };
        Ok(Self {
            gpu,
            stream: gpu.create_stream(&current)?,
            options,
            launcher,
            caveat,
            trials: Trials::new(gpu.location(), options),
            running: VecDeque::with_capacity(MAX_RUNNING),
            idle_events: Vec::with_capacity(MAX_RUNNING),
            awaited_since: None,
        })
    }

    fn takes_kernel(&self, scatter: &Scatter<List>, link: Link) -> bool {
        // Within a card the driver's own copy is a kernel too, which takes every unit.
        let only_ours_obeys = link == Link::Within && self.options.gpu_units.is_some();
        self.options.gpu_copy == GpuCopy::Kernel
            || only_ours_obeys
            || scatter.shape.favours_kernel(link, engines::has_batch_call(self.gpu))
    }

    fn record_event(&mut self, _: &Current) -> Result<Completion> {
        let mut event = self.idle_events.pop().unwrap_or_default();
        // SAFETY: the first call stores one handle, and the second gets live handles.
        unsafe {
            if event == Handle::default() {
                call!(self.gpu.driver, cuEventCreate(&mut event, sys::EVENT_DISABLE_TIMING))?;
            }
            call!(self.gpu.driver, cuEventRecord(event, self.stream))
                .inspect_err(|_| self.idle_events.push(event))?;
        }
        Ok(Completion::Event(event))
    }

    fn oldest_is_done(&mut self) -> Result<bool> {
        let driver = self.gpu.driver;
        match (self.running.front(), &self.launcher) {
            (Some(&Completion::Event(event)), _) => {
                // SAFETY: the event lives as long as the queue.
                unsafe { self.gpu.has_passed(event.0) }
            }
            (Some(&Completion::Flag(sequence)), Some(launcher)) => {
                if launcher.has_passed(sequence) {
                    return Ok(true);
                }
                if self.awaited_since.get_or_insert_with(Instant::now).elapsed() < QUERY_INTERVAL {
                    return Ok(false);
                }
                self.awaited_since = None;
                let _current = self.gpu.enter()?;
                // SAFETY: the stream lives as long as the queue.
                driver.is_ready("cuStreamQuery", unsafe { (driver.api.cuStreamQuery)(self.stream) })
            }
            _ => Ok(false),
        }
    }
}

impl Queue for CudaQueue {
    fn caveat(&self) -> Option<&str> {
        self.caveat.as_deref()
    }

    /// Between two GPUs, nobody has measured where the kernel and the engines meet.
    fn try_out(&mut self, link: Link, remote: &Buffer) -> Result<Option<String>> {
        match link == Link::Peer && self.launcher.is_some() {
            true => self.trials.hold(link, remote),
            false => Ok(None),
        }
    }

    fn stream(&self) -> Option<GpuStream> {
        // SAFETY: the stream lives as long as the queue, beyond which the result is not kept.
        Some(unsafe { GpuStream::of(self.gpu, self.stream.0) })
    }

    fn objection(&self, link: Link) -> Option<&str> {
        self.trials.objection(link)
    }

    fn prepare(&mut self, copies: Copies<'_>) -> Result<Box<dyn Batch>> {
        let tried =
            if copies.link == Link::Peer { self.trials.favour_kernel(copies)? } else { None };
        if let Some(launcher) = self.launcher.as_ref().filter(|_| copies.count() > 0) {
            let scatter = Scatter::new(copies, |words| launcher.lists.allocate(words))?;
            if tried.unwrap_or_else(|| self.takes_kernel(&scatter, copies.link)) {
                let grid = Grid::of(&scatter, copies.link, self.options.gpu_units);
                return Ok(Box::new(CudaBatch::Kernel(KernelBatch { scatter, grid })));
            }
        }
        Ok(Box::new(CudaBatch::Engine(EngineBatch::new(copies))))
    }

    unsafe fn submit(&mut self, batch: &dyn Batch) -> Result<Submitted> {
        if self.running.len() == MAX_RUNNING {
            return Ok(Submitted::Full);
        }
        let current = self.gpu.enter()?;
        let completion = match (batch.downcast()?, &mut self.launcher) {
            (CudaBatch::Kernel(batch), Some(launcher)) => {
                let signal = launcher.next_signal();
                // SAFETY: the caller keeps the batch and its memory alive, and this queue made it.
                // The signal is freed only after the stream has been waited for.
                unsafe { launcher.kernel.launch(&current, self.stream, batch, signal)? };
                Completion::Flag(signal.sequence)
            }
            (CudaBatch::Engine(copies), _) => {
                // SAFETY: the caller keeps the memory alive.
                unsafe { copies.enqueue(self.gpu, &current, self.stream)? };
                self.record_event(&current)?
            }
            (CudaBatch::Kernel(_), None) => {
                bail!(InvalidInput, "the batch belongs to another queue")
            }
        };
        self.running.push_back(completion);
        Ok(Submitted::Queued)
    }

    fn reap(&mut self) -> Result<usize> {
        let mut finished = 0;
        while self.oldest_is_done()? {
            if let Some(Completion::Event(event)) = self.running.pop_front() {
                self.idle_events.push(event);
            }
            self.awaited_since = None;
            finished += 1;
        }
        Ok(finished)
    }

    unsafe fn copy_plainly(&mut self, copies: Copies<'_>) -> Result<()> {
        let current = self.gpu.enter()?;
        // SAFETY: the memory outlives this call, which waits even if only some copies started.
        unsafe {
            let enqueued = engines::enqueue_each(self.gpu, &current, self.stream, copies.iter());
            enqueued.and(call!(self.gpu.driver, cuStreamSynchronize(self.stream)))
        }
    }
}

impl Drop for CudaQueue {
    fn drop(&mut self) {
        // SAFETY: this queue made the stream and the events, and uses them no more.
        self.gpu.release(|api| unsafe {
            // A kernel may still be exiting after it has raised its flag.
            (api.cuStreamSynchronize)(self.stream);
            for completion in &self.running {
                if let Completion::Event(event) = completion {
                    (api.cuEventDestroy_v2)(*event);
                }
            }
            for event in &self.idle_events {
                (api.cuEventDestroy_v2)(*event);
            }
            (api.cuStreamDestroy_v2)(self.stream)
        });
    }
}
