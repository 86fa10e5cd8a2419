//! A rank's part in a run: its worker, its buffers and its ends of the streams.

use anyhow::{Context, Result};
use lanebench_engine::{Buffer, DeviceInfo, Op, Topology, host_cache_bytes};

use super::devices::{find_devices, locations};
use super::driver::{Driver, run_phase};
use super::loaded::Loaded;
use super::numa::Numa;
use super::stores::Stores;
use super::{Greeted, Host, Network, Node, Phase, Started};
use crate::measure::{Counter, Job, Patience, Tally, Watch, Watchdog, poison};
use crate::plan::{RankPlan, Regions, Slices, Stream};
use crate::result::FileIo;
use crate::settings::Settings;
use crate::worker::{self, Described, Worker};

// Fields drop in order: lanes before their worker.
pub(super) struct Member {
    drivers: Vec<Driver>,
    /// The regions of each buffer in turn, and then the stores.
    buffers: Vec<Buffer>,
    worker: Box<dyn Worker>,
    stores: Stores,
    /// One for each buffer, or none.
    devices: Vec<DeviceInfo>,
    numa: Numa,
    /// One for each buffer.
    nodes: Vec<Node>,
    settings: Settings,
    rank: RankPlan,
    streams: Vec<Stream>,
    regions: Regions,
    loaded: Option<Loaded>,
    /// Present from the start of a phase with notifications until it is settled.
    counter: Option<Counter>,
    /// Whether the worker must be polled even when no notification is expected.
    is_polled: bool,
}

const NO_JOB: &str = "no job is loaded";

impl Member {
    pub(super) fn start(settings: Settings, rank: RankPlan, streams: Vec<Stream>) -> Result<Self> {
        worker::prepare(&settings);
        let devices = find_devices(&settings, &rank)?;
        let numa = Numa::of_process();
        let of_nics = numa.node_of_nics(&settings.local().nics.names());
        let mut nodes: Vec<_> =
            devices.iter().map(|gpu| Topology::system().placement(gpu).numa_node).collect();
        nodes.resize(rank.buffers.len(), of_nics);
        // The worker's own threads inherit this.
        numa.move_to(&nodes);
        Ok(Self {
            drivers: Vec::new(),
            buffers: Vec::new(),
            worker: worker::start(&settings, &rank, &locations(&rank, &devices))?,
            stores: Stores::default(),
            regions: Regions::new(settings.workload(), streams.first().map_or(0, |it| it.span)),
            devices,
            numa,
            nodes,
            settings,
            rank,
            streams,
            loaded: None,
            counter: None,
            is_polled: false,
        })
    }

    pub(super) fn greet(&mut self, host: Host) -> Result<Greeted> {
        let greeting = if self.rank.index == 0 { self.worker.greeting()? } else { Vec::new() };
        Ok(Greeted { greeting, host, nodes: self.nodes.clone() })
    }

    pub(super) fn allocate(
        &mut self,
        greeting: &[u8],
        ranks: usize,
        nodes: Vec<Node>,
        watch: &Watch,
    ) -> Result<Started> {
        self.worker.join(greeting, ranks)?;
        let places = locations(&self.rank, &self.devices).into_iter().zip(&nodes);
        for ((location, &node), buffer) in places.zip(&self.rank.buffers) {
            self.numa.move_to(&[node]);
            let regions = self.worker.allocate(location, &self.regions.sizes(buffer.size))?;
            // Nothing paints a spare region, and memory that was never written may copy faster.
            for spare in regions.iter().skip(self.settings.workload().regions()) {
                poison(spare, 0..spare.size(), watch)?;
            }
            self.buffers.extend(regions);
            watch.pulse();
        }
        self.numa.move_to(&nodes);
        self.nodes = nodes;
        let span = self.streams.first().map_or(0, |stream| stream.span);
        self.stores = Stores::new(&self.settings, span, watch)?;
        for (index, &size) in self.rank.stores.iter().enumerate() {
            self.buffers.push(self.stores.open(&self.settings, &mut *self.worker, index, size)?);
        }
        let is_target = self.streams.iter().any(|stream| stream.target.rank == self.rank.index);
        self.is_polled = is_target && !self.is_on_storage() && self.worker.needs_polling();

        let device_cache = self.devices.iter().filter_map(|device| device.cache_bytes).max();
        let link = |device| Topology::system().placement(device).max_link.map(|link| link.gb_s());
        Ok(Started {
            metadata: self.worker.metadata()?,
            cache_bytes: if self.devices.is_empty() {
                host_cache_bytes(self.streams.len())
            } else {
                device_cache
            },
            links_gb_s: self.devices.iter().map(link).collect(),
            network: Network::of_rank(&self.settings),
            devices: self.devices.clone(),
            objects: self.worker.objects(),
        })
    }

    pub(super) fn connect(&mut self, peers: &[(usize, Vec<u8>)], watch: &Watch) -> Result<()> {
        for (rank, metadata) in peers {
            self.worker.connect(*rank, metadata)?;
        }
        for stream in self.streams.iter().filter(|stream| stream.initiator.rank == self.rank.index)
        {
            let slices = self.slices(stream);
            let lane = self.worker.lane(stream, slices.clone())?;
            let node = self.nodes[stream.initiator.buffer];
            self.drivers.push(Driver::new((*stream, slices), lane, &self.buffers, node));
            watch.pulse();
        }
        Ok(())
    }

    fn slices(&self, stream: &Stream) -> Slices {
        self.regions.slices(stream, self.rank.buffers.len())
    }

    pub(super) fn load(&mut self, job: Job, watch: &Watch) -> Result<Vec<(usize, Described)>> {
        let seed = self.loaded.take().map_or(0, |earlier| earlier.seed);
        let involved = Vec::from_iter(self.streams.iter().filter_map(|it| job.requests.narrow(it)));
        let streams = involved.iter().map(|stream| (*stream, self.slices(stream)));
        let loaded = Loaded::new(job, self.rank.index, seed, streams);
        let mut described = Vec::new();
        for driver in self.drivers.iter_mut().filter(|it| loaded.involves(&it.stream)) {
            driver.load(
                &loaded.job,
                loaded.ring(&driver.stream),
                self.stores.shelf.as_ref(),
                watch,
            )?;
            described.push((driver.stream.id, driver.lane.describe(0)?));
        }
        self.loaded = Some(loaded);
        Ok(described)
    }

    pub(super) fn paint(&mut self, seed: u64, watch: &Watch) -> Result<()> {
        let loaded = self.loaded.as_mut().context(NO_JOB)?;
        if self.settings.reads_user_data() {
            return Ok(());
        }
        if self.stores.shelf.is_some() {
            let is_checked = self.settings.workload().check_consistency;
            let mut tours = self.drivers.iter_mut().flat_map(|driver| &mut driver.tour);
            tours.try_for_each(|tour| tour.paint(seed, is_checked, watch))?;
            return self.stores.settle(&self.settings);
        }
        loaded.paint(&self.buffers, seed, watch)?;
        self.exchange_with_mirrors(Op::Write, watch)?;
        self.stores.settle(&self.settings)
    }

    fn exchange_with_mirrors(&mut self, op: Op, watch: &Watch) -> Result<()> {
        let mut lanes = self.drivers.iter_mut().map(|driver| &mut driver.lane);
        lanes.try_for_each(|lane| lane.exchange_with_mirror(op, &|| watch.pulse()))
    }

    pub(super) fn file_io(&self, bytes_read: u64) -> FileIo {
        self.stores.describe(&self.settings, bytes_read)
    }

    pub(super) fn arm(&mut self, phase: Phase, watchdog: &Watchdog) -> Result<()> {
        let loaded @ Loaded { job, .. } = self.loaded.as_ref().context(NO_JOB)?;
        if job.notify && !phase.yardstick {
            let ending_here =
                self.streams.iter().filter(|stream| stream.target.rank == self.rank.index);
            self.counter = ending_here.map(|stream| stream.id + 1).max().map(Counter::new);
        }
        let workload = self.settings.workload();
        let mut involved = self.drivers.iter_mut().filter(|it| loaded.involves(&it.stream));
        involved.try_for_each(|driver| driver.arm(job, phase, workload, watchdog))
    }

    pub(super) fn drive(
        &mut self,
        start: u64,
        watchdog: &Watchdog,
        report: &dyn Fn(Tally),
    ) -> Result<Vec<Tally>> {
        let is_listening = self.is_listening();
        let loaded = self.loaded.as_ref().context(NO_JOB)?;
        let drivers =
            self.drivers.iter_mut().filter(|it| loaded.involves(&it.stream)).map(|driver| {
                let ring = loaded.ring(&driver.stream);
                (driver, ring)
            });
        let (job, timeout) = (&loaded.job, self.settings.workload().timeout);
        // Its peers may post to it meanwhile.
        let (worker, counter, buffers) = (&mut self.worker, &mut self.counter, &self.buffers);
        let mut listen = || {
            is_listening && {
                let watch = watchdog.watch("receiving notifications", timeout);
                let received =
                    receive(&mut **worker, counter.as_mut().zip(Some(loaded)), buffers, &watch);
                received.inspect_err(|failure| watchdog.report(failure)).is_ok()
            }
        };
        let watched = (watchdog, timeout);
        self.stores
            .count(|| run_phase(drivers, job, start, &self.numa, watched, report, &mut listen))
    }

    pub(super) fn is_listening(&self) -> bool {
        self.is_polled || self.counter.is_some()
    }

    /// Counts the notifications that have arrived. After a failure the rank listens no more.
    pub(super) fn listen(&mut self, watch: &Watch) -> Result<()> {
        let expected = self.counter.as_mut().zip(self.loaded.as_ref());
        let received = receive(&mut *self.worker, expected, &self.buffers, watch);
        received.inspect_err(|_| (self.counter, self.is_polled) = (None, false))
    }

    pub(super) fn settle(
        &mut self,
        sent: &[(usize, u64)],
        watch: &Watch,
    ) -> Result<Option<String>> {
        let mut patience = Patience::new(self.settings.workload().timeout);
        while self.counter.as_ref().is_some_and(|counter| !counter.is_complete(sent))
            && !patience.is_over()
        {
            self.listen(watch)?;
        }
        Ok(self.counter.take().and_then(|counter| counter.verdict(sent)))
    }

    pub(super) fn verify(
        &mut self,
        sent: &[(usize, u64)],
        watch: &Watch,
    ) -> Result<Option<String>> {
        if self.settings.workload().op_type == Op::Write {
            self.exchange_with_mirrors(Op::Read, watch)?;
        }
        let loaded = self.loaded.as_ref().context(NO_JOB)?;
        if self.stores.shelf.is_none() {
            return loaded.verify(&self.buffers, sent, watch);
        }
        let verdict = |driver: &mut Driver| {
            driver.tour.as_mut()?.verify(loaded.ring(&driver.stream), watch).transpose()
        };
        self.drivers.iter_mut().find_map(verdict).transpose()
    }

    pub(super) fn is_on_storage(&self) -> bool {
        !self.rank.stores.is_empty()
    }

    pub(super) fn disconnect(&mut self) {
        self.drivers.clear();
        self.worker.disconnect();
    }
}

fn receive(
    worker: &mut dyn Worker,
    mut expected: Option<(&mut Counter, &Loaded)>,
    buffers: &[Buffer],
    watch: &Watch,
) -> Result<()> {
    let mut idle = true;
    let received = worker.receive(&mut |payload| {
        idle = false;
        if let Some((counter, loaded)) = &mut expected
            && let Some((id, sequence)) = counter.count(payload)
            && loaded.job.inspect_on_notify
            && let Some(wrong) = loaded.inspect(buffers, id, sequence, watch)
        {
            counter.blame(format!("notification {sequence} came before its data: {wrong}"));
        }
    });
    watch.pulse();
    if idle {
        std::thread::yield_now();
    }
    received
}
