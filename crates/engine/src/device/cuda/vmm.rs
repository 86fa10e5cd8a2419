//! Memory from the virtual memory management API, shared by file descriptor.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr;

use super::driver::call;
use super::gpu::{Current, Gpu};
use super::sys::{self, MemAccessDesc, MemAllocationProp, MemLocation, PhysicalHandle};
use crate::device::Export;
use crate::memory::{Result, bail};

const BY_FD: c_int = sys::MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// Physical memory mapped at a reserved address. Dropping it undoes the steps that were taken.
pub(super) struct VirtualMapping {
    gpu: &'static Gpu,
    physical: PhysicalHandle,
    len: usize,
    reserved: Option<usize>,
    mapped: bool,
}

impl VirtualMapping {
    pub(super) fn create(gpu: &'static Gpu, current: &Current, len: usize) -> Result<Self> {
        let rdma = gpu.attribute(sys::DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
        let properties = MemAllocationProp {
            kind: sys::MEM_ALLOCATION_TYPE_PINNED,
            requested_handle_types: BY_FD,
            location: location_of(gpu),
            gpu_direct_rdma_capable: u8::from(rdma == Some(1)),
            ..MemAllocationProp::default()
        };
        let (mut unit, mut physical, which) = (0, 0, sys::MEM_ALLOC_GRANULARITY_RECOMMENDED);
        // SAFETY: the call reads the properties and stores one integer.
        unsafe { call!(gpu.driver, cuMemGetAllocationGranularity(&mut unit, &properties, which))? };
        let len = len.next_multiple_of(unit.max(1));
        // SAFETY: the call reads the properties and stores one handle.
        unsafe { call!(gpu.driver, cuMemCreate(&mut physical, len, &properties, 0))? };
        Self::map(gpu, current, physical, len)
    }

    /// `handle` is the physical size, since memory can only be mapped whole.
    pub(super) fn import(
        gpu: &'static Gpu,
        current: &Current,
        fd: &OwnedFd,
        handle: &[u8],
        least_len: usize,
    ) -> Result<Self> {
        let len = handle.try_into().map_or(0, usize::from_le_bytes);
        if len < least_len {
            bail!(PeerLost, "the peer sent a malformed CUDA VMM handle");
        }
        let (mut physical, fd) = (0, ptr::without_provenance_mut(fd.as_raw_fd() as usize));
        // SAFETY: the call takes the descriptor's number in place of a pointer, leaves it open,
        // and stores one handle.
        unsafe { call!(gpu.driver, cuMemImportFromShareableHandle(&mut physical, fd, BY_FD))? };
        Self::map(gpu, current, physical, len)
    }

    fn map(
        gpu: &'static Gpu,
        current: &Current,
        physical: PhysicalHandle,
        len: usize,
    ) -> Result<Self> {
        let mut mapping = Self { gpu, physical, len, reserved: None, mapped: false };
        let mut address = 0;
        // SAFETY: the first call stores one address, and the second maps onto that fresh range.
        unsafe {
            call!(gpu.driver, cuMemAddressReserve(&mut address, len, 0, 0, 0))?;
            mapping.reserved = Some(address);
            call!(gpu.driver, cuMemMap(address, len, 0, physical, 0))?;
        }
        mapping.mapped = true;
        mapping.grant(gpu, current)?;
        Ok(mapping)
    }

    pub(super) fn address(&self) -> usize {
        self.reserved.unwrap_or_default()
    }

    pub(super) fn grant(&self, user: &Gpu, _: &Current) -> Result<()> {
        let flags = sys::MEM_ACCESS_FLAGS_PROT_READWRITE;
        let access = MemAccessDesc { location: location_of(user), flags };
        // SAFETY: the range is this mapping, and the call reads one description.
        unsafe { call!(self.gpu.driver, cuMemSetAccess(self.address(), self.len, &access, 1)) }
    }

    pub(super) fn export(&self, _: &Current) -> Result<Export> {
        let mut fd: c_int = -1;
        // SAFETY: on success the call stores one new descriptor, which is ours to close.
        let fd = unsafe {
            let out = (&raw mut fd).cast();
            call!(self.gpu.driver, cuMemExportToShareableHandle(out, self.physical, BY_FD, 0))?;
            OwnedFd::from_raw_fd(fd)
        };
        Ok(Export { handle: self.len.to_le_bytes().into(), offset: 0, fd: Some(fd) })
    }
}

impl Drop for VirtualMapping {
    fn drop(&mut self) {
        // SAFETY: each call undoes a step that this value took, and no work uses the memory any more.
        self.gpu.release(|api| unsafe {
            if let Some(address) = self.reserved {
                if self.mapped {
                    (api.cuMemUnmap)(address, self.len);
                }
                (api.cuMemAddressFree)(address, self.len);
            }
            (api.cuMemRelease)(self.physical)
        });
    }
}

fn location_of(gpu: &Gpu) -> MemLocation {
    MemLocation { kind: sys::MEM_LOCATION_TYPE_DEVICE, id: gpu.ordinal }
}
