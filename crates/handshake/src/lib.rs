//! Lets two ends prove that they know a secret, which itself is never sent. It has no stable API.
//!
//! Each end sends a [`nonce`]. The caller proves itself first, so a stranger who calls gets nothing
//! to test guesses against. Carrying the messages is left to the user of this crate.

#![warn(missing_docs, clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::exit)]

use std::io;

use hmac::{Hmac, KeyInit, Mac};
use rustix::rand::{GetRandomFlags, getrandom};
use sha2::Sha256;

/// The role keeps one end's proof from being replayed as the other's.
const CALLER: &str = "caller";
const LISTENER: &str = "listener";

/// Unguessable bytes, for one use.
pub type Nonce = [u8; 16];

/// Draws one from the kernel.
pub fn nonce() -> io::Result<Nonce> {
    let mut nonce = Nonce::default();
    // The kernel never cuts short a request for so few bytes.
    rustix::io::retry_on_intr(|| getrandom(&mut nonce, GetRandomFlags::empty()))?;
    Ok(nonce)
}

/// What both ends of one connection know once they have swapped nonces.
pub struct Handshake {
    keyed: Hmac<Sha256>,
    nonces: [Nonce; 2],
}

impl Handshake {
    /// The secret may have any length.
    pub fn new(secret: &[u8], caller: Nonce, listener: Nonce) -> io::Result<Self> {
        let keyed = Hmac::new_from_slice(secret).map_err(io::Error::other)?;
        Ok(Self { keyed, nonces: [caller, listener] })
    }

    /// The caller's proof.
    pub fn call(&self) -> Vec<u8> {
        self.mac(CALLER).finalize().into_bytes().to_vec()
    }

    /// The listener's proof, if the caller's is right.
    pub fn answer(&self, call: &[u8]) -> Option<Vec<u8>> {
        self.mac(CALLER).verify_slice(call).ok()?;
        Some(self.mac(LISTENER).finalize().into_bytes().to_vec())
    }

    /// Whether the listener's proof is right.
    #[must_use]
    pub fn accepts(&self, answer: &[u8]) -> bool {
        self.mac(LISTENER).verify_slice(answer).is_ok()
    }

    fn mac(&self, role: &str) -> Hmac<Sha256> {
        self.keyed.clone().chain_update(role).chain_update(self.nonces.as_flattened())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    /// Other versions must get as far as being told that they are another version.
    #[test]
    fn the_proofs_never_change() {
        let handshake = Handshake::new(b"shared", [1; 16], [2; 16]).unwrap();
        let call = handshake.call();
        assert_eq!(call[..8], [144, 103, 241, 237, 143, 127, 115, 255]);
        assert_eq!(handshake.answer(&call).unwrap()[..8], [241, 131, 33, 167, 150, 179, 6, 144]);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn only_the_whole_proof_of_the_other_end_for_both_nonces_is_accepted(
            secret: [u8; 32], caller: Nonce, listener: Nonce, at: prop::sample::Index, flip in 1..=u8::MAX,
        ) {
            let proofs = |secret: [u8; 32], caller, listener| {
                let handshake = Handshake::new(&secret, caller, listener).unwrap();
                [handshake.call(), handshake.answer(&handshake.call()).unwrap()]
            };
            let (ours, right) = (Handshake::new(&secret, caller, listener)?, proofs(secret, caller, listener));
            let verdicts = |[call, answer]: [Vec<u8>; 2]| [ours.answer(&call).is_some(), ours.accepts(&answer)];
            let damage = |mut proof: Vec<u8>| {
                *at.get_mut(&mut proof) ^= flip;
                proof
            };
            for wrong in [
                right.clone().map(damage),
                right.clone().map(|proof| proof[..at.index(proof.len())].into()),
                [right[1].clone(), right[0].clone()],
                proofs(secret.map(|byte| byte ^ flip), caller, listener),
                proofs(secret, caller.map(|byte| byte ^ flip), listener),
                proofs(secret, caller, listener.map(|byte| byte ^ flip)),
            ] {
                prop_assert_eq!(verdicts(wrong), [false; 2]);
            }
            prop_assert_eq!(verdicts(right), [true; 2]);
        }
    }
}
