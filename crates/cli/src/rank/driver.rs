//! The threads that post requests.

use std::sync::RwLock;
use std::thread;

use anyhow::{Result, anyhow, bail};
use lanebench_engine::Buffer;

use super::Phase;
use crate::measure::{Job, Length, Tally, Watch, Watchdog, Yardstick, drive, traffic_since};
use crate::plan::{Requests, Ring, Stream};
use crate::settings::Workload;
use crate::worker::{Lane, Poster};

/// A stream that starts at this rank.
pub(super) struct Driver {
    pub(super) stream: Stream,
    pub(super) lane: Box<dyn Lane>,
    local: Buffer,
    /// For the job's fault, if it has one.
    posted: Vec<bool>,
}

impl Driver {
    pub(super) fn new(stream: Stream, lane: Box<dyn Lane>, local: Buffer) -> Self {
        Self { stream, lane, local, posted: Vec::new() }
    }

    fn with_poster<T>(&mut self, job: &Job, work: impl FnOnce(&mut dyn Poster) -> T) -> T {
        match job.fault {
            Some(fault) => work(&mut fault.wrap(&mut *self.lane, &mut self.posted)),
            None => work(&mut *self.lane),
        }
    }

    pub(super) fn load(&mut self, job: &Job, ring: &Ring, watch: &Watch) -> Result<()> {
        self.lane.clear();
        self.with_poster(job, |poster| {
            (0..ring.len()).try_for_each(|slot| {
                watch.pulse();
                poster.prepare(slot, job.op, ring.request(slot))
            })
        })
    }

    fn drive(&mut self, job: &Job, ring: &Ring, length: Length, watch: &Watch) -> Result<Tally> {
        let (id, before) = (self.stream.id, self.lane.traffic());
        let mut tally =
            self.with_poster(job, |poster| drive(poster, ring, job, id, length, watch))?;
        tally.traffic = traffic_since(&before, self.lane.traffic());
        Ok(tally)
    }

    fn length(&self, phase: Phase, threads: usize) -> Length {
        let (total, threads) = (phase.length.requests, threads as u64);
        let share = total / threads + u64::from((self.stream.thread as u64) < total % threads);
        Length { requests: share.max(phase.each_at_least), ..phase.length }
    }
}

/// Runs one phase on a thread for each driver, all starting together. Returns nothing for a
/// yardstick that does not exist.
pub(super) fn run_phase<'a>(
    drivers: impl Iterator<Item = (&'a mut Driver, &'a Ring)>,
    job: &Job,
    phase: Phase,
    workload: &Workload,
    watchdog: &Watchdog,
) -> Result<Vec<Tally>> {
    let mut ready = Vec::new();
    for (driver, ring) in drivers {
        let yardstick = match (phase.yardstick, &job.requests) {
            (false, _) => None,
            (true, Requests::Walk(walk)) => {
                let _watch = watchdog.watch("preparing the plain copy", workload.timeout);
                let Driver { lane, local, stream, .. } = driver;
                match Yardstick::new(&mut **lane, local, stream, workload, *walk)? {
                    None => return Ok(Vec::new()),
                    some => some,
                }
            }
            (true, Requests::Listed(_)) => bail!("only a row has a limit"),
        };
        ready.push((driver, ring, yardstick));
    }

    // Unlike a barrier, this also opens if a thread could not be started.
    let gate = RwLock::new(());
    let run = |driver: &mut Driver, ring: &Ring, yardstick: Option<Yardstick>| {
        drop(gate.read());
        let (id, length) = (driver.stream.id, driver.length(phase, workload.num_threads));
        let watch = watchdog.watch("a transfer", workload.timeout);
        match yardstick {
            Some(mut yardstick) => yardstick.measure(id, length, &watch),
            None => driver.drive(job, ring, length, &watch),
        }
    };
    thread::scope(|scope| {
        let closed = gate.write();
        let spawn = |(driver, ring, yardstick)| {
            thread::Builder::new()
                .name("stream".into())
                .spawn_scoped(scope, move || run(driver, ring, yardstick))
        };
        let threads: Vec<_> = ready.into_iter().map(spawn).collect();
        drop(closed);
        threads
            .into_iter()
            .map(|thread| thread?.join().map_err(|_| anyhow!("a thread panicked"))?)
            .collect()
    })
}
