//! Starts a lane's posts, and follows them until they are complete.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::outbox::Outbox;
use super::window::{Moving, Window};
use crate::agent::LaneOptions;
use crate::agent::borrowing::Session;
use crate::agent::request::Router;
use crate::agent::staging::Stager;
use crate::agent::transfer::{Leg, Prepared, Work};
use crate::agent::usage::Usages;
use crate::backend::Connection;
use crate::device::{GpuMark, GpuStream, Submitted, Token};
use crate::memory::{Error, Result};

/// All that running work depends on. Fields drop in order, so the connection has closed by the time
/// that the window lets go of the memory.
pub(super) struct Flight {
    pub(super) connection: Box<dyn Connection>,
    pub(super) stager: Stager,
    waiting: VecDeque<Waiting>,
    pub(super) window: Window,
    pub(super) usages: Arc<Usages>,
    pub(super) session: Arc<Session>,
    finished: Vec<Token>,
    failure: Option<Error>,
    is_explained: bool,
    pub(super) router: Router,
}

/// A leg that has been posted, and has not started.
struct Waiting {
    token: Token,
    transfer: Arc<Prepared>,
    leg: usize,
    after: Option<GpuMark>,
}

/// What a caller posts. The transfer must have been prepared for this lane.
#[derive(Clone, Copy, Default)]
pub(super) struct Order<'a> {
    pub(super) transfer: Option<&'a Arc<Prepared>>,
    pub(super) after: Option<&'a GpuMark>,
    pub(super) notification: Option<&'a [u8]>,
}

impl Flight {
    pub(super) fn open(session: &Arc<Session>, options: &LaneOptions) -> Result<Box<Self>> {
        let (router, connection) = Router::connect(session, options)?;
        Ok(Box::new(Self {
            connection,
            stager: Stager::new(session.clone(), options.copy()),
            waiting: VecDeque::new(),
            window: Window::new(Outbox::new(session.channel.clone())),
            usages: session.add_lane(),
            session: session.clone(),
            finished: Vec::new(),
            failure: None,
            is_explained: false,
            router,
        }))
    }

    #[inline]
    pub(super) fn check_health(&self) -> Result<()> {
        match &self.failure {
            Some(failure) => Err(failure.clone()),
            None => self.session.channel.check(),
        }
    }

    /// Returns `None`, having started nothing, if the lane is full.
    #[inline]
    pub(super) fn try_start(&mut self, order: Order<'_>) -> Result<Option<Token>> {
        self.check_health()?;
        if self.window.is_full() {
            return Ok(None);
        }
        let (token, mut moving) = (self.window.next_sequence(), None);
        if let Some(transfer) = order.transfer {
            transfer.usage.begin()?;
            let first = match order.after {
                None => Some(self.submit_first(transfer, token)?),
                Some(_) => None,
            };
            let legs = transfer.legs.len() - usize::from(first == Some(Submitted::Done));
            if first == Some(Submitted::Full) {
                transfer.usage.end();
                return Ok(None);
            } else if legs == 0 {
                transfer.usage.end();
            } else {
                let later = usize::from(first.is_some())..transfer.legs.len();
                self.waiting.extend(later.map(|leg| Waiting {
                    token,
                    transfer: transfer.clone(),
                    leg,
                    after: order.after.cloned(),
                }));
                moving = Some(Moving { transfer: transfer.clone(), legs });
            }
        }
        self.window.push(&mut *self.connection, moving, order.notification);
        if !self.waiting.is_empty() {
            self.advance()?;
        }
        Ok(Some(token))
    }

    #[inline]
    fn submit_first(&mut self, transfer: &Arc<Prepared>, token: Token) -> Result<Submitted> {
        self.submit(&transfer.legs[0], token).inspect_err(|failure| {
            let for_good = Moving { transfer: transfer.clone(), legs: usize::MAX };
            self.window.push(&mut *self.connection, Some(for_good), None);
            self.fail(failure);
        })
    }

    #[inline]
    fn submit(&mut self, leg: &Leg, token: Token) -> Result<Submitted> {
        // SAFETY: this lane prepared the work. Its usage began before the loans were checked, so they
        // last until that ends. The window keeps both until the post has arrived, or after a failure
        // until the lane has drained.
        unsafe {
            match &leg.work {
                Work::Direct(batch) => self.connection.post(&**batch, token),
                Work::Staged(batch) => Ok(self.stager.post(batch, token)),
            }
        }
    }

    pub(super) fn advance(&mut self) -> Result<()> {
        match &self.failure {
            Some(failure) => Err(failure.clone()),
            None => self.step().inspect_err(|failure| self.fail(failure)),
        }
    }

    #[cold]
    fn fail(&mut self, failure: &Error) {
        tracing::info!(peer = self.session.channel.name(), "a lane has failed: {failure}");
        self.failure = Some(failure.clone());
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Whether all that is in flight waits for the peer to wake, or to receive notifications.
    pub(super) fn is_blocked(&self) -> bool {
        self.session.channel.is_silent() || self.window.all_moving().next().is_none()
    }

    /// Fails all later calls.
    pub(super) fn stop(&mut self, why: Error) {
        (self.failure, self.is_explained) = (Some(why), true);
    }

    /// What to tell a caller whose call ends with `error`. It may ask the peer, which the progress
    /// thread must not wait for.
    #[cold]
    pub(super) fn explain(&mut self, error: Error) -> Error {
        let Some(failure) = self.failure.take_if(|_| !self.is_explained) else { return error };
        let cause = self.connection.explain(failure);
        self.stop(cause.clone());
        cause
    }

    fn step(&mut self) -> Result<()> {
        while let Some(mut waiting) = self.waiting.pop_front() {
            match self.submit_waiting(&mut waiting)? {
                Submitted::Done => self.window.end_leg(waiting.token),
                Submitted::Queued => {}
                Submitted::Full => {
                    self.waiting.push_front(waiting);
                    break;
                }
            }
        }
        self.connection.progress(&mut self.finished)?;
        self.stager.progress(&mut *self.connection, &mut self.finished)?;
        self.finished.drain(..).for_each(|sequence| self.window.end_leg(sequence));
        self.window.retire(&mut *self.connection)
    }

    fn submit_waiting(&mut self, waiting: &mut Waiting) -> Result<Submitted> {
        let leg = &waiting.transfer.legs[waiting.leg];
        if let Some(mark) = &waiting.after {
            match self.stream_of(leg).filter(|ours| ours.vendor() == mark.vendor()) {
                Some(ours) => ours.wait_for(mark)?,
                None if mark.has_passed()? => {}
                None => return Ok(Submitted::Full),
            }
            waiting.after = None;
        }
        self.submit(leg, waiting.token)
    }

    fn stream_of(&self, leg: &Leg) -> Option<GpuStream> {
        match &leg.work {
            Work::Direct(batch) => self.connection.stream_of(&**batch),
            Work::Staged(_) => None,
        }
    }

    /// Makes `theirs` wait for a post's data. Returns false if a GPU cannot tell when that arrives.
    pub(super) fn try_hold(&self, theirs: &GpuStream, token: Token) -> Result<bool> {
        let Some(transfer) = self.window.moving(token) else { return Ok(true) };
        let has_started = self.waiting.binary_search_by_key(&token, |it| it.token).is_err();
        let alike = |leg| self.stream_of(leg).filter(|ours| ours.vendor() == theirs.vendor());
        match transfer.legs.iter().map(alike).collect::<Option<Vec<_>>>() {
            Some(streams) if has_started => {
                streams.iter().try_for_each(|ours| theirs.wait_for(&ours.mark()?)).map(|()| true)
            }
            _ => Ok(false),
        }
    }

    /// Drops the notifications of some posts, and all of their work that has not started.
    pub(super) fn cancel(&mut self, tokens: Range<Token>) {
        tokens.clone().for_each(|token| self.window.cancel(token));
        self.stager.cancel(&tokens, &mut self.finished);
        let place_of = |token| self.waiting.partition_point(|it| it.token < token);
        let unstarted = place_of(tokens.start)..place_of(tokens.end);
        self.finished.extend(self.waiting.drain(unstarted).map(|it| it.token));
        self.finished.drain(..).for_each(|sequence| self.window.end_leg(sequence));
    }

    /// Whether a post touches no memory any more. Fails if it does and the peer has gone, which some
    /// backends never notice.
    pub(super) fn has_stopped(&mut self, token: Token) -> Result<bool> {
        let had_gone = self.session.channel.is_closed();
        if self.window.moving(token).is_some() {
            self.advance()?;
        }
        match self.window.moving(token) {
            Some(_) if had_gone => self.check_health().map(|()| false),
            moving => Ok(moving.is_none()),
        }
    }

    /// The connection knows nothing of a staged transfer's other steps or of marks, so those are
    /// polled.
    pub(super) fn rest(&mut self, at_most: Duration) -> Result<bool> {
        if !self.stager.is_idle() || !self.waiting.is_empty() {
            return Ok(false);
        }
        self.connection.rest(at_most)
    }

    /// Waits for the work that has started. Until this succeeds, the flight must not be dropped.
    pub(super) fn drain(&mut self, timeout: Duration) -> bool {
        self.connection.drain(timeout) && self.stager.drain(timeout)
    }
}
