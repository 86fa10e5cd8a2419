//! One connection, as the service thread sees it.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Weak, mpsc};

use super::borrowing::Session;
use super::control::{Challenge, Channel, FrameReader, Message, Purpose, Request};
use super::errands::Errand;
use super::lending::Client;
use super::roster::{PeerId, PeerState};
use super::shared::Shared;
use crate::backend::Parcel;
use crate::memory::{Result, bail, lock};

/// A peer is silent after this many beats without a byte. Counting beats instead of time keeps a
/// pause of this process from being blamed on the peer.
pub(super) const BEATS_PER_TIMEOUT: u32 = 8;
/// Several times the longest proof.
const MAX_STRANGER_BYTES: usize = 8 << 10;

pub(super) struct Link {
    pub(super) channel: Arc<Channel>,
    reader: FrameReader,
    pub(super) role: Role,
    quiet_beats: u32,
    /// Whether the other end has closed its socket, or its host is out of reach.
    pub(super) has_ended: bool,
}

/// What the other end is to us.
pub(super) enum Role {
    Stranger(Challenge),
    Borrower(Arc<Client>),
    Lender(PeerId, Weak<Session>),
    /// The socket belongs to a backend now, and must not be read again.
    HandedOver,
}

impl Link {
    pub(super) fn new(channel: Arc<Channel>, reader: FrameReader, role: Role) -> Self {
        Self { channel, reader, role, quiet_beats: 0, has_ended: false }
    }

    pub(super) fn is_stranger(&self) -> bool {
        matches!(self.role, Role::Stranger(_))
    }

    pub(super) fn beat(&mut self, shared: &Shared) {
        self.quiet_beats = self.quiet_beats.saturating_add(1);
        match (&self.role, self.quiet_beats > BEATS_PER_TIMEOUT) {
            (Role::Stranger(_), true) => self.channel.close("it never proved itself"),
            (Role::Stranger(_), false) | (Role::HandedOver, _) => {}
            (_, true) => self.set_silent(shared, true),
            (_, false) => self.channel.tell(&Message::Ping),
        }
    }

    fn set_silent(&self, shared: &Shared, is_silent: bool) {
        if self.channel.is_silent() != is_silent {
            self.channel.set_silent(is_silent);
            match is_silent {
                true => self.report(shared, PeerState::Silent, "it does not answer"),
                false => self.report(shared, PeerState::Connected, "it answers again"),
            }
        }
    }

    pub(super) fn report(&self, shared: &Shared, state: PeerState, why: &str) {
        match &self.role {
            Role::Borrower(client) => shared.roster.report(client.id, state, why),
            Role::Lender(id, _) => shared.roster.report(*id, state, why),
            Role::Stranger(_) | Role::HandedOver => {}
        }
    }

    pub(super) fn read(&mut self, shared: &Arc<Shared>, errands: &mpsc::Sender<Errand>) {
        if self.channel.is_closed() {
            self.has_ended = !self.channel.discard();
            return;
        }
        let mut read = || {
            let open = self.reader.fill(self.channel.as_fd())?;
            if self.is_stranger() && self.reader.waiting() > MAX_STRANGER_BYTES {
                bail!(PeerLost, "its proof is too long");
            }
            while let Some((message, fd)) = self.reader.next()? {
                self.quiet_beats = 0;
                self.set_silent(shared, false);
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

    fn welcome(
        &mut self,
        shared: &Arc<Shared>,
        purpose: Purpose,
        mac: Vec<u8>,
    ) -> Result<Option<Errand>> {
        let (client, errand) = match purpose {
            Purpose::Control(name) => {
                self.channel.close_when_cut()?;
                let client = Client::admit(shared, name, self.channel.clone());
                self.role = Role::Borrower(client.clone());
                (client.id.number, None)
            }
            Purpose::Backend { client: id, kind, body } => {
                let Some(client) = lock(&shared.ledger).client(id) else {
                    bail!(PeerLost, "it has no control channel");
                };
                self.role = Role::HandedOver;
                let request = Request::Backend { kind, body };
                let socket = self.channel.hand_over().map_err(|why| self.channel.refuse(why))?;
                (id, Some(Errand::HandOver(client, request, socket)))
            }
        };
        self.channel.send(&Message::Welcome { mac, client }, None).map(|()| errand)
    }

    fn handle(
        &mut self,
        shared: &Arc<Shared>,
        message: Message,
        fd: Option<OwnedFd>,
    ) -> Result<Option<Errand>> {
        match (&self.role, message) {
            (Role::Stranger(challenge), answer) => {
                let (purpose, mac) = challenge.judge(&shared.key, answer)?;
                return self.welcome(shared, purpose, mac);
            }
            (_, Message::Ping) => self.channel.tell(&Message::Pong),
            (_, Message::Pong) => {}
            (Role::Borrower(client), Message::Request { id, request }) => {
                return Ok(Some(Errand::Serve { client: client.clone(), id, request, fd }));
            }
            (Role::Borrower(client), Message::Stage { id, order }) => {
                client.stage(id, order).unwrap_or_else(|why| self.channel.reply(id, Err(why)));
            }
            (Role::Borrower(client), Message::Release(loan)) => {
                return Ok(Some(Errand::Release(client.clone(), loan)));
            }
            (Role::Lender(..), Message::Reply { id, result }) => {
                self.channel.deliver(id, result.map(|body| Parcel { body, fd }));
            }
            (Role::Lender(..), Message::Evicted) => bail!(PeerLost, "it has evicted this agent"),
            (Role::Lender(_, session), Message::Revoke(loan)) => {
                let revocation = session.upgrade().and_then(|session| session.revoke(loan));
                return Ok(revocation.map(Errand::GiveBack));
            }
            _ => bail!(PeerLost, "it sent a message out of turn"),
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::agent::control::{Listeners, introduce};
    use crate::agent::metadata::Metadata;
    use crate::memory::Waker;
    use crate::{Agent, Buffer, Location};

    #[test]
    fn a_proof_beyond_the_limit_is_refused_although_it_arrives_whole() {
        let lender = Agent::new("lender").unwrap();
        let theirs = Metadata::decode(&lender.metadata()).unwrap();
        let is_welcome = |name_len| {
            let (timeout, waker) = (Duration::from_secs(30), Arc::new(Waker::new().unwrap()));
            let socket = Listeners::bind(None, None).unwrap().0.connect(&theirs.address, timeout);
            let channel = Channel::new(socket.unwrap(), "", timeout, waker);
            introduce(&channel, &theirs.key, Purpose::Control("n".repeat(name_len))).is_ok()
        };
        assert!(is_welcome(MAX_STRANGER_BYTES / 2) && !is_welcome(MAX_STRANGER_BYTES));
    }

    #[test]
    fn a_lender_that_breaks_off_keeps_the_memory_until_the_borrower_hangs_up() {
        let (lender, borrower) = (Agent::new("lender").unwrap(), Agent::new("borrower").unwrap());
        let region = lender.register(&Buffer::allocate(Location::Host, 1).unwrap()).unwrap();
        let remote = borrower.connect(&lender.metadata()).unwrap().region(region.id()).unwrap();
        let memory = region.buffer().downgrade();

        // Only a lender may say this.
        remote.session.channel.tell(&Message::Revoke(0));
        while !remote.session.channel.is_closed() {
            std::thread::yield_now();
        }
        drop(region);
        std::thread::sleep(Duration::from_millis(100));
        assert!(memory.upgrade().is_some());

        drop(remote);
        let mut backoff = crate::memory::Backoff::new(Duration::from_secs(30));
        while memory.upgrade().is_some() {
            assert!(backoff.pause());
        }
    }
}
