//! A connection on which two supervisors only show that they live, until one gives its verdict.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::child::describe_exit;
use super::inbox::{Heard, Inbox, Silence};
use super::link::Link;
use crate::rank::BEATS_PER_TIMEOUT;

const MAX_WORD_LEN: u64 = 64 << 10;

/// Says why, if the run has failed.
pub(super) type Verdict = Option<String>;

#[derive(Serialize, Deserialize)]
enum Word {
    Beat,
    Interrupted,
    End(Verdict),
}

/// Returns the other end's verdict, or `ours` once it has heard that. An error completes a sentence
/// that begins with its name.
pub(super) fn hold(link: Link, timeout: Duration, ours: &OnceLock<Verdict>) -> Result<Verdict> {
    let ((outgoing, words), mut inbox) = (link.split(timeout)?, Inbox::new());
    inbox.subscribe(words, MAX_WORD_LEN, |heard| heard)?;
    let (mut silence, mut next_beat, mut told) = (Silence::up_to(timeout), Instant::now(), None);
    loop {
        if told.is_none() {
            told = ours.get().inspect(|&verdict| outgoing.send(&Word::End(verdict.clone())));
            if told.is_none() && Instant::now() >= next_beat {
                outgoing.send(&Word::Beat);
                next_beat = Instant::now() + timeout / BEATS_PER_TIMEOUT;
            }
        }
        match (inbox.next().inspect_err(|_| outgoing.send(&Word::Interrupted))?, told) {
            (Some(Heard::Message(Word::End(verdict))), _) => return Ok(verdict),
            (Some(Heard::Message(Word::Beat)), None) => silence = Silence::up_to(timeout),
            (Some(Heard::Message(Word::Beat)), Some(_)) => {}
            (Some(Heard::Message(Word::Interrupted)), _) => bail!("was interrupted"),
            (Some(Heard::Closed), Some(verdict)) => return Ok(verdict.clone()),
            (Some(Heard::Closed), None) => bail!(describe_exit(None)),
            (Some(Heard::Garbled(how)), _) => bail!(how),
            (None, _) => ensure!(!silence.tick(), silence.describe(true)),
        }
    }
}
