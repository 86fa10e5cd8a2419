//! A UCP worker: the queues and sockets of one thread.

use std::cell::Cell;
use std::marker::PhantomData;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::{ptr, slice};

use super::context::Context;
use super::library::Ucp;
use super::sys::{self, Handle};
use crate::memory::Result;

pub(super) struct Worker {
    pub(super) ucp: &'static Ucp,
    _context: Arc<Context>,
    pub(super) handle: Handle,
    _one_thread_at_a_time: PhantomData<Cell<()>>,
}

impl Worker {
    pub(super) fn new(context: &Arc<Context>) -> Result<Self> {
        let params = sys::WorkerParams {
            field_mask: sys::UCP_WORKER_PARAM_FIELD_THREAD_MODE,
            thread_mode: sys::UCS_THREAD_MODE_SERIALIZED,
        };
        let (ucp, mut handle) = (context.ucp, Handle::default());
        // SAFETY: the mask names the field that is set, and the call stores one handle.
        let status = unsafe { (ucp.api.ucp_worker_create)(context.handle, &params, &mut handle) };
        ucp.check(status, "create a worker")?;
        Ok(Self { ucp, _context: context.clone(), handle, _one_thread_at_a_time: PhantomData })
    }

    pub(super) fn address(&self) -> Result<Vec<u8>> {
        let (api, mut address, mut len) = (&self.ucp.api, ptr::null_mut(), 0);
        // SAFETY: on success UCX has stored a buffer and its length, which is ours to release.
        unsafe {
            let status = (api.ucp_worker_get_address)(self.handle, &mut address, &mut len);
            self.ucp.check(status, "tell a worker's address")?;
            let bytes = slice::from_raw_parts(address, len).to_vec();
            (api.ucp_worker_release_address)(self.handle, address);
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
