//! What a lane asks of its target, on the control channel.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::offer::Offer;
use crate::backend::{BackendKind, LoanId, Parcel, PeerLink};
use crate::memory::Result;

/// Names a station. It is random, and marks the lane's messages as its own.
pub(super) type Secret = u64;

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Which NIC the target would open a station on. Answered with its name.
    Locate(Wish),
    /// Opens a station for the endpoint at `address`. Answered with [`Opened`].
    Open { wish: Wish, address: Vec<u8>, secret: Secret },
    /// The two endpoints have reached each other.
    Confirm(Secret),
    /// Answered with [`Lent`].
    Register(Secret, LoanId),
    /// Answered once the station has closed.
    Close(Secret),
    /// Fails if the peer is lost.
    Ping,
}

/// What a station must be like.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Wish {
    pub(super) provider: String,
    pub(super) address_format: u32,
    pub(super) device_memory: bool,
    /// The region that its NIC should be near.
    pub(super) near: Option<LoanId>,
    /// Counts lanes, so that both sides take their named NICs in step.
    pub(super) turn: usize,
}

impl Wish {
    pub(super) fn to_match(offer: &Offer, near: Option<LoanId>, turn: usize) -> Self {
        let Offer { provider, address_format, device_memory, .. } = offer.clone();
        Self { provider, address_format, device_memory, near, turn }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Opened {
    pub(super) nic: String,
    pub(super) address: Vec<u8>,
    /// Where the count of notifications is.
    pub(super) count: Lent,
    /// Whether it must be told that transfers are running.
    pub(super) naps: bool,
}

/// How operations name a region of the target.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Lent {
    pub(super) key: u64,
    pub(super) base: u64,
    pub(super) by_dma_buf: bool,
}

impl Request {
    pub(super) fn ask<T: DeserializeOwned>(&self, peer: &dyn PeerLink) -> Result<T> {
        Ok(peer.call(BackendKind::Libfabric, Parcel::new(self, None)?)?.open()?.0)
    }
}
