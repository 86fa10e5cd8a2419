//! Where agents listen, and how they connect.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::net::sockopt::{self, Timeout};
use rustix::net::{self, AddressFamily, SocketAddrAny, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::directory::{Directory, SocketFile};
use super::tcp;
use crate::backend::Whereabouts;
use crate::memory::{Context, Result, bail, lock, random};

/// How to reach an agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Address {
    /// A name in the abstract namespace, which leaves no file behind.
    unix: String,
    /// A name in the socket directory, which each container may have at another path.
    file: Option<String>,
    tcp: Option<SocketAddr>,
}

/// A connection, and where it leads.
pub(crate) struct Socket {
    pub(super) fd: OwnedFd,
    pub(super) whereabouts: Whereabouts,
}

pub(crate) struct Listener {
    socket: OwnedFd,
    place: Place,
}

enum Place {
    Abstract,
    /// With the address at which the agent was told to listen.
    Directory {
        _file: SocketFile,
        ours: Option<IpAddr>,
    },
    Tcp(SocketAddr),
}

/// All of an agent's listening sockets. Whoever connects to any of them must prove the key.
pub(crate) struct Listeners {
    open: Mutex<Vec<Arc<Listener>>>,
    directory: Option<Directory>,
}

impl Listeners {
    pub(crate) fn bind(ip: Option<IpAddr>, shared: Option<&Path>) -> Result<(Self, Address)> {
        const FAILURE: &str = "cannot open the control socket";
        let unix = format!("lanebench-{:032x}", u128::from_ne_bytes(random()?));
        let bind = || {
            let socket = unix_socket(SocketFlags::NONBLOCK)?;
            net::bind(&socket, &SocketAddrUnix::new_abstract_name(unix.as_bytes())?)?;
            net::listen(&socket, libc::SOMAXCONN).map(|()| socket)
        };
        let socket = bind().context(FAILURE)?;
        let mut open = vec![Arc::new(Listener { socket, place: Place::Abstract })];
        let (mut directory, mut file) = (None, None);
        if let Some(path) = shared {
            let socket = unix_socket(SocketFlags::NONBLOCK).context(FAILURE)?;
            let (opened, bound) = Directory::listen(path, &socket)?;
            (directory, file) = (Some(opened), Some(bound.name.clone()));
            let place = Place::Directory { _file: bound, ours: ip.filter(|ip| !ip.is_loopback()) };
            open.push(Arc::new(Listener { socket, place }));
        }
        let listeners = Self { open: Mutex::new(open), directory };
        let tcp = ip.map(|ip| listeners.listen_at(ip)).transpose()?;
        Ok((listeners, Address { unix, file, tcp }))
    }

    /// The one port that the agent has at `ip`, which the first call opens.
    pub(crate) fn listen_at(&self, ip: IpAddr) -> Result<SocketAddr> {
        let mut listeners = lock(&self.open);
        let known = listeners.iter().find_map(|open| match open.place {
            Place::Tcp(address) if address.ip() == ip => Some(address),
            _ => None,
        });
        if let Some(address) = known {
            return Ok(address);
        }
        let (socket, address) = tcp::listen(ip)?;
        listeners.push(Arc::new(Listener { socket, place: Place::Tcp(address) }));
        Ok(address)
    }

    pub(crate) fn all(&self) -> Vec<Arc<Listener>> {
        lock(&self.open).clone()
    }

    pub(crate) fn close(&self) {
        lock(&self.open).clear();
    }

    /// Unix sockets come first, since only they can carry file descriptors.
    pub(crate) fn connect(&self, to: &Address, timeout: Duration) -> Result<Socket> {
        let fd = unix_socket(SocketFlags::empty()).context("cannot open a socket")?;
        let connect = |address: rustix::io::Result<SocketAddrUnix>| {
            // This bounds the wait for a listener whose backlog is full.
            sockopt::set_socket_timeout(&fd, Timeout::Send, Some(timeout))?;
            let address = address?;
            rustix::io::retry_on_intr(|| net::connect(&fd, &address))
        };
        let Err(errno) = connect(SocketAddrUnix::new_abstract_name(to.unix.as_bytes())) else {
            return Ok(Socket { fd, whereabouts: Whereabouts::SameHost });
        };
        if let Some((directory, name)) = self.directory.as_ref().zip(to.file.as_ref()) {
            let Err(errno) = connect(directory.address(name)) else {
                let ours = to.tcp.filter(|at| !at.ip().is_loopback()).and_then(tcp::source_for);
                return Ok(Socket { fd, whereabouts: Whereabouts::Container { ours } });
            };
            tracing::debug!("the peer cannot be reached through the socket directory: {errno}");
        }
        match to.tcp {
            Some(address) => tcp::connect(None, address, timeout).map(Socket::from),
            None => bail!(
                PeerLost,
                "it has exited, or is on another host or in another network namespace and was \
                 given no address to listen on and no socket directory that we share ({errno})"
            ),
        }
    }
}

impl Listener {
    pub(crate) fn accept(&self) -> rustix::io::Result<Socket> {
        let fd = net::accept_with(&self.socket, SocketFlags::CLOEXEC)?;
        Ok(match self.place {
            Place::Directory { ours, .. } => {
                Socket { fd, whereabouts: Whereabouts::Container { ours } }
            }
            Place::Abstract | Place::Tcp(_) => fd.into(),
        })
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn unix_socket(flags: SocketFlags) -> rustix::io::Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags | SocketFlags::CLOEXEC, None)
}

impl From<OwnedFd> for Socket {
    fn from(fd: OwnedFd) -> Self {
        let ip = |address: SocketAddrAny| Some(SocketAddr::try_from(address).ok()?.ip());
        let ours = net::getsockname(&fd).ok().and_then(ip);
        let whereabouts = match ours.zip(net::getpeername(&fd).ok().flatten().and_then(ip)) {
            Some((ours, theirs)) => Whereabouts::Network { ours, theirs },
            None => Whereabouts::SameHost,
        };
        Self { fd, whereabouts }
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
