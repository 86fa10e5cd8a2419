//! The messages from a lane to its target, and the memory that holds them on either side.
//!
//! A message is a secret, a kind and a payload. The target counts the notifications that its
//! application has taken in one byte, which the lane reads when it runs short of credit.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use super::port::Port;
use super::registry::{Keys, Ties};
use super::sys::IoVec;
use crate::backend::MAX_PIECE_LEN;
use crate::backend::target::mailbox::Source;
use crate::device::Buffer;
use crate::memory::{Location, Result};

/// How many notifications may be sent and not yet taken. It divides the range of the count.
pub(super) const WINDOW: usize = 64;

const SECRET_BYTES: usize = size_of::<u64>();
const HEADER_BYTES: usize = SECRET_BYTES + 1;
const SLOT_BYTES: usize = (HEADER_BYTES + MAX_PIECE_LEN).next_multiple_of(64);
/// The count comes first, on a cache line of its own.
const SLOTS_AT: usize = 128;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Notification,
    /// Tells a target that cannot sleep on its queue that transfers are running.
    StayAwake,
}

/// Registered memory for the count, and for one message more than [`WINDOW`].
#[derive(Clone)]
pub(super) struct Slots {
    memory: Arc<(Ties, Buffer)>,
    pub(super) keys: Keys,
    secret: [u8; SECRET_BYTES],
}

impl Slots {
    pub(super) fn new(port: &Port, secret: u64) -> Result<Self> {
        let len = SLOTS_AT + (WINDOW + 1) * SLOT_BYTES;
        let memory = Arc::new((Ties::default(), Buffer::allocate(Location::Host, len)?));
        let (ties, buffer) = &*memory;
        buffer.fill(0, SLOTS_AT, 0)?;
        Ok(Self {
            keys: port.register_messages(buffer, ties)?,
            memory,
            secret: secret.to_le_bytes(),
        })
    }

    fn buffer(&self) -> &Buffer {
        &self.memory.1
    }

    pub(super) fn count(&self) -> &AtomicU8 {
        let first = std::ptr::with_exposed_provenance_mut(self.buffer().address());
        // SAFETY: the byte lives as long as `self`, and this process accesses it only atomically.
        unsafe { AtomicU8::from_ptr(first) }
    }

    /// A whole slot, with its descriptor.
    pub(super) fn block(&self, slot: usize) -> (IoVec, usize) {
        let iov_base = self.buffer().address() + SLOTS_AT + slot * SLOT_BYTES;
        (IoVec { iov_base, iov_len: HEADER_BYTES + MAX_PIECE_LEN }, self.keys.descriptor)
    }

    /// Writes a message to `slot`, and returns the block to send.
    pub(super) fn compose(
        &self,
        slot: usize,
        kind: Kind,
        payload: &[u8],
    ) -> Result<(IoVec, usize)> {
        let (buffer, at) = (self.buffer(), SLOTS_AT + slot * SLOT_BYTES);
        buffer.write(at, &self.secret)?;
        buffer.write(at + SECRET_BYTES, &[kind as u8])?;
        buffer.write(at + HEADER_BYTES, payload)?;
        let (block, descriptor) = self.block(slot);
        Ok((IoVec { iov_len: HEADER_BYTES + payload.len(), ..block }, descriptor))
    }

    /// The payload of the `len` bytes in `slot`, if they are a notification from the lane.
    ///
    /// # Safety
    /// No receive into the slot may be posted while the result is used.
    pub(super) unsafe fn notification(&self, slot: usize, len: usize) -> Option<&[u8]> {
        let (IoVec { iov_base, iov_len }, _) = self.block(slot);
        let first = std::ptr::with_exposed_provenance(iov_base);
        // SAFETY: the range lies in the slot, which nothing writes to.
        let message = unsafe { std::slice::from_raw_parts(first, len.min(iov_len)) };
        payload_of(message, self.secret)
    }
}

impl Source for Slots {
    fn release(&mut self, _len: usize) {
        self.count().fetch_add(1, Ordering::Release);
    }
}

fn payload_of(message: &[u8], secret: [u8; SECRET_BYTES]) -> Option<&[u8]> {
    message.strip_prefix(&secret)?.strip_prefix(&[Kind::Notification as u8])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_notification_needs_the_whole_secret_and_its_kind(
            secret: [u8; SECRET_BYTES], payload: Vec<u8>, at in 0..HEADER_BYTES, flip in 1..=u8::MAX,
        ) {
            let mut message = [&secret[..], &[Kind::Notification as u8], &payload].concat();
            prop_assert_eq!(payload_of(&message, secret), Some(&payload[..]));
            prop_assert_eq!(payload_of(&message[..at], secret), None);
            message[at] ^= flip;
            prop_assert_eq!(payload_of(&message, secret), None);
        }
    }
}
