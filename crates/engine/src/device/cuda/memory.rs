//! Device memory: allocated here, by the application, or by another process.

use std::ffi::c_int;
use std::os::fd::{FromRawFd, OwnedFd};

use super::driver::call;
use super::gpu::Gpu;
use super::sys::{self, IpcHandle};
use super::vmm::{self, VirtualMapping};
use crate::device::{Export, Memory};
use crate::memory::{Result, bail};

/// The driver packs smaller allocations into blocks of this size, and shares whole blocks.
const SHARING_UNIT: usize = 2 << 20;

pub(super) struct CudaMemory {
    gpu: &'static Gpu,
    address: usize,
    len: usize,
    origin: Origin,
}

enum Origin {
    Allocated,
    Adopted,
    Imported { base: usize },
    Virtual { _mapping: VirtualMapping },
}

/// How the driver lets other processes and devices map memory.
enum Sharing {
    /// By an IPC handle, or by peer access between two contexts.
    Classic,
    /// By a descriptor for each allocation, or by a grant for each range.
    Virtual,
}

impl CudaMemory {
    pub(super) fn allocate(gpu: &'static Gpu, len: usize, vmm: bool) -> Result<Self> {
        let current = gpu.enter()?;
        if vmm {
            return Ok(Self::mapped(gpu, VirtualMapping::create(gpu, &current, len)?, 0, len));
        }
        let mut address = 0;
        // SAFETY: the call stores one address.
        unsafe {
            call!(gpu.driver, cuMemAlloc_v2(&mut address, len.next_multiple_of(SHARING_UNIT)))?
        };
        Ok(Self { gpu, address, len, origin: Origin::Allocated })
    }

    pub(super) fn adopt(gpu: &'static Gpu, address: usize, len: usize) -> Self {
        Self { gpu, address, len, origin: Origin::Adopted }
    }

    pub(super) fn import(gpu: &'static Gpu, export: Export, len: usize) -> Result<Self> {
        let current = gpu.enter()?;
        let Ok(handle) = export.handle[..].try_into().map(IpcHandle) else {
            bail!(PeerLost, "the peer sent a malformed CUDA IPC handle");
        };
        let (mut base, flags) = (0, sys::IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        // SAFETY: the call stores one address, and checks the handle.
        unsafe { call!(gpu.driver, cuIpcOpenMemHandle_v2(&mut base, handle, flags))? };
        let mut memory = Self { gpu, address: base, len, origin: Origin::Imported { base } };
        let allocation = gpu.allocation_at(&current, base)?;
        memory.address = export.address_in((allocation.start, allocation.len()), len)?;
        Ok(memory)
    }

    pub(super) fn import_virtual(
        gpu: &'static Gpu,
        first: Export,
        len: usize,
        rest: &dyn Fn(usize) -> Result<Export>,
    ) -> Result<Self> {
        let offset = first.offset;
        Ok(Self::mapped(gpu, VirtualMapping::import(gpu, first, len, rest)?, offset, len))
    }

    fn mapped(gpu: &'static Gpu, mapping: VirtualMapping, offset: usize, len: usize) -> Self {
        let address = mapping.address() + offset;
        Self { gpu, address, len, origin: Origin::Virtual { _mapping: mapping } }
    }

    fn sharing(&self) -> Result<Sharing> {
        let is = |which| self.gpu.pointer_attribute(which, self.address).map(|it| it != 0);
        match self.origin {
            Origin::Allocated | Origin::Imported { .. } => Ok(Sharing::Classic),
            Origin::Virtual { .. } => Ok(Sharing::Virtual),
            Origin::Adopted if is(sys::POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE)? => {
                Ok(Sharing::Classic)
            }
            Origin::Adopted if is(sys::POINTER_ATTRIBUTE_IS_MANAGED)? => {
                bail!(Unavailable, "CUDA cannot share managed memory; allocate with cudaMalloc")
            }
            Origin::Adopted if is(sys::POINTER_ATTRIBUTE_MEMPOOL_HANDLE)? => bail!(
                Unavailable,
                "the memory is from a stream-ordered pool, such as cudaMallocAsync's; allocate \
                 with cudaMalloc, or with PyTorch's native allocator"
            ),
            Origin::Adopted => Ok(Sharing::Virtual),
        }
    }

    /// Lets another GPU of this process access the memory.
    pub(super) fn open_to(&self, user: &Gpu) -> Result<()> {
        let current = self.gpu.enter()?;
        match self.sharing()? {
            Sharing::Classic => user.enable_peer_access(self.gpu),
            Sharing::Virtual => {
                let first = self.gpu.allocation_at(&current, self.address)?;
                let last = self.gpu.allocation_at(&current, self.address + self.len - 1)?;
                vmm::grant(user, &user.enter()?, first.start..last.end)
            }
        }
    }
}

impl Memory for CudaMemory {
    fn address(&self) -> usize {
        self.address
    }

    unsafe fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let (to, from) = (self.address + offset, bytes.as_ptr().cast());
        // SAFETY: the caller checked the range, and `run_now` waits while `bytes` is borrowed.
        self.gpu.run_now(|stream| unsafe {
            call!(self.gpu.driver, cuMemcpyHtoDAsync_v2(to, from, bytes.len(), stream))
        })
    }

    unsafe fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let (to, from) = (bytes.as_mut_ptr().cast(), self.address + offset);
        // SAFETY: the caller checked the range, and `run_now` waits while `bytes` is borrowed.
        self.gpu.run_now(|stream| unsafe {
            call!(self.gpu.driver, cuMemcpyDtoHAsync_v2(to, from, bytes.len(), stream))
        })
    }

    unsafe fn fill(&self, offset: usize, len: usize, byte: u8) -> Result<()> {
        // SAFETY: the caller checked the range.
        self.gpu.run_now(|stream| unsafe {
            call!(self.gpu.driver, cuMemsetD8Async(self.address + offset, byte, len, stream))
        })
    }

    fn export(&self) -> Result<Export> {
        let (driver, current) = (self.gpu.driver, self.gpu.enter()?);
        if let Sharing::Virtual = self.sharing()? {
            return self.export_piece(0);
        }
        let allocation = self.gpu.allocation_at(&current, self.address)?;
        if allocation.end - self.address < self.len {
            bail!(Unavailable, "the buffer spans several allocations; register each by itself");
        }
        let mut handle = IpcHandle([0; 64]);
        // SAFETY: the call stores one handle.
        unsafe { call!(driver, cuIpcGetMemHandle(&mut handle, allocation.start))? };
        Ok(Export { handle: handle.0.into(), offset: self.address - allocation.start, fd: None })
    }

    fn export_piece(&self, offset: usize) -> Result<Export> {
        vmm::export(self.gpu, &self.gpu.enter()?, self.address + offset)
    }

    fn dma_buf(&self) -> Result<(OwnedFd, usize)> {
        let (driver, _current) = (self.gpu.driver, self.gpu.enter()?);
        let Some(export) = driver.api.cuMemGetHandleForAddressRange else {
            bail!(Unavailable, "exporting a dma-buf needs a driver for CUDA 11.7 or later");
        };
        // The driver wants whole host pages.
        let page = rustix::param::page_size();
        let offset = self.address % page;
        let (start, len) = (self.address - offset, (offset + self.len).next_multiple_of(page));
        let (mut fd, kind): (c_int, _) = (-1, sys::MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD);
        // SAFETY: on success the call stores one new descriptor, which is ours to close.
        unsafe {
            let status = export((&raw mut fd).cast(), start, len, kind, 0);
            driver.check("cuMemGetHandleForAddressRange", status)?;
            Ok((OwnedFd::from_raw_fd(fd), offset))
        }
    }
}

impl Drop for CudaMemory {
    fn drop(&mut self) {
        match self.origin {
            Origin::Allocated => {
                // SAFETY: this value allocated the memory, and no work uses it any more.
                self.gpu.release(|api| unsafe { (api.cuMemFree_v2)(self.address) })
            }
            Origin::Imported { base } => {
                // SAFETY: this value opened the mapping, and no work uses it any more.
                self.gpu.release(|api| unsafe { (api.cuIpcCloseMemHandle)(base) });
            }
            Origin::Adopted | Origin::Virtual { .. } => {}
        }
    }
}
