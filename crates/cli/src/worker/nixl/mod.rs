//! NIXL, through its C library. It gets descriptors as they are, and nothing is staged for it.

mod advice;
mod agent;
mod cloud;
mod lane;
mod library;
mod notifications;
mod request;
mod storage;
mod sys;

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::Arc;

use anyhow::{Context, Result};
use lanebench_engine::{Buffer, DeviceId, Location, Vendor};
use serde::{Deserialize, Serialize};

use self::advice::Pool;
use self::agent::{Agent, Registration, Segment};
pub(super) use self::cloud::cloud_variables;
use self::lane::{Manner, NixlLane};
use self::library::Nixl;
use self::notifications::Inbox;
use self::request::Ends;
use self::storage::Store;
use super::{Lane, Worker, confine, cuda, memory};
use crate::plan::{Piece, Plan, RankPlan, Slices, Stream};
use crate::result::Route;
use crate::settings::{Settings, Workload};
use crate::storage::{DataFile, ObjectNames};

pub(super) struct NixlWorker {
    /// Each agent's name and segments, by rank.
    peers: HashMap<usize, (CString, Vec<Segment>)>,
    inbox: Inbox,
    /// By region.
    registrations: Vec<Arc<Registration>>,
    stores: Vec<Store>,
    agent: Arc<Agent>,
    name: CString,
    manner: Manner,
    settings: Settings,
}

#[derive(Serialize, Deserialize)]
struct Metadata {
    agent: Vec<u8>,
    segments: Vec<Segment>,
}

impl NixlWorker {
    pub(super) fn start(settings: &Settings, rank: &RankPlan, at: &[Location]) -> Result<Self> {
        let (workload, local) = (settings.workload(), settings.local());
        let plugin = workload.transport.plugin().context("the worker is not NIXL")?;
        let nixl = Nixl::open(local.nixl.nixl_library.as_deref())?;
        // UCX offers its CUDA transports only if a GPU is selected when it starts.
        if let Some(&first) = at.first()
            && let Some(context) = cuda::Context::of(first)?
        {
            context.select()?;
        }
        // libfabric before 2.5 turns Neuron memory off unless the runtime has started, as it does
        // at the first allocation.
        if let Some(&core @ Location::Device(DeviceId { vendor: Vendor::Neuron, .. })) = at.first()
        {
            Buffer::allocate(core, 1)?;
        }

        let streams = Plan::new(workload, None).streams;
        let threads = streams.iter().filter(|stream| stream.initiator.rank == rank.index).count();
        let name = agent_name(rank.index);
        // The main thread serves the peers while the others post.
        let serves = streams.iter().any(|it| it.target.rank == rank.index && !it.target.in_storage);
        let is_shared = threads + usize::from(serves) > 1;
        let agent = Agent::new(nixl, &name, workload.transport.enable_pt, is_shared)?;
        let parameters = settings.plugin_parameters(threads)?;
        agent.add_backend(plugin, &parameters, workload.medium().is_some())?;
        let pool = Pool::of(&parameters, threads * workload.pipeline_depth);
        Ok(Self {
            peers: HashMap::new(),
            inbox: Inbox::new(nixl)?,
            registrations: Vec::new(),
            stores: Vec::new(),
            agent: Arc::new(agent),
            name: CString::new(name)?,
            manner: manner(plugin, workload, pool),
            settings: settings.clone(),
        })
    }
}

fn agent_name(rank: usize) -> String {
    format!("lanebench-{rank}")
}

fn manner(plugin: &str, workload: &Workload, pool: Option<Pool>) -> Manner {
    let mut reason = String::from("the plugin chooses its own way");
    if let ("UCX", Ok(nics)) = (plugin, std::env::var(confine::UCX_NICS)) {
        reason += &format!(", with UCX_NET_DEVICES={nics}");
    }
    if plugin == "UCX" && workload.alloc_options().vmm {
        reason += "; without an IMEX channel, UCX before 1.22 does not map VMM memory between GPUs";
    }
    if workload.prepared_xfer {
        reason += "; NIXL merges adjacent blocks of prepared lists";
    }
    let route = Route { name: format!("nixl-{}", plugin.to_lowercase()), staged: false, reason };
    Manner { plugin: plugin.into(), route, prepares_lists: workload.prepared_xfer, pool }
}

impl Worker for NixlWorker {
    fn needs_polling(&self) -> bool {
        !self.settings.workload().transport.enable_pt
    }

    fn allocate(&mut self, location: Location, sizes: &[usize]) -> Result<Vec<Buffer>> {
        let workload = self.settings.workload();
        let buffers = memory::allocate(workload, location, sizes)?;
        for buffer in &buffers {
            let registration = (self.agent.register(buffer, Some(0..buffer.size())))
                .with_context(|| advice::memory_refused(&self.manner.plugin, location, workload))?;
            self.registrations.push(Arc::new(registration));
        }
        Ok(buffers)
    }

    fn attach(&mut self, file: &DataFile) -> Result<()> {
        self.stores.push(Store::file(&self.agent, file)?);
        Ok(())
    }

    fn mirror(&mut self, index: usize, size: usize) -> Result<Buffer> {
        let (store, mirror) = Store::mirrored(&self.agent, &self.settings, index, size)?;
        self.stores.push(store);
        Ok(mirror)
    }

    fn objects(&self) -> Option<ObjectNames> {
        self.stores.iter().find_map(Store::objects)
    }

    fn metadata(&mut self) -> Result<Vec<u8>> {
        // An agent for storage has no peers, and NIXL gives no metadata for it.
        if !self.stores.is_empty() {
            return Ok(Vec::new());
        }
        let segments = self.registrations.iter().map(|each| Segment::of(&each.buffer)).collect();
        Ok(serde_json::to_vec(&Metadata { agent: self.agent.metadata()?, segments })?)
    }

    fn connect(&mut self, rank: usize, metadata: &[u8]) -> Result<()> {
        if !self.stores.is_empty() {
            return Ok(());
        }
        let Metadata { agent, segments } = serde_json::from_slice(metadata)?;
        // An agent knows itself, and refuses its own metadata.
        let is_itself = self.name.as_bytes() == agent_name(rank).as_bytes();
        let known = if is_itself { Ok(self.name.clone()) } else { self.agent.load_peer(&agent) };
        let name = known.with_context(|| {
            format!("NIXL cannot reach rank {rank}; check --device_list and the plugin's variables")
        })?;
        self.peers.insert(rank, (name, segments));
        Ok(())
    }

    fn lane(&mut self, stream: &Stream, slices: Slices) -> Result<Box<dyn Lane>> {
        let (peer, remote, mirror) = if stream.target.in_storage {
            let store = &self.stores[slices.remote.pieces[0].region - self.registrations.len()];
            (&self.name, vec![store.segment_for(stream)], store.mirror.clone())
        } else {
            let (peer, segments) =
                self.peers.get(&stream.target.rank).context("the target is not connected")?;
            let segment = |piece: &Piece| segments.get(piece.region).copied();
            let remote = slices.remote.all().map(segment).collect::<Option<_>>();
            (peer, remote.context("the target lacks a region")?, None)
        };
        let local =
            Vec::from_iter(slices.local.all().map(|it| self.registrations[it.region].clone()));
        let ends = Ends {
            agent: self.agent.clone(),
            local: local.iter().map(|each| Segment::of(&each.buffer)).collect(),
            remote,
            slices,
            peer: peer.clone(),
        };
        Ok(Box::new(NixlLane::new(stream.id, ends, local, mirror, self.manner.clone())?))
    }

    fn receive(&mut self, deliver: &mut dyn FnMut(&[u8])) -> Result<()> {
        self.inbox.receive(&self.agent, deliver)
    }

    fn disconnect(&mut self) {
        let others = self.peers.drain().filter(|(_, (name, _))| *name != self.name);
        others.for_each(|(_, (name, _))| self.agent.forget_peer(&name));
    }
}
