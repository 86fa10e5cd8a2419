//! Where devices sit in the machine, and what that means for transfers between them.

mod link;
mod nics;
mod numa;
mod peer;
mod placement;
mod sysfs;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

pub use link::PcieLink;
pub(crate) use numa::numa_node_at;
pub use peer::PeerAccess;
pub use placement::{Iommu, Placement};

use self::sysfs::Function;
use crate::device::DeviceInfo;
use crate::memory::{DeviceId, Result};

/// **For the benchmark.** A machine's PCIe and NUMA layout, read from sysfs anew for each question.
#[derive(Clone, Debug)]
pub struct Topology {
    sysfs: PathBuf,
}

impl Topology {
    /// This machine, as `/sys` describes it.
    pub fn system() -> Self {
        // For tests, and not part of the API.
        let replaced = std::env::var_os("LANEBENCH_SYSFS_ROOT").filter(|root| !root.is_empty());
        Self::at(replaced.unwrap_or_else(|| "/sys".into()))
    }

    /// The machine that a directory laid out like `/sys` describes.
    fn at(sysfs: impl Into<PathBuf>) -> Self {
        Self { sysfs: sysfs.into() }
    }

    /// Where a device sits. Whatever cannot be read is unknown, and no error.
    pub fn placement(&self, device: &DeviceInfo) -> Placement {
        let nics = self.rdma_nics().of_first_fabric().for_device(device);
        let read = |function| Placement::read(&self.sysfs, &function, &nics);
        let place = self.function_of(device).and_then(read).unwrap_or_default();
        Placement { nics, ..place }
    }

    fn function_of(&self, device: &DeviceInfo) -> Option<Function> {
        Function::with_address(&self.sysfs, device.pci_address.as_deref()?)
    }

    /// Asks the driver whether `from` can reach the memory of `to`, and explains its answer.
    ///
    /// # Errors
    /// If either device does not exist, or the driver fails to answer.
    pub fn peer_access(&self, from: DeviceId, to: DeviceId) -> Result<PeerAccess> {
        let end = |id: DeviceId| id.info().map(|info| peer::End { info, at: self.placement(info) });
        Ok(peer::explain(&end(from)?, &end(to)?, from.ask_peer(to)?))
    }
}
