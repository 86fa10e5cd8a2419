//! Emulated vendor libraries, for tests only.
//!
//! The crate is built twice. As a shared library it exports every vendor's C functions. As a Rust
//! library it gives tests [`Emulation`], which installs copies of the shared library under the
//! vendors' names.
//!
//! The emulations are stricter than real drivers: device pointers fault on the host, work runs only
//! when it is waited for, and wrong use or a leak is a *violation*, which fails the test.

pub mod broken;
mod cuda;
pub mod driver;
mod gpu;
mod harness;
mod hip;
mod hip_modules;
pub mod level_zero;
pub mod libfabric;
mod neuron;
mod nixl;
mod nvshmem;
pub mod prerequisite;
mod spirv;
mod ucx;

pub use driver::{BusFault, Faults, PeerFault};
pub use gpu::{GpuConfig, Stall};
pub use harness::{
    Cluster, Emulation, Host, Installed, Network, OtherProcess, Sysfs, call_cuda, check_header,
    this_test, until,
};
pub use neuron::NeuronConfig;
pub use nixl::NixlConfig;
