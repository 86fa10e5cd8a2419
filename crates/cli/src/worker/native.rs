//! Our own engine.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use lanebench_engine::{
    Agent, Buffer, Descriptor, LaneOptions, Location, Op, Peer, PlainCopy, Region, RemoteRegion,
    Ticket, Traffic, Transfer,
};

use super::cache::Cache;
use super::{Described, Lane, Poster, Worker, memory};
use crate::plan::{Piece, Slices, Stream};
use crate::result::{Link, Route};
use crate::settings::{Settings, Workload, agent_options};
use crate::storage::DataFile;
use crate::workload::Tensor;

pub(super) struct Native {
    /// By rank and region, so that all threads share one mapping.
    remotes: HashMap<(usize, usize), RemoteRegion>,
    peers: HashMap<usize, Peer>,
    regions: Vec<Arc<Region>>,
    agent: Arc<Agent>,
    workload: Workload,
    lanes: LaneOptions,
}

impl Native {
    pub(super) fn start(settings: &Settings, name: &str) -> Result<Self> {
        let workload = settings.workload();
        let mut options = agent_options();
        options.timeout = workload.timeout;
        options.listen = settings.address();
        settings.local().nics.apply(&mut options);
        settings.local().nixl.apply_native(&mut options);

        let mut lanes = LaneOptions::default();
        lanes.backend = workload.transport.native_backend();
        lanes.gpu_copy = workload.gpu_copy;
        lanes.gpu_engines.clone_from(&workload.gpu_engines);
        lanes.gpu_units = workload.application.gpu_units();
        lanes.staging = workload.staging;

        Ok(Self {
            remotes: HashMap::new(),
            peers: HashMap::new(),
            regions: Vec::new(),
            agent: Arc::new(Agent::with_options(name, &options)?),
            workload: workload.clone(),
            lanes,
        })
    }
}

impl Worker for Native {
    fn allocate(&mut self, location: Location, sizes: &[usize]) -> Result<Vec<Buffer>> {
        let buffers = memory::allocate(&self.workload, location, sizes)?;
        for buffer in &buffers {
            self.regions.push(Arc::new(self.agent.register(buffer)?));
        }
        Ok(buffers)
    }

    fn attach(&mut self, file: &DataFile) -> Result<()> {
        self.regions.push(Arc::new(self.agent.register(&file.buffer)?));
        Ok(())
    }

    fn metadata(&mut self) -> Result<Vec<u8>> {
        Ok(self.agent.metadata())
    }

    fn connect(&mut self, rank: usize, metadata: &[u8]) -> Result<()> {
        self.peers.insert(rank, self.agent.connect(metadata)?);
        Ok(())
    }

    fn lane(&mut self, stream: &Stream, slices: Slices) -> Result<Box<dyn Lane>> {
        let rank = stream.target.rank;
        let peer = self.peers.get(&rank).context("the target is not connected")?;
        let ids = peer.region_ids();
        let borrow = |piece: &Piece| match self.remotes.entry((rank, piece.region)) {
            Entry::Occupied(known) => anyhow::Ok(known.get().clone()),
            Entry::Vacant(new) => {
                let id = ids.get(piece.region).context("the target lacks a region")?;
                Ok(new.insert(peer.region(*id)?).clone())
            }
        };
        let remote = slices.remote.all().map(borrow).collect::<Result<_>>()?;
        let local = slices.local.all().map(|piece| self.regions[piece.region].clone()).collect();
        Ok(Box::new(NativeLane {
            slots: Vec::new(),
            lane: peer.lane_with(&self.lanes)?,
            cache: Cache::new(slices, local, remote),
            agent: self.agent.clone(),
            peer: peer.clone(),
            files: HashMap::new(),
        }))
    }

    fn receive(&mut self, deliver: &mut dyn FnMut(&[u8])) -> Result<()> {
        self.agent.receive(Duration::ZERO, |notification| deliver(notification.payload))?;
        Ok(())
    }

    fn disconnect(&mut self) {
        self.remotes.clear();
        self.peers.clear();
    }
}

struct NativeLane {
    slots: Vec<Slot>,
    lane: lanebench_engine::Lane,
    cache: Cache,
    /// By slot.
    files: HashMap<usize, (RemoteRegion, Region)>,
    peer: Peer,
    agent: Arc<Agent>,
}

struct Slot {
    transfer: Transfer,
    posted: Option<Ticket>,
}

impl NativeLane {
    #[inline]
    fn fill(&mut self, slot: usize, transfer: Transfer) {
        let fresh = Slot { transfer, posted: None };
        match self.slots.get_mut(slot) {
            Some(old) => *old = fresh,
            None => self.slots.push(fresh),
        }
    }
}

impl Poster for NativeLane {
    fn prepare(&mut self, slot: usize, op: Op, descriptors: &[Descriptor]) -> Result<()> {
        let transfer = match self.files.get(&slot) {
            Some((file, _)) => self.cache.prepare_to(
                std::slice::from_ref(file),
                &mut self.lane,
                op,
                descriptors,
            )?,
            None => self.cache.prepare(&mut self.lane, op, descriptors)?,
        };
        self.fill(slot, transfer);
        Ok(())
    }

    fn prepare_pages(
        &mut self,
        slot: usize,
        op: Op,
        descriptors: &[Descriptor],
        pages: [&[u32]; 2],
    ) -> Result<()> {
        let transfer = self.cache.prepare_pages(&mut self.lane, op, descriptors, pages)?;
        self.fill(slot, transfer);
        Ok(())
    }

    fn post(&mut self, slot: usize, notification: Option<&[u8]>) -> Result<bool> {
        let Slot { transfer, posted } = &mut self.slots[slot];
        let ticket = match notification {
            Some(payload) => self.lane.post_and_notify(transfer, payload)?,
            None => self.lane.post(transfer)?,
        };
        let complete = self.lane.poll(ticket)?;
        if !complete {
            *posted = Some(ticket);
        }
        Ok(complete)
    }

    fn poll(&mut self, slot: usize) -> Result<bool> {
        Ok(self.lane.poll(self.slots[slot].posted.context("the request was never posted")?)?)
    }

    fn waits_for(&self) -> Option<String> {
        self.lane.awaited_links()
    }

    fn rest(&mut self, at_most: Duration) -> Result<bool> {
        Ok(self.lane.rest(at_most)?)
    }

    fn reregister(&mut self) -> Result<()> {
        self.cache.reregister(&self.agent)
    }
}

impl Lane for NativeLane {
    fn clear(&mut self) {
        self.slots.clear();
    }

    fn describe_pages(&mut self, tensors: &[Tensor]) -> Result<()> {
        self.cache.describe(tensors)
    }

    fn describe(&self, slot: usize) -> Result<Described> {
        let transfer = &self.slots.get(slot).context("no request was prepared")?.transfer;
        let lanebench_engine::Route { backend, name, staged, reason, .. } = transfer.route();
        Ok(Described {
            backend: backend.to_string(),
            route: Route { name, staged, reason },
            merged_descriptors: transfer.merged_descriptors(),
        })
    }

    fn traffic(&self) -> Vec<Link> {
        let link = |Traffic { local, remote, bytes, busy, .. }| Link {
            initiator: local,
            target: remote,
            bytes,
            busy_seconds: busy.as_secs_f64(),
        };
        self.lane.traffic().into_iter().map(link).collect()
    }

    fn open_file(&mut self, slot: usize, file: DataFile) -> Result<()> {
        let region = self.agent.register(&file.buffer)?;
        self.files.insert(slot, (self.peer.region(region.id())?, region));
        Ok(())
    }

    fn close_file(&mut self, slot: usize) -> Result<()> {
        let _file = self.files.remove(&slot);
        // An empty request takes the place of the one that keeps the file open.
        self.prepare(slot, Op::Read, &[])
    }

    fn plain_copy(&mut self, piece: usize) -> Result<Option<PlainCopy>> {
        Ok(self.lane.plain_copy(&self.cache.local[piece], &self.cache.remote[piece])?)
    }
}
