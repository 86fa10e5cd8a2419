//! Where memory lives.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Error, Result, error};

/// A device API, whose library is opened on first use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Vendor {
    /// AWS Trainium and Inferentia, through `libnrt`.
    Neuron,
    /// NVIDIA, through the CUDA driver API.
    Cuda,
    /// AMD, through HIP.
    Rocm,
    /// Intel, through Level Zero.
    LevelZero,
}

impl Vendor {
    /// Every vendor, in order of preference. Intel is last because hosts with other cards often
    /// show an integrated Intel GPU too.
    pub const ALL: &[Self] = &[Self::Neuron, Self::Cuda, Self::Rocm, Self::LevelZero];

    /// The name used in device ids, such as `level-zero`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Neuron => "neuron",
            Self::Cuda => "cuda",
            Self::Rocm => "rocm",
            Self::LevelZero => "level-zero",
        }
    }
}

impl Display for Vendor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for Vendor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.to_ascii_lowercase().replace('_', "-");
        Self::ALL.iter().copied().find(|vendor| vendor.name() == name).ok_or_else(|| {
            let known: Vec<_> = Self::ALL.iter().map(|vendor| vendor.name()).collect();
            error!(InvalidInput, "unknown vendor {text:?}; use one of {}", known.join(", "))
        })
    }
}

/// A device as this process numbers it, written `cuda:0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DeviceId {
    /// The API that drives the device.
    pub vendor: Vendor,
    /// The position in [`ProviderInfo::devices`](crate::ProviderInfo::devices).
    pub index: usize,
}

impl Display for DeviceId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&format!("{}:{}", self.vendor, self.index))
    }
}

impl FromStr for DeviceId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let malformed = || error!(InvalidInput, "{text:?} is not a device id such as cuda:0");
        let (vendor, index) = text.split_once(':').ok_or_else(malformed)?;
        Ok(Self { vendor: vendor.parse()?, index: index.parse().map_err(|_| malformed())? })
    }
}

impl Serialize for DeviceId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for DeviceId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// The kind of memory that holds a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Location {
    /// Main memory.
    Host,
    /// The memory of an accelerator.
    Device(DeviceId),
    /// A file or a block device: see [`Buffer::from_file`](crate::Buffer::from_file).
    File,
}

impl Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => formatter.pad("host"),
            Self::Device(id) => id.fmt(formatter),
            Self::File => formatter.pad("file"),
        }
    }
}

/// Identifies a device across processes, which may number it differently.
pub(crate) type Uuid = [u8; 16];

/// All that a backend or a peer needs to know about a buffer.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct MemoryInfo {
    /// As the owning process numbers it.
    pub(crate) location: Location,
    /// Zero for host memory.
    pub(crate) uuid: Uuid,
    /// In the owning process.
    pub(crate) address: usize,
    pub(crate) len: usize,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_id_survives_text_and_json(vendor in prop::sample::select(Vendor::ALL), index: usize) {
            let id = DeviceId { vendor, index };
            prop_assert_eq!(id.to_string().to_uppercase().replace('-', "_").parse().ok(), Some(id));
            let json = serde_json::to_string(&id).unwrap();
            prop_assert_eq!(&json, &format!("\"{vendor}:{index}\""));
            prop_assert_eq!(serde_json::from_str(&json).ok(), Some(id));
        }

        #[test]
        fn other_text_is_no_id(text in "(cuda|gpu|):?(|-1|0x1|1:2|1 |[1-9][0-9]{20})|\\PC{0,5}") {
            prop_assert_eq!(text.parse::<DeviceId>().unwrap_err().kind(), crate::ErrorKind::InvalidInput);
        }
    }
}
