//! Where rank 0 waits for ranks that were started one by one.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::{Context, Error, Result, bail, ensure};

use super::door::{Arrival, Door};
use super::hello::{Answer, Hello, Terms, Wish};
use super::posting::Posting;
use crate::group::Group;
use crate::group::interrupt::{self, TICK};
use crate::group::link::{Link, Nonce, SECRET, secret};
use crate::measure::Patience;
use crate::plan::Plan;
use crate::rank::Host;
use crate::report::warn;
use crate::settings::{Meeting, Workload};

/// A message names no more than this many of the ranks that are missing.
const MAX_LISTED: usize = 16;

pub(crate) struct Lobby {
    /// What etcd says of this lobby, for as long as it is open.
    notice: Option<(Nonce, Posting)>,
    door: Door,
    host_address: Option<IpAddr>,
    join_timeout: Duration,
}

impl Lobby {
    pub(super) fn open(
        listeners: Vec<TcpListener>,
        notice: Option<(Nonce, Posting)>,
        meeting: &Meeting,
    ) -> Result<Box<Self>> {
        for listener in &listeners {
            let address = listener.local_addr()?;
            if !address.ip().is_loopback() && secret().is_empty() {
                warn(&format!("anyone who reaches {address} can join this run; set {SECRET}"));
            }
        }
        let door = Door::open(listeners)?;
        let Meeting { host_address, join_timeout, .. } = *meeting;
        Ok(Box::new(Self { notice, door, host_address, join_timeout }))
    }

    pub(super) fn addresses(&self) -> &[SocketAddr] {
        &self.door.addresses
    }

    /// Returns the address at which the others reach this host.
    pub(super) fn admit_all(
        self,
        group: &mut Group,
        workload: &Workload,
        plan: &Plan,
    ) -> Result<Option<IpAddr>> {
        let (mut patience, mut address) = (Patience::new(self.join_timeout), None);
        let mut vacant: BTreeSet<_> = (1..plan.ranks.len()).collect();
        while !vacant.is_empty() {
            let Some((arrival, wished)) = self.next(Duration::ZERO) else {
                group.listen()?;
                self.notice.iter().try_for_each(|(_, posting)| posting.check_is_ours())?;
                ensure!(!patience.is_over(), self.describe_absence(&vacant));
                continue;
            };
            let rank = seat(&arrival.hello, wished, &mut vacant, workload).inspect_err(|why| {
                group.announce(Some(why));
                arrival.answer(&Answer::Refused(format!("{why:#}")));
                self.turn_away(vacant.len(), why, workload.timeout);
            })?;
            let (link, host) = arrival.welcome(rank);
            address = address.filter(|ip: &IpAddr| !ip.is_loopback()).or(link.our_address().ok());
            group.adopt(rank, plan.ranks[rank].name_on(&host), link)?;
        }
        let address = self.host_address.or(address);
        group.declare_gathered(address);
        Ok(address)
    }

    /// Waits for the same ranks, but does without those that are late or do not fit. `seated` gets
    /// the rank and host of each that comes. Returns what to say of the others.
    pub(super) fn admit_any(
        self,
        ranks: usize,
        terms: &Terms,
        seated: &mut dyn FnMut(usize, String, Result<Link>),
    ) -> Result<String> {
        let mut patience = Patience::new(self.join_timeout);
        let mut vacant = BTreeSet::from_iter(1..ranks);
        while !vacant.is_empty() && !patience.is_over() {
            interrupt::check()?;
            self.notice.iter().try_for_each(|(_, posting)| posting.check_is_ours())?;
            let Some((arrival, wished)) = self.next(TICK) else { continue };
            let rank = wished.or(vacant.first().copied()).filter(|rank| vacant.remove(rank));
            let fit = rank.context("another process has its rank, or there is no such rank");
            match fit.and_then(|rank| arrival.hello.check_agrees(&terms.flags).map(|()| rank)) {
                Ok(rank) => {
                    let (link, host) = arrival.welcome(rank);
                    seated(rank, host, Ok(link));
                }
                Err(why) => {
                    let (host, why) = (arrival.hello.host.clone(), why.context("was turned away"));
                    arrival.answer(&Answer::Refused(format!("{host} {why:#}")));
                    match rank {
                        Some(rank) => seated(rank, host, Err(why)),
                        None => warn(&format!("{host} {why:#}")),
                    }
                }
            }
        }
        let waited = humantime::format_duration(self.join_timeout);
        let at = self.place();
        let advice = match self.addresses().iter().all(|at| at.ip().is_loopback()) {
            true => "; other hosts cannot reach that address, so give rank 0 a --host_address",
            false => "",
        };
        Ok(format!("did not arrive at {at} within {waited}{advice}"))
    }

    /// A caller who has come for this run, with the rank that it asks for.
    fn next(&self, wait: Duration) -> Option<(Arrival, Option<usize>)> {
        let arrival = self.door.next(wait)?;
        match arrival.hello.wish {
            Wish::Join { rank, token, .. }
                if token == self.notice.as_ref().map(|notice| notice.0) =>
            {
                Some((arrival, rank))
            }
            _ => {
                arrival.answer(&Answer::Mistaken("rank 0 of another run".into()));
                None
            }
        }
    }

    /// Tells those who are yet to come, or they would wait for a rank 0 that has gone.
    pub(super) fn turn_away(&self, mut expected: usize, why: &Error, timeout: Duration) {
        let mut patience = Patience::new(timeout);
        while expected > 0 && !patience.is_over() && interrupt::check().is_ok() {
            if let Some((arrival, _)) = self.next(TICK) {
                arrival.answer(&Answer::Refused(format!("{why:#}")));
                expected -= 1;
            }
        }
    }

    /// Where other hosts should have called.
    fn place(&self) -> String {
        let outer = self.addresses().iter().find(|at| !at.ip().is_loopback());
        match outer.unwrap_or(&self.addresses()[0]) {
            all if all.ip().is_unspecified() => format!("{}:{}", Host::this().name, all.port()),
            one => one.to_string(),
        }
    }

    fn describe_absence(&self, vacant: &BTreeSet<usize>) -> String {
        let mut names: Vec<_> = vacant.iter().take(MAX_LISTED).map(usize::to_string).collect();
        names.extend(
            (vacant.len() > MAX_LISTED).then(|| format!("and {} more", vacant.len() - MAX_LISTED)),
        );
        format!(
            "{} {} did not arrive at {} within {}; start every rank, see that they can reach that \
             address, or raise --join_timeout",
            if vacant.len() == 1 { "rank" } else { "ranks" },
            names.join(", "),
            self.place(),
            humantime::format_duration(self.join_timeout)
        )
    }
}

/// Even a caller that is refused uses up a place, as it is one of those that were expected.
fn seat(
    hello: &Hello,
    wished: Option<usize>,
    vacant: &mut BTreeSet<usize>,
    workload: &Workload,
) -> Result<usize> {
    let rank = wished.or(vacant.first().copied()).unwrap_or_default();
    let is_free = vacant.remove(&rank);
    if !is_free {
        vacant.pop_last();
    }
    let name = format!("rank {rank} on {}", hello.host);
    if let Wish::Join { excuse: Some(why), .. } = &hello.wish {
        bail!("{name} cannot begin: {why}");
    }
    hello.check_agrees(workload).with_context(|| format!("{name} differs"))?;
    if !is_free {
        bail!("{name} is the second process with that rank; give each its own");
    }
    Ok(rank)
}
