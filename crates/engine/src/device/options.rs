//! Choices that a caller makes about memory and copies.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use crate::memory::{Location, Result, Vendor, bail};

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
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CopyOptions {
    pub(crate) gpu_copy: GpuCopy,
    pub(crate) gpu_units: Option<NonZeroU32>,
    pub(crate) gpu_engines: EngineSet,
}

/// Numbers of engines, as one bit each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct EngineSet([u64; 4]);

impl EngineSet {
    pub(crate) fn of(numbers: &[u8]) -> Self {
        let mut set = Self::default();
        numbers.iter().for_each(|number| set.0[usize::from(number / 64)] |= 1 << (number % 64));
        set
    }

    pub(super) fn is_empty(self) -> bool {
        self == Self::default()
    }

    pub(super) fn iter(self) -> impl Iterator<Item = usize> {
        (0..64 * self.0.len()).filter(move |number| self.0[number / 64] >> (number % 64) & 1 != 0)
    }

    /// Host memory has no engines to choose from, and needs none.
    pub(super) fn check_for(self, location: Location) -> Result<()> {
        let (Location::Device(id), Some(highest)) = (location, self.iter().last()) else {
            return Ok(());
        };
        match id.info()?.engines.len().checked_sub(1) {
            None => bail!(InvalidInput, "the driver of {id} chooses its engines by itself"),
            Some(last) if highest > last => {
                bail!(InvalidInput, "{id} has no engine {highest}: they are numbered 0 to {last}")
            }
            Some(_) => Ok(()),
        }
    }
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
