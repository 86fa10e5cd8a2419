//! Memory for the provider's own use.

use std::ptr;

use super::driver::call;
use super::gpu::{Current, Gpu};
use super::{pin, sys};
use crate::memory::Result;

/// A piece of pinned host memory that the GPU can address, and a twin of it on the GPU.
pub(super) struct Scratch {
    gpu: &'static Gpu,
    pub(super) addresses: Addresses,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Addresses {
    pub(super) host: usize,
    /// The host memory as the GPU sees it.
    pub(super) mapped: usize,
    pub(super) device: usize,
}

impl Addresses {
    pub(super) fn at(self, offset: usize) -> Self {
        Self {
            host: self.host + offset,
            mapped: self.mapped + offset,
            device: self.device + offset,
        }
    }
}

impl Scratch {
    pub(super) fn allocate(gpu: &'static Gpu, current: &Current, len: usize) -> Result<Self> {
        let mut host = ptr::null_mut();
        // SAFETY: the call stores one address.
        unsafe { call!(gpu.driver, cuMemHostAlloc(&mut host, len, sys::MEMHOSTALLOC_DEVICEMAP))? };
        let addresses = Addresses { host: host.expose_provenance(), ..Addresses::default() };
        let mut scratch = Self { gpu, addresses };
        scratch.addresses.mapped = pin::device_address(gpu, current, addresses.host)?;
        // SAFETY: the call stores one address.
        unsafe { call!(gpu.driver, cuMemAlloc_v2(&mut scratch.addresses.device, len))? };
        Ok(scratch)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let Addresses { host, device, .. } = self.addresses;
        // SAFETY: this value allocated both pieces, and no work uses them any more.
        self.gpu.release(|api| unsafe {
            if device != 0 {
                (api.cuMemFree_v2)(device);
            }
            (api.cuMemFreeHost)(ptr::with_exposed_provenance_mut(host))
        });
    }
}
