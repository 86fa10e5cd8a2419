//! How ranks find each other. Every way ends alike: rank 0's supervisor leads a group of all ranks,
//! and each other supervisor relays between it and one rank of its own.

mod attendant;
mod crew;
mod door;
mod election;
mod etcd;
mod hello;
mod listening;
mod lobby;
mod posting;
mod rendezvous;
mod seat;
mod server;

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use serde_json::json;

use self::attendant::Attendant;
pub(crate) use self::crew::{Crew, Hand, Muster};
use self::hello::{Terms, Welcome, Wish};
use self::lobby::Lobby;
use self::seat::Seat;
pub(crate) use self::server::Server;
use super::child::Launch;
use super::link::{Link, nonce};
use super::{Group, Relay};
use crate::plan::{Plan, RankPlan, Side};
use crate::rank::Host;
use crate::report::warn;
use crate::settings::{Endpoint, Meeting, Settings, Way, Workload};

/// What has become of this process.
pub(crate) enum Role {
    /// It runs the benchmark and reports it.
    Leader(Venue),
    Follower(Box<Relay>),
}

/// Where a leader gets its ranks from.
pub(crate) enum Venue {
    Here,
    Server {
        at: Endpoint,
        host_address: Option<IpAddr>,
    },
    Lobby(Box<Lobby>),
    /// For each rank, a host of a check.
    Seats(Vec<Seat>),
}

/// What has become of a process of a check.
pub(crate) enum Duty {
    Lead(Muster),
    Attend(Attendant),
}

/// What a process that was started by itself finds.
enum Place {
    Lobby(Box<Lobby>),
    Seat(Link, Welcome),
}

/// Returns as soon as the role is known. A leader's ranks may be yet to arrive.
pub(crate) fn meet(meeting: &Meeting, settings: &Settings) -> Result<Role> {
    let (workload, host_address) = (settings.workload(), meeting.host_address);
    let Some(place) = find_place(meeting, &Terms::of(workload), None)? else {
        return Ok(Role::Leader(match &meeting.way {
            Way::Server(at) => Venue::Server { at: at.clone(), host_address },
            _ => Venue::Here,
        }));
    };
    Ok(match place {
        Place::Lobby(lobby) => Role::Leader(Venue::Lobby(lobby)),
        Place::Seat(link, Welcome { rank, host }) => {
            let rank = Plan::new(workload, None).ranks.into_iter().nth(rank);
            let (rank, settings) = (rank.context("rank 0 made up a rank")?, settings.clone());
            let address = host_address.or(Some(link.our_address()?).filter(|ip| !ip.is_loopback()));
            Role::Follower(Box::new(Relay { link, leader: host, settings, rank, address }))
        }
    })
}

/// The same for the processes of a check, which may differ in all other flags than these.
pub(crate) fn muster(meeting: &Meeting, hosts: usize, timeout: Duration) -> Result<Duty> {
    let flags = json!({"hosts": hosts, "timeout": humantime::format_duration(timeout).to_string()});
    let (terms, host_address) = (Terms { flags, timeout }, meeting.host_address);
    let lobby = match find_place(meeting, &terms, None)? {
        Some(Place::Seat(link, Welcome { host, .. })) => {
            return Ok(Duty::Attend(Attendant { link, leader: host, host_address }));
        }
        Some(Place::Lobby(lobby)) => Some(lobby),
        None => None,
    };
    Ok(Duty::Lead(Muster { lobby, hosts, terms, host_address }))
}

/// `None` if no other process is started by itself.
fn find_place(meeting: &Meeting, terms: &Terms, excuse: Option<&str>) -> Result<Option<Place>> {
    Ok(Some(match &meeting.way {
        Way::Here | Way::Server(_) => return Ok(None),
        Way::Rendezvous { at, rank } => rendezvous::meet(at, *rank, meeting, terms, excuse)?,
        Way::Etcd { endpoints, group } => election::meet(endpoints, group, meeting, terms, excuse)?,
    }))
}

/// Tells the other ranks why this process cannot take part, or they would wait for it. `workload`
/// need not have passed its checks.
pub(crate) fn withdraw(mut meeting: Meeting, mut workload: Workload, why: &str) {
    let patience = workload.timeout.min(meeting.join_timeout);
    (meeting.join_timeout, workload.timeout) = (patience, patience);
    if matches!(meeting.way, Way::Here | Way::Server(_)) {
        return;
    }
    let shown = humantime::format_duration(patience);
    warn(&format!("trying for {shown} to tell the other ranks: {why}"));
    if let Ok(Some(Place::Lobby(lobby))) = find_place(&meeting, &Terms::of(&workload), Some(why)) {
        let why = anyhow!("rank 0 on {} cannot begin: {why}", Host::this().name);
        lobby.turn_away(workload.sides.ranks().saturating_sub(1), &why, patience);
    }
}

impl Role {
    /// How the same processes meet again for a further run, each with the rank that it has now.
    pub(crate) fn reunion(&self, first: &Meeting) -> Result<Meeting> {
        let (rank, lobby) = match self {
            Self::Leader(Venue::Lobby(lobby)) => (0, lobby.addresses().to_vec()),
            Self::Leader(_) => return Ok(first.clone()),
            Self::Follower(relay) => (relay.rank(), vec![relay.link.their_address()?]),
        };
        let (at, also_at) = match &first.way {
            Way::Rendezvous { at, .. } => (at.clone(), Vec::new()),
            // Another election could choose another leader.
            _ => (lobby[0].into(), lobby[1..].iter().map(SocketAddr::ip).collect()),
        };
        Ok(Meeting { way: Way::Rendezvous { at, rank: Some(rank) }, also_at, ..first.clone() })
    }
}

impl Venue {
    /// Those that the leader starts itself.
    pub(crate) fn own_ranks<'a>(&self, plan: &'a Plan) -> &'a [RankPlan] {
        &plan.ranks[..match self {
            Self::Here => plan.ranks.len(),
            Self::Server { .. } => plan.ranks.partition_point(|rank| rank.side == Side::Initiator),
            Self::Lobby(_) => 1,
            Self::Seats(_) => 0,
        }]
    }

    /// Tells ranks that arrive why the leader cannot begin.
    pub(crate) fn call_off(&self, why: &Error, settings: &Settings) {
        if let Self::Lobby(lobby) = self {
            let workload = settings.workload();
            lobby.turn_away(workload.sides.ranks() - 1, why, workload.timeout);
        }
    }

    pub(crate) fn fill(self, group: &mut Group, settings: &Settings, plan: &Plan) -> Result<()> {
        let own = self.own_ranks(plan);
        let address = match self {
            Self::Here => None,
            Self::Server { at, host_address } => {
                let targets = &plan.ranks[own.len()..];
                let seen = call_server(&at, targets, group, settings)
                    .with_context(|| format!("cannot use the server at {at}"))?;
                host_address.or(seen)
            }
            Self::Seats(seats) => {
                let mut taken = seats.iter().zip(&plan.ranks);
                return taken.try_for_each(|(seat, rank)| seat.take(group, settings, rank));
            }
            Self::Lobby(lobby) => lobby.admit_all(group, settings.workload(), plan)?,
        };
        own.iter()
            .try_for_each(|rank| group.spawn(rank.index, Launch::of_rank(settings, rank, address)))
    }
}

/// Returns the address from which this host reached it.
fn call_server(
    at: &Endpoint,
    targets: &[RankPlan],
    group: &mut Group,
    settings: &Settings,
) -> Result<Option<IpAddr>> {
    let (workload, run, mut address) = (settings.workload(), nonce()?, None);
    for target in targets {
        let gpus = settings.local().target_gpus.clone();
        let socket = hello::dial(at, workload.timeout)?;
        let (link, welcome) = hello::call(
            socket,
            &Terms::of(workload),
            Wish::Target { run, rank: target.index, gpus },
        )?;
        address = Some(link.our_address()?);
        group.adopt(target.index, target.name_on(&welcome.host), link)?;
    }
    Ok(address)
}
