//! Chooses the provider and the NICs.

use std::collections::BTreeSet;

use super::library::Api;
use super::offer::{Offer, RDMA_PROVIDERS};
use super::protocol::Wish;
use super::{Resources, quirks};
use crate::backend::{LocalMemory, Whereabouts};
use crate::memory::{Location, Result, bail};
use crate::topology::{Topology, numa_node_at};

/// What one side of a lane may use.
pub(super) struct Selector<'a> {
    resources: &'a Resources,
    provider: Option<&'a str>,
    nics: &'a [String],
    peer: Whereabouts,
}

impl<'a> Selector<'a> {
    pub(super) fn new(resources: &'a Resources, peer: Whereabouts) -> Self {
        let provider = resources.settings.parameters.get(super::PROVIDER).map(String::as_str);
        Self { resources, provider, nics: &resources.settings.nics, peer }
    }

    /// What a lane starts with: the first provider that has any offer.
    pub(super) fn first(&self, rdma_only: bool) -> Result<Wish> {
        // Asked of sysfs first, so that most machines never load the library.
        if rdma_only && Topology::system().rdma_nics().is_empty() {
            bail!(Unavailable, "this host has no RDMA NIC");
        }
        let mut passed_over = BTreeSet::new();
        let from_environment = std::env::var("FI_PROVIDER").unwrap_or_default();
        let providers = self.providers(&from_environment);
        for &provider in &providers {
            let suits = |offer: &Offer| self.allows(offer) && (offer.is_rdma() || !rdma_only);
            let offers = self.resources.catalog.list(provider, false, suits)?;
            if let Some(offer) = offers.iter().find(|offer| suits(offer)) {
                return Ok(Wish::to_match(offer));
            }
            passed_over.extend(offers.iter().map(|it| format!("{} on {}", it.core(), it.nic)));
        }
        let names: Vec<_> = providers.iter().map(|it| it.unwrap_or(&from_environment)).collect();
        let what = if rdma_only { "RDMA" } else { "remote memory access" };
        self.refuse(&names.join(" or "), what, passed_over)
    }

    /// The offers that carry `memory`: the named ones, else the nearest. Without memory, the one
    /// that carries notifications. There is at least one.
    pub(super) fn choose(&self, wish: &Wish, memory: Option<&LocalMemory>) -> Result<Vec<Offer>> {
        let offers = self.matching(wish)?;
        let on = |nic: &str| offers.iter().find(|offer| is_named(offer, nic));
        let names = match memory {
            Some(memory) if self.nics.is_empty() => nearest(memory, |nic| on(nic).is_some())?,
            _ => self.nics.to_vec(),
        };
        let mut chosen = Vec::new();
        for name in &names {
            let Some(offer) = on(name) else {
                let (library, provider) = (Api::get()?.name(), &wish.provider);
                bail!(
                    Unavailable,
                    "the provider {provider} of {library} has no NIC {name:?}; `fi_info -c FI_RMA` \
                     lists its domains"
                );
            };
            chosen.push(offer.clone());
        }
        if memory.is_none() {
            chosen.truncate(1);
        }
        if chosen.is_empty() {
            let ours = self.peer.our_address().ok().filter(|_| self.peer != Whereabouts::SameHost);
            let by_address = ours.and_then(|ours| offers.iter().find(|it| it.ip == Some(ours)));
            chosen.extend(by_address.or(offers.first()).cloned());
        }
        Ok(chosen)
    }

    /// All offers that fulfil `wish`. There is at least one.
    pub(super) fn matching(&self, wish: &Wish) -> Result<Vec<Offer>> {
        let &Wish { ref provider, address_format, device_memory } = wish;
        let suits = |it: &Offer| {
            it.provider == *provider && it.address_format == address_format && self.allows(it)
        };
        let all =
            self.resources.catalog.list(self.provider.or(Some(provider)), device_memory, suits)?;
        let offers = Vec::from_iter(all.iter().filter(|offer| suits(offer)).cloned());
        match (offers.is_empty(), device_memory) {
            (false, _) => Ok(offers),
            (true, true) => bail!(
                Unavailable,
                "the provider {provider} of {} does not support device memory (FI_HMEM)",
                Api::get()?.name()
            ),
            (true, false) => {
                let found = all.iter().map(|it| format!("{} on {}", it.provider, it.nic));
                self.refuse(provider, "remote memory access", found.collect())
            }
        }
    }

    /// The providers to ask for, in order. `None` leaves the choice to `FI_PROVIDER`.
    fn providers(&self, from_environment: &str) -> Vec<Option<&str>> {
        // A list that starts with a caret only rules providers out.
        let is_chosen = !from_environment.is_empty() && !from_environment.starts_with('^');
        if self.provider.is_some() || is_chosen {
            vec![self.provider]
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
            (Some(ip), peer) => peer.our_address().is_ok_and(|ours| ip == ours),
        }
    }

    fn refuse<T>(&self, provider: &str, what: &str, found: BTreeSet<String>) -> Result<T> {
        if found.is_empty() {
            quirks::explain_absence(provider)?;
        }
        let place = match self.peer {
            _ if !self.nics.is_empty() => format!("on {}", self.nics.join(" or ")),
            Whereabouts::SameHost => "within this host".into(),
            peer => format!("from {}", peer.our_address()?),
        };
        let remedy = match Vec::from_iter(found).join(", ") {
            found if found.is_empty() => "`fi_info -c FI_RMA` lists what FI_PROVIDER allows".into(),
            found => format!("it has {found}"),
        };
        let library = Api::get()?.name();
        bail!(Unavailable, "{library} has no provider {provider} with {what} {place}; {remedy}")
    }
}

/// The RDMA NICs for `memory`, of those that are offered.
fn nearest(memory: &LocalMemory, is_offered: impl Fn(&str) -> bool) -> Result<Vec<String>> {
    let topology = Topology::system();
    let nics = topology.rdma_nics().among(is_offered);
    Ok(match memory.near {
        Location::Device(id) => nics.for_device(id.info()?),
        Location::Host | Location::File => nics.for_host(numa_node_at(memory.buffer.address())),
    })
}

fn is_named(offer: &Offer, nic: &str) -> bool {
    offer.is_on(nic) || nic.parse().is_ok_and(|ip| offer.ip == Some(ip))
}
