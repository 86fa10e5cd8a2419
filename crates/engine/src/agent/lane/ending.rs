//! Ending posts and lanes, and knowing when their memory is no longer touched.

use std::mem::ManuallyDrop;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::Lane;
use super::custody::closed;
use super::flight::Flight;
use crate::agent::{Ticket, exit};
use crate::memory::{Backoff, Op, Result, bail};

/// How often, and how far apart, the work of a dropped lane is looked at again.
const LATER_TRIES: usize = 64;
const TRY_INTERVAL: Duration = Duration::from_millis(100);

/// What became of a post that was to be cancelled. Either way, it touches no memory any more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// It was too late: all its bytes had arrived. Its notification goes out as usual.
    Arrived,
    /// Any part of its destination may have been written. Its notification is never sent.
    Cancelled,
}

/// A lane has been closed, and touches none of this agent's memory any more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Closed {
    /// Whether a write was cut off, so that bytes of it may yet reach the peer's memory. The peer
    /// can rule that out with [`Agent::evict`](crate::Agent::evict).
    pub writes_may_land: bool,
}

impl Lane {
    /// Drops what a post has not started, and waits for what it has. Success means that it touches
    /// no memory on either side any more. Polling a cancelled post then fails with
    /// [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled); the lane's other posts go on.
    ///
    /// After any error the memory can still be touched. Call this again, or [`close`](Self::close)
    /// the lane, which is the way out where the peer is frozen or dead. A dead one is not waited for.
    pub fn cancel(&mut self, ticket: Ticket, timeout: Duration) -> Result<Ending> {
        self.check_ticket(ticket)?;
        let Ticket { sequence, .. } = ticket;
        let was_cancelled = self.custody.with(|flight| {
            if flight.window.moving(sequence).is_some() {
                flight.cancel(sequence..sequence + 1);
            }
            flight.window.was_cancelled(sequence)
        })?;
        let mut backoff = Backoff::new(timeout);
        while !self.custody.with(|flight| flight.has_stopped(sequence))? {
            if !backoff.pause() {
                bail!(TimedOut, "after {timeout:?}, the cancelled post can still touch memory");
            }
        }
        Ok(if was_cancelled { Ending::Cancelled } else { Ending::Arrived })
    }

    /// Cancels all posts, and ends the connection. Success means that the lane touches none of this
    /// agent's memory any more, whatever the peer does later. Every other call fails from now on.
    ///
    /// If this times out, the memory can still be touched, and the call can be repeated.
    pub fn close(&mut self, timeout: Duration) -> Result<Closed> {
        if let Some(closed) = self.closed {
            return Ok(closed);
        }
        let began = Instant::now();
        let closed = self.custody.with(|flight| {
            // The other half is the backend's, to cut off what has not ended by itself.
            settle(flight, timeout / 2);
            let writes_may_land = flight.window.all_moving().any(|it| it.op == Op::Write);
            flight.stop(closed());
            if !flight.drain(timeout / 2) {
                bail!(TimedOut, "after {timeout:?}, the closing lane can still touch memory");
            }
            Ok(Closed { writes_may_land })
        })?;
        dispose(self.custody.take(), timeout.saturating_sub(began.elapsed()));
        Ok(*self.closed.insert(closed))
    }
}

/// Lets the work that has started end, for as long as the peer is there.
fn settle(flight: &mut Flight, timeout: Duration) {
    let mut posts = flight.window.unretired();
    // A part of its notification may have left.
    posts.start += u64::from(flight.window.is_held_by_receiver());
    flight.cancel(posts);
    let mut backoff = Backoff::new(timeout);
    while flight.advance().is_ok()
        && flight.window.all_moving().next().is_some()
        && flight.check_health().is_ok()
        && backoff.pause()
    {}
}

/// Frees a flight that has drained. A backend may then wait for the peer to close its end, which
/// the caller does only for `wait`.
fn dispose(flight: Option<Box<Flight>>, wait: Duration) {
    let (is_running, has_ended) = mpsc::channel::<()>();
    let free = move || {
        let mut flight = flight;
        exit::unless_exiting(|| flight = None);
        std::mem::forget(flight);
        drop(is_running);
    };
    // Without a thread, this drops the flight here.
    drop(std::thread::Builder::new().name("lane-remains".into()).spawn(free));
    let _ = has_ended.recv_timeout(wait);
}

impl Drop for Lane {
    fn drop(&mut self) {
        if let Some(mut flight) = self.custody.take()
            && !flight.drain(self.session.channel.timeout())
        {
            let peer = self.session.channel.name();
            tracing::info!(peer, "a dropped lane's memory is held until its work has ended");
            let remains = ManuallyDrop::new(flight);
            let thread = std::thread::Builder::new().name("lane-remains".into());
            // Without a thread, the memory is held for good.
            drop(thread.spawn(move || bury(remains)));
        }
    }
}

/// Frees a flight once its work has ended, as it does when a frozen peer wakes or dies.
fn bury(mut remains: ManuallyDrop<Box<Flight>>) -> Option<()> {
    let (channel, mut tries) = (remains.session.channel.clone(), 0);
    while tries < LATER_TRIES {
        std::thread::sleep(TRY_INTERVAL);
        if exit::unless_exiting(|| remains.drain(TRY_INTERVAL / 10))? {
            return exit::unless_exiting(|| drop(ManuallyDrop::into_inner(remains)));
        }
        tries += usize::from(channel.is_closed() || !channel.is_silent());
    }
    let peer = channel.name();
    tracing::warn!(peer, "a dropped lane's memory is held for good: its work never ended");
    None
}
