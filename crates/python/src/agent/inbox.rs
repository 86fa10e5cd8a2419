//! Collects notifications whether or not the application asks for them.
//!
//! The engine holds a sender back after a few hundred. NIXL does not, so its callers may attach a
//! notification to every transfer and never read one.

use std::mem;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use lanebench_engine::Agent;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{Failure, LAST_WAIT, Result, lock, spawn};

/// How many bytes may lie unread before senders are held back after all.
const MAX_UNREAD: usize = 256 << 20;
/// Lets notifications gather, so that a stream of them wakes the thread seldom.
const PAUSE: Duration = Duration::from_millis(1);

/// With its sender's name.
pub(crate) type Notification = (String, Vec<u8>);
/// `None` once the agent is closed.
pub(super) type SharedInbox = Arc<Mutex<Option<Inbox>>>;

pub(super) struct Inbox {
    engine: Arc<Agent>,
    unread: Vec<Notification>,
    unread_bytes: usize,
    failure: Option<Failure>,
}

impl Inbox {
    pub(super) fn open(engine: Arc<Agent>) -> Result<SharedInbox> {
        let doorbell = engine.notification_fd()?;
        let inbox = Self { engine, unread: Vec::new(), unread_bytes: 0, failure: None };
        let inbox = Arc::new(Mutex::new(Some(inbox)));
        let weak = Arc::downgrade(&inbox);
        spawn("lane-inbox", move || keep_collecting(&doorbell, &weak))?;
        Ok(inbox)
    }

    /// All that has arrived. One sender's failure must not cost the others their messages, so it
    /// waits for a call that has none.
    pub(super) fn take(&mut self) -> Result<Vec<Notification>> {
        self.collect();
        if let Some(failure) = self.failure.take_if(|_| self.unread.is_empty()) {
            return Err(failure);
        }
        self.unread_bytes = 0;
        Ok(mem::take(&mut self.unread))
    }

    fn collect(&mut self) {
        if self.unread_bytes >= MAX_UNREAD {
            return;
        }
        let outcome = self.engine.receive(Duration::ZERO, |it| {
            self.unread_bytes += size_of::<Notification>() + it.sender.len() + it.payload.len();
            self.unread.push((it.sender.into(), it.payload.into()));
        });
        if let Err(error) = outcome {
            self.failure.get_or_insert(error.into());
        }
    }
}

fn keep_collecting(doorbell: &OwnedFd, inbox: &Weak<Mutex<Option<Inbox>>>) -> Option<()> {
    let timeout = Timespec::try_from(LAST_WAIT).ok()?;
    loop {
        // A signal only makes it look early.
        let _ = poll(&mut [PollFd::new(doorbell, PollFlags::IN)], Some(&timeout));
        thread::sleep(PAUSE);
        lock(&*inbox.upgrade()?).as_mut()?.collect();
    }
}
