//! Receives [notifications](super::notifications), and puts them back in order.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::{ptr, slice};

use super::notifications::{Counters, HEADER, MESSAGE_ID, WINDOW};
use super::sys::{self, Status};
use super::worker::Worker;
use crate::backend::target::mailbox::{Inlet, Source};
use crate::memory::{Result, bail, lock};

pub(super) struct Arrivals {
    pub(super) counters: Arc<Counters>,
    /// `None` after a malformed message.
    stream: Mutex<Option<Stream>>,
}

struct Stream {
    inlet: Inlet,
    /// The payloads that have overtaken another, by position.
    early: BTreeMap<u64, Vec<u8>>,
    early_bytes: u64,
}

/// Tells the sender what the application has taken.
pub(super) struct Credit(pub(super) Arc<Counters>);

impl Source for Credit {
    fn release(&mut self, len: usize) {
        self.0.taken.fetch_add((HEADER + len) as u64, Ordering::Release);
    }
}

impl Arrivals {
    pub(super) fn new(inlet: Inlet) -> Self {
        let stream = Stream { inlet, early: BTreeMap::new(), early_bytes: 0 };
        Self { counters: Arc::default(), stream: Mutex::new(Some(stream)) }
    }

    /// # Safety
    /// This must outlive the worker, and not move.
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
        let mut stream = lock(&self.stream);
        if let Some(Err(failure)) = stream.as_mut().map(|it| it.file(message, &self.counters))
            && let Some(Stream { inlet, .. }) = stream.take()
        {
            inlet.fail(failure);
        }
    }
}

impl Stream {
    fn file(&mut self, message: &[u8], counters: &Counters) -> Result<()> {
        let (len, taken) = (message.len() as u64, counters.taken.load(Ordering::Acquire));
        let parts = message.split_first_chunk().map(|(at, rest)| (u64::from_le_bytes(*at), rest));
        let Some((position, payload)) = parts.filter(|(position, _)| {
            position.wrapping_sub(taken).max(self.early_bytes).saturating_add(len) <= WINDOW
        }) else {
            bail!(PeerLost, "the peer sent a malformed notification");
        };
        let next = || counters.arrived.load(Ordering::Relaxed);
        if position != next() {
            self.early_bytes += len;
            self.early.insert(position, payload.into());
            return Ok(());
        }
        let pass_on = |payload: &[u8]| {
            self.inlet.push(payload)?;
            counters.arrived.fetch_add((HEADER + payload.len()) as u64, Ordering::Release);
            Ok(())
        };
        pass_on(payload)?;
        while let Some(payload) = self.early.remove(&next()) {
            self.early_bytes -= (HEADER + payload.len()) as u64;
            pass_on(&payload)?;
        }
        Ok(())
    }
}

/// # Safety
/// Only UCX calls this, as the handler that [`Arrivals::listen`] set.
unsafe extern "C" fn receive(
    arrivals: *const c_void,
    _header: *const u8,
    _header_length: usize,
    data: *const u8,
    length: usize,
    recv_attr: *const u64,
) -> Status {
    // SAFETY: the argument outlives the worker. Unless the message announces a rendezvous, `data`
    // holds `length` bytes during this call.
    unsafe {
        let has_data = length > 0 && *recv_attr & sys::UCP_AM_RECV_ATTR_FLAG_RNDV == 0;
        let message = if has_data { slice::from_raw_parts(data, length) } else { &[] };
        (*arrivals.cast::<Arrivals>()).file(message);
    }
    sys::UCS_OK
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::target::mailbox;
    use crate::backend::target::tests::drained;
    use crate::backend::{MAX_PIECE_LEN, Mailbox};

    fn open() -> (Arrivals, Box<dyn Mailbox>) {
        let (inlet, outlet) = mailbox::open(None);
        let arrivals = Arrivals::new(inlet);
        let mailbox = outlet.with(Credit(arrivals.counters.clone()));
        (arrivals, mailbox)
    }

    fn message(position: u64, payload: &[u8]) -> Vec<u8> {
        [&position.to_le_bytes(), payload].concat()
    }

    #[test]
    fn messages_that_overtake_each_other_come_out_in_order() {
        let payload = |index: usize| vec![index as u8; index * 1237 % (MAX_PIECE_LEN + 1)];
        let ((arrivals, mut mailbox), mut position) = (open(), 0);
        for burst in (0..300).step_by(15).map(|first| first..first + 15) {
            let mut messages = Vec::new();
            for index in burst.clone() {
                messages.push(message(position, &payload(index)));
                position += (HEADER + payload(index).len()) as u64;
            }
            for message in messages.iter().rev() {
                assert!(drained(&mut *mailbox).0.is_empty());
                arrivals.file(message);
            }
            assert_eq!(drained(&mut *mailbox).0, burst.map(payload).collect::<Vec<_>>());
        }
    }

    #[test]
    fn a_message_that_is_short_long_or_beyond_the_window_is_an_error() {
        let long = message(0, &[0; MAX_PIECE_LEN + 1]);
        for bad in [vec![0; HEADER - 1], long, message(WINDOW - 7, b""), message(u64::MAX, b"")] {
            let (arrivals, mut mailbox) = open();
            arrivals.file(&bad);
            assert!(drained(&mut *mailbox).1.is_err());
        }
    }
}
