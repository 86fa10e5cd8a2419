//! Ranks meet at an address that all of them were given.

use std::io;
use std::net::TcpListener;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result};

use super::hello::{self, Wish};
use super::{Lobby, Place};
use crate::group::interrupt::{self, TICK};
use crate::settings::{Endpoint, Meeting, Workload};

const MAX_PAUSE: Duration = Duration::from_millis(400);

pub(super) fn meet(
    at: &Endpoint,
    rank: Option<usize>,
    meeting: &Meeting,
    workload: &Workload,
    excuse: Option<&str>,
) -> Result<Place> {
    let listen = || bind(at.host.clone(), at.port);
    if rank == Some(0) {
        return lead(listen(), at, meeting);
    }
    let (began, mut pause) = (Instant::now(), TICK);
    loop {
        if rank.is_none()
            && let listener @ Ok(_) = listen()
        {
            return lead(listener, at, meeting);
        }
        match hello::dial(at, workload.timeout.min(meeting.join_timeout)) {
            Ok(socket) => {
                let wish = Wish::Join { rank, token: None, excuse: excuse.map(Into::into) };
                let (link, welcome) = hello::call(socket, workload, wish)
                    .with_context(|| format!("cannot join rank 0 at {at}"))?;
                return Ok(Place::Seat(link, welcome));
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

/// Listens at `--host_address` too. On its own host a name often stands for loopback, so the ranks
/// there and those elsewhere call different addresses.
fn lead(named: Result<TcpListener>, at: &Endpoint, meeting: &Meeting) -> Result<Place> {
    let advice = |at: &Endpoint| {
        format!("rank 0 cannot listen on {at}, which must be a free port of its host")
    };
    let is_taken =
        |error: &Error| error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::AddrInUse);
    let mut listeners = Vec::new();
    match named {
        Ok(listener) => listeners.push(listener),
        // The name may be that of a gateway to this host.
        Err(error) if meeting.host_address.is_some() && !is_taken(&error) => {}
        Err(error) => return Err(error.context(advice(at))),
    }
    let bound = listeners.first().map(TcpListener::local_addr).transpose()?.map(|at| at.ip());
    if let Some(ip) = meeting.host_address
        && bound.is_none_or(|bound| bound != ip && !bound.is_unspecified())
    {
        let own = Endpoint { host: ip.to_string(), port: at.port };
        listeners.insert(0, bind(own.host.clone(), own.port).with_context(|| advice(&own))?);
    }
    Ok(Place::Lobby(Lobby::open(listeners, None, meeting)?))
}

fn bind(host: String, port: u16) -> Result<TcpListener> {
    interrupt::during(move || Ok(TcpListener::bind((host, port))?))
}
