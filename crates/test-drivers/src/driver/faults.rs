//! Ways in which a test can make any driver misbehave.

use std::io::Write;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The default is a healthy driver.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Faults {
    /// A line printed to standard output when the driver starts.
    pub banner: Option<String>,
    /// CUDA and HIP: the driver is there, but reports an error when it starts.
    pub start_fails: bool,
    /// A process runs out of memory above this many bytes on one device.
    pub memory_limit: Option<usize>,
    /// How long each allocation of device memory takes.
    pub allocation_delay: Duration,
    /// Allocating device memory never returns.
    pub allocation_hangs: bool,
    /// Memory cannot be exported to other processes.
    pub no_ipc: bool,
    /// What becomes of copies from the first device's memory to the second's.
    pub peer_copies: Vec<(usize, usize, PeerFault)>,
    /// CUDA and HIP: what becomes of plain copies between a device and the host, either way.
    pub host_copies: Vec<(usize, BusFault)>,
}

/// What is wrong with a device's link to its host.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum BusFault {
    /// One byte of each copy arrives changed.
    Corrupt,
    /// It carries only this many bytes a second.
    Rate(f64),
}

/// What goes wrong between two devices that claim to reach each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PeerFault {
    /// One byte of each copy arrives changed.
    Corrupt,
    /// The copy never completes.
    Hang,
    /// The copy fails, and so does all later work on the device.
    LoseDevice,
}

impl Faults {
    /// To be called when the driver starts.
    pub fn print_banner(&self) {
        if let Some(banner) = &self.banner {
            let _ = writeln!(std::io::stdout(), "{banner}");
        }
    }

    /// To be called before each allocation, with no lock held.
    pub fn delay_allocation(&self) {
        if self.allocation_hangs {
            hang();
        }
        std::thread::sleep(self.allocation_delay);
    }

    /// Whether a device may hold `bytes` in all.
    pub fn has_room_for(&self, bytes: usize) -> bool {
        self.memory_limit.is_none_or(|limit| bytes <= limit)
    }

    /// Takes as long as the link of `device` needs for `bytes`, and says whether to corrupt them.
    pub fn on_host_copy(&self, device: usize, bytes: usize) -> bool {
        let fault = self.host_copies.iter().find(|fault| fault.0 == device).map(|fault| fault.1);
        if let Some(BusFault::Rate(rate)) = fault {
            std::thread::sleep(Duration::from_secs_f64(bytes as f64 / rate));
        }
        fault == Some(BusFault::Corrupt)
    }

    pub fn of_peer_copy(&self, from: usize, to: usize) -> Option<PeerFault> {
        self.peer_copies.iter().find(|fault| (fault.0, fault.1) == (from, to)).map(|fault| fault.2)
    }
}

/// Blocks the calling thread for ever.
pub fn hang() -> ! {
    loop {
        std::thread::park();
    }
}
