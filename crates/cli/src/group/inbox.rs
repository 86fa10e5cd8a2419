//! Waits for messages from many connections at once, and notices those that fall silent.

use std::io::{self, BufRead};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::de::DeserializeOwned;

use super::interrupt::{self, Interrupted, TICK};
use crate::rank::read_message;

/// What comes from a connection. Nothing follows either kind of end.
pub(super) enum Heard<M> {
    Message(M),
    Closed,
    /// Completes a sentence that begins with the sender's name.
    Garbled(String),
}

/// Has no queue: each connection's thread holds one message until it is taken, and so holds back a
/// sender that is faster than its reader.
pub(super) struct Inbox<T> {
    sender: SyncSender<T>,
    messages: Receiver<T>,
    last_tick: Instant,
}

impl<T: Send + 'static> Inbox<T> {
    pub(super) fn new() -> Self {
        let (sender, messages) = mpsc::sync_channel(0);
        Self { sender, messages, last_tick: Instant::now() }
    }

    /// Reads a connection on a thread of its own, which ends when the connection does.
    pub(super) fn subscribe<M: DeserializeOwned>(
        &self,
        mut reader: impl BufRead + Send + 'static,
        max_len: u64,
        label: impl Fn(Heard<M>) -> T + Send + 'static,
    ) -> Result<JoinHandle<()>> {
        let sender = self.sender.clone();
        Ok(thread::Builder::new().name("inbox".into()).spawn(move || {
            let end = loop {
                match read_message(&mut reader, max_len) {
                    Ok(Some(message)) => _ = sender.send(label(Heard::Message(message))),
                    Err(why) if !why.is::<io::Error>() => {
                        break Heard::Garbled(format!("sent a message that cannot be read: {why}"));
                    }
                    _ => break Heard::Closed,
                }
            };
            let _ = sender.send(label(end));
        })?)
    }

    /// Discards all that its connections bring from now on, so that their threads get to the end.
    pub(super) fn close(&mut self) {
        *self = Self::new();
    }

    /// The next message, or `None` once every [`TICK`].
    pub(super) fn next(&mut self) -> Result<Option<T>, Interrupted> {
        let left = TICK.checked_sub(self.last_tick.elapsed());
        let message = left.and_then(|left| self.messages.recv_timeout(left).ok());
        if message.is_none() {
            self.last_tick = Instant::now();
        }
        // After the wait, since a terminal's Ctrl-C also kills the ranks, through no fault of theirs.
        interrupt::check().map(|()| message)
    }
}

/// Counts ticks instead of time, so that a pause of this process is not blamed on another.
pub(super) struct Silence {
    lasted: Duration,
    limit: Duration,
}

impl Silence {
    pub(super) fn up_to(limit: Duration) -> Self {
        Self { lasted: Duration::ZERO, limit }
    }

    /// Returns whether the limit has passed.
    pub(super) fn tick(&mut self) -> bool {
        self.lasted += TICK;
        self.lasted > self.limit
    }

    pub(super) fn is_suspect(&self) -> bool {
        self.lasted > self.limit / 2
    }

    /// Completes a sentence that begins with a rank's name.
    pub(super) fn describe(&self, is_remote: bool) -> String {
        let limit = humantime::format_duration(self.limit);
        let cause = if is_remote { "frozen or cut off" } else { "frozen" };
        format!("has been silent for {limit}: it is {cause}, or --timeout is too short")
    }
}
