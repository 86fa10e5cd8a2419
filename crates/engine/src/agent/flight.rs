//! Starts a lane's posts, and follows them until they are complete.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::borrowing::Session;
use super::staging::Stager;
use super::transfer::{Prepared, Work};
use super::window::{Moving, Window};
use crate::backend::Connection;
use crate::device::{CopyOptions, Submitted, Token};
use crate::memory::{Error, Result};

/// All that running work depends on. Fields drop in order, so the connection has closed by the time
/// that the window lets go of the memory.
pub(super) struct Flight {
    pub(super) connection: Box<dyn Connection>,
    pub(super) stager: Stager,
    /// Later legs of posts whose first has started.
    waiting: VecDeque<(Token, Arc<Prepared>, usize)>,
    pub(super) window: Window,
    pub(super) session: Arc<Session>,
    finished: Vec<Token>,
    failure: Option<Error>,
}

impl Flight {
    pub(super) fn new(
        session: &Arc<Session>,
        connection: Box<dyn Connection>,
        copy: CopyOptions,
    ) -> Self {
        Self {
            connection,
            stager: Stager::new(session.clone(), copy),
            waiting: VecDeque::new(),
            window: Window::new(session.add_lane()),
            session: session.clone(),
            finished: Vec::new(),
            failure: None,
        }
    }

    #[inline]
    pub(super) fn check_health(&self) -> Result<()> {
        match &self.failure {
            Some(failure) => Err(failure.clone()),
            None => self.session.channel.check(),
        }
    }

    /// `transfer` must have been prepared for this lane. Returns false, having done nothing, if the
    /// lane is full.
    #[inline]
    pub(super) fn try_start(
        &mut self,
        transfer: Option<&Arc<Prepared>>,
        mut notification: Option<&[u8]>,
    ) -> Result<bool> {
        self.check_health()?;
        if self.window.is_full() {
            return Ok(false);
        }
        self.window.announce();
        let token = self.window.next_sequence();
        let mut moving = None;
        if let Some(transfer) = transfer {
            let submitted =
                transfer.regions.check_loans().and_then(|()| self.submit_first(transfer, token));
            let Ok(first @ (Submitted::Done | Submitted::Queued)) = submitted else {
                self.window.withdraw();
                return submitted.map(|_| false);
            };
            self.waiting.extend((1..transfer.legs.len()).map(|leg| (token, transfer.clone(), leg)));
            let legs = transfer.legs.len() - usize::from(first == Submitted::Done);
            moving = (legs > 0).then(|| Moving { _transfer: transfer.clone(), legs });
        }
        if moving.is_none() {
            // The common case needs no copy of the payload.
            notification.take_if(|payload| self.window.try_notify(&mut *self.connection, payload));
        }
        self.window.push(moving, notification);
        if !self.waiting.is_empty() {
            self.advance()?;
        }
        Ok(true)
    }

    #[inline]
    fn submit_first(&mut self, transfer: &Arc<Prepared>, token: Token) -> Result<Submitted> {
        self.submit(&transfer.legs[0].work, token).inspect_err(|failure| {
            self.window.push(Some(Moving { _transfer: transfer.clone(), legs: usize::MAX }), None);
            self.failure = Some(failure.clone());
        })
    }

    #[inline]
    fn submit(&mut self, work: &Work, token: Token) -> Result<Submitted> {
        // SAFETY: this lane prepared the work. The post was announced before the loans were checked,
        // so they last until the post retires. The window keeps the transfer until then, or after a
        // failure until the lane has drained.
        unsafe {
            match work {
                Work::Direct(batch) => self.connection.post(&**batch, token),
                Work::Staged(batch) => Ok(self.stager.post(batch, token)),
            }
        }
    }

    pub(super) fn advance(&mut self) -> Result<()> {
        match &self.failure {
            Some(failure) => Err(failure.clone()),
            None => self.step().inspect_err(|failure| self.failure = Some(failure.clone())),
        }
    }

    fn step(&mut self) -> Result<()> {
        while let Some((token, transfer, leg)) = self.waiting.pop_front() {
            match self.submit(&transfer.legs[leg].work, token)? {
                Submitted::Done => self.window.mark_arrived(token),
                Submitted::Queued => {}
                Submitted::Full => {
                    self.waiting.push_front((token, transfer, leg));
                    break;
                }
            }
        }
        self.connection.progress(&mut self.finished)?;
        self.stager.progress(&mut *self.connection, &mut self.finished)?;
        self.finished.drain(..).for_each(|sequence| self.window.mark_arrived(sequence));
        self.window.retire(&mut *self.connection)
    }

    /// The connection knows nothing of a staged transfer's other steps, so those are polled.
    pub(super) fn rest(&mut self, at_most: Duration) -> Result<bool> {
        if !self.stager.is_idle() {
            return Ok(false);
        }
        self.connection.rest(at_most)
    }

    /// Waits for the work that has started. If this fails, the flight must be leaked.
    pub(super) fn drain(&mut self, timeout: Duration) -> bool {
        self.connection.drain(timeout) && self.stager.drain(timeout)
    }
}
