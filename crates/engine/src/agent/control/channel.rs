//! One connection, as every thread shares it. Only the service thread reads from it.

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{RecvFlags, Shutdown, recv, shutdown};
use rustix::process::Pid;

use super::frame::Frame;
use super::socket::{Socket, peer_pid};
use super::{Message, Request, StageOrder, tcp};
use crate::backend::{Parcel, Whereabouts};
use crate::memory::{Context, Error, Patience, Result, Waker, bail, error, lock};

pub(crate) struct Channel {
    socket: OwnedFd,
    whereabouts: Whereabouts,
    /// The peer's name, where it is known.
    name: String,
    timeout: Duration,
    /// The service thread's.
    waker: Arc<Waker>,
    /// Frames for which the socket had no room.
    backlog: Mutex<VecDeque<Frame>>,
    next_request: AtomicU64,
    waiting: Mutex<HashMap<u64, mpsc::Sender<Result<Parcel>>>>,
    /// A silent peer may wake and use what it borrowed, so its loans last until it hangs up.
    silent: AtomicBool,
    closed: OnceLock<String>,
}

impl Channel {
    pub(crate) fn new(
        socket: impl Into<Socket>,
        name: &str,
        timeout: Duration,
        waker: Arc<Waker>,
    ) -> Arc<Self> {
        let Socket { fd: socket, whereabouts } = socket.into();
        Arc::new(Self {
            whereabouts,
            socket,
            name: name.into(),
            timeout,
            waker,
            backlog: Mutex::default(),
            next_request: AtomicU64::new(0),
            waiting: Mutex::default(),
            silent: AtomicBool::new(false),
            closed: OnceLock::new(),
        })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }

    pub(crate) fn pid(&self) -> Option<Pid> {
        peer_pid(self.as_fd())
    }

    pub(crate) fn whereabouts(&self) -> Whereabouts {
        self.whereabouts
    }

    /// For a connection that stays a control channel.
    pub(crate) fn close_when_cut(&self) -> Result<()> {
        match self.whereabouts {
            Whereabouts::SameHost | Whereabouts::Container { .. } => Ok(()),
            Whereabouts::Network { .. } => tcp::close_when_cut(self.as_fd(), self.timeout)
                .context("cannot turn on keep-alive probes"),
        }
    }

    /// For a connection that a backend takes over.
    pub(crate) fn hand_over(&self) -> Result<OwnedFd> {
        tcp::probe_when_idle(self.as_fd(), self.timeout).context("cannot probe the connection")?;
        self.socket.try_clone().context("cannot duplicate a socket")
    }

    /// Fails if the peer is gone or silent.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        if self.is_closed() || self.is_silent() { Err(self.loss()) } else { Ok(()) }
    }

    #[cold]
    fn loss(&self) -> Error {
        match self.closed.get() {
            Some(why) => error!(PeerLost, "lost peer {:?}: {why}", self.name),
            None => error!(PeerLost, "peer {:?} has been silent for {:?}", self.name, self.timeout),
        }
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.closed.get().is_some()
    }

    pub(crate) fn why_closed(&self) -> Option<&str> {
        self.closed.get().map(String::as_str)
    }

    #[inline]
    pub(crate) fn is_silent(&self) -> bool {
        self.silent.load(Ordering::Relaxed)
    }

    pub(crate) fn set_silent(&self, silent: bool) {
        self.silent.store(silent, Ordering::Relaxed);
    }

    /// Fails every later call, and every request that awaits its answer. The peer is not told: to a
    /// lender, the end of the stream means that its memory is no longer in use.
    pub(crate) fn close(&self, why: impl ToString) {
        if self.closed.set(why.to_string()).is_ok() {
            lock(&self.waiting).clear();
            self.waker.wake();
        }
    }

    /// Ends the stream that the peer reads.
    pub(crate) fn hang_up(&self) {
        let _ = shutdown(&self.socket, Shutdown::Write);
    }

    /// Throws away what has arrived, without blocking. Returns false at the end of the stream.
    pub(crate) fn discard(&self) -> bool {
        match recv(&self.socket, &mut [0; 4096], RecvFlags::DONTWAIT) {
            Ok((len, _)) => len > 0,
            Err(errno) => matches!(errno, Errno::AGAIN | Errno::INTR),
        }
    }

    /// Never blocks: what the socket cannot take now, the service thread sends later.
    pub(crate) fn send(&self, message: &Message, fd: Option<OwnedFd>) -> Result<()> {
        lock(&self.backlog).push_back(Frame::new(message, fd)?);
        if !self.flush()? {
            self.waker.wake();
        }
        Ok(())
    }

    /// Sends a message that matters only while the peer lives.
    pub(crate) fn tell(&self, message: &Message) {
        let _ = self.send(message, None);
    }

    /// Tells a peer in mid-handshake why it is turned away, and hands the cause back.
    pub(crate) fn refuse(&self, why: Error) -> Error {
        self.tell(&Message::Refusal(why.clone()));
        why
    }

    /// Returns true if nothing is left to send.
    pub(crate) fn flush(&self) -> Result<bool> {
        let mut backlog = lock(&self.backlog);
        while let Some(frame) = backlog.front_mut() {
            match frame.send(self.as_fd()) {
                Ok(true) => drop(backlog.pop_front()),
                Ok(false) => return Ok(false),
                Err(cause) => {
                    backlog.clear();
                    self.close(cause);
                    return Err(self.loss());
                }
            }
        }
        Ok(true)
    }

    pub(crate) fn has_backlog(&self) -> bool {
        !lock(&self.backlog).is_empty()
    }

    pub(crate) fn request(
        self: &Arc<Self>,
        request: Request,
        fd: Option<OwnedFd>,
    ) -> Result<Pending> {
        self.check()?;
        self.ask(|id| Message::Request { id, request }, fd)
    }

    /// A silent peer gets it too: a failure would end the lane for good, and the peer may wake.
    pub(crate) fn order(self: &Arc<Self>, order: StageOrder) -> Result<Pending> {
        self.ask(|id| Message::Stage { id, order }, None)
    }

    fn ask(
        self: &Arc<Self>,
        message: impl FnOnce(u64) -> Message,
        fd: Option<OwnedFd>,
    ) -> Result<Pending> {
        let id = self.next_request.fetch_add(1, Ordering::Relaxed);
        let (sender, answer) = mpsc::channel();
        lock(&self.waiting).insert(id, sender);
        let pending = Pending { channel: self.clone(), id, answer };
        if self.is_closed() {
            return Err(self.loss());
        }
        self.send(&message(id), fd)?;
        Ok(pending)
    }

    /// This fails only if the peer has gone.
    pub(crate) fn reply(&self, id: u64, answer: Result<Parcel>) {
        let (result, fd) = match answer {
            Ok(Parcel { body, fd }) => (Ok(body), fd),
            Err(refusal) => (Err(refusal), None),
        };
        let _ = self.send(&Message::Reply { id, result }, fd);
    }

    /// Hands an answer to whoever still waits for it.
    pub(crate) fn deliver(&self, id: u64, answer: Result<Parcel>) {
        if let Some(sender) = lock(&self.waiting).remove(&id) {
            let _ = sender.send(answer);
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// A request that has been sent.
pub(crate) struct Pending {
    channel: Arc<Channel>,
    id: u64,
    answer: mpsc::Receiver<Result<Parcel>>,
}

impl Pending {
    pub(crate) fn poll(&self) -> Result<Option<Parcel>> {
        match self.answer.try_recv() {
            Ok(answer) => answer.map(Some),
            Err(TryRecvError::Empty) => Ok(None),
            Err(TryRecvError::Disconnected) => Err(self.channel.loss()),
        }
    }

    pub(crate) fn wait(self, timeout: Duration) -> Result<Parcel> {
        let name = &self.channel.name;
        let mut patience = Patience::new(timeout);
        while let Some(wait) = patience.next_wait() {
            match self.answer.recv_timeout(wait) {
                Ok(answer) => return answer,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Err(self.channel.loss()),
            }
        }
        bail!(TimedOut, "peer {name:?} did not answer within {timeout:?}")
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        lock(&self.channel.waiting).remove(&self.id);
    }
}
