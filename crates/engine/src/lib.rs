//! One-sided transfers between the host and GPU memory of different processes.

#![warn(missing_docs, clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::exit)]

// Each module imports only those above it.
mod memory;

mod loader;

mod device;

mod topology;

pub use device::{
    AllocOptions, Buffer, DeviceInfo, GpuCopy, HostMemory, PlainCopy, ProviderInfo,
    host_cache_bytes,
};
pub use memory::{Descriptor, DeviceId, Error, ErrorKind, Location, Op, Result, Vendor};
pub use topology::{Iommu, PcieLink, PeerAccess, Placement, Topology};
