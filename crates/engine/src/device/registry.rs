//! The list of providers, each opened on first use.

use std::sync::OnceLock;

use super::{
    Device, DeviceInfo, PeerAnswer, Provider, ProviderInfo, cuda, host, level_zero, neuron, rocm,
};
use crate::memory::{DeviceId, Location, Result, Uuid, Vendor, bail};

fn provider(vendor: Vendor) -> &'static Provider {
    static OPENED: [OnceLock<Provider>; Vendor::ALL.len()] = [const { OnceLock::new() }; _];
    OPENED[vendor as usize].get_or_init(match vendor {
        Vendor::Neuron => neuron::open,
        Vendor::Cuda => cuda::open,
        Vendor::Rocm => rocm::open,
        Vendor::LevelZero => level_zero::open,
    })
}

impl Vendor {
    /// Opens the vendor's library, once for the process, and says what it found.
    pub fn probe(self) -> &'static ProviderInfo {
        &provider(self).info
    }

    /// The first of [`Vendor::ALL`] that has a device. Later ones are not opened.
    ///
    /// # Errors
    /// If none has, the error lists what each said.
    pub fn detect() -> Result<Self> {
        let mut problems = String::new();
        for &vendor in Self::ALL {
            match &vendor.probe().problem {
                None => return Ok(vendor),
                Some(problem) => problems += &format!("\n  {vendor}: {problem}"),
            }
        }
        bail!(Unavailable, "no accelerator was found:{problems}")
    }
}

impl DeviceId {
    /// The NVIDIA, AMD or Intel GPU whose memory the `len` bytes at `address` are, for
    /// [`Buffer::from_raw`](crate::Buffer::from_raw). The drivers are asked in that order, and later
    /// ones are not opened.
    pub fn holding(address: usize, len: usize) -> Result<Self> {
        let mut asked = String::new();
        for vendor in [Vendor::Cuda, Vendor::Rocm, Vendor::LevelZero] {
            let Provider { info, devices } = provider(vendor);
            for (device, info) in devices.iter().zip(&info.devices) {
                let Some(mut held) = device.allocation_holding(address)? else { continue };
                while held.end - address < len {
                    let Some(next) = device.allocation_holding(held.end)? else {
                        bail!(InvalidInput, "{len} bytes at {address:#x} go past their allocation");
                    };
                    held = next;
                }
                return Ok(info.id);
            }
            asked += &format!("\n  {vendor}: {}", info.problem.as_deref().unwrap_or("not its own"));
        }
        bail!(InvalidInput, "{address:#x} is not the memory of a GPU:{asked}")
    }

    /// Describes the device, or says why it does not exist.
    pub fn info(self) -> Result<&'static DeviceInfo> {
        let provider = self.vendor.probe();
        if let Some(problem) = &provider.problem {
            bail!(Unavailable, "{self} is not available: {problem}");
        }
        match provider.devices.get(self.index) {
            Some(info) => Ok(info),
            None => {
                let (vendor, last) = (self.vendor, provider.devices.len() - 1);
                bail!(Unavailable, "there is no {self}: the last device is {vendor}:{last}")
            }
        }
    }

    /// What the driver says of this device's access to `other`. `None` if they have different
    /// drivers, which must never be asked about each other's devices.
    pub(crate) fn ask_peer(self, other: Self) -> Result<Option<PeerAnswer>> {
        if self == other {
            return Ok(Some(PeerAnswer { access: true, atomics: Some(true), fabric: None }));
        }
        if self.vendor != other.vendor || self.info()?.driver != other.info()?.driver {
            return Ok(None);
        }
        device_at(Location::Device(self))?.ask_peer(other.index).map(Some)
    }
}

pub(crate) fn device_at(location: Location) -> Result<&'static dyn Device> {
    match location {
        Location::Host => Ok(&host::Host),
        Location::Device(id) => id.info().map(|_| provider(id.vendor).devices[id.index]),
        Location::File => bail!(InvalidInput, "a file is not memory; see `Buffer::from_file`"),
    }
}

/// Finds another process's device among those that this one sees.
pub(crate) fn device_with_uuid(vendor: Vendor, uuid: Uuid) -> Option<DeviceId> {
    vendor.probe().devices.iter().find(|device| device.uuid == uuid).map(|device| device.id)
}
