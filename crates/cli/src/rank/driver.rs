//! The threads that post requests.

use std::sync::{Arc, RwLock, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use lanebench_engine::Buffer;

use super::numa::Numa;
use super::{Node, Phase};
use crate::measure::{
    Course, Job, Length, Tally, Ticks, Tour, Watch, Watchdog, Window, Yardstick, drive,
    time_stages, traffic_since, wait_until,
};
use crate::plan::{Slices, Stream};
use crate::settings::Workload;
use crate::storage::Shelf;
use crate::worker::{Lane, Poster};
use crate::workload::{Requests, Ring, Schedule};

/// A stream that starts at this rank.
pub(super) struct Driver {
    pub(super) stream: Stream,
    pub(super) lane: Box<dyn Lane>,
    slices: Slices,
    /// The region of each piece.
    local: Vec<Buffer>,
    /// For the job's fault, if it has one.
    posted: Vec<bool>,
    /// If the job is on a tier.
    pub(super) tour: Option<Tour>,
    node: Node,
    /// As the earlier phases of the job have left it.
    window: Window,
    armed: Option<Armed>,
}

/// A stream's part in the next phase.
struct Armed {
    length: Length,
    yardstick: Option<Yardstick>,
    schedule: Option<Schedule>,
    tick: Option<Duration>,
}

impl Driver {
    pub(super) fn new(
        (stream, slices): (Stream, Slices),
        lane: Box<dyn Lane>,
        regions: &[Buffer],
        node: Node,
    ) -> Self {
        Self {
            stream,
            lane,
            local: slices.local.pieces.iter().map(|piece| regions[piece.region].clone()).collect(),
            slices,
            posted: Vec::new(),
            tour: None,
            node,
            window: Window::default(),
            armed: None,
        }
    }

    fn with_poster<T>(
        &mut self,
        job: &Job,
        ring: &Ring,
        work: impl FnOnce(&mut dyn Poster) -> T,
    ) -> T {
        match (job.fault, &mut self.tour) {
            (Some(fault), _) => work(&mut fault.wrap(&mut *self.lane, &mut self.posted)),
            (None, Some(tour)) => work(&mut tour.through(&mut *self.lane, ring)),
            (None, None) => work(&mut *self.lane),
        }
    }

    pub(super) fn load(
        &mut self,
        job: &Job,
        ring: &Ring,
        shelf: Option<&Arc<Shelf>>,
        watch: &Watch,
    ) -> Result<()> {
        self.lane.clear();
        self.lane.describe_pages(ring.tensors())?;
        self.tour = None;
        self.window = Window::of(job, ring);
        self.with_poster(job, ring, |poster| {
            (0..ring.len()).try_for_each(|slot| {
                watch.pulse();
                job.prepare(poster, ring, slot)
            })
        })?;
        if let (Requests::Tier(tier), Some(shelf)) = (&job.requests, shelf) {
            self.tour = Some(Tour::new(
                tier,
                self.stream,
                ring,
                shelf.clone(),
                (self.slices.clone(), self.local.clone()),
            ));
        }
        Ok(())
    }

    fn drive(
        &mut self,
        job: &Job,
        ring: &Ring,
        armed: Armed,
        report: &dyn Fn(Tally),
        watch: &Watch,
    ) -> Result<Tally> {
        let (stream, Armed { length, yardstick, schedule, tick }) = (self.stream.id, armed);
        if let Some(mut yardstick) = yardstick {
            return yardstick.measure(stream, length, watch);
        }
        let ticks = tick.map(|every| Ticks { every, report });
        let mut course = Course { stream, length, window: self.window, schedule, ticks };
        let before = self.lane.traffic();
        let mut run = |poster: &mut dyn Poster| drive(poster, ring, job, &mut course, watch);
        let mut tally = self.with_poster(job, ring, |poster| {
            if job.stages { time_stages(poster, ring, job, run) } else { run(poster) }
        })?;
        self.window = course.window;
        tally.traffic = traffic_since(&before, &self.lane.traffic());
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
                let ends = (&self.stream, &self.slices);
                Yardstick::new(&mut *self.lane, &self.local, ends, workload, walk)?
            }
            (true, _) => bail!("only a row in memory has a limit"),
        };
        let (total, threads) = (phase.length.requests, workload.num_threads as u64);
        let share = total / threads + u64::from((self.stream.thread as u64) < total % threads);
        let length = Length { requests: share.max(phase.each_at_least), ..phase.length };
        let schedule = phase.pace.map(|pace| pace.schedule(&self.stream, workload.num_threads));
        let armed = Armed { length, yardstick, schedule, tick: phase.tick };
        self.armed = (phase.yardstick == armed.yardstick.is_some()).then_some(armed);
        Ok(())
    }
}

/// Runs each armed driver on a thread of its own. All start together, and not before `start`.
/// Their ticks go to `report` on the calling thread, so that none of them waits for it. That thread
/// also calls `listen` for as long as it returns true.
pub(super) fn run_phase<'a>(
    drivers: impl Iterator<Item = (&'a mut Driver, &'a Ring)>,
    job: &Job,
    start: u64,
    numa: &Numa,
    (watchdog, timeout): (&Watchdog, Duration),
    report: &dyn Fn(Tally),
    listen: &mut dyn FnMut() -> bool,
) -> Result<Vec<Tally>> {
    // Unlike a barrier, this also opens if a thread could not be started.
    let gate = RwLock::new(());
    let run = |driver: &mut Driver, ring: &Ring, armed, ticks: mpsc::Sender<Tally>| {
        numa.move_to(&[driver.node]);
        drop(gate.read());
        wait_until(start, start);
        let watch = watchdog.watch("a transfer", timeout);
        let tally = driver.drive(job, ring, armed, &|part| _ = ticks.send(part), &watch);
        tally.inspect_err(|failure| watchdog.report(failure))
    };
    thread::scope(|scope| {
        let closed = gate.write();
        let (sender, parts) = mpsc::channel();
        let spawn = |(armed, driver, ring)| {
            let ticks = sender.clone();
            thread::Builder::new()
                .name("stream".into())
                .spawn_scoped(scope, move || run(driver, ring, armed, ticks))
        };
        let ready = drivers.filter_map(|(driver, ring)| Some((driver.armed.take()?, driver, ring)));
        let threads: Vec<_> = ready.map(spawn).collect();
        drop((closed, sender));
        while threads.iter().flatten().any(|thread| !thread.is_finished()) && listen() {
            parts.try_iter().for_each(report);
        }
        parts.into_iter().for_each(report);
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
