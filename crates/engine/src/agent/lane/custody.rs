//! Who may advance a lane: its caller alone, or the progress thread too.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use super::flight::Flight;
use crate::agent::progress::{Driven, Step};
use crate::memory::{Error, Homebound, Result, Waker, bail, duplicate, error, lock, try_lock};

/// The flight is gone once the lane is closed.
pub(super) struct Custody(Homebound<Keeper>);

enum Keeper {
    Caller(Option<Box<Flight>>),
    Shared(Arc<Berth>),
}

/// The thread gives way to the caller, who would otherwise wait for a lock that it hardly leaves.
#[derive(Default)]
struct Berth {
    state: Mutex<State>,
    is_wanted: AtomicBool,
    was_polled: AtomicBool,
}

#[derive(Default)]
struct State {
    flight: Option<Box<Flight>>,
    is_enlisted: bool,
    /// The window's pulse, and whether the lane was healthy.
    last_seen: (u64, bool),
    completions: Option<Waker>,
}

impl Custody {
    pub(super) fn of(flight: Box<Flight>) -> Self {
        let keeper = if flight.session.shared.progress.is_some() {
            let state = State { flight: Some(flight), last_seen: (0, true), ..State::default() };
            Keeper::Shared(Arc::new(Berth { state: state.into(), ..Berth::default() }))
        } else {
            Keeper::Caller(Some(flight))
        };
        Self(keeper.into())
    }

    #[inline]
    pub(super) fn with<T>(&mut self, work: impl FnOnce(&mut Flight) -> Result<T>) -> Result<T> {
        self.0.birthplace.check()?;
        let (berth, mut state) = match &mut *self.0 {
            Keeper::Caller(flight) => return call(flight, work),
            Keeper::Shared(berth) => (&*berth, berth.claim()),
        };
        let outcome = call(&mut state.flight, work);
        if !state.is_enlisted
            && let Some(progress) = state.busy().and_then(|it| it.session.shared.progress.as_ref())
        {
            progress.enlist(berth.clone());
            state.is_enlisted = true;
        }
        // Last, or a peer that is lost just now would be told of by neither this call nor the thread.
        state.tell_news();
        outcome
    }

    pub(super) fn look<T>(&self, at: impl FnOnce(&Flight) -> T) -> Option<T> {
        match &*self.0 {
            _ if !self.0.birthplace.is_here() => None,
            Keeper::Caller(flight) => flight.as_deref().map(at),
            Keeper::Shared(berth) => berth.claim().flight.as_deref().map(at),
        }
    }

    /// Lets the thread skip a round.
    #[inline]
    pub(super) fn note_poll(&self) {
        if let Keeper::Shared(berth) = &*self.0 {
            berth.was_polled.store(true, Relaxed);
        }
    }

    pub(super) fn take(&mut self) -> Option<Box<Flight>> {
        self.0.birthplace.check().ok()?;
        match &mut *self.0 {
            Keeper::Caller(flight) => flight.take(),
            Keeper::Shared(berth) => berth.claim().flight.take(),
        }
    }

    pub(super) fn completion_fd(&self) -> Result<OwnedFd> {
        self.0.birthplace.check()?;
        let Keeper::Shared(berth) = &*self.0 else {
            bail!(InvalidInput, "only an agent with a progress thread has this descriptor");
        };
        let completions = &mut berth.claim().completions;
        let waker = completions.take().map_or_else(Waker::new, Ok)?;
        // Posts may have completed before anyone asked.
        waker.wake();
        duplicate(completions.insert(waker))
    }
}

#[inline]
fn call<T>(
    flight: &mut Option<Box<Flight>>,
    work: impl FnOnce(&mut Flight) -> Result<T>,
) -> Result<T> {
    let flight = flight.as_mut().ok_or_else(closed)?;
    work(flight).map_err(|failure| flight.explain(failure))
}

#[cold]
pub(super) fn closed() -> Error {
    error!(Cancelled, "the lane is closed")
}

impl Berth {
    fn claim(&self) -> MutexGuard<'_, State> {
        self.is_wanted.store(true, Relaxed);
        let state = lock(&self.state);
        self.is_wanted.store(false, Relaxed);
        state
    }
}

impl State {
    fn busy(&self) -> Option<&Flight> {
        let can_move = |it: &Flight| !it.has_failed() && !it.session.channel.is_closed();
        self.flight.as_deref().filter(|it| !it.window.is_idle() && can_move(it))
    }

    /// Returns false if there is none.
    fn tell_news(&mut self) -> bool {
        let Some(flight) = &self.flight else { return false };
        let channel = &flight.session.channel;
        let is_healthy = !flight.has_failed() && !channel.is_closed() && !channel.is_silent();
        let now = (flight.window.pulse(), is_healthy);
        let has_news = std::mem::replace(&mut self.last_seen, now) != now;
        if has_news && let Some(completions) = &self.completions {
            completions.wake();
        }
        has_news
    }
}

impl Driven for Berth {
    fn drive(&self) -> Step {
        if self.is_wanted.load(Relaxed) || self.was_polled.swap(false, Relaxed) {
            return Step::Waiting;
        }
        let Some(mut state) = try_lock(&self.state) else { return Step::Waiting };
        if let Some(flight) = &mut state.flight {
            // The flight keeps a failure for its caller.
            let _ = flight.advance();
        }
        // In this order, so that the loss of the peer is told before the lane is left alone.
        state.is_enlisted = state.busy().is_some();
        match (state.tell_news(), state.is_enlisted) {
            (_, false) => Step::Idle,
            (true, _) => Step::Moved,
            _ if state.busy().is_some_and(Flight::is_blocked) => Step::Blocked,
            _ => Step::Waiting,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Agent, BackendKind, Buffer, Descriptor, LaneOptions, Location, Op};

    #[test]
    fn a_long_post_is_not_blocked_unless_its_peer_is_silent() {
        const LEN: usize = 40 << 20;
        let [(ours, local), (theirs, remote)] = ["ours", "theirs"].map(|name| {
            let agent = Agent::new(name).unwrap();
            let region = agent.register(&Buffer::allocate(Location::Host, LEN).unwrap());
            (agent, region.unwrap())
        });
        let peer = ours.connect(&theirs.metadata()).unwrap();
        let options = LaneOptions { backend: Some(BackendKind::Tcp), ..LaneOptions::default() };
        let (mut lane, remote) = (peer.lane_with(&options).unwrap(), peer.region(remote.id()));
        let whole = [Descriptor { local: 0, remote: 0, len: LEN }];
        let read = lane.prepare(Op::Read, &local, &remote.unwrap(), &whole).unwrap();
        let _unpolled = lane.post(&read).unwrap();
        assert_eq!(lane.custody.look(Flight::is_blocked), Some(false));
        // A heartbeat may clear it again.
        let mut backoff = crate::memory::Backoff::new(std::time::Duration::from_secs(30));
        while lane.custody.look(Flight::is_blocked) == Some(false) {
            assert!(backoff.pause());
            lane.session.channel.set_silent(true);
        }
    }
}
