//! Remote memory access through libfabric, which is opened at run time.
//!
//! A lane has a [`rail`] for each pair of NICs that it uses, and the target a [`station`] at the
//! other end of each. Both are built on a [`port`] in the NIC's [`domain`]. The rails that serve the
//! same memory form a [`bundle`], over which transfers are [striped](striping).

mod batch;
mod bundle;
mod catalog;
mod completions;
mod connection;
mod domain;
mod library;
mod messages;
mod object;
mod offer;
mod operations;
mod outbox;
mod port;
mod protocol;
mod quirks;
mod rail;
mod registration;
mod registry;
mod selection;
mod station;
mod striping;
mod sys;
mod target;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use self::catalog::Catalog;
use self::connection::FabricConnection;
use self::domain::Domains;
use self::target::Target;
use super::target::Threads;
use super::{Backend, BackendKind, Borrower, Connection, LaneSettings, Parcel, PeerLink, Settings};
use crate::memory::Result;

const PROVIDER: &str = "libfabric_provider";
pub(super) const PARAMETERS: &[&str] = &[PROVIDER];

pub(super) struct Libfabric {
    resources: Arc<Resources>,
    target: Target,
}

/// What an agent's lanes share with those that lead to it.
struct Resources {
    settings: Settings,
    threads: Arc<Threads>,
    domains: Domains,
    catalog: Catalog,
}

impl Libfabric {
    pub(super) fn new(settings: &Settings) -> Self {
        let resources = Arc::new(Resources {
            settings: settings.clone(),
            threads: Arc::new(Threads::new(BackendKind::Libfabric, settings.timeout)),
            domains: Domains::default(),
            catalog: Catalog::default(),
        });
        Self { target: Target::new(resources.clone()), resources }
    }
}

impl Backend for Libfabric {
    fn connect(&self, peer: Arc<dyn PeerLink>, lane: LaneSettings) -> Result<Box<dyn Connection>> {
        Ok(Box::new(FabricConnection::open(self.resources.clone(), peer, !lane.asked_for_by_name)?))
    }

    fn serve(&self, request: Parcel, from: Arc<dyn Borrower>) -> Result<Parcel> {
        self.target.answer(request.open()?.0, &from)
    }
}
