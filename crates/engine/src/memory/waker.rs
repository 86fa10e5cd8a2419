//! Ends another thread's sleep.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use super::{Context, Result};

/// A descriptor that is readable from a wake until the next reset.
pub(crate) struct Waker(OwnedFd);

impl Waker {
    pub(crate) fn new() -> Result<Self> {
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        eventfd(0, flags).map(Self).context("cannot create an eventfd")
    }

    pub(crate) fn wake(&self) {
        // It can only fail if it is about to overflow, and then it is readable.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub(crate) fn reset(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

/// Takes another process's.
impl From<OwnedFd> for Waker {
    fn from(event: OwnedFd) -> Self {
        Self(event)
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub(crate) fn duplicate(fd: impl AsFd) -> Result<OwnedFd> {
    fd.as_fd().try_clone_to_owned().context("cannot duplicate a file descriptor")
}

/// Calls `look` until it finds something, and sleeps on `news` in between.
pub(crate) fn await_news<T>(
    news: impl AsFd,
    timeout: Duration,
    mut look: impl FnMut() -> Result<Option<T>>,
) -> Result<Option<T>> {
    let started = std::time::Instant::now();
    loop {
        let left = timeout.saturating_sub(started.elapsed());
        match look()? {
            None if !left.is_zero() => {
                // Whatever ends the sleep, there is another look.
                let left = Timespec::try_from(left).ok();
                let _ = poll(&mut [PollFd::new(&news, PollFlags::IN)], left.as_ref());
            }
            found => return Ok(found),
        }
    }
}
