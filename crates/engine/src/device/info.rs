//! What a provider found, as plain data.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::memory::{DeviceId, Uuid};

/// A vendor's library and devices. See [`Vendor::probe`](crate::Vendor::probe).
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ProviderInfo {
    /// Why there is no usable device, with the remedy. `None` when there is one.
    pub problem: Option<String>,
    /// Whether that problem is a failure of the driver, and not merely the absence of it or of a
    /// device.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_failed: bool,
    /// The library that was loaded.
    pub library: Option<PathBuf>,
    /// The version that the library reports.
    pub version: Option<String>,
    /// The driver files behind the library, where they are separate from it.
    pub drivers: Vec<PathBuf>,
    /// The places searched for the library and drivers, in order, each with what was there.
    pub searched: Vec<String>,
    /// Things found that cannot serve as device memory, and other remarks for the user.
    pub notes: Vec<String>,
    /// The usable devices, in the order of their ids.
    pub devices: Vec<DeviceInfo>,
}

/// One accelerator. What its driver does not tell is `None`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Its id in this process.
    pub id: DeviceId,
    /// The product name.
    pub name: String,
    /// Its identity in every process of this host. A NeuronCore has one only within its process.
    pub uuid: [u8; 16],
    /// Which of the vendor's drivers it belongs to, counted from zero.
    pub driver: usize,
    /// The device that it is a part of, if it is a sub-device.
    pub parent: Option<DeviceId>,
    /// Its hardware generation, in the vendor's own numbering.
    pub generation: Option<String>,
    /// The size of its memory.
    pub memory_bytes: Option<u64>,
    /// The size of its last-level cache.
    pub cache_bytes: Option<u64>,
    /// As sysfs writes it: `0000:3b:00.0`.
    pub pci_address: Option<String>,
    /// Whether it shares the host's memory.
    pub integrated: bool,
    /// Whether its memory can be exported as a dma-buf.
    pub dma_buf: bool,
    /// What can copy, by the numbers of [`LaneOptions::gpu_engines`](crate::LaneOptions). Empty if
    /// the driver leaves no choice.
    #[serde(default)]
    pub engines: Vec<GpuEngine>,
}

/// A part of a GPU that takes copies, independently of the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum GpuEngine {
    /// It copies with compute units, and runs kernels.
    Compute,
    /// The main copy engine.
    Copy,
    /// A further one, made for the links to other GPUs and the host.
    Link,
}

impl DeviceInfo {
    /// A whole device of the first driver, of which nothing else is known.
    pub(super) fn new(id: DeviceId, name: String, uuid: Uuid) -> Self {
        Self {
            id,
            name,
            uuid,
            driver: 0,
            parent: None,
            generation: None,
            memory_bytes: None,
            cache_bytes: None,
            pci_address: None,
            integrated: false,
            dma_buf: false,
            engines: Vec::new(),
        }
    }
}
