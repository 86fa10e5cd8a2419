//! The place of one rank in a trial of a check.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result};
use lanebench_engine::DeviceId;
use serde::{Deserialize, Serialize};

use super::hello::{self, Terms, Wish};
use crate::group::Group;
use crate::group::child::Launch;
use crate::group::link::Nonce;
use crate::plan::RankPlan;
use crate::settings::{Endpoint, Settings};

pub(crate) struct Seat {
    /// What messages call its rank.
    pub(super) name: String,
    pub(super) gpu: Option<DeviceId>,
    pub(super) reach: Reach,
}

#[derive(Clone, Copy)]
pub(super) enum Reach {
    /// On this host, which the others reach at that address.
    Own(Option<IpAddr>),
    Other(Entrance),
}

/// Where another host starts ranks for whoever has the token.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Entrance {
    pub(super) at: SocketAddr,
    pub(super) token: Nonce,
}

impl Seat {
    pub(super) fn take(
        &self,
        group: &mut Group,
        settings: &Settings,
        rank: &RankPlan,
    ) -> Result<()> {
        let (workload, name, gpu) = (settings.workload(), self.name.clone(), self.gpu);
        match self.reach {
            Reach::Own(address) => {
                let settings = Settings::of_seat(workload.clone(), settings.local(), gpu)?;
                let mut launch = Launch::of_rank(&settings, rank, address);
                launch.name = name;
                group.spawn(rank.index, launch)
            }
            Reach::Other(Entrance { at, token }) => {
                let door = Endpoint::from(at);
                let wish = Wish::Seat { token, rank: rank.index, gpu };
                let (link, _) = hello::dial(&door, workload.timeout)
                    .and_then(|socket| hello::call(socket, &Terms::of(workload), wish))
                    .with_context(|| format!("cannot start {name} through {door}"))?;
                group.adopt(rank.index, name, link)
            }
        }
    }
}
