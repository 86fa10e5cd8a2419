//! Answers the requests of peers' lanes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use super::Resources;
use super::port::{Port, Role};
use super::protocol::{Lent, Located, Nic, Opened, Opening, Request, Secret, Wish};
use super::registry::Ties;
use super::selection::Selector;
use super::station::{self, Server, Station};
use crate::backend::target::DutyId;
use crate::backend::{Borrower, LoanId, Parcel};
use crate::memory::{Result, error, lock};

pub(super) struct Target {
    resources: Arc<Resources>,
    /// Each with the thread that owns it.
    stations: Mutex<HashMap<Secret, (Weak<Station>, DutyId)>>,
}

impl Target {
    pub(super) fn new(resources: Arc<Resources>) -> Self {
        Self { resources, stations: Mutex::default() }
    }

    pub(super) fn answer(&self, request: Request, from: &Arc<dyn Borrower>) -> Result<Parcel> {
        match request {
            Request::Locate(wish, loan) => Parcel::new(&self.locate(&wish, loan, &**from)?, None),
            Request::Open(wish, openings) => Parcel::new(&self.open(&wish, &openings, from)?, None),
            Request::Confirm(secrets) => {
                let confirm = |secret| self.station(secret).map(|it| it.port.remove_name());
                Parcel::new(&secrets.into_iter().try_for_each(confirm)?, None)
            }
            Request::Register(secrets, loan) => {
                Parcel::new(&self.lend(&secrets, loan, from)?, None)
            }
            Request::Close(secrets) => Parcel::new(&self.close(&secrets, from)?, None),
            Request::Ping => Parcel::new(&(), None),
        }
    }

    fn locate(&self, wish: &Wish, loan: Option<LoanId>, from: &dyn Borrower) -> Result<Located> {
        let memory = loan.map(|loan| from.loan(loan)).transpose()?;
        let selector = Selector::new(&self.resources, from.whereabouts());
        let nics = selector.choose(wish, memory.as_deref())?.iter().map(Nic::of).collect();
        Ok(Located { nics, are_named: !self.resources.settings.nics.is_empty() })
    }

    fn open(
        &self,
        wish: &Wish,
        openings: &[Opening],
        from: &Arc<dyn Borrower>,
    ) -> Result<Vec<Result<Opened>>> {
        let offers = Selector::new(&self.resources, from.whereabouts()).matching(wish)?;
        let mut servers = Vec::new();
        let open = |Opening { nic, address, secret }: &Opening| {
            let offer = offers.iter().find(|offer| Nic::of(offer) == *nic);
            let offer =
                offer.ok_or_else(|| error!(Unavailable, "there is no NIC {:?}", nic.name))?;
            let mut port = Port::open(self.resources.domains.open(offer)?, Role::Target)?;
            port.connect(address)?;
            let (address, naps) = (port.address()?, !port.completions.can_wait);
            let server = Server::new(port, *secret, &**from)?;
            let count = server.station.slots.keys.lent;
            servers.push(server);
            Ok(Opened { address, count, naps })
        };
        let opened = openings.iter().map(open).collect();
        let started = station::start(&self.resources.threads, servers, from)?;
        let mut stations = lock(&self.stations);
        stations.retain(|_, (station, _)| station.strong_count() > 0);
        stations.extend(started);
        Ok(opened)
    }

    fn lend(&self, secrets: &[Secret], loan: LoanId, to: &Arc<dyn Borrower>) -> Result<Vec<Lent>> {
        let memory = to.loan(loan)?;
        let ties = Ties::of(&memory, &self.resources.threads)?;
        ties.expose_to(to)?;
        let lend = |&secret| Ok(self.station(secret)?.port.register(&memory.buffer, &ties)?.lent);
        secrets.iter().map(lend).collect()
    }

    fn close(&self, secrets: &[Secret], from: &Arc<dyn Borrower>) -> Result<()> {
        let duty = |secret| lock(&self.stations).get(secret).map(|&(_, duty)| duty);
        self.resources.threads.stop(&Vec::from_iter(secrets.iter().filter_map(duty)), from)
    }

    fn station(&self, secret: Secret) -> Result<Arc<Station>> {
        let station = lock(&self.stations).get(&secret).and_then(|(it, _)| it.upgrade());
        station.ok_or_else(|| error!(PeerLost, "the peer's libfabric endpoint has closed"))
    }
}
