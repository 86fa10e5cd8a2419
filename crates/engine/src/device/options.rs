//! Choices that a caller makes about memory and copies.

use std::num::NonZeroU32;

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
    /// The copy engines wherever they are as fast, and otherwise the kernel.
    #[default]
    Auto,
    /// The driver's copy calls.
    Engine,
    /// One kernel launch for the whole transfer. It takes compute units from the application,
    /// and is refused where the vendor has no kernel.
    Kernel,
}

/// How a lane's queues copy. The fields mean what those of [`LaneOptions`](crate::LaneOptions) do.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CopyOptions {
    pub(crate) gpu_copy: GpuCopy,
    pub(crate) gpu_units: Option<NonZeroU32>,
}

impl From<GpuCopy> for CopyOptions {
    fn from(gpu_copy: GpuCopy) -> Self {
        Self { gpu_copy, ..Self::default() }
    }
}

impl GpuCopy {
    pub(super) fn refuse_kernel(self, vendor: Vendor) -> Result<()> {
        if self == Self::Kernel {
            bail!(Unavailable, "there is no copy kernel for {vendor}; choose auto or engine");
        }
        Ok(())
    }
}
