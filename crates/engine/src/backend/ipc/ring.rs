//! Notifications through shared memory: a ring with one writer and one reader.
//!
//! A record is a 32-bit length and then the payload, and may wrap. Each side publishes the number
//! of bytes that it has passed, on a cache line of its own. A reader that may sleep asks to be woken
//! before it looks, and the writer looks for that wish after it has written.

use std::os::fd::OwnedFd;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::backend::{MAX_PIECE_LEN, Mailbox};
use crate::device::HostMapping;
use crate::memory::{Result, Waker, bail, error};

const WRITTEN_AT: usize = 0;
const CLOSED_AT: usize = 8;
const WAKE_AT: usize = 16;
const READ_AT: usize = 128;
const RECORDS_AT: usize = 256;
const CAPACITY: usize = 64 << 10;
const LENGTH_BYTES: usize = size_of::<u32>();

struct Ring(HostMapping);

#[expect(clippy::disallowed_methods, reason = "the counters keep the two sides apart")]
impl Ring {
    fn counter(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the offsets above are aligned and within the mapping, and both sides access them
        // atomically.
        unsafe { AtomicU64::from_ptr(self.0.pointer(offset).cast()) }
    }

    /// Calls `copy` with each contiguous piece of `len` bytes at `position`: its address, its
    /// offset within those bytes, and its length.
    #[inline]
    fn pieces(&self, position: u64, len: usize, mut copy: impl FnMut(*mut u8, usize, usize)) {
        let start = position as usize % CAPACITY;
        let first = len.min(CAPACITY - start);
        copy(self.0.pointer(RECORDS_AT + start), 0, first);
        if first < len {
            copy(self.0.pointer(RECORDS_AT), first, len - first);
        }
    }

    #[inline]
    fn put(&self, position: &mut u64, bytes: &[u8]) {
        // SAFETY: no record is longer than the ring, so the pieces lie within it.
        self.pieces(*position, bytes.len(), |ring, offset, len| unsafe {
            ptr::copy_nonoverlapping(bytes[offset..].as_ptr(), ring, len);
        });
        *position += bytes.len() as u64;
    }

    #[inline]
    fn get(&self, position: &mut u64, bytes: &mut [u8]) {
        // SAFETY: no record is longer than the ring, so the pieces lie within it.
        self.pieces(*position, bytes.len(), |ring, offset, len| unsafe {
            ptr::copy_nonoverlapping(ring, bytes[offset..].as_mut_ptr(), len);
        });
        *position += bytes.len() as u64;
    }
}

pub(super) struct Sender {
    ring: Ring,
    written: u64,
    /// The reader's count when last looked at, which spares most sends its cache line.
    read: u64,
    /// That of a reader that may sleep. Others spare the writer a fence.
    pub(super) waker: Option<Waker>,
}

impl Sender {
    /// Also returns the file for [`Receiver::open`].
    pub(super) fn create() -> Result<(Self, OwnedFd)> {
        let mut mapping = HostMapping::shared(RECORDS_AT + CAPACITY, false)?;
        let file = mapping.take_file().ok_or_else(|| error!(System, "the ring has no file"))?;
        Ok((Self { ring: Ring(mapping), written: 0, read: 0, waker: None }, file))
    }

    /// `payload` is at most [`MAX_PIECE_LEN`] long. Returns false if the ring is full.
    pub(super) fn try_send(&mut self, payload: &[u8]) -> bool {
        let end = self.written + (LENGTH_BYTES + payload.len()) as u64;
        let fits = |read| end.wrapping_sub(read) <= CAPACITY as u64;
        if !fits(self.read) {
            self.read = self.ring.counter(READ_AT).load(Ordering::Acquire);
            if !fits(self.read) {
                return false;
            }
        }
        self.ring.put(&mut self.written, &(payload.len() as u32).to_ne_bytes());
        self.ring.put(&mut self.written, payload);
        // This also publishes the transfers that came before.
        self.ring.counter(WRITTEN_AT).store(self.written, Ordering::Release);
        if let Some(waker) = &self.waker
            && self.ring.counter(WAKE_AT).swap(0, Ordering::AcqRel) != 0
        {
            waker.wake();
        }
        true
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.ring.counter(CLOSED_AT).store(1, Ordering::Release);
    }
}

pub(super) struct Receiver {
    ring: Ring,
    read: u64,
    /// Payloads are copied out, since the peer could change them in the ring.
    payload: Box<[u8]>,
    may_sleep: bool,
}

impl Receiver {
    pub(super) fn open(file: Option<OwnedFd>, may_sleep: bool) -> Result<Self> {
        let Some(file) = file else { bail!(PeerLost, "a notification ring came without its file") };
        let ring = Ring(HostMapping::open(file, RECORDS_AT + CAPACITY)?);
        ring.counter(WAKE_AT).store(1, Ordering::Release);
        Ok(Self { ring, read: 0, payload: vec![0; MAX_PIECE_LEN].into(), may_sleep })
    }
}

impl Mailbox for Receiver {
    fn drain(&mut self, deliver: &mut dyn FnMut(&[u8])) -> Result<()> {
        if self.may_sleep {
            self.ring.counter(WAKE_AT).swap(1, Ordering::AcqRel);
        }
        let written = self.ring.counter(WRITTEN_AT).load(Ordering::Acquire);
        if written == self.read {
            return Ok(());
        }
        while self.read != written {
            let (unread, mut len) = (written.wrapping_sub(self.read), [0; LENGTH_BYTES]);
            self.ring.get(&mut self.read, &mut len);
            let len = u32::from_ne_bytes(len) as usize;
            let whole = ((LENGTH_BYTES + len) as u64..=CAPACITY as u64).contains(&unread);
            let Some(payload) = self.payload.get_mut(..len).filter(|_| whole) else {
                bail!(PeerLost, "the peer's notification ring is corrupt");
            };
            self.ring.get(&mut self.read, payload);
            deliver(payload);
        }
        self.ring.counter(READ_AT).store(self.read, Ordering::Release);
        Ok(())
    }

    fn is_open(&self) -> bool {
        self.ring.counter(CLOSED_AT).load(Ordering::Acquire) == 0
    }

    fn is_empty(&self) -> bool {
        self.ring.counter(WRITTEN_AT).load(Ordering::Acquire) == self.read
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn pair() -> (Sender, Receiver) {
        let (sender, file) = Sender::create().unwrap();
        (sender, Receiver::open(Some(file), false).unwrap())
    }

    #[test]
    fn a_full_ring_refuses_and_nothing_is_lost_across_wraps() {
        let (mut sender, mut receiver) = pair();
        let payload = |index: usize| vec![index as u8; index * 37 % (MAX_PIECE_LEN + 1)];
        let (mut sent, mut received) = (0, 0);
        for _ in 0..20 {
            while sender.try_send(&payload(sent)) {
                sent += 1;
            }
            assert!(!receiver.is_empty());
            let drained = receiver.drain(&mut |bytes| {
                assert_eq!(bytes, payload(received));
                received += 1;
            });
            assert!(drained.is_ok() && receiver.is_open() && receiver.is_empty());
            assert_eq!(received, sent);
        }
        drop(sender);
        assert!(!receiver.is_open());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_record_is_delivered_only_if_it_is_short_enough_and_whole(
            len in prop_oneof![0..9u32, 4090..4100u32, any::<u32>()],
            written in prop_oneof![1..12u64, 4094..4104u64, 65530..65540u64, 1..u64::MAX],
        ) {
            let (sender, mut receiver) = pair();
            sender.ring.put(&mut 0, &len.to_ne_bytes());
            sender.ring.counter(WRITTEN_AT).store(written, Ordering::Release);
            let mut first = None;
            let drained = receiver.drain(&mut |payload| first = first.or(Some(payload.len())));
            let end = 4 + u64::from(len);
            let is_valid = len <= 4096 && (end..=65536).contains(&written);
            prop_assert_eq!(first, is_valid.then_some(len as usize));
            // The zeroes that follow are empty records.
            prop_assert_eq!(drained.is_ok(), is_valid && (written - end).is_multiple_of(4));
        }
    }
}
