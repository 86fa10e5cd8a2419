//! Ranks meet at an address that all of them were given.

use std::net::TcpListener;
use std::time::Duration;

use anyhow::{Context, Result};

use super::hello::{self, Terms, Wish};
use super::listening::{bind, is_taken, look_up, resolve};
use super::{Lobby, Place};
use crate::group::interrupt::{self, TICK};
use crate::measure::Patience;
use crate::settings::{Endpoint, Meeting};

const MAX_PAUSE: Duration = Duration::from_millis(400);

pub(super) fn meet(
    at: &Endpoint,
    rank: Option<usize>,
    meeting: &Meeting,
    terms: &Terms,
    excuse: Option<&str>,
) -> Result<Place> {
    let listen = || {
        let addresses = match meeting.host_address {
            Some(_) => look_up(at)?,
            None => resolve(at)?,
        };
        Ok(TcpListener::bind(&addresses[..])?)
    };
    if rank == Some(0) {
        return lead(listen(), at, meeting);
    }
    let dial = |patience: &mut Patience| {
        let (at, timeout) = (at.clone(), terms.timeout.min(meeting.join_timeout));
        interrupt::counting(patience, move || hello::dial(&at, timeout))
    };
    let (mut patience, mut pause) = (Patience::new(meeting.join_timeout), TICK);
    loop {
        if rank.is_none()
            && let listener @ Ok(_) = listen()
        {
            return lead(listener, at, meeting);
        }
        match dial(&mut patience) {
            Ok(socket) => {
                let wish = Wish::Join { rank, token: None, excuse: excuse.map(Into::into) };
                let (link, welcome) = hello::call(socket, terms, wish)
                    .with_context(|| format!("cannot join rank 0 at {at}"))?;
                return Ok(Place::Seat(link, welcome));
            }
            Err(error) if patience.is_over() => {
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

/// Listens at the meeting's own addresses too, where ranks on other hosts may call.
fn lead(named: Result<TcpListener>, at: &Endpoint, meeting: &Meeting) -> Result<Place> {
    let mut listeners = Vec::new();
    match named {
        Ok(listener) => listeners.push(listener),
        // The name may be that of a gateway to this host.
        Err(error) if meeting.host_address.is_some() && !is_taken(&error) => {}
        Err(error) => {
            let advice = "which must be a free port of its host";
            return Err(error.context(format!("rank 0 cannot listen on {at}, {advice}")));
        }
    }
    let bound = listeners.first().map(TcpListener::local_addr).transpose()?.map(|at| at.ip());
    for &ip in meeting.host_address.iter().chain(&meeting.also_at) {
        if bound.is_none_or(|bound| bound != ip && !bound.is_unspecified()) {
            listeners.insert(0, bind((ip, at.port).into())?);
        }
    }
    Ok(Place::Lobby(Lobby::open(listeners, None, meeting)?))
}
