//! Memory providers: one folder for each kind of memory, behind the traits of [`contract`].

mod buffer;
mod contract;
mod copier;
mod info;
mod options;
mod pins;
mod registry;
mod scatter;
mod streams;
mod tracked;

mod cuda;
mod file;
mod host;
mod level_zero;
mod neuron;
mod rocm;

#[cfg(test)]
mod tests;

pub use buffer::Buffer;
pub(crate) use buffer::WeakBuffer;
pub(crate) use contract::{
    Batch, BlockCopy, Copies, Device, Export, Link, Memory, PeerAnswer, Provider, Queue, Reach,
    Span, Submitted,
};
pub(crate) use copier::Bridge;
pub use copier::PlainCopy;
pub(crate) use file::FileAccess;
pub use host::host_cache_bytes;
pub(crate) use host::{HostMapping, memmove};
pub use info::{DeviceInfo, GpuEngine, ProviderInfo};
pub use options::{AllocOptions, GpuCopy, HostMemory};
pub(crate) use options::{CopyOptions, EngineSet};
pub(crate) use registry::{device_at, device_with_uuid};
pub(crate) use streams::Streams;
pub use streams::{GpuMark, GpuStream};
pub(crate) use tracked::{Queues, Token};
