//! Makes a lane misbehave in ways that real transports have, to prove that the checks can fail.

use anyhow::Result;
use lanebench_engine::{Descriptor, Op};
use serde::{Deserialize, Serialize};

use super::Poster;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Fault {
    /// Reports a repost as complete without moving anything.
    SkipsReposts,
    /// Sends the first two blocks of each request to each other's place.
    SwapsBlocks,
    /// Moves one byte more than the last block of each request has.
    OverrunsByOneByte,
    /// Leaves out every second notification.
    LosesNotifications,
    /// Sends notifications, and holds back all blocks but the first.
    NotifiesEarly,
}

struct Faulty<'a> {
    inner: &'a mut dyn Poster,
    fault: Fault,
    /// Whether each slot has been posted before.
    posted: &'a mut Vec<bool>,
}

impl Fault {
    /// `posted` carries what the fault remembers from one phase of a row to the next.
    pub(crate) fn wrap<'a>(
        self,
        inner: &'a mut dyn Poster,
        posted: &'a mut Vec<bool>,
    ) -> impl Poster {
        Faulty { inner, fault: self, posted }
    }
}

impl Poster for Faulty<'_> {
    fn prepare(&mut self, slot: usize, op: Op, descriptors: &[Descriptor]) -> Result<()> {
        let mut descriptors = descriptors.to_vec();
        match (self.fault, descriptors.as_mut_slice()) {
            (Fault::SwapsBlocks, [first, second, ..]) => {
                std::mem::swap(&mut first.remote, &mut second.remote)
            }
            (Fault::OverrunsByOneByte, [.., last]) => last.len += 1,
            (Fault::NotifiesEarly, _) => descriptors.truncate(1),
            _ => {}
        }
        self.posted.resize(self.posted.len().max(slot + 1), false);
        self.posted[slot] = false;
        self.inner.prepare(slot, op, &descriptors)
    }

    fn post(&mut self, slot: usize, notification: Option<&[u8]>) -> Result<bool> {
        let is_repost = std::mem::replace(&mut self.posted[slot], true);
        match self.fault {
            Fault::SkipsReposts if is_repost => Ok(true),
            Fault::LosesNotifications if slot.is_multiple_of(2) => self.inner.post(slot, None),
            _ => self.inner.post(slot, notification),
        }
    }

    fn poll(&mut self, slot: usize) -> Result<bool> {
        self.inner.poll(slot)
    }

    fn reregister(&mut self) -> Result<()> {
        self.inner.reregister()
    }
}
