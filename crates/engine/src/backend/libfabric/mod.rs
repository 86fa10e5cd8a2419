//! Remote memory access through libfabric, which is opened at run time.
//!
//! A lane has a [`rail`] for each pair of NICs that it uses, and the target a [`station`] at the
//! other end of each. Both are built on a [`port`].

mod batch;
mod completions;
mod connection;
mod library;
mod messages;
mod object;
mod offer;
mod operations;
mod outbox;
mod port;
mod protocol;
mod rail;
mod registration;
mod registry;
mod selection;
mod station;
mod sys;
mod target;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use self::connection::FabricConnection;
use self::target::Target;
use super::{Backend, Borrower, Connection, LaneSettings, Parcel, PeerLink, Settings};
use crate::memory::Result;

pub(super) struct Libfabric {
    settings: Settings,
    lanes: AtomicUsize,
    target: Target,
}

impl Libfabric {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            settings: settings.clone(),
            lanes: AtomicUsize::new(0),
            target: Target::new(settings),
        }
    }
}

impl Backend for Libfabric {
    fn connect(&self, peer: Arc<dyn PeerLink>, lane: LaneSettings) -> Result<Box<dyn Connection>> {
        let turn = self.lanes.fetch_add(1, Ordering::Relaxed);
        Ok(Box::new(FabricConnection::open(peer, &self.settings, !lane.asked_for_by_name, turn)?))
    }

    fn serve(&self, request: Parcel, from: Arc<dyn Borrower>) -> Result<Parcel> {
        self.target.answer(request.open()?.0, from, &self.settings)
    }
}
