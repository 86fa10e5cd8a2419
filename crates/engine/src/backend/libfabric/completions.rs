//! A port's completion queue. Reading it also lets the provider work.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::time::Duration;

use super::library::text;
use super::object::Object;
use super::offer::Offer;
use super::sys::{self, Completion, Pointer};
use crate::memory::{Error, Result, error};

/// The most operations that a port has in flight.
pub(super) const MAX_OPERATIONS: usize = 512;

pub(super) struct Completions {
    pub(super) queue: Object<sys::Cq>,
    /// Whether [`Self::wait`] sleeps until there is traffic.
    pub(super) can_wait: bool,
    offer: Offer,
}

/// An operation that ended in an error, or a failure of the queue itself.
pub(super) struct Failure {
    /// Null if it is no operation of this port.
    pub(super) context: Pointer,
    pub(super) error: Error,
}

impl Completions {
    /// # Safety
    /// `domain` must outlive the result.
    pub(super) unsafe fn open(
        offer: &Offer,
        domain: &Object<sys::Domain>,
        wants_to_wait: bool,
    ) -> Result<Self> {
        let open = |wait_obj| {
            let (size, format) = (MAX_OPERATIONS, sys::CQ_FORMAT_MSG);
            let mut attributes = sys::CqAttr { size, format, wait_obj, ..Default::default() };
            // SAFETY: the call stores a queue.
            unsafe {
                Object::open(offer.api(), "fi_cq_open", |new| {
                    ((*(*domain.get()).ops).cq_open)(domain.fid(), &mut attributes, new, null_mut())
                })
            }
        };
        let (queue, can_wait) = match wants_to_wait.then(|| open(sys::WAIT_FD)) {
            Some(Ok(queue)) => (queue, true),
            _ => (open(sys::WAIT_NONE)?, false),
        };
        Ok(Self { queue, can_wait, offer: offer.clone() })
    }

    /// Returns the number of completions stored.
    #[inline]
    pub(super) fn poll(&self, entries: &mut [Completion]) -> Result<usize, Failure> {
        let queue = &self.queue;
        // SAFETY: the queue has this format, and the call stores at most that many entries.
        self.count(unsafe {
            ((*(*queue.get()).ops).read)(queue.fid(), entries.as_mut_ptr(), entries.len())
        })
    }

    /// Like [`Self::poll`], but serves the peer until a completion or the time-out. Needs `can_wait`.
    pub(super) fn wait(
        &self,
        entries: &mut [Completion],
        timeout: Duration,
    ) -> Result<usize, Failure> {
        let (queue, timeout) = (&self.queue, timeout.as_millis() as c_int);
        let (first, room) = (entries.as_mut_ptr(), entries.len());
        // SAFETY: as for `poll`.
        self.count(unsafe {
            ((*(*queue.get()).ops).sread)(queue.fid(), first, room, null_mut(), timeout)
        })
    }

    /// Ends a [`Self::wait`] early.
    pub(super) fn wake(&self) {
        if self.can_wait {
            // SAFETY: the queue is open, and has a wait object.
            unsafe { ((*(*self.queue.get()).ops).signal)(self.queue.fid()) };
        }
    }

    #[inline]
    fn count(&self, status: isize) -> Result<usize, Failure> {
        match -status as c_int {
            ..=0 => Ok(status as usize),
            libc::EAGAIN | libc::EINTR | libc::ETIMEDOUT | libc::ECANCELED => Ok(0),
            sys::EAVAIL => Err(self.take_failure()),
            code => Err(self.queue_failure("fi_cq_read", code)),
        }
    }

    #[cold]
    fn take_failure(&self) -> Failure {
        let (queue, mut entry, mut room) = (self.queue.fid(), sys::CqError::default(), [0; 256]);
        // SAFETY: the first call stores one entry, whose data lasts until the next read. The second
        // returns a string of its own, or at most as long as it is told.
        let detail = unsafe {
            let calls = (*self.queue.get()).ops;
            let status = ((*calls).readerr)(queue, &mut entry, 0);
            if status < 0 {
                return self.queue_failure("fi_cq_readerr", -status as c_int);
            }
            let (code, data) = (entry.prov_errno, entry.err_data);
            (code != 0)
                .then(|| text(((*calls).strerror)(queue, code, data, room.as_mut_ptr(), 255)))
        };
        let Offer { provider, nic, .. } = &self.offer;
        let what = format!("an operation of the libfabric provider {provider} on {nic}");
        let error = self.offer.api().failure(&what, entry.err.abs());
        let error = detail.map_or(error.clone(), |detail| error!(System, "{error} ({detail})"));
        Failure { context: entry.op_context, error }
    }

    #[cold]
    fn queue_failure(&self, name: &str, code: c_int) -> Failure {
        Failure { context: null_mut(), error: self.offer.api().failure(name, code) }
    }
}
