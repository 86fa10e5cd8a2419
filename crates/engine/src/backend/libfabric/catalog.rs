//! Remembers what libfabric offers, since asking makes it probe every NIC.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::offer::Offer;
use crate::memory::{Result, lock};

/// A provider, and whether device memory is needed.
type Question = (Option<String>, bool);

#[derive(Default)]
pub(super) struct Catalog(Mutex<HashMap<Question, Arc<[Offer]>>>);

impl Catalog {
    /// As [`Offer::list`]. It asks again if none is `wanted`, since a NIC may have come up.
    pub(super) fn list(
        &self,
        provider: Option<&str>,
        device_memory: bool,
        wanted: impl Fn(&Offer) -> bool,
    ) -> Result<Arc<[Offer]>> {
        let (mut known, question) = (lock(&self.0), (provider.map(String::from), device_memory));
        if let Some(offers) = known.get(&question).filter(|offers| offers.iter().any(wanted)) {
            return Ok(offers.clone());
        }
        let offers: Arc<[_]> = Offer::list(provider, device_memory)?.into();
        if !offers.is_empty() {
            known.insert(question, offers.clone());
        }
        Ok(offers)
    }
}
