//! `libcuda.so.1`: the driver API, as `cuda.h` declares it.

mod devices;
mod graphs;
mod launch;
mod memory;
mod ptx;
mod streams;

pub(crate) use launch::read_arguments;

use crate::{Emulation, GpuConfig};

impl Emulation {
    /// Adds an NVIDIA driver.
    pub fn cuda(self, config: GpuConfig) -> Self {
        self.driver("libcuda.so.1", &config)
    }
}
