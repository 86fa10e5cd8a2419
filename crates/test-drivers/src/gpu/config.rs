//! What a test chooses about the machine.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::driver::{self, Faults};

pub(crate) static CONFIG: LazyLock<GpuConfig> = LazyLock::new(driver::config);

/// A machine with NVIDIA or AMD GPUs. The default is two healthy ones that reach each other.
///
/// Besides calls, [`Installed::count`](crate::Installed::count) knows `"peer copy"`: copies and
/// launches that moved bytes between two devices, and `"launch on many units"`: those of more than
/// four thread blocks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GpuConfig {
    /// May be zero. `CUDA_VISIBLE_DEVICES` or `HIP_VISIBLE_DEVICES` picks and orders them for a
    /// process, and does not change the numbers in this configuration.
    pub devices: usize,
    /// Pairs in which the first device cannot access the second.
    pub no_peer_access: Vec<(usize, usize)>,
    /// Whether memory can be exported as a dma-buf.
    pub dma_buf: bool,
    /// What happens to a kernel launch whose list has at least this many entries.
    pub stall_launches: Option<(usize, Stall)>,
    /// CUDA: if the cards have fabric handles, whether the process may use them. Each use is the
    /// event `fabric allocation`.
    pub fabric_handles: Option<bool>,
    /// HIP: the devices are partitions of one card, and share its serial number and PCI bus.
    pub partitions: bool,
    /// The major version of HIP, from 5 to 7.
    pub hip_version: i32,
    pub faults: Faults,
}

/// How a kernel launch gets stuck.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stall {
    /// The call returns, and the work never completes.
    Work,
    /// The call never returns.
    Call,
}

impl Default for GpuConfig {
    fn default() -> Self {
        Self {
            devices: 2,
            no_peer_access: Vec::new(),
            dma_buf: true,
            stall_launches: None,
            fabric_handles: None,
            partitions: false,
            hip_version: 7,
            faults: Faults::default(),
        }
    }
}

impl GpuConfig {
    /// The default machine, with `faults`.
    pub fn with(faults: Faults) -> Self {
        Self { faults, ..Self::default() }
    }

    pub(crate) fn can_access(&self, card: usize, peer: usize) -> bool {
        card != peer && !self.no_peer_access.contains(&(card, peer))
    }
}
