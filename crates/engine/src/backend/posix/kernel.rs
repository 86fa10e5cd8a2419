//! What io_uring and Linux AIO have in common.

use std::os::fd::RawFd;
use std::time::Duration;

use crate::memory::{Op, Result};

/// One read or write.
#[derive(Clone, Copy)]
pub(super) struct Operation {
    pub(super) op: Op,
    pub(super) file: RawFd,
    pub(super) address: usize,
    pub(super) offset: u64,
    pub(super) len: u32,
}

/// The end of the operation that was pushed for a slot.
pub(super) struct Completion {
    pub(super) slot: usize,
    /// The bytes moved, or a negated `errno`.
    pub(super) result: i64,
}

pub(super) trait KernelQueue: Send {
    fn name(&self) -> &'static str;

    /// Adds an operation for the next `submit`.
    ///
    /// # Safety
    /// `slot` must be free, and below the queue's size. The operation's memory and file must stay
    /// alive until its completion is reaped.
    unsafe fn push(&mut self, slot: usize, operation: Operation) -> Result<()>;

    /// Starts what was pushed. What the kernel has no room for is left for the next call.
    fn submit(&mut self) -> Result<()>;

    /// Appends the completions that have arrived. Never blocks.
    fn reap(&mut self, completions: &mut Vec<Completion>) -> Result<()>;

    /// Sleeps until there is a completion to reap. Returns false at once if it cannot.
    fn wait(&mut self, at_most: Duration) -> Result<bool>;
}
