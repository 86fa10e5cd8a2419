//! Where rank 0 listens. On Debian and Ubuntu a host's own name stands for 127.0.1.1 there, and for
//! its real address everywhere else, so loopback does not mean that all ranks are on this host.

use std::fs::read_to_string;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};

use anyhow::{Context, Error, Result};

use crate::group::interrupt;
use crate::settings::Endpoint;

pub(super) fn look_up(at: &Endpoint) -> Result<Vec<SocketAddr>> {
    let Endpoint { host, port } = at.clone();
    interrupt::during(move || Ok((host, port).to_socket_addrs()?.collect()))
}

/// The addresses of `at`, or all of this host's if it is this host's name for itself.
pub(super) fn resolve(at: &Endpoint) -> Result<Vec<SocketAddr>> {
    let (addresses, name) = (look_up(at)?, at.host.to_lowercase());
    let means_loopback =
        name.parse::<IpAddr>().is_ok() || name.contains("localhost") || name.contains("loopback");
    let all = match addresses.first().map(SocketAddr::ip) {
        Some(ip) if means_loopback || !ip.is_loopback() => return Ok(addresses),
        Some(IpAddr::V6(_)) => IpAddr::from(Ipv6Addr::UNSPECIFIED),
        _ => Ipv4Addr::UNSPECIFIED.into(),
    };
    Ok(vec![SocketAddr::new(all, at.port)])
}

/// Listens at `ours`, from where etcd is reached. If that is loopback, it also listens wherever else
/// on this host etcd does: those who reach etcd must reach this, and nobody else need.
pub(super) fn beside_etcd(ours: IpAddr, etcd_port: u16) -> Result<Vec<TcpListener>> {
    let mut ips = vec![ours];
    if ours.is_loopback() {
        ips.extend(listening_at(etcd_port).into_iter().filter(|ip| !ip.is_loopback()));
    }
    if let Some(&all) = ips.iter().rfind(|ip| ip.is_unspecified()) {
        ips = vec![all];
    }
    let first = bind((ips[0], 0).into())?;
    let port = first.local_addr()?.port();
    [Ok(first)].into_iter().chain(ips[1..].iter().map(|&ip| bind((ip, port).into()))).collect()
}

pub(super) fn bind(at: SocketAddr) -> Result<TcpListener> {
    let listener = TcpListener::bind(at);
    let why = match listener.as_ref().map_err(io::Error::kind) {
        Err(io::ErrorKind::AddrInUse) if at.port() == 0 => format!(", as {NO_PORT}"),
        Err(io::ErrorKind::AddrNotAvailable) => ", which must be an address of this host".into(),
        _ => String::new(),
    };
    listener.with_context(|| format!("rank 0 cannot listen on {at}{why}"))
}

pub(super) const NO_PORT: &str =
    "this host has no local port left (widen net.ipv4.ip_local_port_range)";

pub(super) fn is_taken(error: &Error) -> bool {
    error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::AddrInUse)
}

/// IPv4 first.
fn listening_at(port: u16) -> Vec<IpAddr> {
    let table = |name| read_to_string(format!("/proc/thread-self/net/{name}")).unwrap_or_default();
    let tables = table("tcp") + &table("tcp6");
    let mut ips = Vec::new();
    for at in tables.lines().filter_map(listener_in) {
        // Several sockets may share an address.
        if at.port() == port && !ips.contains(&at.ip()) {
            ips.push(at.ip());
        }
    }
    ips
}

/// The kernel prints an address as 32-bit words in the host's byte order.
fn listener_in(line: &str) -> Option<SocketAddr> {
    const LISTEN: &str = "0A";
    let [_, local, _, LISTEN, ..] = Vec::from_iter(line.split_whitespace())[..] else {
        return None;
    };
    let (ip, port) = local.split_once(':')?;
    let word = |at: usize| u32::from_str_radix(ip.get(at..at + 8)?, 16).ok().map(u32::to_ne_bytes);
    let bytes = (0..ip.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let ip = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(short) => IpAddr::from(short),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_meant_as_loopback_stays_there() {
        for host in ["localhost", "127.0.1.1", "::1"] {
            let addresses = resolve(&Endpoint { host: host.into(), port: 1 }).unwrap();
            assert!(addresses.iter().all(|at| at.ip().is_loopback()), "{host}: {addresses:?}");
        }
        let etcd = TcpListener::bind("127.0.7.1:0").unwrap();
        let at = etcd.local_addr().unwrap();
        assert!(listening_at(at.port()).contains(&at.ip()));
        let ours = beside_etcd(Ipv4Addr::LOCALHOST.into(), at.port()).unwrap();
        assert_eq!(ours[0].local_addr().unwrap().ip(), Ipv4Addr::LOCALHOST);
    }
}
