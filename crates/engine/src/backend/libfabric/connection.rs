//! One lane over libfabric.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::batch::{Ends, RmaBatch};
use super::offer::Limits;
use super::protocol::{Request, Wish};
use super::rail::Rail;
use super::selection::Selector;
use crate::backend::{Connection, LocalMemory, Part, Path, PeerLink, RemoteMemory, Settings};
use crate::device::{Batch, Submitted, Token};
use crate::memory::{Context, Error, Location, Op, Result};

pub(super) struct FabricConnection {
    peer: Arc<dyn PeerLink>,
    selector: Selector,
    turn: usize,
    timeout: Duration,
    /// The first carries host memory and notifications. The others join the NICs nearest to GPUs.
    /// Only those that need it support device memory, which slows some providers down.
    rails: Vec<Rail>,
    /// Why a rail could not be opened. Trying it again could cost the whole time-out each time.
    dead_ends: HashMap<RailKey, Error>,
}

/// Our NIC, the peer's, and whether it supports device memory.
type RailKey = (String, String, bool);

struct FabricPath {
    rail: usize,
    ends: Ends,
    limits: Limits,
    method: Arc<str>,
    reason: String,
}

impl Path for FabricPath {
    fn reason(&self) -> &str {
        &self.reason
    }

    fn class(&self) -> usize {
        self.rail
    }
}

impl FabricConnection {
    pub(super) fn open(
        peer: Arc<dyn PeerLink>,
        settings: &Settings,
        rdma_only: bool,
        turn: usize,
    ) -> Result<Self> {
        let (selector, timeout) = (Selector::new(settings, peer.whereabouts()), settings.timeout);
        let offer = selector.first(rdma_only, turn)?;
        let wish = Wish::to_match(&offer, None, turn);
        let rails = vec![Rail::open(&peer, offer, wish, timeout)?];
        Ok(Self { peer, selector, turn, timeout, rails, dead_ends: HashMap::new() })
    }

    fn nearest_path(
        &mut self,
        local: &LocalMemory,
        remote: &RemoteMemory,
        device_memory: bool,
    ) -> Result<FabricPath> {
        let like_first = Wish::to_match(self.rails[0].offer(), Some(remote.loan.id), self.turn);
        let wish = Wish { device_memory, ..like_first };
        let offer = self.selector.matching(&wish, local.near)?;
        let theirs = Request::Locate(wish.clone()).ask::<String>(&*self.peer);
        let theirs = theirs.context("on the target")?;
        let fits = |rail: &Rail| {
            let ours = rail.offer();
            ours.device_memory == device_memory && ours.nic == offer.nic && rail.their_nic == theirs
        };
        if let Some(index) = self.rails.iter().position(fits) {
            return path(&self.rails[index], index, local, remote);
        }
        let key = (offer.nic.clone(), theirs, device_memory);
        if let Some(failure) = self.dead_ends.get(&key) {
            return Err(failure.clone());
        }
        let rail = Rail::open(&self.peer, offer, wish, self.timeout)
            .inspect_err(|failure| drop(self.dead_ends.insert(key, failure.clone())))?;
        // It is kept only if the regions can be registered.
        path(&rail, self.rails.len(), local, remote).inspect(|_| self.rails.push(rail))
    }
}

fn path(
    rail: &Rail,
    index: usize,
    local: &LocalMemory,
    remote: &RemoteMemory,
) -> Result<FabricPath> {
    let ((ends, by_dma_buf), offer) = (rail.join(local, remote)?, rail.offer());
    let mut reason = format!("{}, {}", offer.api().name(), rail.describe());
    let sides = [
        ("the initiator", local.buffer.location(), by_dma_buf),
        ("the target", remote.info.location, ends.remote.by_dma_buf),
    ];
    for (side, location, by_dma_buf) in sides.into_iter().filter(|it| it.1 != Location::Host) {
        let how = if by_dma_buf { "as a dma-buf" } else { "by address" };
        reason += &format!("; {side} registered {location} {how}");
    }
    if offer.device_memory && offer.is_shared_memory() {
        reason += "; shm passes it through host buffers of its own";
    }
    let method = offer.core().into();
    Ok(FabricPath { rail: index, ends, limits: offer.limits, method, reason })
}

impl Connection for FabricConnection {
    fn route(&mut self, local: &LocalMemory, remote: &RemoteMemory) -> Result<Box<dyn Path>> {
        if [local.near, remote.near] == [Location::Host; 2] {
            return Ok(Box::new(path(&self.rails[0], 0, local, remote)?));
        }
        let device_memory = [local.buffer.location(), remote.info.location] != [Location::Host; 2];
        match self.nearest_path(local, remote, device_memory) {
            // Staging is the last resort, so any NIC is better than none.
            Err(refusal) if !device_memory && refusal.leaves_alternatives() => {
                let mut path = path(&self.rails[0], 0, local, remote)?;
                path.reason += &format!(", since the nearest NICs failed: {refusal}");
                Ok(Box::new(path))
            }
            nearest => Ok(Box::new(nearest?)),
        }
    }

    fn prepare(&mut self, op: Op, parts: &[Part<'_>]) -> Result<Box<dyn Batch>> {
        let FabricPath { rail, limits, method, .. } = parts[0].path.downcast()?;
        let mut batch = RmaBatch::new(*rail, op, method.clone());
        for part in parts {
            batch.add(part.path.downcast::<FabricPath>()?.ends, part.blocks, *limits);
        }
        Ok(Box::new(batch))
    }

    unsafe fn post(&mut self, batch: &dyn Batch, token: Token) -> Result<Submitted> {
        let batch: &RmaBatch = batch.downcast()?;
        // SAFETY: the caller keeps the batch and its regions alive, and so their registrations.
        unsafe { self.rails[batch.rail].post(batch, token) }
    }

    fn progress(&mut self, finished: &mut Vec<Token>) -> Result<()> {
        self.rails.iter_mut().try_for_each(|rail| rail.progress(finished))
    }

    fn notify(&mut self, payload: &[u8]) -> Result<bool> {
        self.rails[0].notify(payload)
    }

    fn notifications_under_way(&self) -> usize {
        self.rails[0].notifications_under_way()
    }

    fn drain(&mut self, timeout: Duration) -> bool {
        self.rails.iter_mut().all(|rail| rail.drain(timeout))
    }
}
