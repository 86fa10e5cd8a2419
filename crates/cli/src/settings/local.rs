//! The settings that may differ from rank to rank.

use std::fmt::{self, Display};
use std::str::FromStr;

use clap::{ArgAction, Args};
use lanebench_engine::{DeviceId, Vendor};
use serde::{Deserialize, Serialize};

use super::GPUS;
use super::choice::{Choice, auto_or};
use super::nics::Nics;
use super::plugins::Nixl;
use super::storage::Files;

/// Which of its host's resources a rank uses.
#[derive(Args, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Local {
    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) nics: Nics,

    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) files: Files,

    /// Who supplies VRAM; auto takes the first that has a device
    #[arg(long, help_heading = GPUS, value_name = "NAME", default_value = "auto")]
    #[arg(value_parser = auto_or(Vendor::ALL))]
    pub(crate) vram_provider: Choice<Vendor>,

    /// The initiators' GPUs, as indices or ids such as cuda:0 [default: 0 upward]
    #[arg(long, help_heading = GPUS, value_name = "GPU")]
    #[arg(action = ArgAction::Set, value_delimiter = ',')]
    pub(crate) initiator_gpus: Vec<Gpu>,

    /// The targets' GPUs, likewise [default: 0 upward]
    #[arg(long, help_heading = GPUS, value_name = "GPU")]
    #[arg(action = ArgAction::Set, value_delimiter = ',')]
    pub(crate) target_gpus: Vec<Gpu>,

    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) nixl: Nixl,
}

/// A device as the user named it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Gpu {
    /// Among the devices of `--vram_provider`.
    Index(usize),
    Id(DeviceId),
}

impl Gpu {
    /// Entry `position` of a side's list. An empty list counts upward from zero.
    pub(crate) fn at(list: &[Self], position: usize) -> Self {
        list.get(position).copied().unwrap_or(Self::Index(position))
    }

    pub(crate) fn index(self) -> usize {
        match self {
            Self::Index(index) | Self::Id(DeviceId { index, .. }) => index,
        }
    }

    /// Gives an index its vendor. This may open vendor libraries, so only ranks call it.
    pub(crate) fn resolve(self, provider: Choice<Vendor>) -> lanebench_engine::Result<DeviceId> {
        match self {
            Self::Id(id) => Ok(id),
            Self::Index(index) => {
                Ok(DeviceId { vendor: provider.named().map_or_else(Vendor::detect, Ok)?, index })
            }
        }
    }
}

impl Display for Gpu {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => write!(formatter, "GPU {index}"),
            Self::Id(id) => id.fmt(formatter),
        }
    }
}

impl FromStr for Gpu {
    type Err = lanebench_engine::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        text.parse().map(Self::Index).or_else(|_| text.parse().map(Self::Id))
    }
}
