//! Each side proves that it holds the metadata's key, which itself is never sent.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use hmac::{Hmac, KeyInit, Mac};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use super::{Channel, ClientId, FrameReader, Message, Purpose};
use crate::memory::{Context, Result, bail, error, random};

type Nonce = [u8; 16];

/// The secret in an agent's metadata.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Key([u8; 32]);

impl Key {
    pub(crate) fn generate() -> Result<Self> {
        random().map(Self)
    }

    /// The role keeps one side's proof from being replayed as the other's.
    fn mac(&self, role: &str, lender: &Nonce, borrower: &Nonce) -> Result<Hmac<Sha256>> {
        let mac =
            Hmac::<Sha256>::new_from_slice(&self.0).map_err(|cause| error!(System, "{cause}"))?;
        Ok(mac.chain_update(role).chain_update(lender).chain_update(borrower))
    }

    fn prove(&self, role: &str, lender: &Nonce, borrower: &Nonce) -> Result<Vec<u8>> {
        Ok(self.mac(role, lender, borrower)?.finalize().into_bytes().to_vec())
    }

    fn verify(&self, role: &str, lender: &Nonce, borrower: &Nonce, proof: &[u8]) -> Result<()> {
        let verified = self.mac(role, lender, borrower)?.verify_slice(proof);
        verified.map_err(|_| error!(PeerLost, "it does not hold the metadata's key"))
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
        key.verify("borrower", &self.0, &nonce, &mac)?;
        Ok((purpose, key.prove("lender", &self.0, &nonce)?))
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
    let mac = key.prove("borrower", &theirs, &nonce)?;
    channel.send(&Message::Proof { purpose, nonce, mac }, None)?;
    let Message::Welcome { mac, client } = receive()? else {
        bail!(PeerLost, "it sent no welcome")
    };
    key.verify("lender", &theirs, &nonce, &mac)?;
    Ok((reader, client))
}

fn receive(reader: &mut FrameReader, socket: BorrowedFd<'_>, timeout: Duration) -> Result<Message> {
    let started = Instant::now();
    loop {
        if let Some((message, _)) = reader.next()? {
            return Ok(message);
        }
        let Some(left) = timeout.checked_sub(started.elapsed()) else {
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
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn only_the_borrowers_whole_proof_for_both_nonces_is_accepted(
            key: [u8; 32], ours: Nonce, nonce: Nonce, at: prop::sample::Index, flip in 1..=u8::MAX,
        ) {
            let accepts = |mac: Vec<u8>| {
                let purpose = Purpose::Control(String::new());
                Challenge(ours).judge(&Key(key), Message::Proof { purpose, nonce, mac }).is_ok()
            };
            let prove = |key, role, ours, nonce| Key(key).prove(role, &ours, &nonce).unwrap();
            let proof = prove(key, "borrower", ours, nonce);
            let mut damaged = proof.clone();
            *at.get_mut(&mut damaged) ^= flip;
            for wrong in [
                damaged,
                proof[..at.index(proof.len())].into(),
                prove(key.map(|byte| byte ^ flip), "borrower", ours, nonce),
                prove(key, "lender", ours, nonce),
                prove(key, "borrower", ours.map(|byte| byte ^ flip), nonce),
                prove(key, "borrower", ours, nonce.map(|byte| byte ^ flip)),
            ] {
                prop_assert!(!accepts(wrong));
            }
            prop_assert!(accepts(proof));
        }
    }
}
