//! The copies of a trial, and their timing.

use std::time::{Duration, Instant};

use super::Costs;
use crate::device::{Batch, Bridge, Buffer, Queue, Submitted};
use crate::memory::{Blocks, Descriptor, Location, Op, Patience, Result, bail};

pub(super) const BLOCK: usize = 4096;
pub(super) const MANY: usize = 128;
pub(super) const SHORT: usize = 2 * MANY * BLOCK;
pub(super) const LONG: usize = 16 << 20;
/// A copy is timed three times, and then again until this has passed.
const PATIENCE: Duration = Duration::from_millis(1);
const DEADLINE: Duration = Duration::from_secs(5);

/// A queue, until its work fails to finish.
pub(super) struct Runner(pub(super) Option<Box<dyn Queue>>);

/// The memory of a trial. A peer's buffer must have at least [`SHORT`] bytes.
pub(super) struct Course {
    pub(super) bridge: Bridge,
    source: Buffer,
    target: Buffer,
}

impl Course {
    pub(super) fn new(gpu: Location, peers: Option<&Buffer>, len: usize) -> Result<Self> {
        let target = Buffer::allocate(gpu, len)?;
        let source = peers.cloned().map_or_else(|| Buffer::allocate(gpu, len), Ok)?;
        if peers.is_none() {
            source.write(0, &Vec::from_iter(0..251).repeat(SHORT / 251))?;
        }
        Ok(Self { bridge: Bridge::between(&target, &source)?, source, target })
    }

    /// Scattered blocks, of which `skew` changes each one's alignment and length.
    fn blocks(count: usize, skew: usize) -> Vec<Descriptor> {
        let block = |index: usize| Descriptor {
            local: index * (2 * BLOCK + 3 * skew),
            remote: index * (2 * BLOCK + skew),
            len: BLOCK + index * skew,
        };
        (0..count).map(block).collect()
    }

    /// What the target holds after whole and after misaligned blocks.
    pub(super) fn delivery(&self, runner: &mut Runner) -> Result<Vec<u8>> {
        const CHECKED: usize = 16;
        const BYTES: usize = 2 * BLOCK * CHECKED;
        let mut delivered = vec![0; 2 * BYTES];
        for (skew, bytes) in delivered.chunks_mut(BYTES).enumerate() {
            self.target.fill(0, BYTES, 0xa5)?;
            self.time(runner, &Self::blocks(CHECKED, skew), 1)?;
            self.target.read(0, bytes)?;
        }
        Ok(delivered)
    }

    pub(super) fn costs(&self, runner: &mut Runner) -> Result<Costs> {
        let first_block = self.time(runner, &Self::blocks(1, 0), 8)?;
        let further = self.time(runner, &Self::blocks(MANY, 0), 8)? - first_block;
        Ok(Costs { first_block, per_block: further.max(0.0) / (MANY - 1) as f64, per_byte: 0.0 })
    }

    pub(super) fn per_byte(&self, runner: &mut Runner, short: Costs) -> Result<f64> {
        let len = self.source.size().min(LONG);
        let seconds = self.time(runner, &[Descriptor { local: 0, remote: 0, len }], 8)?;
        Ok((seconds - short.first_block).max(0.0) / len as f64)
    }

    /// The seconds of the fastest of at most `runs` copies.
    fn time(&self, runner: &mut Runner, blocks: &[Descriptor], runs: usize) -> Result<f64> {
        let Some(mut queue) = runner.0.take() else { bail!(System, "an earlier copy failed") };
        let spans = [self.bridge.span(Blocks::Listed(blocks))];
        let batch = queue.prepare(self.bridge.copies(Op::Read, &spans))?;
        let (start, mut fastest) = (Instant::now(), Duration::MAX);
        for _ in (0..runs).take_while(|&run| run < 3 || start.elapsed() < PATIENCE) {
            // SAFETY: the batch names this value's buffers. All are kept for good if it fails.
            match unsafe { run(&mut *queue, &*batch) } {
                Ok(took) => fastest = fastest.min(took),
                Err(failure) => {
                    tracing::warn!(%failure, "a trial's buffers are kept for good: a copy failed");
                    std::mem::forget((queue, batch, self.source.clone(), self.target.clone()));
                    return Err(failure);
                }
            }
        }
        runner.0 = Some(queue);
        Ok(fastest.as_secs_f64())
    }
}

/// # Safety
/// As for [`Queue::submit`]. After a failure the batch may still be running.
unsafe fn run(queue: &mut dyn Queue, batch: &dyn Batch) -> Result<Duration> {
    let (mut patience, start) = (Patience::new(DEADLINE), Instant::now());
    // SAFETY: the caller's promise is the queue's.
    if unsafe { queue.submit(batch)? } == Submitted::Queued {
        while queue.reap()? == 0 {
            if patience.is_over() {
                bail!(TimedOut, "a trial copy did not finish within {DEADLINE:?}");
            }
            std::hint::spin_loop();
        }
    }
    Ok(start.elapsed())
}
