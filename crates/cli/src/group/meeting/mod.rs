//! How ranks find each other. Every way ends alike: rank 0's supervisor leads a group of all ranks,
//! and each other supervisor relays between it and one rank of its own.

mod door;
mod election;
mod etcd;
mod hello;
mod lobby;
mod rendezvous;
mod server;

use std::net::IpAddr;

use anyhow::{Context, Error, Result};

use self::hello::Wish;
use self::lobby::Lobby;
pub(crate) use self::server::Server;
use super::child::Launch;
use super::link::nonce;
use super::{Group, Relay};
use crate::plan::{Plan, RankPlan, Side};
use crate::settings::{Endpoint, Meeting, Settings, Way};

/// What has become of this process.
pub(crate) enum Role {
    /// It runs the benchmark and reports it.
    Leader(Venue),
    Follower(Box<Relay>),
}

/// Where a leader gets its ranks from.
pub(crate) enum Venue {
    Here,
    Server { at: Endpoint, host_address: Option<IpAddr> },
    Lobby(Box<Lobby>),
}

/// Returns as soon as the role is known. A leader's ranks may be yet to arrive.
pub(crate) fn meet(meeting: &Meeting, settings: &Settings) -> Result<Role> {
    match &meeting.way {
        Way::Here => Ok(Role::Leader(Venue::Here)),
        Way::Server(at) => {
            Ok(Role::Leader(Venue::Server { at: at.clone(), host_address: meeting.host_address }))
        }
        Way::Rendezvous { at, rank } => rendezvous::meet(at, *rank, meeting, settings),
        Way::Etcd { endpoints, group } => election::meet(endpoints, group, meeting, settings),
    }
}

impl Venue {
    /// Those that the leader starts itself.
    pub(crate) fn own_ranks<'a>(&self, plan: &'a Plan) -> &'a [RankPlan] {
        &plan.ranks[..match self {
            Self::Here => plan.ranks.len(),
            Self::Server { .. } => plan.ranks.partition_point(|rank| rank.side == Side::Initiator),
            Self::Lobby(_) => 1,
        }]
    }

    /// Tells ranks that arrive why the leader cannot begin.
    pub(crate) fn call_off(&self, why: &Error, settings: &Settings) {
        if let Self::Lobby(lobby) = self {
            let workload = settings.workload();
            lobby.turn_away(workload.sides.ranks() - 1, why, workload.timeout);
        }
    }

    pub(super) fn fill(self, group: &mut Group, settings: &Settings, plan: &Plan) -> Result<()> {
        let own = self.own_ranks(plan);
        let address = match self {
            Self::Here => None,
            Self::Server { at, host_address } => {
                let targets = &plan.ranks[own.len()..];
                let seen = call_server(&at, targets, group, settings)
                    .with_context(|| format!("cannot use the server at {at}"))?;
                host_address.or(seen)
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
        let (link, welcome) =
            hello::call(socket, workload, Wish::Target { run, rank: target.index, gpus })?;
        address = Some(link.our_address()?);
        group.adopt(target.index, target.name_on(&welcome.host), link)?;
    }
    Ok(address)
}
