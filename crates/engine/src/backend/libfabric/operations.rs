//! A port's operations in flight, each with the context that the provider may need.

use std::cell::UnsafeCell;

use super::completions::{Failure, MAX_OPERATIONS};
use super::port::Port;
use super::sys::{self, Completion, Pointer};
use crate::memory::{Result, error};

/// What an operation is for.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    /// A part of the batch with that number.
    Batch { batch: u64, bytes: u32 },
    /// The message in that slot.
    Message(usize),
    /// A read of the target's count of notifications.
    Credit,
}

// Fields drop in order, so the provider is done with the contexts when they go.
pub(super) struct Operations {
    pub(super) port: Port,
    contexts: Box<[UnsafeCell<sys::Context>]>,
    purposes: Box<[Option<Purpose>]>,
    free: Vec<usize>,
}

impl Operations {
    pub(super) fn new(port: Port) -> Self {
        let depth = port.offer().limits.sends.clamp(1, MAX_OPERATIONS);
        Self {
            port,
            contexts: (0..depth).map(|_| UnsafeCell::default()).collect(),
            purposes: vec![None; depth].into(),
            free: (0..depth).collect(),
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.free.len() == self.contexts.len()
    }

    /// Calls `start` with a context that lasts until the operation completes. Returns false if there
    /// is no room, here or in the provider.
    #[inline]
    pub(super) fn start(
        &mut self,
        purpose: Purpose,
        start: impl FnOnce(&Port, Pointer) -> Result<bool>,
    ) -> Result<bool> {
        let Some(&index) = self.free.last() else { return Ok(false) };
        let started = start(&self.port, self.contexts[index].get().cast())?;
        if started {
            self.free.pop();
            self.purposes[index] = Some(purpose);
        }
        Ok(started)
    }

    /// Passes on the operations that have completed. One that failed is an error instead.
    #[inline]
    pub(super) fn reap(&mut self, mut completed: impl FnMut(Purpose)) -> Result<()> {
        let mut entries = [Completion::default(); 16];
        loop {
            let polled = self.port.completions.poll(&mut entries);
            let count = polled.map_err(|Failure { context, error }| {
                self.release(context);
                error
            })?;
            for entry in &entries[..count] {
                let unknown = || error!(System, "libfabric completed an unknown operation");
                completed(self.release(entry.op_context).ok_or_else(unknown)?);
            }
            if count < entries.len() {
                return Ok(());
            }
        }
    }

    #[inline]
    fn release(&mut self, context: Pointer) -> Option<Purpose> {
        let offset = context.addr().wrapping_sub(self.contexts.as_ptr().addr());
        let index = offset / size_of::<sys::Context>();
        let purpose = self.purposes.get_mut(index)?.take()?;
        self.free.push(index);
        Some(purpose)
    }
}
