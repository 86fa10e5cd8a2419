//! The test's side: installing emulated drivers, and reading what they recorded.

mod cluster;
mod cuda_calls;
mod emulation;
mod header;
mod network;
mod other_process;
mod rerun;
mod sysfs;
mod waiting;

pub use cluster::Cluster;
pub use cuda_calls::call_cuda;
pub use emulation::{Emulation, Installed};
pub use header::check_header;
pub use network::{Host, Network};
pub use other_process::OtherProcess;
pub use rerun::this_test;
pub use sysfs::Sysfs;
pub use waiting::until;
