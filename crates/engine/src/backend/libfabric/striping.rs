//! Deals the operations of posted batches to the rails of one bundle.
//!
//! Each goes to the rail that would finish it first, at the pace that it has kept lately. So a slow
//! NIC gets less, and nothing is held back for a later poll while the provider has room. A batch is
//! reported only when every rail has delivered its part, which is all the order that there is.

use std::collections::VecDeque;
use std::ptr::NonNull;

use super::batch::RmaBatch;
use super::rail::Rail;
use crate::backend::meter::choose;
use crate::device::Token;
use crate::memory::Result;

const MAX_RUNNING: usize = 1024;

/// Batches start, and are reported, in order.
pub(super) struct Running {
    batches: VecDeque<Posted>,
    /// The number of the first of `batches`.
    first: u64,
    /// How many of `batches` have started whole.
    started: usize,
    /// How far the one after those has come.
    next_stripe: usize,
    /// Among rails that are as good, the one whose turn it is.
    turn: usize,
}

struct Posted {
    batch: NonNull<RmaBatch>,
    token: Token,
    in_flight: usize,
}

// SAFETY: a batch is `Sync`.
unsafe impl Send for Posted {}

impl Running {
    pub(super) fn new() -> Self {
        let batches = VecDeque::with_capacity(MAX_RUNNING);
        Self { batches, first: 0, started: 0, next_stripe: 0, turn: 0 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// Returns false if there is no room.
    ///
    /// # Safety
    /// The batch and its regions must last until it is reported, or the rails close. It must have
    /// been made for the rails that later calls get.
    #[inline]
    pub(super) unsafe fn push(&mut self, batch: &RmaBatch, token: Token) -> bool {
        let has_room = self.batches.len() < MAX_RUNNING;
        if has_room {
            self.batches.push_back(Posted { batch: batch.into(), token, in_flight: 0 });
        }
        has_room
    }

    /// Starts operations until the rail whose turn it is has no room.
    #[inline]
    pub(super) fn feed(&mut self, rails: &mut [Rail]) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let mut has_room = true;
        for rail in rails.iter_mut() {
            has_room &= rail.make_way()?;
        }
        while has_room && let Some(posted) = self.batches.get(self.started) {
            // SAFETY: the caller of `push` keeps the batch alive.
            let batch = unsafe { posted.batch.as_ref() };
            has_room = match batch.way.context {
                Some(device) => device.in_context(|| self.start(batch, rails))?,
                None => self.start(batch, rails)?,
            };
        }
        Ok(())
    }

    /// Returns whether the batch has started whole.
    #[inline]
    fn start(&mut self, batch: &RmaBatch, rails: &mut [Rail]) -> Result<bool> {
        let number = self.first + self.started as u64;
        for stripe in &batch.stripes[self.next_stripe..] {
            let rail =
                choose(rails.len(), |rail| &rails[rail].meter, self.turn, stripe.bytes.into());
            let ends = &batch.ends[stripe.ends as usize][rail];
            let blocks = &batch.blocks[stripe.blocks.clone()];
            // SAFETY: the caller of `push` keeps the regions alive, and the blocks lie in them.
            if !unsafe { rails[rail].start((number, stripe.bytes), batch.op, ends, blocks)? } {
                return Ok(false);
            }
            self.batches[self.started].in_flight += 1;
            (self.next_stripe, self.turn) = (self.next_stripe + 1, rail + 1);
        }
        (self.started, self.next_stripe) = (self.started + 1, 0);
        Ok(true)
    }

    #[inline]
    pub(super) fn progress(&mut self, rails: &mut [Rail], finished: &mut Vec<Token>) -> Result<()> {
        for rail in rails.iter_mut() {
            rail.reap(|number| self.batches[(number - self.first) as usize].in_flight -= 1)?;
        }
        while self.started > 0
            && let Some(posted) = self.batches.pop_front_if(|posted| posted.in_flight == 0)
        {
            finished.push(posted.token);
            self.first += 1;
            self.started -= 1;
        }
        self.feed(rails)
    }
}
