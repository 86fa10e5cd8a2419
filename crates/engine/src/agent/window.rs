//! The posts of one lane that are not yet complete.
//!
//! Data may arrive in any order. Posts retire in order, and a notification leaves only when its post
//! is the oldest, so it follows all the data posted before it.

use std::collections::VecDeque;
use std::sync::Arc;

use super::borrowing::Activity;
use super::transfer::Prepared;
use crate::backend::Connection;
use crate::memory::Result;

const MAX_IN_FLIGHT: usize = 1 << 14;

pub(super) struct Window {
    activity: Arc<Activity>,
    /// The sequence number of the first of `posts`.
    retired: u64,
    /// That of the first post whose data is still moving.
    arrived: u64,
    posts: VecDeque<Post>,
    /// Retired posts, in order, whose notifications would get stuck if the lane were left alone.
    under_way: VecDeque<u64>,
    spare_payloads: Vec<Vec<u8>>,
}

struct Post {
    moving: Option<Moving>,
    notification: Option<Vec<u8>>,
}

/// Keeps the memory alive until the data has arrived.
pub(super) struct Moving {
    pub(super) _transfer: Arc<Prepared>,
    /// Those that have not arrived.
    pub(super) legs: usize,
}

impl Window {
    pub(super) fn new(activity: Arc<Activity>) -> Self {
        Self {
            activity,
            retired: 0,
            arrived: 0,
            posts: VecDeque::new(),
            under_way: VecDeque::new(),
            spare_payloads: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn next_sequence(&self) -> u64 {
        self.retired + self.posts.len() as u64
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.posts.len() >= MAX_IN_FLIGHT
    }

    /// Tells revokers that the next post is about to start.
    #[inline]
    pub(super) fn announce(&self) {
        self.activity.announce(self.next_sequence() + 1);
    }

    pub(super) fn withdraw(&self) {
        self.activity.announce(self.next_sequence());
    }

    /// Records the next post, with what is still to happen for it.
    #[inline]
    pub(super) fn push(&mut self, moving: Option<Moving>, notification: Option<&[u8]>) {
        if self.posts.is_empty() && moving.is_none() && notification.is_none() {
            self.retired += 1;
            self.arrived += 1;
            return self.activity.retire(self.arrived);
        }
        let notification = notification.map(|payload| {
            let mut copy = self.spare_payloads.pop().unwrap_or_default();
            payload.clone_into(&mut copy);
            copy
        });
        self.posts.push_back(Post { moving, notification });
        self.publish_arrivals();
    }

    /// One leg of a post has arrived.
    pub(super) fn mark_arrived(&mut self, sequence: u64) {
        let index = sequence.wrapping_sub(self.retired) as usize;
        if let Some(post) = self.posts.get_mut(index) {
            post.moving.take_if(|moving| {
                moving.legs -= 1;
                moving.legs == 0
            });
        }
        self.publish_arrivals();
    }

    /// A revoked region waits for data alone, and not for notifications that are held back.
    fn publish_arrivals(&mut self) {
        let later = self.posts.range((self.arrived - self.retired) as usize..);
        self.arrived += later.take_while(|post| post.moving.is_none()).count() as u64;
        self.activity.retire(self.arrived);
    }

    /// Sends the next post's notification at once, if nothing is before it and there is room. A
    /// failure shows again on retiring.
    #[inline]
    pub(super) fn try_notify(&mut self, connection: &mut dyn Connection, payload: &[u8]) -> bool {
        self.posts.is_empty()
            && notify(connection, payload, self.retired, &mut self.under_way).unwrap_or(false)
    }

    /// Retires the oldest posts, for as long as they have arrived and their notifications find room.
    pub(super) fn retire(&mut self, connection: &mut dyn Connection) -> Result<()> {
        while let Some(Post { moving: None, notification }) = self.posts.front_mut() {
            if let Some(payload) = notification
                && !notify(connection, payload, self.retired, &mut self.under_way)?
            {
                break;
            }
            self.spare_payloads.extend(notification.take());
            self.posts.pop_front();
            self.retired += 1;
        }
        if !self.under_way.is_empty() {
            let through = self.under_way.len().saturating_sub(connection.notifications_under_way());
            self.under_way.drain(..through);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn is_complete(&self, sequence: u64) -> bool {
        let Some(index) = sequence.checked_sub(self.retired) else {
            return self.under_way.binary_search(&sequence).is_err();
        };
        matches!(self.posts.get(index as usize), Some(Post { moving: None, notification: None }))
    }

    /// Whether the oldest post waits for nothing but the receiver of its notification.
    pub(super) fn is_held_by_receiver(&self) -> bool {
        matches!(self.posts.front(), Some(Post { moving: None, .. }))
    }
}

/// Lets revoked regions go back, so a window must be leaked while anything may touch them.
impl Drop for Window {
    fn drop(&mut self) {
        self.activity.retire(u64::MAX);
    }
}

#[inline]
fn notify(
    connection: &mut dyn Connection,
    payload: &[u8],
    sequence: u64,
    under_way: &mut VecDeque<u64>,
) -> Result<bool> {
    let sent = connection.notify(payload)?;
    if sent && connection.notifications_under_way() > 0 {
        under_way.push_back(sequence);
    }
    Ok(sent)
}
