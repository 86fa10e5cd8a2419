//! The rails between two sets of NICs, which are opened and closed together.

use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;

use super::Resources;
use super::batch::Ends;
use super::offer::{Limits, Offer};
use super::protocol::{Lent, Located, Nic, Opened, Request, Secret, Wish};
use super::rail::{Berth, Rail};
use super::registry::Ties;
use crate::backend::meter::Meter;
use crate::backend::{BackendKind, LocalMemory, Parcel, PeerLink, RemoteMemory, Traffic};
use crate::memory::{Backoff, Context, Error, Patience, Result, bail, error};

/// How long a provider gets to fail the operations of a peer that has gone. Some never do.
const GRACE: Duration = Duration::from_millis(500);
/// Once a rail has answered, the others get this fraction of the time-out.
const STRAGGLERS_PART: u32 = 4;

/// Our NIC and the peer's, for each rail.
pub(super) struct Pairs {
    wish: Wish,
    nics: Vec<(Offer, Nic)>,
    /// Whether an application named them, so that none may be left out.
    pub(super) are_named: bool,
}

// Fields drop in order, so the stations close before the rails.
pub(super) struct Bundle {
    stations: Stations,
    /// There is at least one.
    pub(super) rails: Vec<Rail>,
    pub(super) pairs: Pairs,
    /// The names of the NICs that do not reach each other, and why.
    left_out: Vec<(String, String, Error)>,
}

/// The peer's ends, which close when this is dropped.
struct Stations {
    peer: Arc<dyn PeerLink>,
    secrets: Vec<Secret>,
}

impl Pairs {
    /// The lists are paired by position, and the shorter one is used again.
    pub(super) fn new(wish: Wish, ours: &[Offer], are_named: bool, theirs: Located) -> Self {
        let nics = ours.iter().cloned().cycle().zip(theirs.nics.iter().cloned().cycle());
        let nics = nics.take(ours.len().max(theirs.nics.len())).collect();
        Self { wish, nics, are_named: are_named || theirs.are_named }
    }
}

impl PartialEq for Pairs {
    fn eq(&self, other: &Self) -> bool {
        let mut both = self.nics.iter().zip(&other.nics);
        self.nics.len() == other.nics.len() && both.all(|(a, b)| a.0.is_like(&b.0) && a.1 == b.1)
    }
}

impl Bundle {
    /// Hands `pairs` back if no rail works, or a named one does not.
    pub(super) fn open(
        resources: &Resources,
        peer: &Arc<dyn PeerLink>,
        pairs: Pairs,
    ) -> Result<Self, (Pairs, Error)> {
        let stations = Stations { peer: peer.clone(), secrets: Vec::new() };
        let mut bundle = Self { stations, rails: Vec::new(), pairs, left_out: Vec::new() };
        match bundle.connect(resources) {
            Ok(()) => Ok(bundle),
            Err(failure) => Err((bundle.pairs, blame(&**peer, failure))),
        }
    }

    fn connect(&mut self, resources: &Resources) -> Result<()> {
        let (mut berths, mut openings) = (Vec::new(), Vec::new());
        for (offer, nic) in &self.pairs.nics {
            match resources.domains.open(offer).and_then(|domain| Berth::open(domain, nic)) {
                Ok((berth, opening)) => {
                    self.stations.secrets.push(opening.secret);
                    berths.push((berth, offer.nic.clone(), nic.name.clone()));
                    openings.push(opening);
                }
                Err(failure) => self.left_out.push((offer.nic.clone(), nic.name.clone(), failure)),
            }
        }
        let opened: Vec<Result<Opened>> =
            self.ask(Request::Open(self.pairs.wish.clone(), openings))?;
        for ((berth, ours, theirs), station) in berths.into_iter().zip(opened) {
            match station.context("on the target").and_then(|station| berth.connect(&station)) {
                Ok(rail) => self.rails.push(rail),
                Err(failure) => self.left_out.push((ours, theirs, failure)),
            }
        }
        self.greet(resources.settings.timeout);
        match self.left_out.first() {
            Some((.., failure)) if self.rails.is_empty() || self.pairs.are_named => {
                Err(failure.clone())
            }
            None if self.rails.is_empty() => bail!(PeerLost, "the peer named no NIC"),
            _ => self.ask(Request::Confirm(self.secrets())),
        }
    }

    /// Reads from every station once, so that a NIC without a path is left out now.
    fn greet(&mut self, timeout: Duration) {
        let (mut backoff, mut stragglers) =
            (Backoff::new(timeout), Patience::new(timeout / STRAGGLERS_PART));
        let mut answers: Vec<Result<bool>> = vec![Ok(false); self.rails.len()];
        loop {
            for (rail, answer) in self.rails.iter_mut().zip(&mut answers) {
                if let Ok(false) = answer {
                    *answer = rail.greet();
                }
            }
            let any = |wanted| answers.iter().any(|it| it.as_ref().is_ok_and(|it| *it == wanted));
            let will_do = stragglers.is_over() && any(true) && !self.pairs.are_named;
            if !any(false) || will_do || self.stations.peer.is_lost() || !backoff.pause() {
                break;
            }
        }
        for (rail, answer) in std::mem::take(&mut self.rails).into_iter().zip(answers) {
            let failure = match answer {
                Ok(true) => {
                    self.rails.push(rail);
                    continue;
                }
                Ok(false) => error!(
                    Unavailable,
                    "libfabric got no answer within {:.1?} by {}; name NICs that reach each other, \
                     and use one version of libfabric on both sides",
                    stragglers.spent(),
                    describe(std::slice::from_ref(&rail))
                ),
                Err(failure) => failure,
            };
            self.left_out.push((rail.offer().nic.clone(), rail.their_nic, failure));
        }
    }

    /// That of the first rail. The others differ only in their NICs and limits.
    pub(super) fn offer(&self) -> &Offer {
        self.rails[0].offer()
    }

    /// What every rail accepts.
    pub(super) fn limits(&self) -> Limits {
        self.rails.iter().map(|rail| rail.offer().limits).fold(self.offer().limits, |a, b| Limits {
            operation_bytes: a.operation_bytes.min(b.operation_bytes),
            operation_blocks: a.operation_blocks.min(b.operation_blocks),
            ..a
        })
    }

    pub(super) fn describe(&self) -> String {
        let left_out = self
            .left_out
            .iter()
            .map(|(ours, theirs, why)| format!("; not from {ours} to {theirs}: {why}"));
        describe(&self.rails) + &String::from_iter(left_out)
    }

    /// Registers both regions on every rail, in one round trip.
    pub(super) fn join(
        &self,
        resources: &Resources,
        local: &LocalMemory,
        remote: &RemoteMemory,
    ) -> Result<Vec<Ends>> {
        let ties = Ties::of(local, &resources.threads)?;
        let register = |rail: &Rail| rail.port().register(&local.buffer, &ties);
        let ours = self.rails.iter().map(register).collect::<Result<Vec<_>>>()?;
        let theirs: Vec<Lent> = self.ask(Request::Register(self.secrets(), remote.loan.id))?;
        if theirs.len() != ours.len() {
            bail!(PeerLost, "the peer sent {} keys for {} NICs", theirs.len(), ours.len());
        }
        let address = local.buffer.address();
        Ok(ours
            .into_iter()
            .zip(theirs)
            .map(|(local, remote)| Ends { address, local, remote })
            .collect())
    }

    /// A pair that was left out shows as one that carried nothing.
    pub(super) fn traffic(&self) -> impl Iterator<Item = Traffic> {
        let idle = |(ours, theirs, _): &(String, String, _)| {
            Meter::default().traffic(ours.clone(), theirs.clone())
        };
        self.rails.iter().map(Rail::traffic).chain(self.left_out.iter().map(idle))
    }

    /// Waits for what has started, and closes the stations. Returns whether this may be dropped.
    ///
    /// Closing an endpoint should cancel its work, but the tcp provider of 1.17 crashes if a read has
    /// half arrived, and over shm it is the target that copies.
    pub(super) fn drain(&mut self, timeout: Duration) -> bool {
        let (is_idle, is_closed) = (self.settle(timeout / 2), self.stations.close(timeout / 4));
        if self.offer().is_shared_memory() {
            let has_exited = |pid| rustix::process::test_kill_process(pid) == Err(Errno::SRCH);
            return is_idle || is_closed || self.stations.peer.pid().is_some_and(has_exited);
        }
        self.settle(GRACE.min(timeout / 4))
    }

    /// Lets operations complete or fail, for as long as the peer is there and a little longer.
    fn settle(&mut self, timeout: Duration) -> bool {
        let (mut backoff, mut lost) = (Backoff::new(timeout), Backoff::new(GRACE));
        while !self.rails.iter().all(Rail::is_idle) {
            if !backoff.pause() || self.stations.peer.is_lost() && !lost.pause() {
                return false;
            }
            // The lane has reported the first failure, or is past caring.
            self.rails.iter_mut().for_each(|rail| _ = rail.reap(|_| {}));
        }
        true
    }

    fn secrets(&self) -> Vec<Secret> {
        self.rails.iter().map(|rail| rail.secret).collect()
    }

    fn ask<T: serde::de::DeserializeOwned>(&self, request: Request) -> Result<T> {
        request.ask(&*self.stations.peer).context("on the target")
    }
}

impl Stations {
    /// Returns whether they have closed. A peer that does not answer in time is asked again later.
    fn close(&mut self, wait: Duration) -> bool {
        let ask = |request| self.peer.call_within(BackendKind::Libfabric, request, wait);
        if !self.secrets.is_empty()
            && Parcel::new(&Request::Close(self.secrets.clone()), None).and_then(ask).is_ok()
        {
            self.secrets.clear();
        }
        self.secrets.is_empty()
    }
}

impl Drop for Stations {
    fn drop(&mut self) {
        if !self.secrets.is_empty() {
            let _ = Request::Close(std::mem::take(&mut self.secrets)).ask::<()>(&*self.peer);
        }
    }
}

fn describe(rails: &[Rail]) -> String {
    let Some(offer) = rails.first().map(Rail::offer) else { return String::new() };
    if offer.is_shared_memory() {
        return format!("the provider {}", offer.provider);
    }
    let pairs = rails.iter().map(|rail| format!("from {} to {}", rail.offer().nic, rail.their_nic));
    format!("the provider {} {}", offer.provider, Vec::from_iter(pairs).join(", "))
}

/// A provider reports a dead peer as any other failure.
#[cold]
pub(super) fn blame(peer: &dyn PeerLink, failure: Error) -> Error {
    Request::Ping.ask::<()>(peer).err().unwrap_or(failure)
}
