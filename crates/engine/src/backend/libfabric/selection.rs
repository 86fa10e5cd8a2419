//! Chooses the provider and the NIC.

use std::collections::BTreeSet;

use super::library::Api;
use super::offer::{Offer, RDMA_PROVIDERS};
use super::protocol::Wish;
use crate::backend::{Settings, Whereabouts};
use crate::memory::{Location, Result, bail};
use crate::topology::Topology;

/// The key in [`Settings::parameters`].
const PROVIDER_PARAMETER: &str = "libfabric_provider";

/// What one side of a lane may use.
pub(super) struct Selector {
    provider: Option<String>,
    nics: Vec<String>,
    peer: Whereabouts,
}

impl Selector {
    pub(super) fn new(settings: &Settings, peer: Whereabouts) -> Self {
        let provider = settings.parameters.get(PROVIDER_PARAMETER).cloned();
        Self { provider, nics: settings.nics.clone(), peer }
    }

    /// The offer with which a lane starts, from the first provider that has any.
    pub(super) fn first(&self, rdma_only: bool, turn: usize) -> Result<Offer> {
        // Asked of sysfs first, so that most machines never load the library.
        if rdma_only && !Topology::system().has_rdma_nic() {
            bail!(Unavailable, "this host has no RDMA NIC");
        }
        let mut passed_over = BTreeSet::new();
        let from_environment = std::env::var("FI_PROVIDER").unwrap_or_default();
        let providers = self.providers(&from_environment);
        for &provider in &providers {
            let mut offers = Offer::list(provider, false)?;
            passed_over.extend(offers.iter().map(|it| format!("{} on {}", it.core(), it.nic)));
            offers.retain(|offer| self.allows(offer) && (offer.is_rdma() || !rdma_only));
            if let Some(first) = offers.first().cloned() {
                offers.retain(|it| it.provider == first.provider);
                offers.retain(|it| it.address_format == first.address_format);
                return self.choose(&offers, Location::Host, turn);
            }
        }
        let names: Vec<_> = providers.iter().map(|it| it.unwrap_or(&from_environment)).collect();
        let what = if rdma_only { "RDMA" } else { "remote memory access" };
        self.refuse(&names.join(" or "), what, passed_over)
    }

    /// The offer that fulfils `wish` best for memory at `location`.
    pub(super) fn matching(&self, wish: &Wish, location: Location) -> Result<Offer> {
        let &Wish { address_format, device_memory, turn, .. } = wish;
        let provider = wish.provider.as_str();
        let mut offers = Offer::list(self.provider.as_deref().or(Some(provider)), device_memory)?;
        let found = offers.iter().map(|it| format!("{} on {}", it.provider, it.nic)).collect();
        offers.retain(|it| it.provider == provider && it.address_format == address_format);
        offers.retain(|offer| self.allows(offer));
        match (offers.is_empty(), device_memory) {
            (false, _) => self.choose(&offers, location, turn),
            (true, true) => bail!(
                Unavailable,
                "the provider {provider} of {} does not support device memory (FI_HMEM)",
                Api::get()?.name()
            ),
            (true, false) => self.refuse(provider, "remote memory access", found),
        }
    }

    /// The providers to ask for, in order. `None` leaves the choice to `FI_PROVIDER`.
    fn providers(&self, from_environment: &str) -> Vec<Option<&str>> {
        // A list that starts with a caret only rules providers out.
        let is_chosen = !from_environment.is_empty() && !from_environment.starts_with('^');
        if self.provider.is_some() || is_chosen {
            vec![self.provider.as_deref()]
        } else if self.peer == Whereabouts::SameHost && self.nics.is_empty() {
            vec![Some("tcp")]
        } else {
            RDMA_PROVIDERS.into_iter().chain(["tcp"]).map(Some).collect()
        }
    }

    /// Unless NICs are named, sockets keep to the address by which the peer is known to be reached.
    fn allows(&self, offer: &Offer) -> bool {
        if offer.is_shared_memory() && self.peer != Whereabouts::SameHost {
            return false;
        }
        if !self.nics.is_empty() {
            return self.nics.iter().any(|nic| is_named(offer, nic));
        }
        match (offer.ip.filter(|_| !offer.is_rdma()), self.peer) {
            (None, _) => true,
            (Some(ip), Whereabouts::SameHost) => ip.is_loopback(),
            (Some(ip), Whereabouts::Network { ours, .. }) => ip == ours,
        }
    }

    fn refuse<T>(&self, provider: &str, what: &str, found: BTreeSet<String>) -> Result<T> {
        let place = match self.peer {
            _ if !self.nics.is_empty() => format!("on {}", self.nics.join(" or ")),
            Whereabouts::SameHost => "within this host".into(),
            Whereabouts::Network { ours, .. } => format!("from {ours}"),
        };
        let remedy = match Vec::from_iter(found).join(", ") {
            found if found.is_empty() => "`fi_info -c FI_RMA` lists what FI_PROVIDER allows".into(),
            found => format!("it has {found}"),
        };
        let library = Api::get()?.name();
        bail!(Unavailable, "{library} has no provider {provider} with {what} {place}; {remedy}")
    }

    /// The offer for memory at `location`: on the NIC nearest to a GPU, else on the named NICs in
    /// `turn`, else on the one that has the control channel's address, else the first.
    fn choose(&self, offers: &[Offer], location: Location, turn: usize) -> Result<Offer> {
        let nearest = match location {
            Location::Device(id) => Topology::system().placement(id.info()?).nearest_nic,
            Location::Host | Location::File => None,
        };
        let on = |nic: &String| offers.iter().find(|offer| is_named(offer, nic));
        let named: Vec<_> = self.nics.iter().filter_map(on).collect();
        let chosen = nearest.as_ref().and_then(on);
        let chosen = chosen.or_else(|| Some(named[turn.checked_rem(named.len())?]));
        let chosen = chosen.or_else(|| match self.peer {
            Whereabouts::Network { ours, .. } => offers.iter().find(|it| it.ip == Some(ours)),
            Whereabouts::SameHost => None,
        });
        match chosen.or(offers.first()) {
            Some(offer) => Ok(offer.clone()),
            None => bail!(Unavailable, "libfabric offers no NIC"),
        }
    }
}

fn is_named(offer: &Offer, nic: &str) -> bool {
    offer.is_on(nic) || nic.parse().is_ok_and(|ip| offer.ip == Some(ip))
}
