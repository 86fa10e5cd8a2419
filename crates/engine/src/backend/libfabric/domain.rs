//! One NIC, opened.

use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use super::object::Object;
use super::offer::Offer;
use super::registry::OpenRegions;
use super::{quirks, sys};
use crate::memory::{Result, lock};

// Fields drop in order.
pub(super) struct Domain {
    /// The registrations that all its ports use, where the provider lets them.
    pub(super) regions: Option<OpenRegions>,
    pub(super) object: Object<sys::Domain>,
    _fabric: Object<sys::Fabric>,
    pub(super) offer: Offer,
}

/// An agent's RDMA NICs. Each stays open, so that a region is pinned once for all lanes and peers.
#[derive(Default)]
pub(super) struct Domains(Mutex<Vec<Arc<Domain>>>);

impl Domains {
    /// Where the processor copies, each port gets its own: registering costs nothing there, and
    /// a domain has one lock, which would be held through every copy.
    pub(super) fn open(&self, offer: &Offer) -> Result<Arc<Domain>> {
        quirks::check_room(offer)?;
        if !offer.is_rdma() {
            return Domain::open(offer).map(Arc::new);
        }
        let mut open = lock(&self.0);
        if let Some(known) = open.iter().find(|known| known.offer.is_like(offer)) {
            return Ok(known.clone());
        }
        let domain = Arc::new(Domain::open(offer)?);
        open.push(domain.clone());
        Ok(domain)
    }
}

impl Domain {
    fn open(offer: &Offer) -> Result<Self> {
        let (api, info, none) = (offer.api(), offer.info, null_mut());
        let is_shared = offer.is_rdma() && !offer.requires(sys::MR_ENDPOINT);
        // SAFETY: each call stores an object of the type that it is given here, and children are
        // declared, and so closed, before their parents.
        unsafe {
            let fabric = Object::<sys::Fabric>::open(api, "fi_fabric", |new| {
                (api.fabric)((*info).fabric_attr, new, none)
            })?;
            let object = Object::<sys::Domain>::open(api, "fi_domain", |new| {
                ((*(*fabric.get()).ops).domain)(fabric.fid(), info, new, none)
            })?;
            let regions = is_shared.then(OpenRegions::default);
            Ok(Self { regions, object, _fabric: fabric, offer: offer.clone() })
        }
    }
}
