//! What a lane asks of its target, on the control channel.

use std::net::IpAddr;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::offer::Offer;
use crate::backend::{BackendKind, LoanId, Parcel, PeerLink};
use crate::memory::Result;

/// Names a station. It is random, and marks the lane's messages as its own.
pub(super) type Secret = u64;

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Which NICs carry a loan, or without one the notifications. Answered with [`Located`].
    Locate(Wish, Option<LoanId>),
    /// Answered with an [`Opened`] for each, or why not.
    Open(Wish, Vec<Opening>),
    /// These stations and their rails have reached each other.
    Confirm(Vec<Secret>),
    /// Answered with a [`Lent`] for each station.
    Register(Vec<Secret>, LoanId),
    /// Answered once the stations have closed, and all that were opened with them.
    Close(Vec<Secret>),
    /// Fails if the peer is lost.
    Ping,
}

/// What a station must be like.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Wish {
    pub(super) provider: String,
    pub(super) address_format: u32,
    pub(super) device_memory: bool,
}

impl Wish {
    pub(super) fn to_match(offer: &Offer) -> Self {
        let Offer { provider, address_format, device_memory, .. } = offer.clone();
        Self { provider, address_format, device_memory }
    }
}

/// Tells the offers of one provider apart.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Nic {
    pub(super) name: String,
    ip: Option<IpAddr>,
}

impl Nic {
    pub(super) fn of(offer: &Offer) -> Self {
        Self { name: offer.nic.clone(), ip: offer.ip }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Located {
    pub(super) nics: Vec<Nic>,
    /// Whether the application chose them.
    pub(super) are_named: bool,
}

/// Asks for a station on `nic`, for the endpoint at `address`.
#[derive(Serialize, Deserialize)]
pub(super) struct Opening {
    pub(super) nic: Nic,
    pub(super) address: Vec<u8>,
    pub(super) secret: Secret,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Opened {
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
