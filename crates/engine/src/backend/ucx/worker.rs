//! A UCP worker: the queues and sockets of one thread.

use std::cell::Cell;
use std::marker::PhantomData;
use std::os::fd::BorrowedFd;
use std::slice;
use std::sync::Arc;

use super::context::Context;
use super::library::Ucp;
use super::sys::{self, Handle};
use super::transports::Transports;
use crate::memory::{Result, limits};

/// With a connection each way. UCX aborts if it gets none for its event loop.
const DESCRIPTORS_PER_DEVICE: usize = 4;

pub(super) struct Worker {
    pub(super) ucp: &'static Ucp,
    _context: Arc<Context>,
    pub(super) handle: Handle,
    _one_thread_at_a_time: PhantomData<Cell<()>>,
}

impl Worker {
    pub(super) fn new(context: &Arc<Context>) -> Result<Self> {
        let devices = Transports::offered_by(context).count();
        limits::check_descriptors(DESCRIPTORS_PER_DEVICE * (devices + 1), "a UCX worker")?;
        let params = sys::WorkerParams {
            field_mask: sys::UCP_WORKER_PARAM_FIELD_THREAD_MODE | sys::UCP_WORKER_PARAM_FIELD_FLAGS,
            thread_mode: sys::UCS_THREAD_MODE_SERIALIZED,
            unused: [0; _],
            // Or UCX prints a warning for each answer that a dead peer never took.
            flags: sys::UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK,
        };
        let (ucp, mut handle) = (context.ucp, Handle::default());
        // SAFETY: the mask names the fields that are set, and the call stores one handle.
        let status = unsafe { (ucp.api.ucp_worker_create)(context.handle, &params, &mut handle) };
        ucp.check(status, "create a worker")?;
        Ok(Self { ucp, _context: context.clone(), handle, _one_thread_at_a_time: PhantomData })
    }

    pub(super) fn address(&self, network_only: bool) -> Result<Vec<u8>> {
        let mut attr = sys::WorkerAttr {
            field_mask: sys::UCP_WORKER_ATTR_FIELD_ADDRESS
                | sys::UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS,
            address_flags: if network_only { sys::UCP_WORKER_ADDRESS_FLAG_NET_ONLY } else { 0 },
            ..Default::default()
        };
        // SAFETY: on success UCX has stored a buffer and its length, which is ours to release.
        unsafe {
            let status = (self.ucp.api.ucp_worker_query)(self.handle, &mut attr);
            self.ucp.check(status, "tell a worker's address")?;
            let bytes = slice::from_raw_parts(attr.address, attr.address_length).to_vec();
            (self.ucp.api.ucp_worker_release_address)(self.handle, attr.address);
            Ok(bytes)
        }
    }

    /// Returns whether there was anything to do.
    #[inline]
    pub(super) fn progress(&self) -> bool {
        // SAFETY: the worker is live, and only this thread uses it.
        unsafe { (self.ucp.api.ucp_worker_progress)(self.handle) != 0 }
    }

    /// A descriptor that becomes readable with the next event. `None` if there is work already.
    pub(super) fn arm(&self) -> Option<BorrowedFd<'_>> {
        let (api, mut fd) = (&self.ucp.api, -1);
        // SAFETY: only this thread uses the worker, whose descriptor stays open as long as it does.
        unsafe {
            let armed = (api.ucp_worker_get_efd)(self.handle, &mut fd) == sys::UCS_OK
                && (api.ucp_worker_arm)(self.handle) == sys::UCS_OK;
            armed.then(|| BorrowedFd::borrow_raw(fd))
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // SAFETY: its owner has released the requests and keys that came from it.
        unsafe { (self.ucp.api.ucp_worker_destroy)(self.handle) };
    }
}
