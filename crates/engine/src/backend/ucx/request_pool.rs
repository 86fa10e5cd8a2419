//! Clears UCX's requests before their first use.
//!
//! UCX leaves the datatype unset in the request that answers an emulated get, and goes by it when
//! it cancels that answer. So a target would crash, by what the heap held, when an initiator dies.

use std::sync::atomic::{AtomicUsize, Ordering};

/// A process has one version of the library.
static REQUEST_SIZE: AtomicUsize = AtomicUsize::new(0);

/// Takes a context's `request_size`, before that has a worker.
pub(super) fn set_size(size: usize) {
    REQUEST_SIZE.fetch_max(size, Ordering::Relaxed);
}

/// # Safety
/// Only UCX calls this, as a context's `request_init`.
pub(super) unsafe extern "C" fn clear(request: *mut u8) {
    let size = REQUEST_SIZE.load(Ordering::Relaxed);
    // SAFETY: UCX's part of a request is this many bytes before its handle. It is not in use yet,
    // and all that UCX has stored there is an id of zero.
    unsafe { request.sub(size).write_bytes(0, size) };
}
