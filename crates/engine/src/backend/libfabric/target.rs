//! Answers the requests of peers' lanes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use super::offer::Offer;
use super::port::Port;
use super::protocol::{Opened, Request, Secret, Wish};
use super::selection::Selector;
use super::station::Station;
use super::sys;
use crate::backend::target::{DutyId, Threads};
use crate::backend::{BackendKind, Borrower, Parcel, Settings};
use crate::memory::{Location, Result, error, lock};

/// An efa NIC without remote writes fetches the bytes instead. Some versions let it store them only
/// in a region that can receive.
const LENT_ACCESS: u64 = sys::REMOTE_READ | sys::REMOTE_WRITE | sys::RECV;

pub(super) struct Target {
    stations: Mutex<HashMap<Secret, (Weak<Station>, DutyId)>>,
    threads: Threads,
}

impl Target {
    pub(super) fn new(settings: &Settings) -> Self {
        let threads = Threads::new(BackendKind::Libfabric, settings.timeout);
        Self { stations: Mutex::default(), threads }
    }

    pub(super) fn answer(
        &self,
        request: Request,
        from: Arc<dyn Borrower>,
        settings: &Settings,
    ) -> Result<Parcel> {
        match request {
            Request::Locate(wish) => {
                return Parcel::new(&choose(&wish, &*from, settings)?.nic, None);
            }
            Request::Open { wish, address, secret } => {
                let offer = choose(&wish, &*from, settings)?;
                return Parcel::new(&self.open(offer, &address, secret, from)?, None);
            }
            Request::Register(secret, loan) => {
                let memory = from.loan(loan)?;
                let keys = self.station(secret)?.port.register(&memory, LENT_ACCESS)?;
                return Parcel::new(&keys.lent, None);
            }
            Request::Confirm(secret) => self.station(secret)?.port.remove_name(),
            Request::Close(secret) => {
                let found = lock(&self.stations).remove(&secret);
                found.map_or(Ok(()), |(_, id)| self.threads.stop(id, &from))?;
            }
            Request::Ping => {}
        }
        Parcel::new(&(), None)
    }

    fn open(
        &self,
        offer: Offer,
        theirs: &[u8],
        secret: Secret,
        from: Arc<dyn Borrower>,
    ) -> Result<Opened> {
        let mut stations = lock(&self.stations);
        stations.retain(|_, (station, _)| station.strong_count() > 0);
        let mut port = Port::open(offer, Some(Arc::downgrade(&from)))?;
        port.connect(theirs)?;
        let (nic, address) = (port.offer.nic.clone(), port.address()?);
        let naps = !port.completions.can_wait;
        let (station, id) = Station::start(&self.threads, port, secret, &from)?;
        stations.insert(secret, (Arc::downgrade(&station), id));
        Ok(Opened { nic, address, count: station.slots.keys.lent, naps })
    }

    fn station(&self, secret: Secret) -> Result<Arc<Station>> {
        let station = lock(&self.stations).get(&secret).and_then(|(it, _)| it.upgrade());
        station.ok_or_else(|| error!(PeerLost, "the peer's libfabric endpoint has closed"))
    }
}

fn choose(wish: &Wish, from: &dyn Borrower, settings: &Settings) -> Result<Offer> {
    let near = wish.near.map(|loan| from.loan(loan)).transpose()?;
    let location = near.map_or(Location::Host, |memory| memory.near);
    Selector::new(settings, from.whereabouts()).matching(wish, location)
}
