//! What agents say to each other.
//!
//! A channel joins a borrower, which loaded metadata and connected, to the lender that exported it.

use serde::{Deserialize, Serialize};

use crate::agent::RegionId;
use crate::backend::{BackendKind, LoanId};
use crate::device::CopyOptions;
use crate::memory::{Descriptor, Error, Op};

#[derive(Serialize, Deserialize)]
pub(crate) enum Message {
    /// From the lender, as soon as it accepts.
    Challenge {
        nonce: [u8; 16],
    },
    /// From the borrower.
    Proof {
        purpose: Purpose,
        nonce: [u8; 16],
        mac: Vec<u8>,
    },
    /// From the lender, which so proves that it holds the key too.
    Welcome {
        mac: Vec<u8>,
        client: ClientId,
    },
    /// From the lender, in place of a challenge or a welcome, if it has run out of something.
    Refusal(Error),

    Ping,
    Pong,

    Request {
        id: u64,
        request: Request,
    },
    /// Answered like a request, once the copies are done.
    Stage {
        id: u64,
        order: StageOrder,
    },
    Reply {
        id: u64,
        result: Result<serde_json::Value, Error>,
    },

    /// The lender has deregistered a region and wants it back.
    Revoke(LoanId),
    /// The borrower will never touch the region again.
    Release(LoanId),
    /// The lender's last word.
    Evicted,
}

/// A lender's number for a borrower.
pub(crate) type ClientId = u64;

/// What a new connection is for.
#[derive(Serialize, Deserialize)]
pub(crate) enum Purpose {
    /// The control channel of the agent of this name.
    Control(String),
    /// After the welcome, the socket goes to a backend with this request from a known borrower.
    Backend { client: ClientId, kind: BackendKind, body: serde_json::Value },
}

/// What a borrower asks of a lender.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// Answered with the region's `MemoryInfo`, and the location that a NIC should be near.
    Borrow {
        loan: LoanId,
        region: RegionId,
    },
    /// Borrows new staging buffers for `region`, which are freed on release. Answered likewise.
    BorrowPool {
        loan: LoanId,
        region: LoanId,
    },
    /// Asks to make room for a long notification. Answered with whether asking again may help.
    Collect,
    Backend {
        kind: BackendKind,
        body: serde_json::Value,
    },
}

/// Asks the lender to copy between regions of one device and a staging pool.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StageOrder {
    pub(crate) pool: LoanId,
    pub(crate) op: Op,
    pub(crate) copy: CopyOptions,
    /// Each region is the local side of its descriptors, and the pool their remote side.
    pub(crate) parts: Vec<(LoanId, Vec<Descriptor>)>,
}
