//! Turns the API's conventions into Rust's.

use std::ptr::null_mut;

use super::sys::{self, Status};
use crate::memory::{Error, ErrorKind, Result};

/// Calls a function of the table, and names it if it fails.
macro_rules! call {
    ($api:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $crate::device::level_zero::status::check(stringify!($function), ($api.$function)($($argument),*))
    };
}

pub(super) use call;

#[inline]
pub(super) fn check(function: &str, status: Status) -> Result<()> {
    if status == sys::RESULT_SUCCESS { Ok(()) } else { Err(failure(function, status)) }
}

#[cold]
fn failure(function: &str, status: Status) -> Error {
    use ErrorKind::{OutOfMemory, System, Unavailable};
    let (kind, meaning) = match status {
        sys::RESULT_ERROR_DEVICE_LOST => (System, "the device was lost; see the kernel's log"),
        sys::RESULT_ERROR_OUT_OF_HOST_MEMORY => (OutOfMemory, "out of host memory"),
        sys::RESULT_ERROR_OUT_OF_DEVICE_MEMORY => (OutOfMemory, "out of device memory"),
        sys::RESULT_ERROR_UNSUPPORTED_SIZE => (OutOfMemory, "too large for the device"),
        sys::RESULT_ERROR_INSUFFICIENT_PERMISSIONS => (System, "permission denied"),
        sys::RESULT_ERROR_UNSUPPORTED_VERSION => {
            (System, "the loader, its layers and the driver do not match; update them")
        }
        // With several drivers, the loader gives the second status for a call that one lacks.
        sys::RESULT_ERROR_UNSUPPORTED_FEATURE | sys::RESULT_ERROR_UNINITIALIZED => {
            (Unavailable, "the driver does not support it")
        }
        sys::RESULT_ERROR_MODULE_BUILD_FAILURE | sys::RESULT_ERROR_DEPENDENCY_UNAVAILABLE => {
            (Unavailable, "Intel's graphics compiler (libigc) is missing, or refused it")
        }
        sys::RESULT_ERROR_INVALID_ARGUMENT => (System, "invalid argument"),
        _ => (System, "see ze_result_t in ze_api.h"),
    };
    Error::new(kind, format!("{function} failed with {status:#x}: {meaning}"))
}

/// Runs a call that stores one value.
pub(super) fn output<T: Default>(store: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    let mut value = T::default();
    store(&mut value).map(|()| value)
}

/// Runs a call that lists things: once for the count, then for the items.
pub(super) fn list<T: Clone + Default>(
    store: impl Fn(*mut u32, *mut T) -> Result<()>,
) -> Result<Vec<T>> {
    let mut count = output(|count| store(count, null_mut()))?;
    let mut items = vec![T::default(); count as usize];
    if count > 0 {
        store(&mut count, items.as_mut_ptr())?;
    }
    items.truncate(count as usize);
    Ok(items)
}
