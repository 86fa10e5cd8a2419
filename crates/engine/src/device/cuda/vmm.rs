//! Memory from the virtual memory management API, shared by file descriptor.

use std::ffi::c_int;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr;

use super::driver::call;
use super::gpu::{Current, Gpu};
use super::sys::{self, MemAccessDesc, MemAllocationProp, MemLocation, PhysicalHandle};
use crate::device::Export;
use crate::memory::{Result, bail};

const BY_FD: c_int = sys::MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// Far beyond any card, and small enough that no sum of lengths wraps.
const MAX_PIECE_BYTES: usize = 1 << 48;

/// Allocations mapped end to end. Dropping it undoes the steps that were taken.
pub(super) struct VirtualMapping {
    gpu: &'static Gpu,
    /// Each with its length.
    pieces: Vec<(PhysicalHandle, usize)>,
    reserved: Range<usize>,
    /// How many of the pieces are mapped.
    mapped: usize,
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
        let mut create = |requested_handle_types| {
            let properties = MemAllocationProp { requested_handle_types, ..properties };
            // SAFETY: the call reads the properties and stores one handle.
            unsafe { call!(gpu.driver, cuMemCreate(&mut physical, len, &properties, 0)) }
        };
        // UCX before 1.22 maps the memory only by a fabric handle, which takes an IMEX channel.
        let has_fabric =
            gpu.attribute(sys::DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED) == Some(1);
        let report = |why: &_| tracing::debug!("virtual memory gets no fabric handle: {why}");
        if !has_fabric || create(BY_FD | sys::MEM_HANDLE_TYPE_FABRIC).inspect_err(report).is_err() {
            create(BY_FD)?;
        }
        Self { gpu, pieces: vec![(physical, len)], reserved: 0..0, mapped: 0 }.map(current)
    }

    /// Maps what [`export`] describes, until `len` bytes from the offset of `first` are covered. One
    /// descriptor is open at a time, since a cache may have thousands.
    pub(super) fn import(
        gpu: &'static Gpu,
        first: Export,
        len: usize,
        rest: &dyn Fn(usize) -> Result<Export>,
    ) -> Result<Self> {
        let current = gpu.enter()?;
        let mut mapping = Self { gpu, pieces: Vec::new(), reserved: 0..0, mapped: 0 };
        let mut covered = mapping.add(&current, first)?;
        while covered < len {
            covered += mapping.add(&current, Export { offset: 0, ..rest(covered)? })?;
        }
        mapping.map(&current)
    }

    /// Returns how many bytes the piece holds from its offset on.
    fn add(&mut self, _: &Current, Export { handle, offset, fd }: Export) -> Result<usize> {
        let len = handle.try_into().map_or(0, usize::from_le_bytes);
        let Some(fd) = fd.filter(|_| offset < len && len <= MAX_PIECE_BYTES) else {
            bail!(PeerLost, "the peer sent a malformed CUDA VMM handle");
        };
        let (mut physical, number) = (0, ptr::without_provenance_mut(fd.as_raw_fd() as usize));
        // SAFETY: the call takes the descriptor's number in place of a pointer, leaves it open,
        // and stores one handle.
        unsafe {
            call!(self.gpu.driver, cuMemImportFromShareableHandle(&mut physical, number, BY_FD))?
        };
        self.pieces.push((physical, len));
        Ok(len - offset)
    }

    fn map(mut self, current: &Current) -> Result<Self> {
        let (driver, mut address) = (self.gpu.driver, 0);
        let total = self.pieces.iter().map(|&(_, len)| len).sum();
        // SAFETY: the call stores one address.
        unsafe { call!(driver, cuMemAddressReserve(&mut address, total, 0, 0, 0))? };
        self.reserved = address..address + total;
        for &(physical, len) in &self.pieces {
            // SAFETY: the range is a fresh part of the reservation.
            unsafe { call!(driver, cuMemMap(address, len, 0, physical, 0))? };
            address += len;
            self.mapped += 1;
        }
        grant(self.gpu, current, self.reserved.clone()).map(|()| self)
    }

    pub(super) fn address(&self) -> usize {
        self.reserved.start
    }
}

impl Drop for VirtualMapping {
    fn drop(&mut self) {
        // SAFETY: each call undoes a step that this value took, and no work uses the memory any more.
        self.gpu.release(|api| unsafe {
            let mut address = self.reserved.start;
            for (index, &(physical, len)) in self.pieces.iter().enumerate() {
                if index < self.mapped {
                    (api.cuMemUnmap)(address, len);
                }
                (api.cuMemRelease)(physical);
                address += len;
            }
            if self.reserved.is_empty() {
                return sys::SUCCESS;
            }
            (api.cuMemAddressFree)(self.reserved.start, self.reserved.len())
        });
    }
}

/// Lets `user` access whole mappings.
pub(super) fn grant(user: &Gpu, _: &Current, range: Range<usize>) -> Result<()> {
    let flags = sys::MEM_ACCESS_FLAGS_PROT_READWRITE;
    let access = MemAccessDesc { location: location_of(user), flags };
    // SAFETY: the call reads one description, and checks the range.
    unsafe { call!(user.driver, cuMemSetAccess(range.start, range.len(), &access, 1)) }
}

/// Describes the allocation that is mapped at `address`, whoever made it. The handle is its size,
/// since it can only be mapped whole.
pub(super) fn export(gpu: &Gpu, current: &Current, address: usize) -> Result<Export> {
    let allowed = gpu.pointer_attribute(sys::POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES, address)?;
    if allowed & BY_FD as u64 == 0 {
        bail!(
            Unavailable,
            "the VMM memory at {address:#x} is not mapped, or was not created with \
             CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR"
        );
    }
    let (piece, mut physical, mut fd) = (gpu.allocation_at(current, address)?, 0, -1 as c_int);
    // SAFETY: the first call stores one handle, which is released again. On success the second
    // stores one new descriptor, which is ours to close.
    let fd = unsafe {
        call!(gpu.driver, cuMemRetainAllocationHandle(&mut physical, piece.start))?;
        let out = (&raw mut fd).cast();
        let exported = call!(gpu.driver, cuMemExportToShareableHandle(out, physical, BY_FD, 0));
        (gpu.driver.api.cuMemRelease)(physical);
        exported.map(|()| OwnedFd::from_raw_fd(fd))?
    };
    Ok(Export {
        handle: piece.len().to_le_bytes().into(),
        offset: address - piece.start,
        fd: Some(fd),
    })
}

fn location_of(gpu: &Gpu) -> MemLocation {
    MemLocation { kind: sys::MEM_LOCATION_TYPE_DEVICE, id: gpu.ordinal }
}
