//! Ranks meet through etcd: the first to create the group's key is rank 0, and the key tells the
//! others where it waits. Everything else passes between the ranks themselves.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::etcd::{Etcd, Held};
use super::hello::{self, Terms, Wish};
use super::posting::{ABANDONED_AFTER, Posting};
use super::{Lobby, Place, listening};
use crate::group::link::{Nonce, Refusal, nonce};
use crate::group::{Interrupted, interrupt};
use crate::measure::Patience;
use crate::settings::{Endpoint, Meeting};

const POLL: Duration = Duration::from_millis(200);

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
    terms: &Terms,
    excuse: Option<&str>,
) -> Result<Place> {
    let (mut patience, timeout) = (Patience::new(meeting.join_timeout), terms.timeout);
    let (etcd, key) = (Etcd::find(endpoints, timeout)?, format!("lanebench/{group}"));
    loop {
        let ip = meeting.host_address.unwrap_or(etcd.our_address);
        let listeners = match meeting.host_address {
            Some(_) => vec![listening::bind((ip, 0).into())?],
            None => listening::beside_etcd(ip, etcd.address.port())?,
        };
        let address = SocketAddr::new(ip, listeners[0].local_addr()?.port());
        let ours = Notice { address, token: nonce()? };
        let held = match Posting::create(&etcd, &key, serde_json::to_vec(&ours)?)? {
            Ok(posting) => {
                let lobby = Lobby::open(listeners, Some((ours.token, posting)), meeting)?;
                return Ok(Place::Lobby(lobby));
            }
            Err(held) => held,
        };
        drop(listeners);

        let Notice { mut address, token } =
            serde_json::from_slice(&held.value).with_context(|| {
                format!("etcd's key {key:?} is another program's; choose another --benchmark_group")
            })?;
        // Rank 0 has reached etcd over loopback, so it is on etcd's host.
        if address.ip().is_loopback() && !etcd.address.ip().is_loopback() {
            address.set_ip(etcd.address.ip());
        }
        let at = Endpoint::from(address);
        let wish = Wish::Join { rank: None, token: Some(token), excuse: excuse.map(Into::into) };
        let (to, terms) = (at.clone(), terms.clone());
        let join = move || hello::call(hello::dial(&to, timeout)?, &terms, wish);
        let failure = match interrupt::counting(&mut patience, join) {
            Ok((link, welcome)) => return Ok(Place::Seat(link, welcome)),
            Err(failure) => failure.context(format!("cannot join rank 0 at {at}")),
        };
        if failure.is::<Refusal>() || failure.is::<Interrupted>() {
            return Err(failure);
        }
        if patience.is_over() || !gives_way(&etcd, &key, &held)? {
            return Err(failure.context(
                "etcd names a rank 0 that is out of reach; give it a --host_address that all can reach",
            ));
        }
    }
}

/// Whether the key soon goes, because that run has all its ranks, or was killed or frozen.
fn gives_way(etcd: &Etcd, key: &str, held: &Held) -> Result<bool> {
    let mut patience = Patience::new(3 * ABANDONED_AFTER);
    while !etcd.clear(key, held, ABANDONED_AFTER)? {
        if patience.is_over() {
            return Ok(false);
        }
        interrupt::sleep(POLL)?;
    }
    Ok(true)
}
