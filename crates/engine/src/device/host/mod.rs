//! Main memory: shareable through a sealed memfd, or private.

mod bytes;
mod cache;
mod mapping;
mod queue;
#[cfg(target_arch = "x86_64")]
mod streaming;

pub(crate) use bytes::memmove;
pub use cache::host_cache_bytes;
pub(crate) use mapping::HostMapping;

use super::{AllocOptions, CopyOptions, Device, Export, HostMemory, Memory, Queue, Reach};
use crate::memory::{Location, Result, bail};

pub(super) struct Host;

impl Device for Host {
    fn location(&self) -> Location {
        Location::Host
    }

    fn allocate(&'static self, len: usize, options: &AllocOptions) -> Result<Box<dyn Memory>> {
        Ok(Box::new(match options.host_memory {
            HostMemory::Shared => HostMapping::shared(len, options.huge_pages)?,
            HostMemory::Private => HostMapping::private(len, options.huge_pages)?,
        }))
    }

    unsafe fn adopt(&'static self, address: usize, _len: usize) -> Result<Box<dyn Memory>> {
        Ok(Box::new(HostMapping::borrowed(address)))
    }

    fn import(&'static self, export: Export, len: usize) -> Result<Box<dyn Memory>> {
        let Some(fd) = export.fd else { bail!(PeerLost, "shared memory came without its file") };
        Ok(Box::new(HostMapping::open(fd, len)?))
    }

    unsafe fn reach(&'static self, _: &dyn Memory, location: Location, _: usize) -> Result<Reach> {
        bail!(Unavailable, "the processor cannot address the memory of {location}")
    }

    fn queue(&'static self, _: CopyOptions) -> Result<Box<dyn Queue>> {
        Ok(Box::new(queue::HostQueue::new()))
    }
}
