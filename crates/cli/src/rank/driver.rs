//! The threads that post requests.

use std::sync::RwLock;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use lanebench_engine::Buffer;

use super::numa::Numa;
use super::{Node, Phase};
use crate::measure::{
    Job, Length, Tally, Watch, Watchdog, Yardstick, drive, now, time_stages, traffic_since,
};
use crate::plan::Stream;
use crate::settings::Workload;
use crate::worker::{Lane, Poster};
use crate::workload::{Requests, Ring};

/// A sleeping thread may wake this late, so it yields through the last stretch before a start.
const WAKING: Duration = Duration::from_micros(200);

/// A stream that starts at this rank.
pub(super) struct Driver {
    pub(super) stream: Stream,
    pub(super) lane: Box<dyn Lane>,
    local: Buffer,
    /// For the job's fault, if it has one.
    posted: Vec<bool>,
    node: Node,
    armed: Option<Armed>,
}

/// A stream's part in the next phase.
struct Armed {
    length: Length,
    yardstick: Option<Yardstick>,
}

impl Driver {
    pub(super) fn new(stream: Stream, lane: Box<dyn Lane>, local: Buffer, node: Node) -> Self {
        Self { stream, lane, local, posted: Vec::new(), node, armed: None }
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
        let run = |poster: &mut dyn Poster| drive(poster, ring, job, id, length, watch);
        let mut tally = self.with_poster(job, |poster| {
            if job.stages { time_stages(poster, ring, job, run) } else { run(poster) }
        })?;
        tally.traffic = traffic_since(&before, self.lane.traffic());
        Ok(tally)
    }

    /// A stream sits out a yardstick that does not exist for its path.
    pub(super) fn arm(
        &mut self,
        job: &Job,
        phase: Phase,
        workload: &Workload,
        watchdog: &Watchdog,
    ) -> Result<()> {
        let yardstick = match (phase.yardstick, &job.requests) {
            (false, _) => None,
            (true, Requests::Walk(walk)) => {
                let _watch = watchdog.watch("preparing the plain copy", workload.timeout);
                Yardstick::new(&mut *self.lane, &self.local, &self.stream, workload, *walk)?
            }
            (true, Requests::Listed(_)) => bail!("only a row has a limit"),
        };
        let (total, threads) = (phase.length.requests, workload.num_threads as u64);
        let share = total / threads + u64::from((self.stream.thread as u64) < total % threads);
        let length = Length { requests: share.max(phase.each_at_least), ..phase.length };
        self.armed =
            (phase.yardstick == yardstick.is_some()).then_some(Armed { length, yardstick });
        Ok(())
    }
}

/// Runs each armed driver on a thread of its own. All start together, and not before `start`.
pub(super) fn run_phase<'a>(
    drivers: impl Iterator<Item = (&'a mut Driver, &'a Ring)>,
    job: &Job,
    start: u64,
    numa: &Numa,
    timeout: Duration,
    watchdog: &Watchdog,
) -> Result<Vec<Tally>> {
    // Unlike a barrier, this also opens if a thread could not be started.
    let gate = RwLock::new(());
    let run = |driver: &mut Driver, ring: &Ring, Armed { length, yardstick }| {
        numa.move_to(&[driver.node]);
        drop(gate.read());
        wait_until(start);
        let watch = watchdog.watch("a transfer", timeout);
        let tally = match yardstick {
            Some(mut yardstick) => yardstick.measure(driver.stream.id, length, &watch),
            None => driver.drive(job, ring, length, &watch),
        };
        tally.inspect_err(|failure| watchdog.report(failure))
    };
    thread::scope(|scope| {
        let closed = gate.write();
        let spawn = |(armed, driver, ring)| {
            thread::Builder::new()
                .name("stream".into())
                .spawn_scoped(scope, move || run(driver, ring, armed))
        };
        let ready = drivers.filter_map(|(driver, ring)| Some((driver.armed.take()?, driver, ring)));
        let threads: Vec<_> = ready.map(spawn).collect();
        drop(closed);
        threads
            .into_iter()
            .map(|thread| {
                let remedy =
                    "cannot start a thread; lower --num_threads, or raise ulimit -u and -v";
                thread.context(remedy)?.join().map_err(|_| anyhow!("a thread panicked"))?
            })
            .collect()
    })
}

fn wait_until(time: u64) {
    thread::sleep(Duration::from_nanos(time.saturating_sub(now())).saturating_sub(WAKING));
    while now() < time {
        thread::yield_now();
    }
}
