//! A queue that knows which of its submissions are still running.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Batch, Bridge, Buffer, Copies, CopyOptions, GpuStream, Link, Queue, Submitted};
use crate::memory::{Backoff, Location, Result, Uuid};

/// Names a submission, for whoever made it.
pub(crate) type Token = u64;

pub(crate) struct TrackedQueue {
    queue: Box<dyn Queue>,
    /// Its device, and the other GPU that it copies to and from, if any.
    ends: (Location, Option<Uuid>),
    running: VecDeque<Token>,
    /// After a failure nobody knows what the device still does.
    failed: bool,
}

impl TrackedQueue {
    pub(crate) fn caveat(&self) -> Option<&str> {
        self.queue.caveat()
    }

    pub(crate) fn try_out(&mut self, link: Link, remote: &Buffer) -> Result<Option<String>> {
        self.queue.try_out(link, remote)
    }

    pub(crate) fn objection(&self, link: Link) -> Option<&str> {
        self.queue.objection(link)
    }

    pub(crate) fn prepare(&mut self, copies: Copies<'_>) -> Result<Box<dyn Batch>> {
        self.queue.prepare(copies)
    }

    /// # Safety
    /// `batch` must come from this queue. It, and the memory that it names, must stay alive until
    /// `token` is reaped or [`Queues::drain`] succeeds, also if this call fails.
    #[inline]
    pub(crate) unsafe fn submit(&mut self, batch: &dyn Batch, token: Token) -> Result<Submitted> {
        // SAFETY: the caller's promise covers the queue's.
        let submitted = unsafe { self.queue.submit(batch) };
        match submitted {
            Ok(Submitted::Queued) => self.running.push_back(token),
            Ok(Submitted::Done | Submitted::Full) => {}
            Err(_) => self.failed = true,
        }
        submitted
    }

    fn reap(&mut self, finished: &mut Vec<Token>) -> Result<()> {
        if !self.running.is_empty() {
            let count = self.queue.reap().inspect_err(|_| self.failed = true)?;
            finished.extend(self.running.drain(..count.min(self.running.len())));
        }
        Ok(())
    }
}

/// One thread's queues: one for each device that it has used, and one for each link from that to
/// another GPU, since a queue's trials tell of one link.
pub(crate) struct Queues {
    options: CopyOptions,
    queues: Vec<TrackedQueue>,
}

impl Queues {
    pub(crate) fn new(options: CopyOptions) -> Self {
        Self { options, queues: Vec::new() }
    }

    /// The index of the bridge's queue, which the first call opens.
    pub(crate) fn open(&mut self, bridge: &Bridge) -> Result<usize> {
        let ends @ (location, _) = (bridge.device.location(), bridge.peer);
        if let Some(index) = self.queues.iter().position(|queue| queue.ends == ends) {
            return Ok(index);
        }
        self.options.gpu_engines.check_for(location)?;
        let queue = bridge.device.queue(self.options)?;
        if let Some(caveat) = queue.caveat() {
            tracing::info!(device = %location, "{caveat}");
        }
        self.queues.push(TrackedQueue { queue, ends, running: VecDeque::new(), failed: false });
        Ok(self.queues.len() - 1)
    }

    #[inline]
    pub(crate) fn at(&mut self, index: usize) -> &mut TrackedQueue {
        &mut self.queues[index]
    }

    pub(crate) fn stream(&self, index: usize) -> Option<GpuStream> {
        self.queues[index].queue.stream()
    }

    /// Appends the tokens of the submissions that have finished.
    pub(crate) fn reap(&mut self, finished: &mut Vec<Token>) -> Result<()> {
        self.queues.iter_mut().try_for_each(|queue| queue.reap(finished))
    }

    /// Waits until nothing runs. If this fails, a device may still use the memory.
    pub(crate) fn drain(&mut self, timeout: Duration) -> bool {
        let (mut backoff, mut finished) = (Backoff::new(timeout), Vec::new());
        while self.reap(&mut finished).is_ok() && !self.queues.iter().any(|queue| queue.failed) {
            if self.queues.iter().all(|queue| queue.running.is_empty()) {
                return true;
            }
            if !backoff.pause() {
                break;
            }
        }
        false
    }
}
