//! A lane's messages to its target, sent only as far as there is credit.

use std::sync::atomic::Ordering;
use std::time::Instant;

use super::batch::{self, Ends};
use super::messages::{Kind, Slots, WINDOW};
use super::operations::{Operations, Purpose};
use super::protocol::Opened;
use super::station::ATTENTION_SPAN;
use crate::memory::{Descriptor, Op, Result};

pub(super) struct Outbox {
    slots: Slots,
    /// From the target's count to its copy in `slots`.
    count: Ends,
    is_sending: [bool; WINDOW + 1],
    is_reading_count: bool,
    /// Whether a notification waits for room, which transfers would otherwise keep taking.
    needs_room: bool,
    /// These count notifications, and wrap.
    sent: u8,
    delivered: u8,
    taken: u8,
    /// When a target that naps is next to be reminded.
    reminder: Option<Instant>,
}

impl Outbox {
    pub(super) fn new(slots: Slots, target: &Opened) -> Self {
        let (address, local) = (slots.count().as_ptr().addr(), slots.keys);
        Self {
            slots,
            count: Ends { address, local, remote: target.count },
            is_sending: [false; _],
            is_reading_count: false,
            needs_room: false,
            sent: 0,
            delivered: 0,
            taken: 0,
            reminder: target.naps.then(Instant::now),
        }
    }

    /// Returns false if there is no room.
    pub(super) fn notify(&mut self, operations: &mut Operations, payload: &[u8]) -> Result<bool> {
        let untaken = usize::from(self.sent.wrapping_sub(self.taken));
        let slot = usize::from(self.sent) % WINDOW;
        let has_credit = untaken < WINDOW;
        let sent = has_credit && self.send(operations, slot, Kind::Notification, payload)?;
        self.sent = self.sent.wrapping_add(sent.into());
        // Early enough that a receiver that keeps up never stalls the lane.
        let is_asking = untaken >= WINDOW / 2 && self.read_count(operations)?;
        self.needs_room = if has_credit { !sent } else { !is_asking };
        Ok(sent)
    }

    /// A provider may queue a message, and move it only when it is polled.
    pub(super) fn under_way(&self) -> usize {
        self.sent.wrapping_sub(self.delivered).into()
    }

    /// To be called often while transfers run. Returns whether more of them may start.
    #[inline]
    pub(super) fn make_way(&mut self, operations: &mut Operations) -> Result<bool> {
        if self.reminder.is_some_and(|due| due <= Instant::now()) {
            // shm keeps the target's thread, and so its notifications, until it runs out of work.
            if operations.port.offer().is_shared_memory() && !operations.is_idle() {
                return Ok(false);
            }
            if self.send(operations, WINDOW, Kind::StayAwake, &[])? {
                self.reminder = Some(Instant::now() + ATTENTION_SPAN / 4);
            }
        }
        Ok(!self.needs_room)
    }

    fn send(
        &mut self,
        operations: &mut Operations,
        slot: usize,
        kind: Kind,
        payload: &[u8],
    ) -> Result<bool> {
        if self.is_sending[slot] {
            return Ok(false);
        }
        let block = self.slots.compose(slot, kind, payload)?;
        // SAFETY: the slot is left alone until the send completes, and outlives the port.
        self.is_sending[slot] = operations
            .start(Purpose::Message(slot), |port, context| unsafe {
                port.message(Op::Write, block, context)
            })?;
        Ok(self.is_sending[slot])
    }

    /// Returns whether a read is in flight.
    pub(super) fn read_count(&mut self, operations: &mut Operations) -> Result<bool> {
        if !self.is_reading_count {
            let byte = [Descriptor { local: 0, remote: 0, len: 1 }];
            // SAFETY: the count is the first byte on both sides, and the slots outlive the port.
            self.is_reading_count =
                unsafe { batch::start(operations, Purpose::Credit, Op::Read, &self.count, &byte)? };
        }
        Ok(self.is_reading_count)
    }

    pub(super) fn complete_message(&mut self, slot: usize) {
        self.is_sending[slot] = false;
        while self.under_way() > 0 && !self.is_sending[usize::from(self.delivered) % WINDOW] {
            self.delivered = self.delivered.wrapping_add(1);
        }
    }

    pub(super) fn complete_read(&mut self) {
        self.is_reading_count = false;
        self.taken = self.slots.count().load(Ordering::Acquire);
    }
}
