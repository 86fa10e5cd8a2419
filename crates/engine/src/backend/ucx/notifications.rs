//! Notifications, as active messages.
//!
//! A message is its position in the lane's stream of notifications, and then the payload. The
//! receiver sorts by that position, since UCX does not promise to keep the order. The sender
//! stays within [`WINDOW`] of what the application has taken, and learns how far that is by a get.

use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::context::PackedKey;
use super::endpoint::{Endpoint, RemoteKey, Request};
use super::sys::RequestParam;
use crate::backend::MAX_PIECE_LEN;
use crate::memory::{Op, Result, lock};

pub(super) const MESSAGE_ID: u32 = 0;
pub(super) const WINDOW: u64 = 64 << 10;
/// These bytes hold the position.
pub(super) const HEADER: usize = size_of::<u64>();
const MAX_MESSAGE: usize = HEADER + MAX_PIECE_LEN;

/// How many bytes of messages the receiver has seen.
#[derive(Default)]
#[repr(C)]
pub(super) struct Counters {
    pub(super) arrived: AtomicU64,
    pub(super) taken: AtomicU64,
}

/// UCX may use it until the endpoint has closed.
pub(super) struct Outbox {
    message: Mutex<Vec<u8>>,
    fetched: Counters,
}

impl Outbox {
    pub(super) fn new() -> Arc<Self> {
        let message = Mutex::new(Vec::with_capacity(MAX_MESSAGE));
        Arc::new(Self { message, fetched: Counters::default() })
    }
}

pub(super) struct Sender {
    /// Whether the caller has yet to hear that the last message was sent.
    unreported: bool,
    sending: Option<Request>,
    fetching: Option<Request>,
    counters: ManuallyDrop<RemoteKey>,
    outbox: Arc<Outbox>,
    sent: u64,
    arrived: u64,
    taken: u64,
}

impl Sender {
    /// # Safety
    /// The result must be used with `endpoint` alone, and `outbox` must outlive that.
    pub(super) unsafe fn new(
        endpoint: &Endpoint,
        counters: &PackedKey,
        outbox: Arc<Outbox>,
    ) -> Result<Self> {
        let (counters, sending, fetching) =
            (ManuallyDrop::new(endpoint.unpack(counters)?), None, None);
        let (sent, arrived, taken) = (0, 0, 0);
        Ok(Self { unreported: false, sending, fetching, counters, outbox, sent, arrived, taken })
    }

    /// After `false`, call again with the same payload. A message counts as sent only once it has
    /// left UCX's own queue, where it would stay if the lane were not polled again.
    pub(super) fn try_send(&mut self, endpoint: &Endpoint, payload: &[u8]) -> Result<bool> {
        if !self.unreported {
            let end = self.sent + (HEADER + payload.len()) as u64;
            // Asking early keeps a steady stream from ever waiting for the answer.
            if end.wrapping_sub(self.taken) > WINDOW / 2 {
                self.refresh(endpoint)?;
            }
            if end.wrapping_sub(self.taken) > WINDOW {
                return Ok(false);
            }
            let mut message = lock(&self.outbox.message);
            message.clear();
            message.extend_from_slice(&self.sent.to_le_bytes());
            message.extend_from_slice(payload);
            // SAFETY: the outbox outlives the endpoint, and changes only after this has completed.
            self.sending = unsafe { endpoint.send(MESSAGE_ID, &message)? };
            self.sent = end;
        }
        self.unreported = !endpoint.is_complete(&self.sending)?;
        Ok(!self.unreported)
    }

    /// Whether all that was sent is in the receiver's queue. Poll it.
    pub(super) fn has_arrived(&mut self, endpoint: &Endpoint) -> Result<bool> {
        if self.arrived != self.sent {
            self.refresh(endpoint)?;
        }
        Ok(self.arrived == self.sent && endpoint.is_complete(&self.fetching)?)
    }

    /// Starts a get of the receiver's counters unless one is running. Returns true once it has ended.
    pub(super) fn refresh(&mut self, endpoint: &Endpoint) -> Result<bool> {
        let fetched = &self.outbox.fetched;
        if self.fetching.is_none() {
            let (to, from) =
                (ptr::from_ref(fetched).expose_provenance(), (self.counters.target, 0));
            let param = RequestParam::default();
            // SAFETY: the outbox outlives the endpoint, and the peer's counters its end of the lane.
            self.fetching =
                unsafe { endpoint.transfer(Op::Read, to, from, size_of::<Counters>(), &param)? };
        }
        if endpoint.is_complete(&self.fetching)? {
            self.fetching = None;
            self.arrived = fetched.arrived.load(Ordering::Acquire);
            self.taken = fetched.taken.load(Ordering::Acquire);
        }
        Ok(self.fetching.is_none())
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        // After a time-out a get may still use the key, which then has to stay.
        if self.fetching.as_ref().is_none_or(|get| !get.is_running()) {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.counters) };
        }
    }
}
