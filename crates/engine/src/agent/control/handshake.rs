//! Each side proves that it holds the metadata's key, which itself is never sent.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use lanebench_handshake::{Handshake, Nonce};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::{Channel, ClientId, FrameReader, Message, Purpose};
use crate::memory::{Context, Patience, Result, bail, random};

const WRONG_KEY: &str = "it does not hold the metadata's key";

/// The secret in an agent's metadata.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Key([u8; 32]);

impl Key {
    pub(crate) fn generate() -> Result<Self> {
        random().map(Self)
    }

    fn handshake(&self, borrower: Nonce, lender: Nonce) -> Result<Handshake> {
        Handshake::new(&self.0, borrower, lender).context("cannot use the key")
    }
}

/// The lender's half.
pub(crate) struct Challenge(Nonce);

impl Challenge {
    pub(crate) fn send(channel: &Channel) -> Result<Self> {
        let nonce = random()?;
        channel.send(&Message::Challenge { nonce }, None)?;
        Ok(Self(nonce))
    }

    /// Checks that `answer` is a borrower's proof. Returns what it wants, and our own proof.
    pub(crate) fn judge(&self, key: &Key, answer: Message) -> Result<(Purpose, Vec<u8>)> {
        let Message::Proof { purpose, nonce, mac } = answer else {
            bail!(PeerLost, "it did not answer the challenge");
        };
        let Some(ours) = key.handshake(nonce, self.0)?.answer(&mac) else {
            bail!(PeerLost, "{WRONG_KEY}");
        };
        Ok((purpose, ours))
    }
}

/// The borrower's half, run on the caller's thread. The reader holds whatever came after it.
pub(crate) fn introduce(
    channel: &Channel,
    key: &Key,
    purpose: Purpose,
) -> Result<(FrameReader, ClientId)> {
    let mut reader = FrameReader::default();
    let mut receive = || receive(&mut reader, channel.as_fd(), channel.timeout());
    let Message::Challenge { nonce: theirs } = receive()? else {
        bail!(PeerLost, "it sent no challenge");
    };
    let nonce = random()?;
    let handshake = key.handshake(nonce, theirs)?;
    channel.send(&Message::Proof { purpose, nonce, mac: handshake.call() }, None)?;
    let Message::Welcome { mac, client } = receive()? else {
        bail!(PeerLost, "it sent no welcome")
    };
    if !handshake.accepts(&mac) {
        bail!(PeerLost, "{WRONG_KEY}");
    }
    Ok((reader, client))
}

fn receive(reader: &mut FrameReader, socket: BorrowedFd<'_>, timeout: Duration) -> Result<Message> {
    let mut patience = Patience::new(timeout);
    loop {
        match reader.next()? {
            Some((Message::Refusal(why), _)) => return Err(why).context("in its process"),
            Some((message, _)) => return Ok(message),
            None => {}
        }
        let Some(left) = patience.next_wait() else {
            bail!(TimedOut, "it did not answer within {timeout:?}");
        };
        let left = Timespec::try_from(left).ok();
        match poll(&mut [PollFd::new(&socket, PollFlags::IN)], left.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(errno).context("cannot wait for its answer"),
        }
        if !reader.fill(socket)? {
            bail!(PeerLost, "it closed the connection: it is shutting down, or the key is wrong");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lender_answers_only_a_proof_of_its_key_for_its_challenge() {
        let accepts = |key, challenge| {
            let (purpose, nonce) = (Purpose::Control(String::new()), [3; _]);
            let mac = Key([key; _]).handshake(nonce, [challenge; _]).unwrap().call();
            Challenge([2; _]).judge(&Key([1; _]), Message::Proof { purpose, nonce, mac }).is_ok()
        };
        assert_eq!([accepts(1, 2), accepts(0, 2), accepts(1, 0)], [true, false, false]);
    }
}
