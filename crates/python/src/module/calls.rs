//! The way from Python into an agent and back: without the GIL, and never in a forked child.

use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU32, Ordering};

use pyo3::prelude::*;

use crate::agent::{Failure, Result, bail};

/// How many forks lie between the process that imported the module and this one.
static FORKS: AtomicU32 = AtomicU32::new(0);

pub(super) fn watch_for_forks() {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Ordering::Relaxed);
    }
    // SAFETY: the handler only adds to an atomic, and Python never unloads a module.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

/// A part of an agent. A forked child has a copy whose locks may be held by threads that it lacks,
/// and whose sockets are its parent's, so it neither uses nor drops that.
pub(super) struct Guarded<T> {
    value: ManuallyDrop<T>,
    forks: u32,
}

impl<T: Sync> Guarded<T> {
    pub(super) fn new(value: T) -> Self {
        Self { value: ManuallyDrop::new(value), forks: FORKS.load(Ordering::Relaxed) }
    }

    pub(super) fn get(&self) -> Result<&T> {
        if self.is_inherited() {
            bail!(NotAllowed, "an agent does not survive fork; make a new one in this process");
        }
        Ok(&self.value)
    }

    #[inline]
    pub(super) fn call<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&T) -> Result<R> + Send,
    ) -> PyResult<R> {
        let value = self.get()?;
        Ok(py.detach(|| work(value))?)
    }

    /// Like [`call`](Self::call), but in a forked child there is nothing to do.
    pub(super) fn clean_up(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&T) -> Result<()> + Send,
    ) -> PyResult<()> {
        if self.is_inherited() { Ok(()) } else { self.call(py, work) }
    }
}

impl<T> Guarded<T> {
    fn is_inherited(&self) -> bool {
        self.forks != FORKS.load(Ordering::Relaxed)
    }
}

impl<T> Drop for Guarded<T> {
    fn drop(&mut self) {
        if !self.is_inherited() {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.value) };
        }
    }
}

impl From<Failure> for PyErr {
    #[cold]
    fn from(Failure { status, message }: Failure) -> Self {
        Python::attach(|py| {
            let errors = py.import("lanebench.nixl._errors");
            errors
                .and_then(|it| it.call_method1("error", (format!("{status:?}"), message)))
                .map_or_else(|cause| cause, Self::from_value)
        })
    }
}
