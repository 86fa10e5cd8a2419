//! One lane over TCP: the side that posts.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::net::sockopt;

use super::batch::{Block, Share, TcpBatch};
use super::flow::Flow;
use super::{LaneKey, Request, Tcp, notifications};
use crate::backend::meter::{Meter, choose};
use crate::backend::{
    BackendKind, Connection, LoanId, LocalMemory, Parcel, Part, Path, PeerLink, RemoteMemory,
    Traffic,
};
use crate::device::{Batch, Submitted, Token};
use crate::memory::{Backoff, Descriptor, Location, Op, Result, bail, error, limits, random};

/// How many shares may be in flight. The queues have room for as many small ones.
const MAX_AWAITED: usize = 1024;

pub(super) struct TcpConnection {
    peer: Arc<dyn PeerLink>,
    // Closed before the streams, whose end makes the peer collect the last notifications.
    notifications: notifications::Sender,
    streams: Vec<Stream>,
    /// How many pairs of addresses the streams join.
    links: usize,
    turn: usize,
    awaited: VecDeque<Awaited>,
}

/// A data connection.
struct Stream {
    socket: OwnedFd,
    ends: (IpAddr, IpAddr),
    outgoing: Flow,
    incoming: Flow,
    /// Those that are not done, in order.
    shares: VecDeque<Mark>,
    /// How many were done before them.
    done: u64,
    meter: Meter,
}

/// A share is done once its stream has moved this many bytes each way.
struct Mark {
    sent: u64,
    received: u64,
    payload_bytes: u64,
}

/// A share, by its number on its stream.
struct Awaited {
    stream: usize,
    number: u64,
    /// On the last share of a post.
    token: Option<Token>,
}

struct TcpPath {
    reason: String,
    local: usize,
    loan: LoanId,
}

impl Path for TcpPath {
    fn reason(&self) -> &str {
        &self.reason
    }
}

impl TcpConnection {
    pub(super) fn open(tcp: &Tcp, peer: Arc<dyn PeerLink>) -> Result<Self> {
        let ours = tcp.nics.facing(peer.whereabouts())?;
        let answer = peer.call(BackendKind::Tcp, Parcel::new(&Request::Addresses, None)?)?;
        let (theirs, _): (Vec<SocketAddr>, _) = answer.open()?;
        // The lists are paired by position, and the shorter one is used again.
        let links = ours.len().max(theirs.len());
        let count = links * tcp.connections;
        let pairs: Vec<_> = ours.iter().cycle().zip(theirs.iter().cycle()).take(count).collect();
        let Some(&first) = pairs.first() else { bail!(PeerLost, "the peer named no address") };

        limits::check_descriptors(count, "a TCP lane")?;
        let lane = LaneKey::from_ne_bytes(random()?);
        let dial = |request, (&from, &to): (&IpAddr, &SocketAddr)| {
            peer.dial(BackendKind::Tcp, Parcel::new(&request, None)?, from, to)
        };
        let notifications = notifications::Sender::new(dial(Request::Notifications(lane), first)?);
        let stream = |pair| Ok(Stream::new(dial(Request::Data(lane), pair)?, pair));
        let streams = pairs.into_iter().map(stream).collect::<Result<_>>()?;
        let awaited = VecDeque::with_capacity(MAX_AWAITED);
        Ok(Self { peer, notifications, streams, links, turn: 0, awaited })
    }

    fn has_room(&self, TcpBatch { shares, pieces }: &TcpBatch) -> bool {
        let fits = |it: &Stream| it.outgoing.has_room(*pieces) && it.incoming.has_room(*pieces);
        self.awaited.is_empty()
            || self.awaited.len() + shares.len() <= MAX_AWAITED && self.streams.iter().all(fits)
    }
}

impl Stream {
    fn new(socket: OwnedFd, (from, to): (&IpAddr, &SocketAddr)) -> Self {
        let (outgoing, incoming, done, meter) = Default::default();
        let shares = VecDeque::with_capacity(MAX_AWAITED);
        Self { socket, ends: (*from, to.ip()), outgoing, incoming, shares, done, meter }
    }

    /// Returns the share's number.
    fn queue(&mut self, share: &Share) -> u64 {
        self.outgoing.extend(&share.outgoing);
        self.incoming.extend(&share.incoming);
        let (sent, received) = (self.outgoing.queued, self.incoming.queued);
        self.shares.push_back(Mark { sent, received, payload_bytes: share.payload_bytes });
        self.meter.start(share.payload_bytes);
        self.done + self.shares.len() as u64 - 1
    }

    fn retire(&mut self) {
        // Both, or a peer that acknowledged early could make us send freed memory.
        let is_done =
            |it: &mut Mark| self.outgoing.moved >= it.sent && self.incoming.moved >= it.received;
        while let Some(share) = self.shares.pop_front_if(is_done) {
            self.meter.finish(share.payload_bytes);
            self.done += 1;
        }
    }
}

fn check_host(location: Location) -> Result<()> {
    if location != Location::Host {
        bail!(Unavailable, "TCP carries only host memory");
    }
    Ok(())
}

fn blame<T>(peer: &dyn PeerLink, outcome: io::Result<T>) -> Result<T> {
    outcome.map_err(|cause| {
        error!(PeerLost, "lost a TCP connection to peer {:?}: {cause}", peer.name())
    })
}

impl Connection for TcpConnection {
    fn route(&mut self, local: &LocalMemory, remote: &RemoteMemory) -> Result<Box<dyn Path>> {
        check_host(local.buffer.location()).and(check_host(remote.info.location))?;
        let reason = match &self.streams[..] {
            [Stream { ends: (from, to), .. }] => format!("one connection, from {from} to {to}"),
            streams => format!("{} connections share the bytes", streams.len()),
        };
        Ok(Box::new(TcpPath { reason, local: local.buffer.address(), loan: remote.loan.id }))
    }

    fn check_reach(&self, local: &LocalMemory) -> Result<()> {
        check_host(local.buffer.location())
    }

    fn prepare(&mut self, op: Op, parts: &[Part<'_>]) -> Result<Box<dyn Batch>> {
        let mut blocks = Vec::with_capacity(parts.iter().map(|part| part.blocks.count()).sum());
        for part in parts {
            let &TcpPath { local, loan, .. } = part.path.downcast()?;
            let at_address = |block: Descriptor| Descriptor { local: local + block.local, ..block };
            blocks.extend(part.blocks.iter().map(|block| Block { loan, ends: at_address(block) }));
        }
        let batch = TcpBatch::new(op, &blocks, self.streams.len(), self.links);
        // Room for two, so that the next post can queue behind one that runs.
        let room = 2 * batch.pieces.max(MAX_AWAITED);
        for stream in &mut self.streams {
            stream.outgoing.reserve(room);
            stream.incoming.reserve(room);
        }
        Ok(Box::new(batch))
    }

    unsafe fn post(&mut self, batch: &dyn Batch, token: Token) -> Result<Submitted> {
        let batch @ TcpBatch { shares, .. } = batch.downcast()?;
        if shares.is_empty() {
            return Ok(Submitted::Done);
        }
        if !self.has_room(batch) {
            return Ok(Submitted::Full);
        }
        for (index, share) in shares.iter().enumerate() {
            let meter = |stream: usize| &self.streams[stream].meter;
            let stream = choose(self.streams.len(), meter, self.turn, share.payload_bytes);
            self.turn = stream + 1;
            let number = self.streams[stream].queue(share);
            let token = (index + 1 == shares.len()).then_some(token);
            self.awaited.push_back(Awaited { stream, number, token });
            let Stream { socket, outgoing, .. } = &mut self.streams[stream];
            // SAFETY: the caller keeps every posted batch, and its local regions, alive.
            blame(&*self.peer, unsafe { outgoing.send(socket.as_fd()) })?;
        }
        Ok(Submitted::Queued)
    }

    fn progress(&mut self, finished: &mut Vec<Token>) -> Result<()> {
        let mut moved = false;
        for Stream { socket, outgoing, incoming, .. } in &mut self.streams {
            // SAFETY: the pieces belong to posts that have not been reported, so they are alive.
            unsafe {
                moved |= blame(&*self.peer, outgoing.send(socket.as_fd()))?;
                moved |= blame(&*self.peer, incoming.receive(socket.as_fd()))?;
            }
        }
        if !moved && !self.awaited.is_empty() {
            // The kernel often wakes a local peer on this very core, where spinning would starve it.
            std::thread::yield_now();
        }
        self.streams.iter_mut().for_each(Stream::retire);
        let is_done = |share: &mut Awaited| share.number < self.streams[share.stream].done;
        while let Some(share) = self.awaited.pop_front_if(is_done) {
            finished.extend(share.token);
        }
        Ok(())
    }

    fn notify(&mut self, payload: &[u8]) -> Result<bool> {
        blame(&*self.peer, self.notifications.try_send(payload))
    }

    fn drain(&mut self, timeout: Duration) -> bool {
        // Waiting keeps the bytes of a closed lane from arriving later. Memory is safe either way:
        // the kernel touches it only during our calls, and the peer holds its own.
        let (mut backoff, mut finished) = (Backoff::new(timeout), Vec::new());
        while !self.awaited.is_empty()
            && !self.peer.is_lost()
            && self.progress(&mut finished).is_ok()
            && backoff.pause()
        {}
        if !self.awaited.is_empty() {
            for stream in &self.streams {
                // Closing then discards what the kernel would otherwise go on sending.
                let _ = sockopt::set_socket_linger(&stream.socket, Some(Duration::ZERO));
            }
        }
        true
    }

    fn traffic(&self) -> Vec<Traffic> {
        let traffic = |Stream { ends: (from, to), meter, .. }: &Stream| {
            meter.traffic(from.to_string(), to.to_string())
        };
        self.streams.iter().map(traffic).collect()
    }
}
