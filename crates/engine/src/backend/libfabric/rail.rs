//! A lane's endpoint on one NIC, joined to a station on one of the target's.

use std::sync::Arc;

use super::batch::{self, Ends};
use super::domain::Domain;
use super::messages::Slots;
use super::offer::Offer;
use super::operations::{Operations, Purpose};
use super::outbox::Outbox;
use super::port::{Port, Role};
use super::protocol::{Nic, Opened, Opening, Secret};
use crate::backend::Traffic;
use crate::backend::meter::Meter;
use crate::memory::{Descriptor, Op, Result, random};

/// A rail that still lacks its station.
// Fields drop in order, so the port closes before the memory of its messages goes.
pub(super) struct Berth {
    port: Port,
    slots: Slots,
    secret: Secret,
    their_nic: String,
}

// Fields drop in order, as above.
pub(super) struct Rail {
    operations: Operations,
    outbox: Outbox,
    has_greeted: bool,
    pub(super) meter: Meter,
    pub(super) secret: Secret,
    pub(super) their_nic: String,
}

impl Berth {
    /// Also returns what to ask of the target.
    pub(super) fn open(domain: Arc<Domain>, theirs: &Nic) -> Result<(Self, Opening)> {
        let (port, secret) =
            (Port::open(domain, Role::Initiator)?, Secret::from_ne_bytes(random()?));
        let opening = Opening { nic: theirs.clone(), address: port.address()?, secret };
        let slots = Slots::new(&port, secret)?;
        Ok((Self { port, slots, secret, their_nic: theirs.name.clone() }, opening))
    }

    pub(super) fn connect(mut self, station: &Opened) -> Result<Rail> {
        self.port.connect(&station.address)?;
        Ok(Rail {
            operations: Operations::new(self.port),
            outbox: Outbox::new(self.slots, station),
            has_greeted: false,
            meter: Meter::default(),
            secret: self.secret,
            their_nic: self.their_nic,
        })
    }
}

impl Rail {
    /// Reads from the station once. Poll it until it returns true.
    pub(super) fn greet(&mut self) -> Result<bool> {
        self.has_greeted = self.has_greeted || self.outbox.read_count(&mut self.operations)?;
        self.reap(|_| {})?;
        let is_answered = self.has_greeted && self.is_idle();
        if is_answered {
            self.port().remove_name();
        }
        Ok(is_answered)
    }

    pub(super) fn port(&self) -> &Port {
        &self.operations.port
    }

    pub(super) fn offer(&self) -> &Offer {
        self.port().offer()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.operations.is_idle()
    }

    /// To be called often while transfers run. Returns whether more of them may start.
    #[inline]
    pub(super) fn make_way(&mut self) -> Result<bool> {
        self.outbox.make_way(&mut self.operations)
    }

    /// Starts one operation of the batch with that number. Returns false if there is no room.
    ///
    /// # Safety
    /// As for [`batch::start`].
    #[inline]
    pub(super) unsafe fn start(
        &mut self,
        (batch, bytes): (u64, u32),
        op: Op,
        ends: &Ends,
        blocks: &[Descriptor],
    ) -> Result<bool> {
        let purpose = Purpose::Batch { batch, bytes };
        // SAFETY: the caller's promise.
        let has_started = unsafe { batch::start(&mut self.operations, purpose, op, ends, blocks)? };
        if has_started {
            self.meter.start(bytes.into());
        }
        Ok(has_started)
    }

    /// Passes on the batch's number for each of its operations that has completed.
    #[inline]
    pub(super) fn reap(&mut self, mut completed: impl FnMut(u64)) -> Result<()> {
        let mut arrived = 0;
        let reaped = self.operations.reap(|purpose| match purpose {
            Purpose::Batch { batch, bytes } => {
                arrived += u64::from(bytes);
                completed(batch);
            }
            Purpose::Message(slot) => self.outbox.complete_message(slot),
            Purpose::Credit => self.outbox.complete_read(),
        });
        self.meter.finish(arrived);
        reaped
    }

    pub(super) fn notify(&mut self, payload: &[u8]) -> Result<bool> {
        self.outbox.notify(&mut self.operations, payload)
    }

    pub(super) fn notifications_under_way(&self) -> usize {
        self.outbox.under_way()
    }

    pub(super) fn traffic(&self) -> Traffic {
        self.meter.traffic(self.offer().nic.clone(), self.their_nic.clone())
    }
}
