//! The loads of `--beside_compute`, each on a thread of its own while the rank obeys commands.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, TryRecvError};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow, ensure};
use lanebench_engine::{DeviceId, DeviceInfo};
use serde::{Deserialize, Serialize};

use crate::measure::now;
use crate::worker::Decoder;

/// A long row keeps the ends of only some of its steps.
const MAX_MARKS: usize = 1 << 16;

/// A GPU as some process numbers it, and its identity in all.
pub(crate) type Card = (DeviceId, [u8; 16]);

/// What one GPU's load did in a stretch of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Steps {
    pub(crate) count: u64,
    pub(crate) nanoseconds: u64,
    /// What each one read.
    pub(crate) bytes: u64,
}

#[derive(Default)]
pub(super) struct Neighbours {
    resting: BTreeMap<[u8; 16], Decoder>,
    running: Vec<Running>,
}

struct Running {
    gpu: [u8; 16],
    /// The thread ends once this is dropped.
    leash: mpsc::Sender<()>,
    thread: JoinHandle<Result<(Decoder, Log)>>,
}

impl Neighbours {
    /// Returns once each of the GPUs has made a step. They may be another process's, which numbers
    /// them differently.
    pub(super) fn start(&mut self, gpus: &[Card]) -> Result<()> {
        for &(id, gpu) in gpus {
            ensure!(self.running.iter().all(|it| it.gpu != gpu), "{id} has a load already");
            let mut decoder = match self.resting.remove(&gpu) {
                Some(decoder) => decoder,
                None => Decoder::new(find(id, gpu)?)?,
            };
            let ((leash, held), (stepped, first_step)) = (mpsc::channel(), mpsc::channel::<()>());
            let thread = thread::Builder::new().name("decoder".into()).spawn(move || {
                let (mut log, mut stepped) = (Log::default(), Some(stepped));
                decoder.run(|| {
                    // Asked first, so that the last step ends after the stretch that is asked about.
                    let goes_on = held.try_recv() == Err(TryRecvError::Empty);
                    log.add(now(), goes_on);
                    stepped.take();
                    goes_on
                })?;
                Ok((decoder, log))
            })?;
            let _ = first_step.recv();
            self.running.push(Running { gpu, leash, thread });
        }
        Ok(())
    }

    /// For each GPU, the steps that overlap the time `from` one instant `to` another.
    pub(super) fn stop(&mut self, from: u64, to: u64) -> Result<Vec<Steps>> {
        let stop = |Running { gpu, leash, thread }| {
            drop(leash);
            let (decoder, log) = thread.join().map_err(|_| anyhow!("a thread panicked"))??;
            let steps = Steps { bytes: decoder.weights() as u64, ..log.between(from, to) };
            self.resting.insert(gpu, decoder);
            Ok(steps)
        };
        self.running.drain(..).map(stop).collect()
    }
}

fn find(id: DeviceId, uuid: [u8; 16]) -> Result<&'static DeviceInfo> {
    let found = id.vendor.probe().devices.iter().find(|device| device.uuid == uuid);
    found.with_context(|| format!("--beside_compute cannot find the peer's {id} in this process"))
}

/// When steps ended. The first and the last are always there.
#[derive(Default)]
struct Log {
    /// The steps before it, and its time.
    marks: Vec<(u64, u64)>,
    steps: u64,
    /// How often every second mark was dropped.
    thinned: u32,
}

impl Log {
    fn add(&mut self, time: u64, goes_on: bool) {
        if self.marks.len() == MAX_MARKS {
            self.thinned += 1;
            self.marks = self.marks.iter().copied().step_by(2).collect();
        }
        if self.steps.is_multiple_of(1 << self.thinned) || !goes_on {
            self.marks.push((self.steps, time));
        }
        self.steps += 1;
    }

    fn between(&self, from: u64, to: u64) -> Steps {
        let first = self.marks.partition_point(|mark| mark.1 <= from).saturating_sub(1);
        let later = &self.marks[first..];
        let last = later.iter().skip(1).find(|mark| mark.1 >= to).or(later.last());
        later.first().zip(last).map_or_else(Steps::default, |(first, last)| Steps {
            count: last.0 - first.0,
            nanoseconds: last.1 - first.1,
            bytes: 0,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_steps_that_overlap_a_stretch_count() {
        let mut log = Log::default();
        [10, 20, 30, 70, 110, 120, 130].into_iter().for_each(|time| log.add(time, time < 130));
        for (from, to, count, nanoseconds) in [(30, 110, 2, 80), (35, 36, 1, 40), (25, 115, 4, 100)]
        {
            assert_eq!(log.between(from, to), Steps { count, nanoseconds, bytes: 0 });
        }
    }

    #[test]
    fn a_long_log_stays_small_and_keeps_its_pace() {
        let (mut log, steps) = (Log::default(), 5 * MAX_MARKS as u64 + 3);
        (0..=steps).for_each(|step| log.add(7 * step, step < steps));
        assert!(log.marks.len() <= MAX_MARKS);
        assert_eq!(
            log.between(0, u64::MAX),
            Steps { count: steps, nanoseconds: 7 * steps, bytes: 0 }
        );
    }
}
