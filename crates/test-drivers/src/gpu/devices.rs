//! Which cards a process sees, which one is current, and their access to each other.

use std::ffi::c_int;

use super::{CONFIG, Gpu, Outcome, misuse, refuse};

impl Gpu {
    pub(crate) const MEMORY_BYTES: usize = 16 << 30;
    /// Small, so that working sets that must exceed it stay small.
    pub(crate) const CACHE_BYTES: c_int = 1 << 20;

    /// Starts the driver, with the cards that the environment's `visible_devices` lists.
    pub(crate) fn start(&mut self, visible_devices: &str) -> Outcome {
        if !self.cards.is_empty() {
            return Ok(());
        }
        CONFIG.faults.print_banner();
        if CONFIG.faults.start_fails {
            refuse!(NotInitialized);
        }
        let card = |entry: &str| entry.parse().ok().filter(|&card| card < CONFIG.devices);
        self.cards = match std::env::var(visible_devices) {
            Ok(list) => list.split(',').map_while(card).collect(),
            Err(_) => (0..CONFIG.devices).collect(),
        };
        if self.cards.is_empty() {
            refuse!(NoDevice);
        }
        Ok(())
    }

    pub(crate) fn cards(&self) -> Outcome<&[usize]> {
        if self.cards.is_empty() {
            misuse!(NotInitialized, "the driver has not started");
        }
        Ok(&self.cards)
    }

    pub(crate) fn card(&self, ordinal: c_int) -> Outcome<usize> {
        match self.cards()?.get(ordinal as usize) {
            Some(&card) => Ok(card),
            None => misuse!(InvalidDevice, "there is no device {ordinal}"),
        }
    }

    /// The calling thread's stack of current cards.
    pub(crate) fn stack(&mut self) -> &mut Vec<usize> {
        // SAFETY: the call has no precondition.
        self.current.entry(unsafe { libc::pthread_self() }).or_default()
    }

    pub(crate) fn current(&mut self) -> Outcome<usize> {
        match self.stack().last() {
            Some(&card) => Ok(card),
            None => misuse!(InvalidContext, "the thread has no current context"),
        }
    }

    pub(crate) fn can_access(&self, ordinal: c_int, peer: c_int) -> Outcome<bool> {
        Ok(CONFIG.can_access(self.card(ordinal)?, self.card(peer)?))
    }

    /// `is_atomics` says whether the attribute asked for is the one that is emulated.
    pub(crate) fn peer_atomics(&self, is_atomics: bool, from: c_int, to: c_int) -> Outcome<bool> {
        if !is_atomics || from == to {
            misuse!(InvalidValue, "unknown attribute of devices {from} and {to}");
        }
        self.can_access(from, to)
    }

    pub(crate) fn enable_peer(&mut self, card: usize, peer: usize, flags: u32) -> Outcome {
        if flags != 0 || !CONFIG.can_access(card, peer) {
            misuse!(NoPeerAccess, "card {card} cannot access card {peer} with flags {flags}");
        }
        if !self.enabled_peers.insert((card, peer)) {
            refuse!(PeerEnabled);
        }
        Ok(())
    }
}
