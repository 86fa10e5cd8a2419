//! Registers and deregisters memory, and describes it to peers.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::local::Registered;
use super::memory::Adopter;
use super::metadata::Header;
use super::{Agent, Extent, Owner, Result, bail, failure, lock};

impl Agent {
    /// Registers all or none.
    pub(crate) fn register(&self, list: Vec<(Extent, Owner)>) -> Result<()> {
        let (engine, mut adopter) = (self.engine()?, Adopter::default());
        let register = |(extent, owner): (Extent, Owner)| {
            let region = engine.register(&adopter.adopt(&extent, owner.clone())?)?;
            Ok((extent, Registered { region, owner }))
        };
        let wanted = list.into_iter().filter(|(extent, _)| !extent.is_empty());
        let registered = wanted.map(register).collect::<Result<Vec<_>>>()?;
        self.change_local(|local| registered.into_iter().for_each(|(at, it)| local.add(at, it)));
        Ok(())
    }

    /// Returns once nothing touches the memory any more, since the caller may then free it.
    pub(crate) fn deregister(&self, extents: &[Extent]) -> Result<()> {
        let extents: Vec<_> = extents.iter().copied().filter(|it| !it.is_empty()).collect();
        let Some(removed) = self.change_local(|local| local.remove(&extents)).transpose()? else {
            return Ok(());
        };
        let (ids, mut owners): (Vec<_>, Vec<_>) =
            removed.into_iter().map(|it| (it.region.id(), it.owner)).unzip();
        self.all_links().iter().for_each(|link| lock(link).let_go(&ids));
        let began = Instant::now();
        loop {
            owners.retain(|owner| Arc::strong_count(owner) > 1);
            if owners.is_empty() {
                return Ok(());
            }
            if began.elapsed() > self.timeout {
                bail!(
                    Backend,
                    "after {:?}, a transfer or a peer still uses the memory, so do not free it",
                    self.timeout
                );
            }
            thread::sleep(Duration::from_micros(50));
        }
    }

    /// Describes the registrations of exactly `only`, or else all.
    pub(crate) fn metadata(&self, only: Option<&[Extent]>) -> Result<Vec<u8>> {
        self.with_local(|local| {
            let entry = |extent: &Extent| match local.book.get(extent) {
                Some(id) => Ok((*extent, id)),
                None => Err(failure!(NotFound, "{extent} are not registered")),
            };
            let registrations = match only {
                Some(extents) => {
                    extents.iter().filter(|it| !it.is_empty()).map(entry).collect::<Result<_>>()?
                }
                None => local.book.entries().collect(),
            };
            let (name, instance, complete) = (self.name.clone(), self.instance, only.is_none());
            Ok(Header { name, instance, complete, registrations }.encode(&local.engine.metadata()))
        })
    }
}
