//! Where devices sit in the machine, and what that means for transfers between them.

mod link;
mod numa;
mod peer;
mod placement;
mod sysfs;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

pub use link::PcieLink;
pub use peer::PeerAccess;
pub use placement::{Iommu, Placement};

use crate::device::DeviceInfo;
use crate::memory::{DeviceId, Result};

/// A machine's PCIe and NUMA layout, read from sysfs anew for each question.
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
        let address = device.pci_address.as_deref();
        address.and_then(|address| Placement::read(&self.sysfs, address)).unwrap_or_default()
    }

    /// Whether there is an InfiniBand, RoCE, EFA or Slingshot NIC. One emulated in software, which
    /// has no device behind it, does not count.
    pub(crate) fn has_rdma_nic(&self) -> bool {
        let list = |class| std::fs::read_dir(self.sysfs.join(class)).into_iter().flatten();
        let mut nics = ["class/infiniband", "class/cxi"].into_iter().flat_map(list).flatten();
        nics.any(|nic| nic.path().join("device").exists())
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
