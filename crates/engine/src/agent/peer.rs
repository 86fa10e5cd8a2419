//! Another agent, and its regions.

use std::fmt;
use std::sync::Arc;

use super::borrowing::Session;
use super::control::Request;
use super::{Lane, LaneOptions, PeerId, RegionId};
use crate::backend::RemoteMemory;
use crate::memory::Result;

/// An agent that this one is connected to. Clones share the connection, which lasts until they and
/// all that came from them are dropped.
#[derive(Clone)]
pub struct Peer {
    session: Arc<Session>,
    regions: Arc<[RegionId]>,
}

impl Peer {
    pub(super) fn new(session: Arc<Session>, regions: Vec<RegionId>) -> Self {
        Self { session, regions: regions.into() }
    }

    /// The name that the peer gave itself.
    pub fn name(&self) -> &str {
        self.session.channel.name()
    }

    /// What [`PeerEvent`](crate::PeerEvent)s call this connection.
    pub fn id(&self) -> PeerId {
        self.session.id
    }

    /// The regions in the peer's metadata, in the order of their registration.
    pub fn region_ids(&self) -> &[RegionId] {
        &self.regions
    }

    /// Asks the peer for a region, which may have been registered after its metadata was exported.
    pub fn region(&self, id: RegionId) -> Result<RemoteRegion> {
        let memory = self.session.borrow(|loan| Request::Borrow { loan, region: id })?;
        Ok(RemoteRegion { session: self.session.clone(), memory })
    }

    /// Opens a lane with default options.
    pub fn lane(&self) -> Result<Lane> {
        self.lane_with(&LaneOptions::default())
    }

    /// Opens a lane.
    pub fn lane_with(&self, options: &LaneOptions) -> Result<Lane> {
        Lane::open(&self.session, options)
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Peer({:?})", self.name())
    }
}

/// A region of a [`Peer`]. Clones share its mappings, so give each thread a clone.
///
/// Once the peer deregisters it, transfers that have been posted finish, and later ones fail with
/// [`ErrorKind::Revoked`](crate::ErrorKind::Revoked).
#[derive(Clone)]
pub struct RemoteRegion {
    pub(super) session: Arc<Session>,
    pub(super) memory: Arc<RemoteMemory>,
}

impl RemoteRegion {
    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.memory.info.len
    }
}

impl fmt::Debug for RemoteRegion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "RemoteRegion({} bytes of {:?})",
            self.size(),
            self.session.channel.name()
        )
    }
}
