//! Gathers the notifications of all lanes that lead here.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::control::Channel;
use crate::backend::Mailbox;
use crate::memory::{Context, Result, lock};

/// A message from a peer. The transfers posted before it on its lane have arrived.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Notification<'a> {
    /// The name of the agent that sent it.
    pub sender: &'a str,
    /// What the sender passed.
    pub payload: &'a [u8],
}

#[derive(Default)]
pub(super) struct Inbox {
    /// Only receivers lock this, so a slow one never holds up the agent's threads.
    sources: Mutex<Vec<Source>>,
    newcomers: Mutex<Vec<Source>>,
    has_newcomers: AtomicBool,
}

struct Source {
    sender: String,
    channel: Arc<Channel>,
    mailbox: Box<dyn Mailbox>,
}

impl Inbox {
    pub(super) fn add(&self, sender: String, channel: Arc<Channel>, mailbox: Box<dyn Mailbox>) {
        // An agent that never receives would otherwise keep a mailbox for every lane it ever had.
        if let Ok(mut sources) = self.sources.try_lock() {
            sources.retain(Source::may_deliver);
        }
        let mut newcomers = lock(&self.newcomers);
        newcomers.retain(Source::may_deliver);
        newcomers.push(Source { sender, channel, mailbox });
        self.has_newcomers.store(true, Ordering::Release);
    }

    pub(super) fn drain(&self, deliver: &mut dyn FnMut(Notification<'_>)) -> Result<usize> {
        let mut sources = lock(&self.sources);
        if self.has_newcomers.load(Ordering::Acquire) {
            let mut newcomers = lock(&self.newcomers);
            self.has_newcomers.store(false, Ordering::Release);
            sources.append(&mut newcomers);
        }
        let (mut count, mut outcome) = (0, Ok(()));
        sources.retain_mut(|source| {
            let Source { sender, mailbox, .. } = source;
            let drained = mailbox.drain(&mut |payload| {
                count += 1;
                deliver(Notification { sender, payload });
            });
            if drained.is_err() {
                outcome = drained.context(format_args!("cannot receive from peer {sender:?}"));
                return false;
            }
            source.may_deliver()
        });
        outcome.map(|()| count)
    }
}

impl Source {
    fn may_deliver(&self) -> bool {
        // In this order, so that what a sender wrote before it went is seen.
        let sender_is_there = !self.channel.is_closed() && self.mailbox.is_open();
        sender_is_there || !self.mailbox.is_empty()
    }
}
