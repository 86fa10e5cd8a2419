//! Runs the steps of staged transfers.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::SLOTS;
use super::plan::{StagedBatch, Step};
use crate::agent::borrowing::Session;
use crate::agent::control::Pending;
use crate::backend::{Connection, LocalMemory, RemoteMemory};
use crate::device::{CopyOptions, Queues, Submitted, Token};
use crate::memory::{Backoff, Result, TryOnce};

/// Marks the token of a step, whose other bits are its slot. A lane's own tokens never get this high.
const STEP_TOKEN: Token = 1 << 63;

/// One lane's staging. Fields drop in order, so the pools go after the work that uses them.
pub(crate) struct Stager {
    pub(super) queues: Queues,
    jobs: VecDeque<Job>,
    slots: [Option<Occupant>; SLOTS],
    pub(super) local_pool: TryOnce<Arc<LocalMemory>>,
    pub(super) remote_pool: TryOnce<Arc<RemoteMemory>>,
    pub(super) session: Arc<Session>,
    pub(super) copy: CopyOptions,
    pub(super) next_slot: usize,
}

/// A post that still has chunks to start.
struct Job {
    token: Token,
    batch: Arc<StagedBatch>,
    next_chunk: usize,
}

/// The chunk that is passing through a slot.
struct Occupant {
    token: Token,
    batch: Arc<StagedBatch>,
    chunk: usize,
    step: usize,
    state: State,
}

enum State {
    Ready,
    Running,
    Ordered(Pending),
}

impl Stager {
    pub(crate) fn new(session: Arc<Session>, copy: CopyOptions) -> Self {
        Self {
            queues: Queues::new(copy),
            jobs: VecDeque::new(),
            slots: Default::default(),
            local_pool: TryOnce::new(),
            remote_pool: TryOnce::new(),
            session,
            copy,
            next_slot: 0,
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.jobs.is_empty() && self.slots.iter().all(Option::is_none)
    }

    /// Queues a transfer, which [`progress`](Self::progress) then moves.
    ///
    /// # Safety
    /// As for [`Connection::post`], with the connection that prepared the batch given to `progress`.
    pub(crate) unsafe fn post(&mut self, batch: &Arc<StagedBatch>, token: Token) -> Submitted {
        if batch.chunks.is_empty() {
            return Submitted::Done;
        }
        self.jobs.push_back(Job { token, batch: batch.clone(), next_chunk: 0 });
        Submitted::Queued
    }

    /// Takes the tokens of steps out of `finished`, starts the steps that can start, and adds the
    /// tokens of the transfers that have arrived.
    #[inline]
    pub(crate) fn progress(
        &mut self,
        connection: &mut dyn Connection,
        finished: &mut Vec<Token>,
    ) -> Result<()> {
        if self.is_idle() {
            return Ok(());
        }
        self.queues.reap(finished)?;
        for token in finished.extract_if(.., |token| *token & STEP_TOKEN != 0) {
            if let Some(Some(occupant)) = self.slots.get_mut((token & !STEP_TOKEN) as usize) {
                occupant.finish_step();
            }
        }
        for slot in 0..SLOTS {
            self.advance(connection, slot, finished)?;
        }
        // One round of slots at most, so that a call stays short even if every step is synchronous.
        for _ in 0..SLOTS {
            let Some(slot) = self.admit() else { break };
            self.advance(connection, slot, finished)?;
        }
        Ok(())
    }

    /// Moves the next chunk into its slot, if that is free.
    fn admit(&mut self) -> Option<usize> {
        let job = self.jobs.front_mut()?;
        let slot = job.batch.chunks[job.next_chunk].slot;
        if self.slots[slot].is_some() {
            return None;
        }
        let (token, batch, chunk) = (job.token, job.batch.clone(), job.next_chunk);
        self.slots[slot] = Some(Occupant { token, batch, chunk, step: 0, state: State::Ready });
        job.next_chunk += 1;
        self.jobs.pop_front_if(|job| job.next_chunk == job.batch.chunks.len());
        Some(slot)
    }

    /// Takes a slot's chunk as far as it can go without waiting.
    fn advance(
        &mut self,
        connection: &mut dyn Connection,
        slot: usize,
        finished: &mut Vec<Token>,
    ) -> Result<()> {
        let Some(occupant) = &mut self.slots[slot] else { return Ok(()) };
        let step_token = STEP_TOKEN | slot as Token;
        while let Some(step) = occupant.batch.chunks[occupant.chunk].steps.get(occupant.step) {
            let submitted = match (&occupant.state, step) {
                (State::Running, _) => return Ok(()),
                (State::Ordered(answer), _) => match answer.poll()? {
                    Some(_) => Submitted::Done,
                    None => return Ok(()),
                },
                (State::Ready, Step::Remote(order)) => {
                    occupant.state = State::Ordered(self.session.channel.order(order.clone())?);
                    return Ok(());
                }
                // SAFETY: the slot keeps the batch, and `self` the pools, until the step is reported
                // or drained. Whoever posted the transfer vouches for its regions.
                (State::Ready, Step::Local { batch, queue }) => unsafe {
                    self.queues.at(*queue).submit(&**batch, step_token)?
                },
                // SAFETY: as above, and the remote pool is revoked only after all of the peer's regions.
                (State::Ready, Step::Wire(batch)) => unsafe {
                    connection.post(&**batch, step_token)?
                },
            };
            match submitted {
                Submitted::Done => occupant.finish_step(),
                Submitted::Queued => occupant.state = State::Running,
                Submitted::Full => return Ok(()),
            }
        }
        let Some(Occupant { token, batch, .. }) = self.slots[slot].take() else { return Ok(()) };
        let has_more = self.jobs.front().is_some_and(|job| job.is_of(token, &batch))
            || self.slots.iter().flatten().any(|other| other.is_of(token, &batch));
        finished.extend((!has_more).then_some(token));
        Ok(())
    }

    /// Forgets the chunks of some posts that have not started, and reports those that this ends.
    pub(crate) fn cancel(&mut self, tokens: &Range<Token>, finished: &mut Vec<Token>) {
        self.jobs.retain(|job| {
            let is_cancelled = tokens.contains(&job.token);
            let mut occupants = self.slots.iter().flatten();
            if is_cancelled && !occupants.any(|it| it.is_of(job.token, &job.batch)) {
                finished.push(job.token);
            }
            !is_cancelled
        });
    }

    /// Waits for the copies that have started. Only the local ones decide whether memory may be
    /// freed, since the peer holds its own while it copies.
    pub(crate) fn drain(&mut self, timeout: Duration) -> bool {
        let mut backoff = Backoff::new(timeout);
        for occupant in self.slots.iter_mut().flatten() {
            if let State::Ordered(answer) = std::mem::replace(&mut occupant.state, State::Running) {
                let is_awaited =
                    || matches!(answer.poll(), Ok(None)) && self.session.channel.check().is_ok();
                while is_awaited() && backoff.pause() {}
            }
        }
        self.queues.drain(timeout)
    }
}

impl Job {
    fn is_of(&self, token: Token, batch: &Arc<StagedBatch>) -> bool {
        self.token == token && Arc::ptr_eq(&self.batch, batch)
    }
}

impl Occupant {
    fn is_of(&self, token: Token, batch: &Arc<StagedBatch>) -> bool {
        self.token == token && Arc::ptr_eq(&self.batch, batch)
    }

    fn finish_step(&mut self) {
        self.step += 1;
        self.state = State::Ready;
    }
}
