//! The thread that reads every control channel and keeps the heartbeat. It never calls a driver.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::borrowing::Session;
use super::control::{Challenge, Channel, FrameReader, Listener, Message};
use super::errands::{self, Errand};
use super::lending::Client;
use super::shared::Shared;
use crate::backend::Parcel;
use crate::memory::{Context, Result, bail, lock};

/// A peer is silent after this many beats without a byte. Counting beats instead of time keeps a
/// pause of this process from being blamed on the peer.
const BEATS_PER_TIMEOUT: u32 = 8;
/// Beyond this many unproven connections, the oldest makes way.
const MAX_STRANGERS: usize = 256;
/// How long to leave the listener alone when this process has no descriptor left to accept with.
const ACCEPT_PAUSE: Duration = Duration::from_millis(10);

/// A connection that this agent made, after its handshake.
pub(super) struct Introduced {
    pub(super) channel: Arc<Channel>,
    pub(super) reader: FrameReader,
    pub(super) session: Weak<Session>,
}

struct Link {
    channel: Arc<Channel>,
    reader: FrameReader,
    role: Role,
    quiet_beats: u32,
}

/// What the other end is to us.
enum Role {
    Stranger(Challenge),
    Borrower(Arc<Client>),
    Lender(Weak<Session>),
}

struct Service {
    shared: Arc<Shared>,
    listener: Listener,
    introductions: mpsc::Receiver<Introduced>,
    errands: mpsc::Sender<Errand>,
    links: Vec<Link>,
}

pub(super) fn spawn(shared: Arc<Shared>, listener: Listener) -> Result<mpsc::Sender<Introduced>> {
    let (introduce, introductions) = mpsc::channel();
    let errands = errands::spawn(shared.clone())?;
    let service = Service { shared, listener, introductions, errands, links: Vec::new() };
    let thread = std::thread::Builder::new().name("lane-service".into());
    thread.spawn(move || service.run()).context("cannot start the service thread")?;
    Ok(introduce)
}

impl Service {
    fn run(mut self) {
        let interval = self.shared.settings.timeout / BEATS_PER_TIMEOUT;
        let mut last_beat = Instant::now();
        loop {
            // Read first: whatever was introduced before the agent was dropped is then seen below.
            let closing = self.shared.closing.load(Ordering::Acquire);
            self.adopt_introductions();
            self.remove_closed(closing);
            if closing && self.links.is_empty() {
                return;
            }
            let until_beat = interval.saturating_sub(last_beat.elapsed());
            self.serve_ready((!self.links.is_empty()).then_some(until_beat));
            if last_beat.elapsed() >= interval {
                last_beat = Instant::now();
                self.links.iter_mut().for_each(Link::beat);
            }
        }
    }

    fn adopt_introductions(&mut self) {
        while let Ok(Introduced { channel, reader, session }) = self.introductions.try_recv() {
            let mut link = Link { channel, reader, role: Role::Lender(session), quiet_beats: 0 };
            link.read(&self.shared, &self.errands);
            self.links.push(link);
        }
    }

    fn remove_closed(&mut self, closing: bool) {
        let done_lending = closing && !lock(&self.shared.ledger).has_loans();
        self.links.retain(|Link { channel, role, .. }| {
            if done_lending && !matches!(role, Role::Lender(_)) {
                channel.close("the agent was dropped");
            }
            let closed = channel.is_closed();
            if closed && let Role::Borrower(client) = role {
                let _ = self.errands.send(Errand::Depart(client.clone()));
            }
            !closed
        });
    }

    /// Sleeps until there is work or `timeout` has passed, and does the work.
    fn serve_ready(&mut self, timeout: Option<Duration>) {
        let mut watched = vec![
            PollFd::new(&*self.shared.waker, PollFlags::IN),
            PollFd::new(&self.listener, PollFlags::IN),
        ];
        watched.extend(self.links.iter().map(|Link { channel, .. }| {
            let out = if channel.has_backlog() { PollFlags::OUT } else { PollFlags::empty() };
            PollFd::new(&**channel, PollFlags::IN | out)
        }));
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        // After an interruption nothing is marked ready, and the caller comes back.
        let _ = poll(&mut watched, timeout.as_ref());
        let ready: Vec<bool> = watched.iter().map(|fd| !fd.revents().is_empty()).collect();

        if ready[0] {
            self.shared.waker.reset();
        }
        for (link, _) in self.links.iter_mut().zip(&ready[2..]).filter(|(_, ready)| **ready) {
            link.read(&self.shared, &self.errands);
            // A failure closes the channel.
            let _ = link.channel.flush();
        }
        if ready[1] {
            match self.listener.accept() {
                Ok(socket) => self.challenge(socket),
                Err(Errno::MFILE | Errno::NFILE) => std::thread::sleep(ACCEPT_PAUSE),
                Err(_) => {}
            }
        }
    }

    fn challenge(&mut self, socket: OwnedFd) {
        let strangers = || self.links.iter().filter(|link| matches!(link.role, Role::Stranger(_)));
        if let Some(oldest) = strangers().next().filter(|_| strangers().count() >= MAX_STRANGERS) {
            oldest.channel.close("too many connections are unproven");
        }
        let channel =
            Channel::new(socket, "", self.shared.settings.timeout, self.shared.waker.clone());
        if let Ok(challenge) = Challenge::send(&channel) {
            let (reader, role) = (FrameReader::default(), Role::Stranger(challenge));
            self.links.push(Link { channel, reader, role, quiet_beats: 0 });
        }
    }
}

impl Link {
    fn beat(&mut self) {
        self.quiet_beats = self.quiet_beats.saturating_add(1);
        match (&self.role, self.quiet_beats > BEATS_PER_TIMEOUT) {
            (Role::Stranger(_), true) => self.channel.close("it never proved itself"),
            (Role::Stranger(_), false) => {}
            (_, true) => self.channel.set_silent(true),
            (_, false) => self.channel.tell(&Message::Ping),
        }
    }

    fn read(&mut self, shared: &Arc<Shared>, errands: &mpsc::Sender<Errand>) {
        let mut read = || {
            let open = self.reader.fill(self.channel.as_fd())?;
            while let Some((message, fd)) = self.reader.next()? {
                self.quiet_beats = 0;
                self.channel.set_silent(false);
                if let Some(errand) = self.handle(shared, message, fd)? {
                    let _ = errands.send(errand);
                }
            }
            if !open {
                bail!(PeerLost, "it has exited or closed the connection");
            }
            Ok(())
        };
        if let Err(why) = read() {
            self.channel.close(why);
        }
    }

    fn handle(
        &mut self,
        shared: &Arc<Shared>,
        message: Message,
        fd: Option<OwnedFd>,
    ) -> Result<Option<Errand>> {
        match (&self.role, message) {
            (Role::Stranger(challenge), answer) => {
                let name = challenge.judge(&self.channel, &shared.key, answer)?;
                self.role = Role::Borrower(Client::admit(shared, name, self.channel.clone()));
            }
            (_, Message::Ping) => self.channel.tell(&Message::Pong),
            (_, Message::Pong) => {}
            (Role::Borrower(client), Message::Request { id, request }) => {
                return Ok(Some(Errand::Serve { client: client.clone(), id, request, fd }));
            }
            (Role::Borrower(client), Message::Release(loan)) => {
                return Ok(Some(Errand::Release(client.clone(), loan)));
            }
            (Role::Lender(_), Message::Reply { id, result }) => {
                self.channel.deliver(id, result.map(|body| Parcel { body, fd }));
            }
            (Role::Lender(session), Message::Revoke(loan)) => {
                let revocation = session.upgrade().and_then(|session| session.revoke(loan));
                return Ok(revocation.map(Errand::GiveBack));
            }
            _ => bail!(PeerLost, "it sent a message out of turn"),
        }
        Ok(None)
    }
}
