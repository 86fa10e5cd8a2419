//! Answers the requests of peers' lanes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use super::offer::Offer;
use super::port::Port;
use super::protocol::{Opened, Request, Secret, Wish};
use super::selection::Selector;
use super::station::Station;
use super::sys;
use crate::backend::{Borrower, Parcel, Settings};
use crate::memory::{Location, Result, bail, error, lock};

/// Bounds the threads and endpoints that peers can ask of one agent.
const MAX_STATIONS: usize = 1024;
/// An efa NIC without remote writes fetches the bytes instead. Some versions let it store them only
/// in a region that can receive.
const LENT_ACCESS: u64 = sys::REMOTE_READ | sys::REMOTE_WRITE | sys::RECV;

#[derive(Default)]
pub(super) struct Target {
    stations: Mutex<HashMap<Secret, Weak<Station>>>,
}

impl Target {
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
            Request::Close(secret) => self.station(secret)?.stop(settings.timeout)?,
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
        stations.retain(|_, station| station.strong_count() > 0);
        if stations.len() >= MAX_STATIONS {
            bail!(OutOfMemory, "the peer already has {MAX_STATIONS} libfabric endpoints");
        }
        let mut port = Port::open(offer, Some(Arc::downgrade(&from)))?;
        port.connect(theirs)?;
        let (nic, address) = (port.offer.nic.clone(), port.address()?);
        let naps = !port.completions.can_wait;
        let station = Station::start(port, secret, from)?;
        stations.insert(secret, Arc::downgrade(&station));
        Ok(Opened { nic, address, count: station.slots.keys.lent, naps })
    }

    fn station(&self, secret: Secret) -> Result<Arc<Station>> {
        let station = lock(&self.stations).get(&secret).and_then(Weak::upgrade);
        station.ok_or_else(|| error!(PeerLost, "the peer's libfabric endpoint has closed"))
    }
}

fn choose(wish: &Wish, from: &dyn Borrower, settings: &Settings) -> Result<Offer> {
    let near = wish.near.map(|loan| from.loan(loan)).transpose()?;
    let location = near.map_or(Location::Host, |memory| memory.near);
    Selector::new(settings, from.whereabouts()).matching(wish, location)
}
