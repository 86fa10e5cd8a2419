//! One thread's requests.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use lanebench_engine::{Descriptor, Op, PlainCopy};

use super::advice::{self, Pool};
use super::agent::{Registration, Segment};
use super::notifications::Outbox;
use super::request::{Ends, Prepared, Request};
use super::storage::Store;
use crate::result::Route;
use crate::storage::DataFile;
use crate::worker::{Described, Lane, Poster, cuda};

/// What all lanes of a rank have in common.
#[derive(Clone)]
pub(super) struct Manner {
    pub(super) plugin: String,
    pub(super) route: Route,
    pub(super) prepares_lists: bool,
    pub(super) pool: Option<Pool>,
}

pub(super) struct NixlLane {
    slots: Vec<Slot>,
    outbox: Outbox,
    ends: Ends,
    /// For each piece.
    local: Vec<Arc<Registration>>,
    mirror: Option<Arc<Registration>>,
    context: Option<cuda::Context>,
    manner: Manner,
    /// Whether the next request registers its own blocks.
    registers_next: bool,
}

// Fields drop in order: a request before what it was made from.
struct Slot {
    /// UCX binds a request to the worker of the thread that makes it. So that each thread has its
    /// own, a new slot's request is made by its first post, which belongs to the warm-up.
    request: Option<Request>,
    prepared: Option<Prepared>,
    registrations: Vec<Registration>,
    /// In place of the lane's own.
    file: Option<(Store, DataFile)>,
    op: Op,
    /// None is empty, since NIXL takes no empty request.
    descriptors: Vec<Descriptor>,
}

impl NixlLane {
    pub(super) fn new(
        stream: usize,
        ends: Ends,
        local: Vec<Arc<Registration>>,
        mirror: Option<Arc<Registration>>,
        manner: Manner,
    ) -> Result<Self> {
        Ok(Self {
            slots: Vec::new(),
            outbox: Outbox::new(ends.agent.nixl, stream)?,
            context: cuda::Context::of(local[0].buffer.location())?,
            ends,
            local,
            mirror,
            manner,
            registers_next: false,
        })
    }

    /// UCX looks for the calling thread's GPU.
    fn select_gpu(&self) -> Result<()> {
        self.context.as_ref().map_or(Ok(()), cuda::Context::select)
    }

    fn make_request(&mut self, slot: usize) -> Result<()> {
        let Slot { request, prepared, registrations, file, op, descriptors } =
            &mut self.slots[slot];
        if descriptors.is_empty() {
            return Ok(());
        }
        if std::mem::take(&mut self.registers_next) {
            for run in self.ends.slices.runs(descriptors) {
                let ranges = run.blocks.iter().map(|block| block.local..block.local + block.len);
                registrations
                    .push(self.ends.agent.register(&self.local[run.local].buffer, ranges)?);
            }
        }
        let to_file = file
            .as_ref()
            .map(|(store, _)| Ends { remote: vec![store.segment], ..self.ends.clone() });
        let ends = to_file.as_ref().unwrap_or(&self.ends);
        if self.manner.prepares_lists && prepared.is_none() {
            *prepared = Some(ends.prepare(slot, descriptors)?);
        }
        *request = Some(match prepared {
            Some(lists) => lists.request(*op)?,
            None => ends.request(slot, *op, descriptors)?,
        });
        Ok(())
    }
}

impl Poster for NixlLane {
    fn prepare(&mut self, slot: usize, op: Op, descriptors: &[Descriptor]) -> Result<()> {
        let blocks = || descriptors.iter().filter(|block| block.len > 0);
        self.select_gpu()?;
        let Some(old) = self.slots.get_mut(slot) else {
            let descriptors = blocks().copied().collect();
            let (request, prepared, registrations) = (None, None, Vec::new());
            self.slots.push(Slot { request, prepared, registrations, file: None, op, descriptors });
            return Ok(());
        };
        (old.request, old.op) = (None, op);
        // Prepared lists outlast their requests, as in a KV cache.
        if !old.descriptors.iter().eq(blocks()) {
            (old.prepared, old.descriptors) = (None, blocks().copied().collect());
        }
        if self.registers_next || !old.registrations.is_empty() {
            (old.prepared, old.registrations) = (None, Vec::new());
        }
        self.make_request(slot)
    }

    fn post(&mut self, slot: usize, notification: Option<&[u8]>) -> Result<bool> {
        self.select_gpu()?;
        if self.slots[slot].request.is_none() {
            self.make_request(slot)?;
        }
        let Some(request) = &self.slots[slot].request else {
            ensure!(notification.is_none(), "NIXL cannot notify of an empty request");
            return Ok(true);
        };
        let posted = request.post(self.outbox.options(notification)?);
        posted.map_err(|why| Pool::blame(self.manner.pool, self.slots[slot].descriptors.len(), why))
    }

    fn poll(&mut self, slot: usize) -> Result<bool> {
        self.slots[slot].request.as_ref().context("the request was never posted")?.poll()
    }

    /// Only the next request's blocks are registered: NIXL cannot tell two registrations of one
    /// range apart, so dropping either could void a request in flight.
    fn reregister(&mut self) -> Result<()> {
        self.registers_next = true;
        Ok(())
    }
}

impl Lane for NixlLane {
    fn clear(&mut self) {
        self.slots.clear();
    }

    fn describe(&self, slot: usize) -> Result<Described> {
        let slot = self.slots.get(slot).context("no request was prepared")?;
        Ok(Described {
            backend: self.manner.plugin.clone(),
            route: self.manner.route.clone(),
            merged_descriptors: slot.descriptors.len(),
        })
    }

    fn open_file(&mut self, slot: usize, file: DataFile) -> Result<()> {
        self.close_file(slot)?;
        self.slots[slot].file = Some((Store::file(&self.ends.agent, &file)?, file));
        Ok(())
    }

    fn close_file(&mut self, slot: usize) -> Result<()> {
        let slot = &mut self.slots[slot];
        (slot.request, slot.prepared, slot.file) = (None, None, None);
        Ok(())
    }

    fn exchange_with_mirror(&mut self, op: Op, progressed: &dyn Fn()) -> Result<()> {
        let Some(mirror) = &self.mirror else { return Ok(()) };
        let mut ends = Ends { local: vec![Segment::of(&mirror.buffer)], ..self.ends.clone() };
        ends.slices.local = ends.slices.remote.clone();
        let mut exchange = |(slot, Slot { descriptors, .. }): (usize, &Slot)| {
            let in_place = descriptors.iter().map(|&it| Descriptor { local: it.remote, ..it });
            let request = ends.request(slot, op, &Vec::from_iter(in_place))?;
            let mut done = request.post(self.outbox.options(None)?)?;
            while !done {
                std::thread::yield_now();
                done = request.poll()?;
            }
            progressed();
            anyhow::Ok(())
        };
        let exchanged = self.slots.iter().enumerate().try_for_each(&mut exchange);
        exchanged.with_context(|| advice::storage_refused(&self.manner.plugin))
    }

    fn plain_copy(&mut self, _piece: usize) -> Result<Option<PlainCopy>> {
        Ok(None)
    }
}
