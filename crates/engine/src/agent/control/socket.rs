//! Where agents listen, and how they connect.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::net::sockopt::{self, Timeout};
use rustix::net::{self, AddressFamily, SocketAddrAny, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::tcp;
use crate::backend::Whereabouts;
use crate::memory::{Context, Result, bail, lock, random};

/// How to reach an agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Address {
    /// A name in the abstract namespace, which leaves no file behind.
    unix: String,
    tcp: Option<SocketAddr>,
}

pub(crate) struct Listener {
    socket: OwnedFd,
    tcp: Option<SocketAddr>,
}

/// All of an agent's listening sockets. Whoever connects to any of them must prove the key.
pub(crate) struct Listeners(Mutex<Vec<Arc<Listener>>>);

impl Listeners {
    pub(crate) fn bind(ip: Option<IpAddr>) -> Result<(Self, Address)> {
        let unix = format!("lanebench-{:032x}", u128::from_ne_bytes(random()?));
        let bind = || {
            let socket = unix_socket(SocketFlags::NONBLOCK)?;
            net::bind(&socket, &SocketAddrUnix::new_abstract_name(unix.as_bytes())?)?;
            net::listen(&socket, libc::SOMAXCONN).map(|()| socket)
        };
        let socket = bind().context("cannot open the control socket")?;
        let listeners = Self(Mutex::new(vec![Arc::new(Listener { socket, tcp: None })]));
        let tcp = ip.map(|ip| listeners.listen_at(ip)).transpose()?;
        Ok((listeners, Address { unix, tcp }))
    }

    /// The one port that the agent has at `ip`, which the first call opens.
    pub(crate) fn listen_at(&self, ip: IpAddr) -> Result<SocketAddr> {
        let mut listeners = lock(&self.0);
        if let Some(open) = listeners.iter().filter_map(|open| open.tcp).find(|at| at.ip() == ip) {
            return Ok(open);
        }
        let (socket, address) = tcp::listen(ip)?;
        listeners.push(Arc::new(Listener { socket, tcp: Some(address) }));
        Ok(address)
    }

    pub(crate) fn all(&self) -> Vec<Arc<Listener>> {
        lock(&self.0).clone()
    }

    pub(crate) fn close(&self) {
        lock(&self.0).clear();
    }
}

impl Listener {
    pub(crate) fn accept(&self) -> rustix::io::Result<OwnedFd> {
        net::accept_with(&self.socket, SocketFlags::CLOEXEC)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Address {
    /// The Unix socket comes first, since only it can carry file descriptors.
    pub(crate) fn connect(&self, timeout: Duration) -> Result<OwnedFd> {
        let socket = unix_socket(SocketFlags::empty()).context("cannot open a socket")?;
        let connect = || {
            // This bounds the wait for a listener whose backlog is full.
            sockopt::set_socket_timeout(&socket, Timeout::Send, Some(timeout))?;
            let address = SocketAddrUnix::new_abstract_name(self.unix.as_bytes())?;
            rustix::io::retry_on_intr(|| net::connect(&socket, &address))
        };
        match (connect(), self.tcp) {
            (Ok(()), _) => Ok(socket),
            (Err(_), Some(address)) => tcp::connect(None, address, timeout),
            (Err(errno), None) => bail!(
                PeerLost,
                "it has exited, or is on another host or in another network namespace and was \
                 given no address to listen on ({errno})"
            ),
        }
    }
}

fn unix_socket(flags: SocketFlags) -> rustix::io::Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags | SocketFlags::CLOEXEC, None)
}

pub(super) fn whereabouts(socket: BorrowedFd<'_>) -> Whereabouts {
    let ip = |address: SocketAddrAny| Some(SocketAddr::try_from(address).ok()?.ip());
    let ours = net::getsockname(socket).ok().and_then(ip);
    match ours.zip(net::getpeername(socket).ok().flatten().and_then(ip)) {
        Some((ours, theirs)) => Whereabouts::Network { ours, theirs },
        None => Whereabouts::SameHost,
    }
}

/// The process at the other end, if it is in this one's PID namespace.
pub(super) fn peer_pid(socket: BorrowedFd<'_>) -> Option<Pid> {
    // rustix cannot represent the zero that the kernel gives for a process in another namespace.
    let mut credentials = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (out, mut len) =
        ((&raw mut credentials).cast(), size_of::<libc::ucred>() as libc::socklen_t);
    // SAFETY: the call stores at most `len` bytes, the size of `credentials`.
    let status = unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, out, &mut len)
    };
    if status == 0 && credentials.pid > 0 { Pid::from_raw(credentials.pid) } else { None }
}
