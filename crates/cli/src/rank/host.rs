//! The machine that a rank runs on.

use std::fs::read_to_string;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::numa::allowed_cpus;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Host {
    /// The same for all ranks under one kernel, whatever their containers call it.
    pub(crate) id: String,
    pub(crate) name: String,
    /// Those that the rank may run on.
    pub(crate) cpus: Vec<usize>,
    /// How many of them its quota lets it keep busy.
    pub(crate) cores: usize,
    pub(crate) free_bytes: Option<u64>,
}

impl Host {
    pub(crate) fn this() -> Self {
        let name = String::from(rustix::system::uname().nodename().to_string_lossy());
        Self {
            id: read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| name.clone()),
            name,
            cpus: allowed_cpus(),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            free_bytes: free_bytes(Path::new("/")),
        }
    }
}

/// What the kernel could hand out without swapping.
pub(crate) fn free_bytes(root: &Path) -> Option<u64> {
    read_to_string(root.join("proc/meminfo")).ok()?.lines().find_map(|line| {
        let kibibytes = line.strip_prefix("MemAvailable:")?.strip_suffix("kB")?;
        kibibytes.trim().parse::<u64>().ok()?.checked_mul(1024)
    })
}
