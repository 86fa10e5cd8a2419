//! The flags that give a run the memory and the neighbours that a serving process has.

use std::num::NonZeroU32;

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

use super::quantity::parse_count;
use super::{GPUS, MEMORY};

/// Each region of shared host memory holds a file descriptor, at its owner and at each peer.
pub(super) const MAX_REGIONS: usize = 4096;

#[derive(Args, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Application {
    /// Separate allocations on each side, which every request spans [default: 1, or a model's layers]
    #[arg(long, help_heading = MEMORY, value_name = "N", value_parser = parse_count::<usize>)]
    pub(super) regions: Option<usize>,

    /// Allocate CUDA memory as a framework does, and hand it to the library
    #[arg(long, hide = true, value_name = "KIND")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) caller_memory: Option<CallerMemory>,

    /// The most compute units that a copy kernel may take [default: as few as fill the path]
    #[arg(long, help_heading = GPUS, value_name = "N", value_parser = parse_count::<u32>)]
    pub(super) gpu_units: Option<u32>,

    /// Run a decode-like load on the GPU during each row, and report how much it slowed
    #[arg(long, help_heading = GPUS)]
    #[serde(default)]
    pub(crate) beside_compute: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum CallerMemory {
    /// Within one allocation, aligned as by PyTorch's caching allocator
    Tensors,
    /// The same at odd addresses
    OddTensors,
    /// Within a virtual range of many allocations, like PyTorch's expandable segments
    Expandable,
}

impl Application {
    pub(crate) fn gpu_units(&self) -> Option<NonZeroU32> {
        self.gpu_units.and_then(NonZeroU32::new)
    }
}
