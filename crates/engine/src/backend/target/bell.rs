//! Wakes a thread that is to stop.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd};

use crate::memory::{Context, Result};

/// Once rung, it keeps ringing.
pub(crate) struct Bell(Arc<OwnedFd>);

impl Bell {
    pub(crate) fn new() -> Result<Self> {
        let event = eventfd(0, EventfdFlags::CLOEXEC).context("cannot create an event")?;
        Ok(Self(Arc::new(event)))
    }

    pub(crate) fn ringer(&self) -> impl Fn() + Send + Sync + use<> {
        let event = self.0.clone();
        // It fails only if the count would overflow.
        move || _ = rustix::io::write(&event, &1u64.to_ne_bytes())
    }

    pub(crate) fn event(&self) -> PollFd<'_> {
        PollFd::new(&self.0, PollFlags::IN)
    }
}
