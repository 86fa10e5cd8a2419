//! Intel's Level Zero driver, to be loaded through a real loader.
//!
//! Besides the C functions, it counts the events `"copy on a copy engine"`, `"copy on a compute
//! engine"`, `"kernel"`, `"peer copy"` and `"unpinned host copy"`. For command queues it counts
//! `"list on engine N"` too, where the engines of all groups are numbered in turn.

mod abi;
mod config;
mod devices;
mod execution;
mod install;
mod kernels;
mod lists;
mod memory;
mod pinning;
mod queues;
mod sharing;
mod state;
mod tables;
mod visibility;

pub use config::{Card, ImportedFd, KernelFault, LevelZero};
pub use install::{GPU_DRIVER, LEGACY_DRIVER, Loader, NPU_DRIVER};
