//! The initiator's end of a lane: a worker with one endpoint, and the operations on it.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicI8, Ordering};
use std::time::Duration;

use super::context::PackedKey;
use super::library::Ucp;
use super::sys::{self, Handle, RequestParam, Status, StatusPointer};
use super::worker::Worker;
use crate::memory::{Backoff, Error, Op, Result, bail, error};

/// A forced close waits only for the local device.
const CLOSE_WAIT: Duration = Duration::from_secs(1);

/// Its requests and keys must be dropped before it, on the thread that uses it.
// Fields drop in order, so the error handler's argument outlives the worker.
pub(super) struct Endpoint {
    /// `None` once it is closed.
    handle: Option<Handle>,
    closing: Option<Request>,
    pub(super) worker: Worker,
    health: Arc<AtomicI8>,
}

/// An operation that did not complete at once. Dropping it does not cancel it.
pub(super) struct Request {
    ucp: &'static Ucp,
    handle: Handle,
}

/// Lets one endpoint access a peer's memory.
pub(super) struct RemoteKey {
    ucp: &'static Ucp,
    pub(super) target: Target,
}

/// Where a peer's memory starts. It is valid as long as its [`RemoteKey`].
#[derive(Clone, Copy)]
pub(super) struct Target {
    address: u64,
    key: Handle,
}

/// # Safety
/// Only UCX calls this, as the error handler of an [`Endpoint`].
unsafe extern "C" fn record_failure(health: *const c_void, _: Handle, status: Status) {
    // SAFETY: the argument is the endpoint's `health`, which outlives its worker.
    unsafe { &*health.cast::<AtomicI8>() }.store(status, Ordering::Relaxed);
}

impl Endpoint {
    /// `address` comes from [`Worker::address`] in a peer.
    pub(super) fn connect(worker: Worker, address: &[u8]) -> Result<Self> {
        let health = Arc::new(AtomicI8::new(sys::UCS_OK));
        let params = sys::EpParams {
            field_mask: sys::UCP_EP_PARAM_FIELD_REMOTE_ADDRESS
                | sys::UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE
                | sys::UCP_EP_PARAM_FIELD_ERR_HANDLER,
            address: address.as_ptr(),
            err_mode: sys::UCP_ERR_HANDLING_MODE_PEER,
            err_handler: record_failure,
            err_handler_arg: Arc::as_ptr(&health).cast(),
        };
        let (ucp, mut handle) = (worker.ucp, Handle::default());
        // SAFETY: the mask names the fields that are set, and a peer that proved its key is trusted
        // to send a real address.
        let status = unsafe { (ucp.api.ucp_ep_create)(worker.handle, &params, &mut handle) };
        ucp.check(status, "reach the peer with these transports and devices")?;
        Ok(Self { handle: Some(handle), closing: None, worker, health })
    }

    pub(super) fn unpack(&self, packed: &PackedKey) -> Result<RemoteKey> {
        let (ucp, mut key) = (self.worker.ucp, Handle::default());
        // SAFETY: the peer is trusted to send a real key, and the call stores one handle.
        let status = unsafe {
            (ucp.api.ucp_ep_rkey_unpack)(self.handle()?, packed.bytes.as_ptr(), &mut key)
        };
        ucp.check(status, "use the peer's remote key")?;
        Ok(RemoteKey { ucp, target: Target { address: packed.address, key } })
    }

    /// Starts a put or a get. A complete put has only left its source: see [`Self::flush`].
    ///
    /// # Safety
    /// Both ranges, and the key of `remote`, must be valid until the operation completes.
    #[inline]
    pub(super) unsafe fn transfer(
        &self,
        op: Op,
        local: usize,
        (remote, offset): (Target, usize),
        len: usize,
        param: &RequestParam,
    ) -> Result<Option<Request>> {
        let start = match op {
            Op::Read => self.worker.ucp.api.ucp_get_nbx,
            Op::Write => self.worker.ucp.api.ucp_put_nbx,
        };
        let address = remote.address.wrapping_add(offset as u64);
        // SAFETY: the caller vouches for the ranges and the key.
        self.started(unsafe { start(self.handle()?, local, len, address, remote.key, param) })
    }

    /// Starts an active message, which carries its bytes with it.
    ///
    /// # Safety
    /// `message` must neither move nor change until the operation completes.
    pub(super) unsafe fn send(&self, id: u32, message: &[u8]) -> Result<Option<Request>> {
        let param = RequestParam {
            op_attr_mask: sys::UCP_OP_ATTR_FIELD_FLAGS | sys::UCP_OP_ATTR_FIELD_MEMORY_TYPE,
            flags: sys::UCP_AM_SEND_FLAG_EAGER,
            memory_type: sys::UCS_MEMORY_TYPE_HOST,
            ..Default::default()
        };
        let (send, data) = (self.worker.ucp.api.ucp_am_send_nbx, message.as_ptr());
        // SAFETY: the header is empty, and the caller vouches for the data.
        self.started(unsafe { send(self.handle()?, id, data, 0, data, message.len(), &param) })
    }

    /// Starts an operation that completes when all earlier puts are at their destination.
    #[inline]
    pub(super) fn flush(&self) -> Result<Option<Request>> {
        let flush = self.worker.ucp.api.ucp_ep_flush_nbx;
        // SAFETY: the endpoint is live, and only this thread uses it.
        self.started(unsafe { flush(self.handle()?, &RequestParam::default()) })
    }

    #[inline]
    fn started(&self, outcome: StatusPointer) -> Result<Option<Request>> {
        const LAST_ERROR: StatusPointer = sys::UCS_ERR_LAST as StatusPointer;
        match outcome {
            0 => Ok(None),
            LAST_ERROR..0 => Err(self.failure(outcome as Status)),
            _ => Ok(Some(Request { ucp: self.worker.ucp, handle: Handle(outcome as usize) })),
        }
    }

    #[inline]
    pub(super) fn is_complete(&self, request: &Option<Request>) -> Result<bool> {
        match request.as_ref().map_or(sys::UCS_OK, Request::status) {
            sys::UCS_OK => Ok(true),
            sys::UCS_INPROGRESS => Ok(false),
            status => Err(self.failure(status)),
        }
    }

    /// Advances all operations. Fails once UCX has found the connection broken.
    #[inline]
    pub(super) fn progress(&self) -> Result<()> {
        self.worker.progress();
        match self.health.load(Ordering::Relaxed) {
            sys::UCS_OK => Ok(()),
            status => Err(self.failure(status)),
        }
    }

    /// Advances all operations until `done`.
    pub(super) fn wait(
        &self,
        timeout: Duration,
        mut done: impl FnMut() -> Result<bool>,
    ) -> Result<()> {
        let mut backoff = Backoff::new(timeout);
        while !done()? {
            self.progress()?;
            if !backoff.pause() {
                bail!(TimedOut, "the peer did not answer over UCX within {timeout:?}");
            }
        }
        Ok(())
    }

    /// Cancels all operations, and makes later ones fail. Returns whether they have ended here; what
    /// was sent may still reach the peer.
    pub(super) fn close(&mut self) -> bool {
        let param = RequestParam {
            op_attr_mask: sys::UCP_OP_ATTR_FIELD_FLAGS,
            flags: sys::UCP_EP_CLOSE_FLAG_FORCE,
            ..Default::default()
        };
        if let Some(handle) = self.handle.take() {
            self.health.store(sys::UCS_ERR_CANCELED, Ordering::Relaxed);
            // SAFETY: the handle is not used again.
            let outcome = unsafe { (self.worker.ucp.api.ucp_ep_close_nbx)(handle, &param) };
            self.closing = self.started(outcome).ok().flatten();
        }
        let mut backoff = Backoff::new(CLOSE_WAIT);
        while self.closing.as_ref().is_some_and(Request::is_running) {
            self.worker.progress();
            if !backoff.pause() {
                return false;
            }
        }
        true
    }

    #[inline]
    pub(super) fn handle(&self) -> Result<Handle> {
        self.handle.ok_or_else(|| self.failure(sys::UCS_ERR_CANCELED))
    }

    #[cold]
    fn failure(&self, status: Status) -> Error {
        // The handler may run a step later than the operation fails.
        self.worker.progress();
        let ucp = self.worker.ucp;
        match self.health.load(Ordering::Relaxed) {
            sys::UCS_OK => ucp.failure(status, "complete a transfer"),
            cause => {
                error!(PeerLost, "UCX lost the connection to the peer: {}", ucp.describe(cause))
            }
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.close();
    }
}

impl Request {
    pub(super) fn is_running(&self) -> bool {
        self.status() == sys::UCS_INPROGRESS
    }

    #[inline]
    fn status(&self) -> Status {
        // SAFETY: the request has not been freed, and its worker is live.
        unsafe { (self.ucp.api.ucp_request_check_status)(self.handle) }
    }
}

impl Drop for Request {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: its worker is live. UCX keeps an unfinished request until it completes.
        unsafe { (self.ucp.api.ucp_request_free)(self.handle) };
    }
}

impl Drop for RemoteKey {
    fn drop(&mut self) {
        // SAFETY: its worker is live, and no running operation uses it.
        unsafe { (self.ucp.api.ucp_rkey_destroy)(self.target.key) };
    }
}
