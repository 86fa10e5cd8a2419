//! Through UCX's protocol layer, UCP: puts and gets over whichever transports it chooses.

mod arrivals;
mod config;
mod connection;
mod context;
mod device_memory;
mod endpoint;
mod library;
mod notifications;
mod over_tcp;
mod registry;
mod request_pool;
mod responder;
mod skew;
mod sys;
mod transports;
mod worker;

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::config::{RDMA_DEVICES, Scope};
use self::connection::UcxConnection;
use self::context::Context;
use self::library::Ucp;
use self::over_tcp::OverTcp;
use self::registry::Registry;
use self::responder::ResponderId;
use super::target::Threads;
use super::{
    Backend, BackendKind, Borrower, Connection, LaneSettings, LoanId, Parcel, PeerLink, Settings,
    Whereabouts,
};
use crate::memory::{Result, TryOnce, bail};

pub(super) const PARAMETERS: &[&str] = &[over_tcp::PARAMETER, "UCX_*"];

pub(super) struct Ucx {
    settings: Settings,
    over_tcp: OverTcp,
    threads: Arc<Threads>,
    /// By [`Scope`].
    contexts: [TryOnce<Arc<Context>>; 2],
}

#[derive(Serialize, Deserialize)]
enum Call {
    Open,
    Key(LoanId),
    /// Fails unless another process can map the loan.
    Shareable(LoanId),
    Close(ResponderId),
}

impl Call {
    fn make<T: DeserializeOwned>(&self, peer: &dyn PeerLink) -> Result<T> {
        Ok(peer.call(BackendKind::Ucx, Parcel::new(self, None)?)?.open()?.0)
    }
}

impl Ucx {
    pub(super) fn new(settings: &Settings) -> Result<Self> {
        let contexts = [const { TryOnce::new() }; _];
        let threads = Arc::new(Threads::new(BackendKind::Ucx, settings.timeout));
        Ok(Self {
            settings: settings.clone(),
            over_tcp: OverTcp::chosen_in(settings)?,
            threads,
            contexts,
        })
    }

    fn registry(&self, peer: Whereabouts) -> Result<Registry> {
        let scope = Scope::from(peer);
        let open = || Context::open(Ucp::get()?, &self.settings, scope);
        let context = self.contexts[scope as usize].get_or_try_init(open)?.clone();
        Ok(Registry { context, threads: self.threads.clone() })
    }
}

impl Backend for Ucx {
    fn connect(&self, peer: Arc<dyn PeerLink>, lane: LaneSettings) -> Result<Box<dyn Connection>> {
        // Without RDMA the built-in backends do better, so the library is not even loaded.
        let has_rdma_device =
            || std::fs::read_dir(RDMA_DEVICES).is_ok_and(|mut all| all.next().is_some());
        if !lane.asked_for_by_name && !has_rdma_device() {
            bail!(Unavailable, "this host has no RDMA device");
        }
        if self.settings.nics.is_empty() && !has_rdma_device() {
            peer.whereabouts().our_address()?;
        }
        let registry = self.registry(peer.whereabouts())?;
        let connection = UcxConnection::open(registry, peer, self.settings.timeout)?;
        if !lane.asked_for_by_name && !connection.transports.has_rdma() {
            bail!(Unavailable, "it reaches the peer without RDMA, over {}", connection.transports);
        }
        Ok(Box::new(connection))
    }

    fn serve(&self, request: Parcel, from: Arc<dyn Borrower>) -> Result<Parcel> {
        let registry = self.registry(from.whereabouts())?;
        match request.open()?.0 {
            Call::Open => {
                let opened =
                    responder::open(&self.threads, &registry.context, &from, self.over_tcp);
                Parcel::new(&opened?, None)
            }
            Call::Key(loan) => Parcel::new(&registry.lend(&*from.loan(loan)?, &from)?, None),
            Call::Shareable(loan) => {
                let (version, memory) = (registry.context.ucp.version, from.loan(loan)?);
                Parcel::new(&device_memory::check_shareable(version, &memory.buffer)?, None)
            }
            Call::Close(id) => Parcel::new(&self.threads.stop(&[id], &from)?, None),
        }
    }
}
