//! Ranks meet at an address that all of them were given.

use std::net::TcpListener;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::hello::{self, Wish};
use super::{Lobby, Role, Venue};
use crate::group::interrupt::{self, TICK};
use crate::settings::{Endpoint, Meeting, Settings};

const MAX_PAUSE: Duration = Duration::from_millis(400);

pub(super) fn meet(
    at: &Endpoint,
    rank: Option<usize>,
    meeting: &Meeting,
    settings: &Settings,
) -> Result<Role> {
    let lead = |listener| Ok(Role::Leader(Venue::Lobby(Lobby::open(listener, None, meeting)?)));
    if rank == Some(0) {
        // On its own host, a name often stands for loopback.
        let host = meeting.host_address.map_or(at.host.clone(), |ip| ip.to_string());
        return lead(bind(host, at.port).with_context(|| {
            format!("rank 0 cannot listen on {at}, which must be a free port of its host")
        })?);
    }
    let (began, mut pause) = (Instant::now(), TICK);
    loop {
        if rank.is_none()
            && let Ok(listener) = bind(at.host.clone(), at.port)
        {
            return lead(listener);
        }
        match hello::dial(at, settings.workload().timeout.min(meeting.join_timeout)) {
            Ok(socket) => {
                let relay =
                    hello::join(socket, Wish::Join { rank, token: None }, meeting, settings);
                return relay
                    .map(Role::Follower)
                    .with_context(|| format!("cannot join rank 0 at {at}"));
            }
            Err(error) if began.elapsed() >= meeting.join_timeout => {
                let waited = humantime::format_duration(meeting.join_timeout);
                return Err(error.context(format!(
                    "rank 0 did not appear at {at} within {waited}; start it, or raise --join_timeout"
                )));
            }
            // Rank 0 may be yet to start, and under Kubernetes even its name to exist.
            Err(_) => interrupt::sleep(pause)?,
        }
        pause = (pause * 2).min(MAX_PAUSE);
    }
}

fn bind(host: String, port: u16) -> Result<TcpListener> {
    interrupt::during(move || Ok(TcpListener::bind((host, port))?))
}
