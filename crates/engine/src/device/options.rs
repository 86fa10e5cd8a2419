//! Choices that a caller makes about memory and copies.

use serde::{Deserialize, Serialize};

use crate::memory::{Result, Vendor, bail};

/// Whether other processes can map a host buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum HostMemory {
    /// Peers on this host map the buffer once and copy in user space.
    #[default]
    Shared,
    /// Ordinary process memory, which peers reach through the kernel.
    Private,
}

/// How to allocate a [`Buffer`](crate::Buffer). Options for another kind of memory are ignored.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct AllocOptions {
    /// Host memory: whether peers can map it.
    pub host_memory: HostMemory,
    /// Host memory: take reserved 2 MiB pages, and fail if there are too few.
    pub huge_pages: bool,
    /// Device memory: use CUDA's virtual memory management API. Other vendors refuse it.
    pub vmm: bool,
}

impl AllocOptions {
    pub(super) fn refuse_vmm(&self, vendor: Vendor) -> Result<()> {
        if self.vmm {
            bail!(Unavailable, "VMM allocation is for cuda, not {vendor}; turn it off");
        }
        Ok(())
    }
}

/// Which part of a GPU moves the bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum GpuCopy {
    /// Whichever is faster for the shape of each transfer.
    #[default]
    Auto,
    /// The driver's copy calls, one for each descriptor.
    Engine,
    /// One kernel launch for the whole transfer. It takes compute units from the application,
    /// and is refused where the vendor has no kernel.
    Kernel,
}

impl GpuCopy {
    pub(super) fn refuse_kernel(self, vendor: Vendor) -> Result<()> {
        if self == Self::Kernel {
            bail!(Unavailable, "there is no copy kernel for {vendor}; choose auto or engine");
        }
        Ok(())
    }
}
