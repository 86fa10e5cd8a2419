//! One descriptor that is readable when any of an agent's mailboxes may have news.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::event::epoll;

use crate::memory::{Context, Result, Waker};

pub(crate) struct Doorbell {
    epoll: OwnedFd,
    /// For mailboxes that a thread or a peer fills.
    pub(crate) waker: Waker,
}

impl Doorbell {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).context("cannot create an epoll")?;
        let doorbell = Self { epoll, waker: Waker::new()? };
        doorbell.watch(&doorbell.waker)?;
        Ok(Arc::new(doorbell))
    }

    fn watch(&self, source: impl AsFd) -> Result<()> {
        epoll::add(&self.epoll, source, epoll::EventData::new_u64(0), epoll::EventFlags::IN)
            .context("cannot watch for notifications")
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

/// A socket that rings for as long as it has bytes to read.
pub(super) struct Wired {
    pub(super) socket: OwnedFd,
    doorbell: Option<Arc<Doorbell>>,
}

impl Wired {
    pub(super) fn new(socket: OwnedFd, doorbell: Option<&Arc<Doorbell>>) -> Result<Self> {
        doorbell.map(|doorbell| doorbell.watch(&socket)).transpose()?;
        Ok(Self { socket, doorbell: doorbell.cloned() })
    }
}

/// Closing would not do while a forked child has the socket too.
impl Drop for Wired {
    fn drop(&mut self) {
        if let Some(doorbell) = &self.doorbell {
            let _ = epoll::delete(&doorbell.epoll, &self.socket);
        }
    }
}
