//! The posts of one lane that are not yet complete.
//!
//! Data may arrive in any order. Posts retire in order, and a notification leaves only when its post
//! is the oldest, so it follows all the data posted before it.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::outbox::Outbox;
use crate::agent::transfer::Prepared;
use crate::backend::{Connection, MAX_PIECE_LEN};
use crate::memory::{Result, bail};

const MAX_IN_FLIGHT: usize = 1 << 14;
const MAX_PAYLOAD_BYTES: usize = 256 << 20;
const CANCELLATIONS_REMEMBERED: usize = 1 << 16;

pub(super) struct Window {
    /// The sequence number of the first of `posts`.
    retired: u64,
    posts: VecDeque<Post>,
    outbox: Outbox,
    /// Of the notifications in `posts`.
    payload_bytes: usize,
    spare_payloads: Vec<Vec<u8>>,
    cancelled: BTreeSet<u64>,
    /// Whether a post before this one was cancelled is no longer known.
    horizon: u64,
    /// Counts what can complete a post, other than retiring.
    arrivals: u64,
}

struct Post {
    moving: Option<Moving>,
    notification: Option<Vec<u8>>,
}

/// Keeps the memory alive and on loan, so it must be leaked while anything may touch that.
pub(super) struct Moving {
    /// Its usage has begun.
    pub(super) transfer: Arc<Prepared>,
    /// Those that have not arrived.
    pub(super) legs: usize,
}

impl Drop for Moving {
    fn drop(&mut self) {
        self.transfer.usage.end();
    }
}

impl Window {
    pub(super) fn new(outbox: Outbox) -> Self {
        Self {
            retired: 0,
            posts: VecDeque::new(),
            outbox,
            payload_bytes: 0,
            spare_payloads: Vec::new(),
            cancelled: BTreeSet::new(),
            horizon: 0,
            arrivals: 0,
        }
    }

    #[inline]
    pub(super) fn next_sequence(&self) -> u64 {
        self.retired + self.posts.len() as u64
    }

    pub(super) fn unretired(&self) -> Range<u64> {
        self.retired..self.next_sequence()
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.posts.len() >= MAX_IN_FLIGHT || self.payload_bytes >= MAX_PAYLOAD_BYTES
    }

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.posts.is_empty() && self.outbox.is_idle()
    }

    /// A number that grows whenever a post completes.
    #[inline]
    pub(super) fn pulse(&self) -> u64 {
        self.retired + self.arrivals
    }

    /// Records the next post, with what is still to happen for it.
    #[inline]
    pub(super) fn push(
        &mut self,
        connection: &mut dyn Connection,
        moving: Option<Moving>,
        notification: Option<&[u8]>,
    ) {
        // The common case needs no copy of the payload. A failure shows again on retiring.
        let mut send =
            |payload| self.outbox.send(connection, payload, self.retired).unwrap_or(false);
        if self.posts.is_empty() && moving.is_none() && notification.is_none_or(&mut send) {
            self.retired += 1;
            return;
        }
        let notification = notification.map(|payload| {
            let mut copy = self.spare_payloads.pop().unwrap_or_default();
            payload.clone_into(&mut copy);
            self.payload_bytes += payload.len();
            copy
        });
        self.arrivals += u64::from(moving.is_none());
        self.posts.push_back(Post { moving, notification });
    }

    /// One leg of a post has arrived, or will never start.
    pub(super) fn end_leg(&mut self, sequence: u64) {
        if let Some(post) = self.posts.get_mut(sequence.wrapping_sub(self.retired) as usize) {
            let arrived = post.moving.take_if(|moving| {
                moving.legs -= 1;
                moving.legs == 0
            });
            self.arrivals += u64::from(arrived.is_some());
        }
    }

    /// Retires the oldest posts, for as long as they have arrived and their notifications find room.
    pub(super) fn retire(&mut self, connection: &mut dyn Connection) -> Result<()> {
        while let Some(Post { moving: None, notification }) = self.posts.front() {
            if let Some(payload) = notification
                && !self.outbox.send(connection, payload, self.retired)?
            {
                break;
            }
            self.drop_notification(0);
            self.posts.pop_front();
            self.retired += 1;
        }
        self.arrivals += u64::from(self.outbox.settle(connection));
        Ok(())
    }

    #[inline]
    fn drop_notification(&mut self, index: usize) {
        if let Some(payload) = self.posts[index].notification.take() {
            self.payload_bytes -= payload.len();
            self.spare_payloads.extend((payload.len() <= MAX_PIECE_LEN).then_some(payload));
        }
    }

    /// Its notification cannot have begun to leave, since the post is not the oldest or still moves.
    pub(super) fn cancel(&mut self, sequence: u64) {
        self.drop_notification((sequence - self.retired) as usize);
        self.cancelled.insert(sequence);
        if self.cancelled.len() > CANCELLATIONS_REMEMBERED
            && let Some(&oldest) = self.cancelled.first()
            && oldest < self.retired
        {
            self.cancelled.remove(&oldest);
            self.horizon = oldest + 1;
        }
    }

    /// The transfer of a post that may still touch memory.
    pub(super) fn moving(&self, sequence: u64) -> Option<&Prepared> {
        let post = self.posts.get(sequence.checked_sub(self.retired)? as usize)?;
        post.moving.as_ref().map(|moving| &*moving.transfer)
    }

    pub(super) fn all_moving(&self) -> impl Iterator<Item = &Prepared> {
        self.posts.iter().filter_map(|post| post.moving.as_ref().map(|moving| &*moving.transfer))
    }

    /// Fails for a post that has ended by being cancelled.
    #[inline]
    pub(super) fn is_complete(&self, sequence: u64) -> Result<bool> {
        let has_ended = match sequence.checked_sub(self.retired) {
            None => !self.outbox.is_under_way(sequence),
            Some(index) => matches!(
                self.posts.get(index as usize),
                Some(Post { moving: None, notification: None })
            ),
        };
        if has_ended && !self.cancelled.is_empty() && self.was_cancelled(sequence)? {
            bail!(Cancelled, "the post was cancelled");
        }
        Ok(has_ended)
    }

    pub(super) fn was_cancelled(&self, sequence: u64) -> Result<bool> {
        if sequence < self.horizon {
            bail!(
                InvalidInput,
                "the ticket is older than the lane's last {CANCELLATIONS_REMEMBERED} cancellations"
            );
        }
        Ok(self.cancelled.contains(&sequence))
    }

    /// Whether the oldest post waits for nothing but the receiver of its notification.
    pub(super) fn is_held_by_receiver(&self) -> bool {
        matches!(self.posts.front(), Some(Post { moving: None, .. }))
    }
}
