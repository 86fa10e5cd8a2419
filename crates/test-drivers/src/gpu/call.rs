//! The way from a C function into the machine.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_uint};
use std::sync::{LazyLock, Mutex};

use super::{CONFIG, Failure, Gpu, Outcome, Status};
use crate::driver::{at_exit, count, hang, violation};

static GPU: LazyLock<Mutex<Gpu>> = LazyLock::new(|| {
    at_exit(report_leaks);
    Mutex::default()
});

thread_local! {
    /// The status of this thread's last call that failed, which HIP keeps until it is asked.
    pub(crate) static LAST_FAILURE: Cell<Status> = const { Cell::new(Status::Success) };
}

extern "C" fn report_leaks() {
    if let Ok(gpu) = GPU.try_lock()
        && !gpu.wedged
    {
        gpu.leaks().iter().for_each(|leak| violation(format_args!("leaked {leak}")));
    }
}

/// Runs the body of the C function `name`, and returns its status.
pub(crate) fn call(name: &'static str, body: impl FnOnce(&mut Gpu) -> Outcome) -> c_uint {
    count(name);
    if matches!(name, "cuMemAlloc_v2" | "cuMemCreate" | "hipMalloc") {
        CONFIG.faults.delay_allocation();
    }
    let outcome = body(&mut GPU.lock().unwrap());
    let status = match outcome {
        Ok(()) => return Status::Success as c_uint,
        Err(Failure::Refused(status)) => status,
        Err(Failure::Misuse(status, what)) => {
            violation(format_args!("{name}: {what}"));
            status
        }
        Err(Failure::Hang) => hang(),
    };
    LAST_FAILURE.set(status);
    status as c_uint
}

/// Exports C functions that return a status. The first argument of each names the [`Gpu`], and the
/// body is an [`Outcome`].
macro_rules! c_functions {
    ($(fn $name:ident($gpu:pat $(, $argument:ident: $type:ty)* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> std::ffi::c_uint {
            $crate::gpu::call(stringify!($name), |$gpu| $body)
        }
    )*};
}

/// Returns a [`Failure::Refused`].
macro_rules! refuse {
    ($status:ident) => {
        return Err($crate::gpu::Failure::Refused($crate::gpu::Status::$status))
    };
}

/// Returns a [`Failure::Misuse`].
macro_rules! misuse {
    ($status:ident, $($what:tt)+) => {
        return Err($crate::gpu::Failure::Misuse($crate::gpu::Status::$status, format!($($what)+)))
    };
}

pub(crate) use {c_functions, misuse, refuse};

/// An argument through which a C function returns a value.
#[repr(transparent)]
pub(crate) struct Out<T>(*mut T);

impl<T> Out<T> {
    pub(crate) fn set(self, value: T) -> Outcome {
        if self.0.is_null() {
            misuse!(InvalidValue, "the pointer for the result is null");
        }
        // SAFETY: only a C caller makes an `Out`, and passes room for one value.
        unsafe { self.0.write_unaligned(value) };
        Ok(())
    }

    /// For an argument that may be null.
    pub(crate) fn set_if_wanted(self, value: T) -> Outcome {
        if self.0.is_null() { Ok(()) } else { self.set(value) }
    }
}

impl Out<c_char> {
    /// Stores as much of `text` as fits in `capacity` bytes, with a NUL.
    pub(crate) fn set_text(self, capacity: c_int, text: &str) -> Outcome {
        if self.0.is_null() || capacity < 1 {
            misuse!(InvalidValue, "there is no room for the text");
        }
        let len = text.len().min(capacity as usize - 1);
        // SAFETY: the C caller passes room for `capacity` bytes.
        unsafe {
            self.0.copy_from_nonoverlapping(text.as_ptr().cast(), len);
            self.0.add(len).write(0);
        }
        Ok(())
    }
}
