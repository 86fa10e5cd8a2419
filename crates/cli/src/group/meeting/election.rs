//! Ranks meet through etcd: the first to create the group's key is rank 0, and the key tells the
//! others where it waits. Everything else passes between the ranks themselves.

use std::net::{SocketAddr, TcpListener};
use std::time::Instant;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::etcd::{Etcd, LEASE_TIME};
use super::hello::{self, Wish};
use super::{Lobby, Place};
use crate::group::Interrupted;
use crate::group::link::{Nonce, Refusal, nonce};
use crate::settings::{Endpoint, Meeting, Workload};

#[derive(Serialize, Deserialize)]
struct Notice {
    address: SocketAddr,
    /// Tells this lobby from a later one that has the same port.
    token: Nonce,
}

pub(super) fn meet(
    endpoints: &[Endpoint],
    group: &str,
    meeting: &Meeting,
    workload: &Workload,
    excuse: Option<&str>,
) -> Result<Place> {
    let (began, timeout) = (Instant::now(), workload.timeout);
    let (etcd, key) = (Etcd::find(endpoints, timeout)?, format!("lanebench/{group}"));
    let ip = meeting.host_address.unwrap_or(etcd.our_address);
    loop {
        let listener = TcpListener::bind((ip, 0)).with_context(|| {
            format!("cannot listen on {ip}, which must be an address of this host")
        })?;
        let (ours, lease) =
            (Notice { address: listener.local_addr()?, token: nonce()? }, etcd.lease()?);
        let Some(held) = lease.create(&key, &serde_json::to_vec(&ours)?)? else {
            let lobby = Lobby::open(vec![listener], Some((ours.token, lease)), meeting)?;
            return Ok(Place::Lobby(lobby));
        };
        drop((listener, lease));

        let Notice { address, token } = serde_json::from_slice(&held.value).with_context(|| {
            format!("etcd's key {key:?} is another program's; choose another --benchmark_group")
        })?;
        let at = Endpoint { host: address.ip().to_string(), port: address.port() };
        let wish = Wish::Join { rank: None, token: Some(token), excuse: excuse.map(Into::into) };
        let failure = match hello::dial(&at, timeout)
            .and_then(|socket| hello::call(socket, workload, wish))
        {
            Ok((link, welcome)) => return Ok(Place::Seat(link, welcome)),
            Err(failure) => failure.context(format!("cannot join rank 0 at {at}")),
        };
        if failure.is::<Refusal>() || failure.is::<Interrupted>() {
            return Err(failure);
        }
        // That run has all its ranks, or was killed. Either way its key is about to go.
        if began.elapsed() >= meeting.join_timeout || !etcd.changes(&key, &held, 3 * LEASE_TIME)? {
            return Err(failure.context(
                "etcd names a rank 0 that is out of reach; give it a --host_address that all can reach",
            ));
        }
    }
}
