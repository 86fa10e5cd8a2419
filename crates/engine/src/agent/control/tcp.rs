//! TCP sockets, for control channels and for the connections that backends ask for.

use std::fmt::Display;
use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use crate::memory::limits::NO_PORT;
use crate::memory::{Context, Result, bail, error};

/// After this many time-outs without a sign of the peer's *host*, a control channel closes and its
/// loans end. The borrower stops posting after one.
const TIMEOUTS_UNTIL_CUT: u32 = 3;
/// The kernel's limits for the intervals of keep-alive probes.
const MIN_PROBE_INTERVAL: Duration = Duration::from_secs(1);
const MAX_PROBE_INTERVAL: Duration = Duration::from_secs(32767);

pub(super) fn listen(ip: IpAddr) -> Result<(OwnedFd, SocketAddr)> {
    if ip.is_unspecified() {
        bail!(InvalidInput, "cannot listen on {ip}: name one address that peers can connect to");
    }
    let listen = || {
        let listener = TcpListener::bind((ip, 0))?;
        listener.set_nonblocking(true)?;
        // Accepted sockets inherit the options.
        tune(listener.as_fd(), ip)?;
        net::listen(&listener, libc::SOMAXCONN)?;
        listener.local_addr().map(|address| (listener.into(), address))
    };
    explain_binding(listen(), format_args!("cannot listen on {ip}"))
}

/// For a port that the kernel picks.
fn explain_binding<T>(outcome: io::Result<T>, action: impl Display) -> Result<T> {
    match outcome.as_ref().map_err(io::Error::kind) {
        Err(io::ErrorKind::AddrInUse) => bail!(OutOfMemory, "{action}: {NO_PORT}"),
        Err(io::ErrorKind::AddrNotAvailable) => {
            outcome.context(format_args!("{action}, which must be an address of this host"))
        }
        _ => outcome.context(action),
    }
}

pub(crate) fn connect(from: Option<IpAddr>, to: SocketAddr, timeout: Duration) -> Result<OwnedFd> {
    if let Some(from) = from.filter(|from| from.is_ipv4() != to.is_ipv4()) {
        bail!(Unavailable, "{from} cannot reach {}: use IPv4 or IPv6 on both sides", to.ip());
    }
    let family = if to.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)
        .context("cannot open a socket")?;
    if let Some(from) = from {
        let bound = net::bind(&socket, &SocketAddr::new(from, 0));
        explain_binding(bound.map_err(io::Error::from), format_args!("cannot use {from}"))?;
    }
    let connect = || {
        tune(socket.as_fd(), to.ip())?;
        sockopt::set_socket_timeout(&socket, Timeout::Send, Some(timeout))?;
        rustix::io::retry_on_intr(|| net::connect(&socket, &to))
    };
    connect().map_err(|errno| match errno {
        Errno::INPROGRESS | Errno::ALREADY => {
            error!(TimedOut, "{to} did not answer within {timeout:?}; check routes and firewalls")
        }
        Errno::ADDRNOTAVAIL => error!(OutOfMemory, "cannot reach {to}: {NO_PORT}"),
        errno => error!(PeerLost, "cannot reach {to}: {errno}"),
    })?;
    Ok(socket)
}

/// The address from which this host would connect. Nothing is sent.
pub(super) fn source_for(to: SocketAddr) -> Option<IpAddr> {
    let any = if to.is_ipv4() { IpAddr::from([0u8; 4]) } else { IpAddr::from([0u8; 16]) };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect(to).and_then(|()| socket.local_addr()).ok().map(|address| address.ip())
}

fn tune(socket: BorrowedFd<'_>, ip: IpAddr) -> rustix::io::Result<()> {
    if ip.is_loopback() {
        // Loopback has no congestion, and an algorithm that paces, such as BBR, only adds timers.
        let _ = sockopt::set_tcp_congestion(socket, "reno");
    }
    sockopt::set_tcp_nodelay(socket, true)
}

/// Makes the kernel notice, while the connection is idle, that its other end is gone.
pub(super) fn probe_when_idle(socket: BorrowedFd<'_>, timeout: Duration) -> rustix::io::Result<()> {
    let interval = timeout.clamp(MIN_PROBE_INTERVAL, MAX_PROBE_INTERVAL);
    sockopt::set_tcp_keepidle(socket, interval)?;
    sockopt::set_tcp_keepintvl(socket, interval)?;
    sockopt::set_socket_keepalive(socket, true)
}

/// Makes the kernel close a control channel whose link is cut. A frozen peer's kernel still
/// answers, so that peer keeps its loans, as it does on a Unix socket. Other connections must not
/// have this: it would also close one whose reader merely pauses.
pub(super) fn close_when_cut(socket: BorrowedFd<'_>, timeout: Duration) -> rustix::io::Result<()> {
    probe_when_idle(socket, timeout)?;
    let patience = timeout.max(MIN_PROBE_INTERVAL).saturating_mul(TIMEOUTS_UNTIL_CUT).as_millis();
    sockopt::set_tcp_user_timeout(socket, patience.min(i32::MAX as u128) as u32)
}
