//! Notifications, as active messages.
//!
//! A message is its position in the lane's stream of notifications, and then the payload. The
//! receiver files it under that position, since UCX does not promise to keep the order. The sender
//! stays within [`WINDOW`] of what the application has taken, and learns how far that is by a get.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::{ptr, slice};

use super::context::PackedKey;
use super::endpoint::{Endpoint, RemoteKey, Request};
use super::sys::{self, RequestParam, Status};
use super::worker::Worker;
use crate::backend::MAX_NOTIFICATION_LEN;
use crate::memory::{Op, Result, bail, lock};

const MESSAGE_ID: u32 = 0;
const WINDOW: u64 = 64 << 10;
/// In a message these bytes hold the position, and in the queue the length of the message.
const HEADER: usize = size_of::<u64>();
const MAX_MESSAGE: usize = HEADER + MAX_NOTIFICATION_LEN;

/// How many bytes of messages the receiver has seen.
#[derive(Default)]
#[repr(C)]
pub(super) struct Counters {
    arrived: AtomicU64,
    taken: AtomicU64,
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
        if self.fetching.as_ref().is_none_or(|get| get.status() != sys::UCS_INPROGRESS) {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.counters) };
        }
    }
}

/// Holds messages between the worker that receives them and the application.
pub(super) struct Queue {
    pub(super) counters: Counters,
    /// A message starts at its position modulo the window, and does not wrap. The rest is zero.
    slots: Mutex<Box<[u8]>>,
    violated: AtomicBool,
}

impl Queue {
    pub(super) fn new() -> Self {
        let slots = Mutex::new(vec![0; WINDOW as usize + MAX_MESSAGE].into());
        Self { counters: Counters::default(), slots, violated: AtomicBool::new(false) }
    }

    /// # Safety
    /// The queue must outlive the worker, and not move.
    pub(super) unsafe fn listen(&self, worker: &Worker) -> Result<()> {
        let param = sys::AmHandlerParam {
            field_mask: sys::UCP_AM_HANDLER_PARAM_FIELD_ID
                | sys::UCP_AM_HANDLER_PARAM_FIELD_FLAGS
                | sys::UCP_AM_HANDLER_PARAM_FIELD_CB
                | sys::UCP_AM_HANDLER_PARAM_FIELD_ARG,
            id: MESSAGE_ID,
            flags: sys::UCP_AM_FLAG_WHOLE_MSG,
            cb: receive,
            arg: ptr::from_ref(self).cast(),
        };
        // SAFETY: the mask names the fields that are set, and the caller keeps the argument valid.
        let status =
            unsafe { (worker.ucp.api.ucp_worker_set_am_recv_handler)(worker.handle, &param) };
        worker.ucp.check(status, "receive active messages")
    }

    fn file(&self, message: &[u8]) {
        let (mut slots, len) = (lock(&self.slots), message.len() as u64);
        let taken = self.counters.taken.load(Ordering::Relaxed);
        let position = message.first_chunk().map(|header| u64::from_le_bytes(*header));
        let Some(position) = position.filter(|position| {
            message.len() <= MAX_MESSAGE && position.wrapping_sub(taken) <= WINDOW - len
        }) else {
            return self.violated.store(true, Ordering::Relaxed);
        };
        let slot = &mut slots[(position % WINDOW) as usize..][..message.len()];
        slot[..HEADER].copy_from_slice(&len.to_le_bytes());
        slot[HEADER..].copy_from_slice(&message[HEADER..]);
        self.counters.arrived.fetch_add(len, Ordering::Release);
    }

    /// Hands over what has arrived, up to the first gap. `payload` is scratch space.
    pub(super) fn drain(
        &self,
        payload: &mut Vec<u8>,
        deliver: &mut dyn FnMut(&[u8]),
    ) -> Result<()> {
        let arrived = self.counters.arrived.load(Ordering::Acquire);
        while self.counters.taken.load(Ordering::Relaxed) < arrived && self.take(payload) {
            deliver(payload);
        }
        if self.violated.load(Ordering::Relaxed) {
            bail!(PeerLost, "the peer sent a malformed notification");
        }
        Ok(())
    }

    fn take(&self, payload: &mut Vec<u8>) -> bool {
        let mut slots = lock(&self.slots);
        let Some(message) = self.next_in(&mut slots) else { return false };
        message[HEADER..].clone_into(payload);
        message.fill(0);
        self.counters.taken.fetch_add(message.len() as u64, Ordering::Release);
        true
    }

    fn next_in<'a>(&self, slots: &'a mut [u8]) -> Option<&'a mut [u8]> {
        let rest = &mut slots[(self.counters.taken.load(Ordering::Relaxed) % WINDOW) as usize..];
        let len = u64::from_le_bytes(*rest.first_chunk()?) as usize;
        (HEADER..=MAX_MESSAGE).contains(&len).then(|| &mut rest[..len])
    }

    pub(super) fn is_empty(&self) -> bool {
        self.next_in(&mut lock(&self.slots)).is_none()
    }
}

/// # Safety
/// Only UCX calls this, as the handler that [`Queue::listen`] set.
unsafe extern "C" fn receive(
    queue: *const c_void,
    _header: *const u8,
    _header_length: usize,
    data: *const u8,
    length: usize,
    recv_attr: *const u64,
) -> Status {
    // SAFETY: the argument is a queue that outlives the worker. Unless the message announces a
    // rendezvous, `data` holds `length` bytes during this call.
    unsafe {
        let has_data = length > 0 && *recv_attr & sys::UCP_AM_RECV_ATTR_FLAG_RNDV == 0;
        let message = if has_data { slice::from_raw_parts(data, length) } else { &[] };
        (*queue.cast::<Queue>()).file(message);
    }
    sys::UCS_OK
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(position: u64, payload: &[u8]) -> Vec<u8> {
        [&position.to_le_bytes(), payload].concat()
    }

    fn drained(queue: &Queue) -> Result<Vec<Vec<u8>>> {
        let mut payloads = Vec::new();
        queue.drain(&mut Vec::new(), &mut |payload| payloads.push(payload.to_vec()))?;
        Ok(payloads)
    }

    #[test]
    fn messages_that_overtake_each_other_come_out_in_order_across_wraps() {
        let payload = |index: usize| vec![index as u8; index * 1237 % (MAX_NOTIFICATION_LEN + 1)];
        let (queue, mut position) = (Queue::new(), 0);
        for burst in (0..300).step_by(15).map(|first| first..first + 15) {
            let mut messages = Vec::new();
            for index in burst.clone() {
                messages.push(message(position, &payload(index)));
                position += (HEADER + payload(index).len()) as u64;
            }
            for message in messages.iter().rev() {
                assert!(drained(&queue).unwrap().is_empty());
                queue.file(message);
            }
            assert_eq!(drained(&queue).unwrap(), burst.map(payload).collect::<Vec<_>>());
            assert!(queue.is_empty());
        }
    }

    #[test]
    fn a_message_that_is_short_long_or_beyond_the_window_is_an_error() {
        let long = message(0, &[0; MAX_NOTIFICATION_LEN + 1]);
        for bad in [vec![0; HEADER - 1], long, message(WINDOW - 7, b""), message(u64::MAX, b"")] {
            let queue = Queue::new();
            queue.file(&bad);
            assert!(drained(&queue).is_err());
        }
    }
}
