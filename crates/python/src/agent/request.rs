//! What stands behind a transfer handle.

use std::time::Duration;

use lanebench_engine::{GpuMark, GpuStream, Lane, Op, RegionId, Route, Ticket, Transfer};
use rustix::time::{ClockId, clock_gettime};

use super::local::{Uses, overlap};
use super::{Key, Result, bail, failure};

/// What the caller says of a transfer, apart from its memory.
pub(super) struct Requested {
    pub(super) key: Key,
    pub(super) op: Op,
    pub(super) notification: Vec<u8>,
}

/// How a post is ordered with the caller's work on a GPU.
#[derive(Clone, Copy, Default)]
pub(crate) struct StreamOrder {
    /// The post begins after what this has been given so far.
    pub(crate) stream: Option<GpuStream>,
    /// Whether later work waits for the post. Without a stream, the caller does.
    pub(crate) hold: bool,
}

pub(super) struct Request {
    /// Only its route is left once its memory was deregistered, or its link closed.
    transfer: std::result::Result<Transfer, Box<Route>>,
    uses: Uses,
    notification: Vec<u8>,
    bytes: usize,
    descriptors: usize,
    post: Option<Post>,
}

/// The latest post. Times are on the monotonic clock.
struct Post {
    ticket: Ticket,
    began: Duration,
    returned: Duration,
    seen_complete: Option<Duration>,
}

pub(crate) struct Telemetry {
    pub(crate) began: Duration,
    pub(crate) posting: Duration,
    pub(crate) moving: Duration,
    pub(crate) bytes: usize,
    pub(crate) descriptors: usize,
}

impl Request {
    pub(super) fn new(
        transfer: Transfer,
        uses: Uses,
        notification: Vec<u8>,
        (bytes, descriptors): (usize, usize),
    ) -> Self {
        Self { transfer: Ok(transfer), uses, notification, bytes, descriptors, post: None }
    }

    /// Says whether it is complete already. A `notification` replaces the earlier one.
    pub(super) fn post(
        &mut self,
        lane: &mut Lane,
        after: Option<&GpuMark>,
        notification: &[u8],
    ) -> Result<bool> {
        if self.unfinished().is_some() && !self.poll(Ok(lane))? {
            bail!(RepostActive, "the transfer is still in flight");
        }
        let (transfer, began) = (self.transfer()?, now());
        let payload = [notification, &self.notification].into_iter().find(|it| !it.is_empty());
        let ticket = match (after, payload) {
            (Some(mark), _) => lane.post_after(transfer, mark, payload),
            (None, Some(payload)) => lane.post_and_notify(transfer, payload),
            (None, None) => lane.post(transfer),
        }?;
        if !notification.is_empty() {
            notification.clone_into(&mut self.notification);
        }
        self.post = Some(Post { ticket, began, returned: now(), seen_complete: None });
        self.poll(Ok(lane))
    }

    pub(super) fn poll(&mut self, lane: Result<&mut Lane>) -> Result<bool> {
        let Some(post) = &mut self.post else { bail!(NotPosted, "the transfer was never posted") };
        if post.seen_complete.is_none() && lane?.poll(post.ticket)? {
            post.seen_complete = Some(now());
        }
        Ok(post.seen_complete.is_some())
    }

    /// The post that has not been seen to be complete.
    pub(super) fn unfinished(&self) -> Option<Ticket> {
        self.post.as_ref().filter(|post| post.seen_complete.is_none()).map(|post| post.ticket)
    }

    pub(super) fn telemetry(&mut self, lane: Result<&mut Lane>) -> Result<Telemetry> {
        self.poll(lane)?;
        let Some(Post { began, returned, seen_complete: Some(ended), .. }) = self.post else {
            bail!(RepostActive, "the transfer is still in flight");
        };
        let (bytes, descriptors) = (self.bytes, self.descriptors);
        Ok(Telemetry {
            began,
            posting: returned - began,
            moving: ended - began,
            bytes,
            descriptors,
        })
    }

    pub(super) fn route(&self) -> Route {
        self.transfer.as_ref().map_or_else(|route| Route::clone(route), Transfer::route)
    }

    pub(super) fn let_go(&mut self, deregistered: &[RegionId]) {
        if overlap(&self.uses, deregistered) {
            self.unprepare();
        }
    }

    pub(super) fn unprepare(&mut self) {
        self.transfer = Err(self.route().into());
    }

    fn transfer(&self) -> Result<&Transfer> {
        let gone =
            |_| failure!(NotFound, "the transfer's memory was deregistered, or its peer removed");
        self.transfer.as_ref().map_err(gone)
    }
}

fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}
