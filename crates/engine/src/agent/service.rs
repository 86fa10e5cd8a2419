//! The thread that reads every control channel and keeps the heartbeat. It never calls a driver.

use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::control::{Challenge, Channel, FrameReader, Listener, Socket};
use super::errands::{self, Errand};
use super::link::{BEATS_PER_TIMEOUT, Link, Role};
use super::roster::PeerState;
use super::shared::Shared;
use crate::memory::{Context, Result, Waker, lock};

/// Beyond this many unproven connections, the oldest makes way.
const MAX_STRANGERS: usize = 256;
/// How long to leave the listener alone when this process has no descriptor left to accept with.
const ACCEPT_PAUSE: Duration = Duration::from_millis(10);

/// A connection that this agent made, after its handshake.
pub(super) struct Introduced {
    pub(super) channel: Arc<Channel>,
    pub(super) reader: FrameReader,
    pub(super) role: Role,
}

// Fields drop in order, so `shared` is let go before the errand thread is told to end.
struct Service {
    shared: Arc<Shared>,
    introductions: mpsc::Receiver<Introduced>,
    errands: mpsc::Sender<Errand>,
    links: Vec<Link>,
    /// Given up for a moment when no descriptor is left, to tell a caller so.
    spare: Option<Waker>,
}

/// Starts both of an agent's threads. The handle is of the one that ends last.
pub(super) fn spawn(shared: Arc<Shared>) -> Result<(mpsc::Sender<Introduced>, JoinHandle<()>)> {
    let (introduce, introductions) = mpsc::channel();
    let (errands, last_thread) = errands::spawn(shared.clone())?;
    let service =
        Service { shared, introductions, errands, links: Vec::new(), spare: Waker::new().ok() };
    let thread = std::thread::Builder::new().name("lane-service".into());
    thread.spawn(move || service.run()).context("cannot start the service thread")?;
    Ok((introduce, last_thread))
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
                return self.shared.listeners.close();
            }
            let until_beat = interval.saturating_sub(last_beat.elapsed());
            self.serve_ready((!self.links.is_empty()).then_some(until_beat));
            if last_beat.elapsed() >= interval {
                last_beat = Instant::now();
                self.links.iter_mut().for_each(|link| link.beat(&self.shared));
            }
        }
    }

    fn adopt_introductions(&mut self) {
        while let Ok(Introduced { channel, reader, role }) = self.introductions.try_recv() {
            let mut link = Link::new(channel, reader, role);
            link.read(&self.shared, &self.errands);
            self.links.push(link);
        }
    }

    fn remove_closed(&mut self, closing: bool) {
        let done_lending = closing && !lock(&self.shared.ledger).has_loans();
        let stays = |Link { channel, role, has_ended, .. }: &Link| match role {
            Role::HandedOver => false,
            Role::Lender(..) => !channel.is_closed(),
            Role::Stranger(_) => !channel.is_closed() && !done_lending,
            Role::Borrower(client) => {
                if done_lending {
                    channel.close("the agent was dropped");
                }
                if channel.is_closed() {
                    channel.hang_up();
                }
                // If the failure was ours, the borrower may still be copying. It hangs up after that.
                !(*has_ended || done_lending || client.is_cut_off())
            }
        };
        for link in self.links.extract_if(.., |link| !stays(link)) {
            let why = link.channel.why_closed().unwrap_or_default();
            link.report(&self.shared, PeerState::Gone, why);
            if let Role::Borrower(client) = link.role {
                let _ = self.errands.send(Errand::Depart(client));
            }
        }
    }

    /// Sleeps until there is work or `timeout` has passed, and does the work.
    fn serve_ready(&mut self, timeout: Option<Duration>) {
        let listeners = self.shared.listeners.all();
        let mut watched = vec![PollFd::new(&*self.shared.waker, PollFlags::IN)];
        watched.extend(listeners.iter().map(|listener| PollFd::new(&**listener, PollFlags::IN)));
        watched.extend(self.links.iter().map(|Link { channel, .. }| {
            let out = if channel.has_backlog() { PollFlags::OUT } else { PollFlags::empty() };
            PollFd::new(&**channel, PollFlags::IN | out)
        }));
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        // After an interruption nothing is marked ready, and the caller comes back.
        let _ = poll(&mut watched, timeout.as_ref());
        let ready: Vec<bool> = watched.iter().map(|fd| !fd.revents().is_empty()).collect();
        let (knocked, readable) = ready[1..].split_at(listeners.len());

        if ready[0] {
            self.shared.waker.reset();
        }
        for (link, _) in self.links.iter_mut().zip(readable).filter(|(_, ready)| **ready) {
            link.read(&self.shared, &self.errands);
            // A failure closes the channel.
            let _ = link.channel.flush();
        }
        for (listener, _) in listeners.iter().zip(knocked).filter(|(_, ready)| **ready) {
            match listener.accept() {
                Ok(socket) => self.challenge(socket),
                Err(errno @ (Errno::MFILE | Errno::NFILE)) => self.turn_away(listener, errno),
                Err(_) => {}
            }
        }
    }

    fn turn_away(&mut self, listener: &Listener, errno: Errno) {
        self.spare = None;
        match (listener.accept(), Err::<(), _>(errno).context("cannot accept a connection")) {
            (Ok(socket), Err(why)) => {
                Channel::new(socket, "", Duration::ZERO, self.shared.waker.clone()).refuse(why);
            }
            _ => std::thread::sleep(ACCEPT_PAUSE),
        }
        self.spare = Waker::new().ok();
    }

    fn challenge(&mut self, socket: Socket) {
        let strangers = || self.links.iter().filter(|link| link.is_stranger());
        if let Some(oldest) = strangers().next().filter(|_| strangers().count() >= MAX_STRANGERS) {
            oldest.channel.close("too many connections are unproven");
        }
        let channel =
            Channel::new(socket, "", self.shared.settings.timeout, self.shared.waker.clone());
        if let Ok(challenge) = Challenge::send(&channel) {
            let (reader, role) = (FrameReader::default(), Role::Stranger(challenge));
            self.links.push(Link::new(channel, reader, role));
        }
    }
}
