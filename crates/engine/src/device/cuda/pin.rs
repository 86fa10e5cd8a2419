//! The driver's calls for pinning host memory.

use std::ptr;

use super::driver::call;
use super::gpu::{Current, Gpu};
use super::sys;
use crate::device::pins::{Pinner, Pins};
use crate::memory::{Result, bail};

pub(super) static PINS: Pins = Pins::new();

impl Pinner for Gpu {
    unsafe fn register(&self, start: usize, len: usize) -> Result<()> {
        let (pointer, _current) = (ptr::with_exposed_provenance_mut(start), self.enter()?);
        let flags = sys::MEMHOSTREGISTER_PORTABLE | sys::MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: the caller keeps the range mapped.
        unsafe { call!(self.driver, cuMemHostRegister_v2(pointer, len, flags)) }
    }

    unsafe fn unregister(&self, start: usize) {
        let pointer = ptr::with_exposed_provenance_mut(start);
        // SAFETY: the caller vouches that the range is registered and idle.
        self.release(|api| unsafe { (api.cuMemHostUnregister)(pointer) });
    }

    fn pinned_address(&self, host_address: usize) -> Result<usize> {
        let current = self.enter()?;
        if self.pointer_attribute(sys::POINTER_ATTRIBUTE_MEMORY_TYPE, host_address)? == 0 {
            bail!(Unavailable, "the host memory is not pinned");
        }
        device_address(self, &current, host_address)
    }
}

/// Where `gpu` sees a byte of pinned host memory.
pub(super) fn device_address(gpu: &Gpu, _: &Current, host_address: usize) -> Result<usize> {
    let (mut address, pointer) = (0, ptr::with_exposed_provenance_mut(host_address));
    // SAFETY: the call looks the pointer up without following it, and stores one address.
    unsafe { call!(gpu.driver, cuMemHostGetDevicePointer_v2(&mut address, pointer, 0))? };
    Ok(address)
}
