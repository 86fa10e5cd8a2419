//! Sends a lane's notifications, in pieces that a backend can carry.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::agent::control::{Channel, Pending, Request};
use crate::backend::{Connection, MAX_PIECE_LEN};
use crate::memory::Result;

/// How long a receiver that could collect nothing is left alone.
const PLEA_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct Outbox {
    channel: Arc<Channel>,
    /// How much of the oldest notification has left.
    sent: usize,
    /// The post of each piece that would get stuck if the lane were left alone, in order.
    under_way: VecDeque<u64>,
    plea: Plea,
}

/// A mailbox holds less than a long notification, so the peer's agent is asked to empty it.
enum Plea {
    None,
    Made(Pending),
    Refused(Instant),
}

impl Outbox {
    pub(super) fn new(channel: Arc<Channel>) -> Self {
        Self { channel, sent: 0, under_way: VecDeque::new(), plea: Plea::None }
    }

    /// Returns false if the receiver has no room, and the next call must then have the same payload.
    #[inline]
    pub(super) fn send(
        &mut self,
        connection: &mut dyn Connection,
        payload: &[u8],
        sequence: u64,
    ) -> Result<bool> {
        loop {
            let piece = &payload[self.sent..payload.len().min(self.sent + MAX_PIECE_LEN)];
            if !connection.notify(piece)? {
                if payload.len() >= MAX_PIECE_LEN {
                    self.plead();
                }
                return Ok(false);
            }
            if connection.notifications_under_way() > 0 {
                self.under_way.push_back(sequence);
            }
            // A piece of full length says that more follows.
            if piece.len() < MAX_PIECE_LEN {
                self.sent = 0;
                return Ok(true);
            }
            self.sent += MAX_PIECE_LEN;
        }
    }

    #[cold]
    fn plead(&mut self) {
        let refused = || Plea::Refused(Instant::now());
        self.plea = match &self.plea {
            Plea::Refused(when) if when.elapsed() < PLEA_INTERVAL => return,
            Plea::Made(answer) => match answer.poll().transpose() {
                None => return,
                Some(answer) => match answer.and_then(|it| it.open()) {
                    Ok((true, _)) => Plea::None,
                    _ => refused(),
                },
            },
            _ => {
                self.channel.request(Request::Collect, None).map_or_else(|_| refused(), Plea::Made)
            }
        };
    }

    /// Forgets the pieces that are through by now, and says whether there were any.
    pub(super) fn settle(&mut self, connection: &dyn Connection) -> bool {
        if self.is_idle() {
            return false;
        }
        let through = self.under_way.len().saturating_sub(connection.notifications_under_way());
        self.under_way.drain(..through);
        through > 0
    }

    #[inline]
    pub(super) fn is_under_way(&self, sequence: u64) -> bool {
        self.under_way.binary_search(&sequence).is_ok()
    }

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.under_way.is_empty()
    }
}
