//! Asynchronous copies: a batch is one launch of the kernel, or one submission to each of the
//! engines that it is spread over.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::engines::{self, Seat, Seats};
use super::gpu::Gpu;
use super::slot::Work;
use super::stream::{MAX_SLOTS, Stream};
use crate::device::scatter::{Launch, Trials};
use crate::device::{
    Batch, Buffer, Copies, CopyOptions, Device, GpuCopy, GpuEngine, Link, Queue, Submitted,
};
use crate::memory::{Result, bail};

/// Intel's driver looks for a hang only once a single wait has lasted half a second, so polling a
/// fence never finds one. Asking outright costs a system call for each engine, and is done only
/// after nothing has finished for this long.
const STALL: Duration = Duration::from_millis(100);

pub(super) struct GpuQueue {
    gpu: &'static Gpu,
    options: CopyOptions,
    trials: Trials,
    /// Taken on first use.
    seat: Option<Seat>,
    /// By the number of the engine, and opened on first use.
    streams: Vec<Option<Stream>>,
    /// The engine of each running part, in the order of submission, and whether it ends a batch.
    running: VecDeque<(usize, bool)>,
    /// Since when polls have been in vain, and the driver has not been asked why.
    stalled_since: Option<Instant>,
}

struct GpuBatch {
    id: u64,
    /// Each with the number of its engine. There is at least one.
    parts: Vec<(usize, Work)>,
    method: &'static str,
}

impl Batch for GpuBatch {
    fn method(&self) -> &'static str {
        self.method
    }
}

impl GpuQueue {
    pub(super) fn open(gpu: &'static Gpu, options: CopyOptions) -> Result<Self> {
        if options.gpu_copy == GpuCopy::Kernel {
            gpu.module()?;
        }
        let engines = gpu.engines.0.len();
        Ok(Self {
            gpu,
            options,
            trials: Trials::new(gpu.location(), options),
            seat: None,
            streams: (0..engines).map(|_| None).collect(),
            running: VecDeque::with_capacity(MAX_SLOTS * engines),
            stalled_since: None,
        })
    }

    fn stream(&mut self, engine: usize) -> Result<&mut Stream> {
        match &mut self.streams[engine] {
            Some(stream) => Ok(stream),
            none => Ok(none.insert(Stream::open(self.gpu, self.gpu.engines.0[engine])?)),
        }
    }

    fn for_kernel(&self, copies: Copies<'_>) -> Result<GpuBatch> {
        let Some(engine) = self.gpu.engines.numbers(GpuEngine::Compute).next() else {
            bail!(Unavailable, "{} has no engine that runs kernels", self.gpu.id);
        };
        let launch = Launch::new(copies, self.options, self.gpu.module()?.most_threads)?;
        Ok(GpuBatch::new(vec![(engine, Work::Launch(launch))], "level-zero-kernel"))
    }

    fn for_engines(&mut self, copies: Copies<'_>, seats: &'static Seats) -> GpuBatch {
        let suitable = self.gpu.engines.for_link(copies.link, self.options.gpu_engines);
        let seat = self.seat.get_or_insert_with(|| seats.take()).number;
        let shares = engines::deal(copies, &suitable, seat);
        let computes =
            |(engine, _): &(usize, _)| self.gpu.engines.0[*engine].kind == GpuEngine::Compute;
        let method = match shares.iter().any(computes) {
            true => "level-zero-compute-engine",
            false => "level-zero-copy-engine",
        };
        let parts = shares.into_iter().map(|(engine, blocks)| (engine, Work::Copies(blocks)));
        GpuBatch::new(parts.collect(), method)
    }

    /// # Safety
    /// As for [`Queue::submit`]. Each of the batch's streams must have an idle list.
    unsafe fn start(&mut self, batch: &GpuBatch) -> Result<()> {
        for (index, (engine, work)) in batch.parts.iter().enumerate() {
            // SAFETY: the caller keeps the memory alive.
            unsafe { self.stream(*engine)?.submit(batch.id, work)? };
            self.running.push_back((*engine, index + 1 == batch.parts.len()));
        }
        Ok(())
    }

    /// Whether the oldest batch ends, if each of its parts is given `timeout`.
    fn oldest_finishes(&mut self, timeout: Duration) -> Result<bool> {
        while let Some(&(engine, is_last)) = self.running.front()
            && self.stream(engine)?.oldest_finishes(timeout)?
        {
            self.running.pop_front();
            if is_last {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn check_stall(&mut self) -> Result<()> {
        if self.stalled_since.get_or_insert_with(Instant::now).elapsed() >= STALL {
            self.gpu.check_not_lost()?;
            self.stalled_since = None;
        }
        Ok(())
    }
}

impl GpuBatch {
    fn new(parts: Vec<(usize, Work)>, method: &'static str) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), parts, method }
    }
}

impl Queue for GpuQueue {
    fn try_out(&mut self, link: Link, remote: &Buffer) -> Result<Option<String>> {
        self.trials.hold(link, remote)
    }

    fn objection(&self, link: Link) -> Option<&str> {
        self.trials.objection(link)
    }

    fn prepare(&mut self, copies: Copies<'_>) -> Result<Box<dyn Batch>> {
        let batch = match self.trials.choose_kernel(copies)? {
            true => self.for_kernel(copies)?,
            false => self.for_engines(copies, &self.gpu.lane_seats),
        };
        for (engine, work) in &batch.parts {
            self.stream(*engine)?.prepare(batch.id, work)?;
        }
        Ok(Box::new(batch))
    }

    unsafe fn submit(&mut self, batch: &dyn Batch) -> Result<Submitted> {
        let batch = batch.downcast::<GpuBatch>()?;
        for (engine, _) in &batch.parts {
            if !self.stream(*engine)?.has_idle_list() {
                return Ok(Submitted::Full);
            }
        }
        // SAFETY: the caller keeps the memory alive.
        unsafe { self.start(batch) }.map(|()| Submitted::Queued)
    }

    fn reap(&mut self) -> Result<usize> {
        let mut finished = 0;
        while !self.running.is_empty() {
            match self.oldest_finishes(Duration::ZERO) {
                Ok(true) => finished += 1,
                Ok(false) if finished == 0 => return self.check_stall().map(|()| 0),
                Err(failure) if finished == 0 => return Err(failure),
                // A failure comes up again, once what did finish has been reported.
                Ok(false) | Err(_) => break,
            }
        }
        self.stalled_since = None;
        Ok(finished)
    }

    /// It is spread like a transfer, or it would hide an engine's limit by sharing it.
    unsafe fn copy_plainly(&mut self, copies: Copies<'_>) -> Result<()> {
        let batch = self.for_engines(copies, &self.gpu.plain_seats);
        for (engine, work) in &batch.parts {
            let stream = self.stream(*engine)?;
            if !stream.has_idle_list() {
                stream.prepare(batch.id, work)?;
            }
        }
        // SAFETY: the caller's memory outlives the wait, also if only some parts have started.
        let started = unsafe { self.start(&batch) };
        while !self.running.is_empty() {
            if !self.oldest_finishes(Duration::MAX)? && started.is_ok() {
                bail!(System, "the driver ended an unlimited wait before the copy");
            }
        }
        started
    }
}
