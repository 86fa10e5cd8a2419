//! The hosts of a check, as rank 0 sees them. Each trial has ranks of its own on some of them, so
//! the loss of one host, or of a trial, leaves the rest at work.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use lanebench_engine::DeviceId;

use super::hello::Terms;
use super::lobby::Lobby;
use super::seat::{Entrance, Reach, Seat};
use crate::group::link::Link;
use crate::group::tether::{self, Verdict};
use crate::group::{Interrupted, Profile};
use crate::rank::Host;

/// A crew that has yet to arrive.
pub(crate) struct Muster {
    pub(super) lobby: Option<Box<Lobby>>,
    pub(super) hosts: usize,
    pub(super) terms: Terms,
    pub(super) host_address: Option<IpAddr>,
}

pub(crate) struct Crew {
    /// By rank.
    pub(crate) hands: Vec<Hand>,
    verdict: Arc<OnceLock<Verdict>>,
    tethers: Vec<JoinHandle<()>>,
}

#[derive(Default)]
pub(crate) struct Hand {
    /// `None` if it never arrived.
    pub(crate) name: Option<String>,
    pub(crate) profile: Profile,
    /// The lowest rank on its host, if that is another.
    pub(crate) shares_host_with: Option<usize>,
    reach: Option<Reach>,
    problem: Arc<OnceLock<String>>,
}

impl Muster {
    /// Tells hosts that arrive why there is no check.
    pub(crate) fn call_off(self, why: &Error) {
        self.lobby.inspect(|lobby| lobby.turn_away(self.hosts - 1, why, self.terms.timeout));
    }

    /// `profile` is this host's.
    pub(crate) fn gather(self, profile: Profile) -> Result<Crew> {
        let Self { lobby, hosts, terms, host_address } = self;
        let hands = (0..hosts).map(|_| Hand::default()).collect();
        let mut crew = Crew { hands, verdict: Arc::default(), tethers: Vec::new() };
        let mut seen: Option<IpAddr> = None;
        if let Some(lobby) = lobby {
            let absence = lobby.admit_any(hosts, &terms, &mut |rank, name, link| {
                crew.hands[rank].name = Some(name);
                let ours = link.as_ref().ok().and_then(|link| link.our_address().ok());
                seen = seen.filter(|ip| !ip.is_loopback()).or(ours).or(seen);
                if let Err(why) = link.and_then(|link| crew.enlist(rank, link, terms.timeout)) {
                    let _ = crew.hands[rank].problem.set(format!("{why:#}"));
                }
            })?;
            for hand in crew.hands[1..].iter().filter(|hand| hand.name.is_none()) {
                let _ = hand.problem.set(absence.clone());
            }
        }
        let (name, reach) = (Some(Host::this().name), Some(Reach::Own(host_address.or(seen))));
        crew.hands[0] = Hand { name, profile, reach, ..Hand::default() };
        crew.keep_one_on_each_host();
        Ok(crew)
    }
}

impl Crew {
    fn enlist(&mut self, rank: usize, mut link: Link, timeout: Duration) -> Result<()> {
        let told: Result<(Entrance, Profile), String> = link.receive().context("left at once")?;
        let (entrance, profile) = told.map_err(|why| anyhow!("cannot begin: {why}"))?;
        let hand = &mut self.hands[rank];
        (hand.reach, hand.profile) = (Some(Reach::Other(entrance)), profile);
        let (problem, verdict) = (hand.problem.clone(), self.verdict.clone());
        self.tethers.push(thread::Builder::new().name("tether".into()).spawn(move || {
            match tether::hold(link, timeout, &verdict) {
                Err(how) if !how.is::<Interrupted>() => drop(problem.set(format!("{how:#}"))),
                _ => {}
            }
        })?);
        Ok(())
    }

    /// Memory is so much faster than a network that it would put all real links to shame. A crew
    /// that is all on one host has none, and stays whole.
    fn keep_one_on_each_host(&mut self) {
        let mut firsts = HashMap::new();
        for (rank, hand) in self.hands.iter_mut().enumerate().filter(|(_, it)| it.reach.is_some()) {
            let first = *firsts.entry(hand.profile.place.clone()).or_insert(rank);
            hand.shares_host_with = (first != rank).then_some(first);
        }
        for hand in self.hands.iter().filter(|_| firsts.len() > 1) {
            if let Some(first) = hand.shares_host_with {
                let _ = hand.problem.set(format!("runs on the same host as rank {first}"));
            }
        }
    }

    /// For a rank that messages call `name`.
    pub(crate) fn seat(&self, host: usize, gpu: Option<DeviceId>, name: String) -> Result<Seat> {
        let reach = self.hands[host].reach.filter(|_| self.hands[host].problem().is_none());
        Ok(Seat { reach: reach.with_context(|| format!("{name} is gone"))?, name, gpu })
    }

    /// Has the other hosts end with the same status.
    pub(crate) fn dismiss(self, failure: Option<&Error>) {
        let _ = self.verdict.set(failure.map(|why| format!("{why:#}")));
        self.tethers.into_iter().for_each(|tether| drop(tether.join()));
    }
}

impl Hand {
    /// Why it takes no part, or no more. Completes a sentence that begins with its name.
    pub(crate) fn problem(&self) -> Option<&String> {
        self.problem.get()
    }
}
