//! The test's side: installing emulated drivers, and reading what they recorded.

mod emulation;
mod header;
mod network;
mod rerun;
mod sysfs;
mod waiting;

pub use emulation::{Emulation, Installed};
pub use header::check_header;
pub use network::{Host, Network};
pub use rerun::this_test;
pub use sysfs::Sysfs;
pub use waiting::until;
