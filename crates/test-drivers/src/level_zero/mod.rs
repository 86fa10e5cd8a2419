//! Intel's Level Zero driver, to be loaded through a real loader.
//!
//! Besides the C functions, it counts the events `"copy on a copy engine"`, `"copy on a compute
//! engine"`, `"peer copy"` and `"unpinned host copy"`, the last only for command queues.

mod abi;
mod config;
mod devices;
mod execution;
mod install;
mod lists;
mod memory;
mod pinning;
mod queues;
mod sharing;
mod state;
mod tables;
mod visibility;

pub use config::{Card, ImportedFd, LevelZero};
pub use install::{GPU_DRIVER, LEGACY_DRIVER, Loader, NPU_DRIVER};
