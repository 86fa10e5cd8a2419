//! A host of a check other than rank 0's. It starts the ranks of each trial that it has a part in.

use std::net::IpAddr;
use std::sync::OnceLock;
use std::thread;

use anyhow::{Context, Error, Result, anyhow};

use super::door::{Arrival, Door};
use super::hello::{Answer, Wish};
use super::listening;
use super::seat::Entrance;
use crate::group::interrupt::TICK;
use crate::group::link::{Link, Nonce, nonce};
use crate::group::{Interrupted, Profile, Relay, tether};
use crate::plan::Plan;
use crate::settings::Settings;

pub(crate) struct Attendant {
    pub(super) link: Link,
    /// The host of rank 0.
    pub(super) leader: String,
    pub(super) host_address: Option<IpAddr>,
}

impl Attendant {
    /// Tells rank 0 why this host takes no part.
    pub(crate) fn excuse(self, why: &Error) {
        let _ = self.link.send(&Err::<(), _>(format!("{why:#}")));
    }

    /// Returns with rank 0's verdict. Only what is local in `settings` counts for the trials.
    pub(crate) fn attend(self, settings: &Settings, profile: &Profile) -> Result<()> {
        let (door, token) = match self.open_door() {
            Ok(opened) => opened,
            Err(why) => {
                self.excuse(&why);
                return Err(why);
            }
        };
        let Self { link, leader, .. } = self;
        let at = door.addresses[0];
        link.send(&Ok::<_, ()>((Entrance { at, token }, profile)))?;
        let (timeout, address) = (settings.workload().timeout, at.ip());
        let verdict = thread::scope(|scope| {
            let hold = move || tether::hold(link, timeout, &OnceLock::new());
            let tether = thread::Builder::new().spawn_scoped(scope, hold)?;
            while !tether.is_finished() {
                let Some(arrival) = door.next(TICK) else { continue };
                // Rank 0 hears of every failure, or sees the connection close, and judges it.
                let seat = move || drop(seat(arrival, token, settings, address));
                let _ = thread::Builder::new().name("trial".into()).spawn_scoped(scope, seat);
            }
            tether.join().map_err(|_| anyhow!("a thread panicked"))?
        });
        match verdict {
            Ok(failure) => failure.map_or(Ok(()), |why| Err(anyhow!(why))),
            Err(error) if error.is::<Interrupted>() => Err(error),
            Err(how) => Err(anyhow!("rank 0 on {leader} {how:#}")),
        }
    }

    fn open_door(&self) -> Result<(Door, Nonce)> {
        let ip = self.host_address.map_or_else(|| self.link.our_address(), Ok)?;
        Ok((Door::open(vec![listening::bind((ip, 0).into())?])?, nonce()?))
    }
}

fn seat(arrival: Arrival, ours: Nonce, own: &Settings, address: IpAddr) -> Result<()> {
    let (rank, gpu) = match arrival.hello.wish {
        Wish::Seat { token, rank, gpu } if token == ours => (rank, gpu),
        _ => {
            arrival.answer(&Answer::Mistaken("a host of another check".into()));
            return Ok(());
        }
    };
    let plan = || {
        let settings = Settings::of_seat(arrival.hello.workload()?, own.local(), gpu)?;
        let rank = Plan::new(settings.workload(), None).ranks.into_iter().nth(rank);
        anyhow::Ok((settings, rank.context("the trial has no such rank")?))
    };
    let (settings, rank) =
        plan().inspect_err(|why| arrival.answer(&Answer::Refused(format!("{why:#}"))))?;
    let (link, leader) = arrival.welcome(rank.index);
    Relay { link, leader, settings, rank, address: Some(address) }.run()
}
