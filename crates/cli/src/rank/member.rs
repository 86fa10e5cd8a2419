//! A rank's part in a run: its worker, its buffers and its ends of the streams.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use lanebench_engine::{Buffer, DeviceInfo, Location, Topology, host_cache_bytes};

use super::driver::{Driver, run_phase};
use super::{Phase, Started};
use crate::measure::{
    Counter, Job, Pattern, Tally, Watch, Watchdog, first_wrong_byte, poison, verify,
};
use crate::plan::{RankPlan, Ring, Stream};
use crate::settings::{Settings, format_size_roughly};
use crate::worker::{self, Described, Worker};

// Fields drop in order: lanes before their worker.
pub(super) struct Member {
    drivers: Vec<Driver>,
    buffers: Vec<Buffer>,
    worker: Box<dyn Worker>,
    settings: Settings,
    rank: RankPlan,
    streams: Vec<Stream>,
    loaded: Option<Loaded>,
    /// Present from the start of a phase with notifications until it is settled.
    counter: Option<Counter>,
}

struct Loaded {
    job: Job,
    /// By stream id.
    rings: BTreeMap<usize, (Stream, Ring)>,
    /// What the sources were last painted from.
    seed: u64,
}

const NO_JOB: &str = "no job is loaded";

impl Member {
    pub(super) fn start(
        settings: Settings,
        rank: RankPlan,
        streams: Vec<Stream>,
        watch: &Watch,
    ) -> Result<(Self, Started)> {
        let devices = find_devices(&settings, &rank)?;
        let mut worker = worker::start(&settings, &rank.name())?;
        let mut buffers = Vec::new();
        for (index, buffer) in rank.buffers.iter().enumerate() {
            let location =
                devices.get(index).map_or(Location::Host, |device| Location::Device(device.id));
            buffers.push(worker.allocate(location, buffer.size)?);
            watch.pulse();
        }
        let device_cache = devices.iter().filter_map(|device| device.cache_bytes).max();
        let link = |device| Topology::system().placement(device).max_link.map(|link| link.gb_s());
        let started = Started {
            metadata: worker.metadata()?,
            cache_bytes: if devices.is_empty() { host_cache_bytes() } else { device_cache },
            links_gb_s: devices.iter().map(link).collect(),
            devices,
        };
        let drivers = Vec::new();
        Ok((
            Self { drivers, buffers, worker, settings, rank, streams, loaded: None, counter: None },
            started,
        ))
    }

    pub(super) fn connect(&mut self, peers: &[(usize, Vec<u8>)], watch: &Watch) -> Result<()> {
        for (rank, metadata) in peers {
            self.worker.connect(*rank, metadata)?;
        }
        for stream in self.streams.iter().filter(|stream| stream.initiator.rank == self.rank.index)
        {
            let local = self.buffers[stream.initiator.buffer].clone();
            self.drivers.push(Driver::new(*stream, self.worker.lane(stream)?, local));
            watch.pulse();
        }
        Ok(())
    }

    pub(super) fn load(&mut self, job: Job, watch: &Watch) -> Result<Option<Described>> {
        self.loaded = None;
        let ring = |stream: &Stream| (stream.id, (*stream, Ring::new(&job.requests, stream)));
        let rings: BTreeMap<_, _> = self.streams.iter().map(ring).collect();
        for driver in &mut self.drivers {
            driver.load(&job, &rings[&driver.stream.id].1, watch)?;
        }
        self.loaded = Some(Loaded { job, rings, seed: 0 });
        self.drivers.first().map(|driver| driver.lane.describe(0)).transpose()
    }

    pub(super) fn paint(&mut self, seed: u64, watch: &Watch) -> Result<()> {
        let loaded = self.loaded.as_mut().context(NO_JOB)?;
        loaded.seed = seed;
        for stream in &self.streams {
            let (source, destination) =
                loaded.job.op.source_and_destination(stream.initiator, stream.target);
            if source.rank == self.rank.index {
                Pattern::new(seed, stream).paint(
                    &self.buffers[source.buffer],
                    stream.guarded(source),
                    watch,
                )?;
            }
            if destination.rank == self.rank.index {
                poison(&self.buffers[destination.buffer], stream.guarded(destination), watch)?;
            }
        }
        Ok(())
    }

    pub(super) fn drive(&mut self, phase: Phase, watchdog: &Watchdog) -> Result<Vec<Tally>> {
        let Loaded { job, rings, .. } = self.loaded.as_ref().context(NO_JOB)?;
        if job.notify && !phase.yardstick {
            let ending_here =
                self.streams.iter().filter(|stream| stream.target.rank == self.rank.index);
            self.counter = ending_here.map(|stream| stream.id + 1).max().map(Counter::new);
        }
        let drivers = self.drivers.iter_mut().map(|driver| {
            let (_, ring) = &rings[&driver.stream.id];
            (driver, ring)
        });
        run_phase(drivers, job, phase, self.settings.workload(), watchdog)
    }

    pub(super) fn is_listening(&self) -> bool {
        self.counter.is_some()
    }

    /// Counts the notifications that have arrived. After a failure the rank listens no more.
    pub(super) fn listen(&mut self, watch: &Watch) -> Result<()> {
        let (Some(counter), Some(loaded)) = (&mut self.counter, &self.loaded) else {
            return Ok(());
        };
        let mut idle = true;
        let received = self.worker.receive(&mut |payload| {
            idle = false;
            if let Some((id, sequence)) = counter.count(payload)
                && loaded.job.inspect_on_notify
                && let Some(wrong) = loaded.inspect(&self.buffers, id, sequence, watch)
            {
                counter.blame(format!("notification {sequence} came before its data: {wrong}"));
            }
        });
        watch.pulse();
        if idle {
            std::thread::yield_now();
        }
        received.inspect_err(|_| self.counter = None)
    }

    pub(super) fn settle(
        &mut self,
        sent: &[(usize, u64)],
        watch: &Watch,
    ) -> Result<Option<String>> {
        let began = Instant::now();
        while let Some(counter) = &self.counter {
            let overdue = began.elapsed() > self.settings.workload().timeout;
            if let Some(verdict) =
                counter.verdict(sent).or_else(|| overdue.then(|| counter.miscount(sent)))
            {
                self.counter = None;
                return Ok(verdict);
            }
            self.listen(watch)?;
        }
        Ok(None)
    }

    pub(super) fn verify(&self, sent: &[(usize, u64)], watch: &Watch) -> Result<Option<String>> {
        let Loaded { job, rings, seed } = self.loaded.as_ref().context(NO_JOB)?;
        for (id, posts) in sent {
            let (stream, ring) = rings.get(id).context("the stream is not this rank's")?;
            let (_, end) = job.op.source_and_destination(stream.initiator, stream.target);
            let (buffer, range) = (&self.buffers[end.buffer], stream.guarded(end));
            let (moved, pattern) = (ring.reached_by(*posts), Pattern::new(*seed, stream));
            if let Some(wrong) = verify(buffer, range, job.op, moved, pattern, watch)? {
                return Ok(Some(format!("in its buffer on {}, {wrong}", buffer.location())));
            }
        }
        Ok(None)
    }

    pub(super) fn disconnect(&mut self) {
        self.drivers.clear();
        self.worker.disconnect();
    }
}

impl Loaded {
    /// Looks at the blocks of a write whose notification has just come.
    fn inspect(
        &self,
        buffers: &[Buffer],
        id: usize,
        sequence: u64,
        watch: &Watch,
    ) -> Option<String> {
        let (stream, ring) = self.rings.get(&id)?;
        let moved = ring.request((sequence % ring.len() as u64) as usize);
        let (buffer, pattern) = (&buffers[stream.target.buffer], Pattern::new(self.seed, stream));
        first_wrong_byte(buffer, self.job.op, moved, pattern, watch)
            .unwrap_or_else(|failure| Some(failure.to_string()))
    }
}

/// The device of each buffer, or none if the rank's memory is DRAM.
fn find_devices(settings: &Settings, rank: &RankPlan) -> Result<Vec<DeviceInfo>> {
    let devices = rank.gpus(settings).zip(&rank.buffers).map(|(gpu, buffer)| {
        let device = gpu.resolve(settings.local().vram_provider)?.info()?;
        let (size, capacity) = (buffer.size as u64, device.memory_bytes.unwrap_or(u64::MAX));
        ensure!(
            size <= capacity,
            "the buffer needs {}, but {} has {}; lower --total_buffer_size or the sizes",
            format_size_roughly(size),
            device.id,
            format_size_roughly(capacity)
        );
        Ok(device.clone())
    });
    devices.collect()
}
