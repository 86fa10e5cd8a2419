//! One lane over libfabric.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::batch::{Ends, RmaBatch, Way};
use super::bundle::{Bundle, Pairs, blame};
use super::port::{Port, Role};
use super::protocol::{Located, Request, Wish};
use super::registry::Ties;
use super::selection::Selector;
use super::striping::Running;
use super::{Resources, quirks};
use crate::backend::{Connection, LocalMemory, Part, Path, PeerLink, RemoteMemory, Traffic};
use crate::device::{Batch, Submitted, Token, device_at};
use crate::memory::{Context, Error, Location, Op, Result};

pub(super) struct FabricConnection {
    peer: Arc<dyn PeerLink>,
    /// The first has one rail, and carries the notifications. Only those that need it support
    /// device memory, which slows some providers down.
    bundles: Vec<Opened>,
    /// The index of each one's bundle, or why there is none.
    choices: HashMap<Between, Result<Choice>>,
    /// Trying these again could cost the whole time-out each time.
    dead_ends: Vec<(Pairs, Error)>,
    resources: Arc<Resources>,
}

struct Opened {
    bundle: Bundle,
    running: Running,
    carries_data: bool,
}

/// What each side's NICs should be near, and whether they must reach device memory.
type Between = (Location, Location, bool);

/// The index of a bundle, and what to add to the reason.
type Choice = (usize, String);

struct FabricPath {
    way: Way,
    ends: Arc<[Ends]>,
    reason: String,
}

impl Path for FabricPath {
    fn reason(&self) -> &str {
        &self.reason
    }

    fn class(&self) -> usize {
        self.way.bundle
    }
}

impl FabricConnection {
    pub(super) fn open(
        resources: Arc<Resources>,
        peer: Arc<dyn PeerLink>,
        rdma_only: bool,
    ) -> Result<Self> {
        let wish = Selector::new(&resources, peer.whereabouts()).first(rdma_only)?;
        let (bundles, choices, dead_ends) = Default::default();
        let mut connection = Self { peer, bundles, choices, dead_ends, resources };
        connection.bundle(connection.pairs(wish, None)?)?;
        Ok(connection)
    }

    /// Each side chooses its NICs, for two regions or else for notifications.
    fn pairs(&self, wish: Wish, regions: Option<(&LocalMemory, &RemoteMemory)>) -> Result<Pairs> {
        let (local, remote) = regions.unzip();
        let ours = Selector::new(&self.resources, self.peer.whereabouts()).choose(&wish, local)?;
        let request = Request::Locate(wish.clone(), remote.map(|remote| remote.loan.id));
        let theirs: Located = request.ask(&*self.peer).context("on the target")?;
        Ok(Pairs::new(wish, &ours, !self.resources.settings.nics.is_empty(), theirs))
    }

    fn bundle(&mut self, pairs: Pairs) -> Result<usize> {
        if let Some(index) = self.bundles.iter().position(|it| it.bundle.pairs == pairs) {
            return Ok(index);
        }
        if let Some((_, failure)) = self.dead_ends.iter().find(|(known, _)| *known == pairs) {
            return Err(failure.clone());
        }
        let bundle =
            Bundle::open(&self.resources, &self.peer, pairs).map_err(|(pairs, failure)| {
                self.dead_ends.push((pairs, failure.clone()));
                failure
            })?;
        self.bundles.push(Opened { bundle, running: Running::new(), carries_data: false });
        Ok(self.bundles.len() - 1)
    }

    fn choose(
        &mut self,
        local: &LocalMemory,
        remote: &RemoteMemory,
        device_memory: bool,
    ) -> Result<Choice> {
        let wish = Wish { device_memory, ..Wish::to_match(self.bundles[0].bundle.offer()) };
        let pairs = self.pairs(wish, Some((local, remote)))?;
        // Staging is the last resort, so any NIC is better than none.
        let any_will_do = !device_memory && !pairs.are_named;
        match self.bundle(pairs) {
            Err(refusal) if any_will_do && refusal.leaves_alternatives() => {
                tracing::info!(
                    peer = self.peer.name(),
                    "the nearest NICs are passed over: {refusal}"
                );
                Ok((0, format!(", since the nearest NICs failed: {refusal}")))
            }
            nearest => Ok((nearest?, String::new())),
        }
    }
}

impl Connection for FabricConnection {
    fn route(&mut self, local: &LocalMemory, remote: &RemoteMemory) -> Result<Box<dyn Path>> {
        let (ours, theirs) = (local.buffer.location(), remote.info.location);
        let between @ (.., device_memory) =
            (local.near, remote.near, [ours, theirs] != [Location::Host; 2]);
        if !self.choices.contains_key(&between) {
            match self.choose(local, remote, device_memory) {
                Err(failure) if !failure.leaves_alternatives() => return Err(failure),
                choice => drop(self.choices.insert(between, choice)),
            }
        }
        let (index, caveat) = self.choices[&between].clone()?;
        let bundle = &self.bundles[index].bundle;
        let (ends, offer) = (bundle.join(&self.resources, local, remote)?, bundle.offer());

        let mut reason = format!("{}, {}{caveat}", offer.api().name(), bundle.describe());
        let sides =
            [("the initiator", ours, ends[0].local.lent), ("the target", theirs, ends[0].remote)];
        for (side, location, lent) in sides.into_iter().filter(|it| it.1 != Location::Host) {
            let how = if lent.by_dma_buf { "as a dma-buf" } else { "by address" };
            reason += &format!("; {side} registered {location} {how}");
        }
        if offer.device_memory && offer.is_shared_memory() {
            reason += "; shm passes it through host buffers of its own";
        }
        let context = quirks::posts_in_context(offer).then(|| device_at(ours)).transpose()?;
        let way =
            Way { bundle: index, limits: bundle.limits(), method: offer.core().into(), context };
        Ok(Box::new(FabricPath { way, ends: ends.into(), reason }))
    }

    fn check_reach(&self, local: &LocalMemory) -> Result<()> {
        let wish = Wish { device_memory: true, ..Wish::to_match(self.bundles[0].bundle.offer()) };
        let offers =
            Selector::new(&self.resources, self.peer.whereabouts()).choose(&wish, Some(local))?;
        let port = Port::open(self.resources.domains.open(&offers[0])?, Role::Initiator)?;
        let ties = Ties::of(local, &self.resources.threads)?;
        port.register(&local.buffer, &ties).map(drop)
    }

    fn prepare(&mut self, op: Op, parts: &[Part<'_>]) -> Result<Box<dyn Batch>> {
        let way = parts[0].path.downcast::<FabricPath>()?.way.clone();
        self.bundles[way.bundle].carries_data = true;
        let parts = parts
            .iter()
            .map(|part| Ok((part.path.downcast::<FabricPath>()?.ends.clone(), part.blocks)));
        Ok(Box::new(RmaBatch::new(way, op, parts.collect::<Result<_>>()?)))
    }

    unsafe fn post(&mut self, batch: &dyn Batch, token: Token) -> Result<Submitted> {
        let batch: &RmaBatch = batch.downcast()?;
        let Opened { bundle, running, .. } = &mut self.bundles[batch.way.bundle];
        if batch.stripes.is_empty() {
            return Ok(Submitted::Done);
        }
        // SAFETY: the caller keeps the batch and its regions alive, and so their registrations.
        if !unsafe { running.push(batch, token) } {
            return Ok(Submitted::Full);
        }
        running.feed(&mut bundle.rails)?;
        Ok(Submitted::Queued)
    }

    fn progress(&mut self, finished: &mut Vec<Token>) -> Result<()> {
        for (index, Opened { bundle, running, .. }) in self.bundles.iter_mut().enumerate() {
            if index == 0 || !running.is_empty() {
                running.progress(&mut bundle.rails, finished)?;
            }
        }
        Ok(())
    }

    fn notify(&mut self, payload: &[u8]) -> Result<bool> {
        self.bundles[0].bundle.rails[0].notify(payload)
    }

    fn notifications_under_way(&self) -> usize {
        self.bundles[0].bundle.rails[0].notifications_under_way()
    }

    fn explain(&self, failure: Error) -> Error {
        blame(&*self.peer, failure)
    }

    fn drain(&mut self, timeout: Duration) -> bool {
        self.bundles.iter_mut().all(|it| it.bundle.drain(timeout))
    }

    fn traffic(&self) -> Vec<Traffic> {
        let is_network = |it: &&Opened| it.carries_data && !it.bundle.offer().is_shared_memory();
        self.bundles.iter().filter(is_network).flat_map(|it| it.bundle.traffic()).collect()
    }
}
