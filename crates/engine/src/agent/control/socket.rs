//! Where agents listen, and how they connect.

use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::net::sockopt::{self, Timeout};
use rustix::net::{self, AddressFamily, SocketAddrAny, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::random;
use crate::backend::Whereabouts;
use crate::memory::{Context, Result, error};

/// How to reach a [`Listener`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Address {
    /// A name in the abstract namespace, which leaves no file behind.
    unix: String,
}

pub(crate) struct Listener {
    socket: OwnedFd,
}

impl Listener {
    pub(crate) fn bind() -> Result<(Self, Address)> {
        let address =
            Address { unix: format!("lanebench-{:032x}", u128::from_ne_bytes(random()?)) };
        let bind = || {
            let socket = unix_socket(SocketFlags::NONBLOCK)?;
            net::bind(&socket, &SocketAddrUnix::new_abstract_name(address.unix.as_bytes())?)?;
            net::listen(&socket, libc::SOMAXCONN).map(|()| socket)
        };
        Ok((Self { socket: bind().context("cannot open the control socket")? }, address))
    }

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
    pub(crate) fn connect(&self, timeout: Duration) -> Result<OwnedFd> {
        let socket = unix_socket(SocketFlags::empty()).context("cannot open a socket")?;
        let connect = || {
            // This bounds the wait for a listener whose backlog is full.
            sockopt::set_socket_timeout(&socket, Timeout::Send, Some(timeout))?;
            let address = SocketAddrUnix::new_abstract_name(self.unix.as_bytes())?;
            rustix::io::retry_on_intr(|| net::connect(&socket, &address))
        };
        connect().map_err(|errno| {
            error!(
                PeerLost,
                "it has exited, or is on another host or in another network namespace ({errno})"
            )
        })?;
        Ok(socket)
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
