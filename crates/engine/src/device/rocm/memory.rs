//! Device memory: allocated here, by the application, or by another process.

use std::os::fd::{FromRawFd, OwnedFd};

use super::gpu::Gpu;
use super::sys::{self, Address, IpcHandle};
use crate::device::{Export, Memory};
use crate::loader::call;
use crate::memory::{Result, bail, error};

/// The runtime cuts smaller allocations from blocks of this size, and shares whole blocks.
const SHARING_UNIT: usize = 2 << 20;

pub(super) struct HipMemory {
    pub(super) gpu: &'static Gpu,
    address: Address,
    origin: Origin,
}

enum Origin {
    Allocated,
    Adopted,
    Imported { base: Address },
}

impl HipMemory {
    pub(super) fn allocate(gpu: &'static Gpu, len: usize) -> Result<Self> {
        let (mut address, len) = (0, len.next_multiple_of(SHARING_UNIT));
        // SAFETY: the call stores one address.
        gpu.within(|driver| unsafe { call!(driver, hipMalloc(&mut address, len)) })?;
        Ok(Self { gpu, address, origin: Origin::Allocated })
    }

    pub(super) fn adopt(gpu: &'static Gpu, address: Address) -> Self {
        Self { gpu, address, origin: Origin::Adopted }
    }

    pub(super) fn import(gpu: &'static Gpu, export: Export, len: usize) -> Result<Self> {
        let Ok(handle) = export.handle[..].try_into().map(IpcHandle) else {
            bail!(PeerLost, "the peer sent a malformed HIP IPC handle");
        };
        let mut base = 0;
        gpu.within(|driver| {
            // SAFETY: the call stores one address, and checks the handle.
            let mut open =
                |flags| unsafe { (driver.api.hipIpcOpenMemHandle)(&mut base, handle, flags) };
            let status = match open(sys::IPC_MEM_LAZY_ENABLE_PEER_ACCESS) {
                refusal @ sys::ERROR_INVALID_VALUE => {
                    driver.check_unless("hipIpcOpenMemHandle", refusal, refusal)?;
                    open(sys::OLD_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
                }
                status => status,
            };
            driver.check("hipIpcOpenMemHandle", status)
        })?;
        let mut memory = Self { gpu, address: base, origin: Origin::Imported { base } };
        memory.address = export.address_in(memory.allocation()?, len)?;
        Ok(memory)
    }

    /// The start and length of the allocation that holds the memory.
    fn allocation(&self) -> Result<(Address, usize)> {
        let (mut base, mut len) = (0, 0);
        // SAFETY: the call stores two integers.
        self.gpu.within(|driver| unsafe {
            call!(driver, hipMemGetAddressRange(&mut base, &mut len, self.address))
        })?;
        Ok((base, len))
    }

    /// # Safety
    /// Both ranges must be valid until the call returns.
    unsafe fn copy_now(&self, to: Address, from: Address, len: usize) -> Result<()> {
        // SAFETY: `run_now` waits for the copy.
        self.gpu.run_now(|driver, stream| unsafe {
            call!(driver, hipMemcpyAsync(to, from, len, sys::MEMCPY_DEFAULT, stream))
        })
    }
}

impl Memory for HipMemory {
    fn address(&self) -> usize {
        self.address
    }

    unsafe fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller checked the range.
        unsafe {
            self.copy_now(self.address + offset, bytes.as_ptr().expose_provenance(), bytes.len())
        }
    }

    unsafe fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let to = bytes.as_mut_ptr().expose_provenance();
        // SAFETY: the caller checked the range.
        unsafe { self.copy_now(to, self.address + offset, bytes.len()) }
    }

    unsafe fn fill(&self, offset: usize, len: usize, byte: u8) -> Result<()> {
        // SAFETY: the caller checked the range.
        self.gpu.run_now(|driver, stream| unsafe {
            call!(driver, hipMemsetD8Async(self.address + offset, byte, len, stream))
        })
    }

    fn export(&self) -> Result<Export> {
        let ((base, _), mut handle) = (self.allocation()?, IpcHandle([0; 64]));
        // SAFETY: the call stores one handle.
        let got = self
            .gpu
            .within(|driver| unsafe { call!(driver, hipIpcGetMemHandle(&mut handle, base)) });
        // The runtime's default needs calls that only the driver which comes with ROCm has.
        got.map_err(|cause| {
            error!(
                Unavailable,
                "{cause}; with the kernel's own amdgpu, set HSA_ENABLE_IPC_MODE_LEGACY=0"
            )
        })?;
        Ok(Export { handle: handle.0.into(), offset: self.address - base, fd: None })
    }

    /// Whatever range HIP is given, its descriptor names a whole block, and it does not say where in
    /// the block the range is. Only an allocation that is a block of its own can be located.
    fn dma_buf(&self) -> Result<(OwnedFd, usize)> {
        let Some(export) = self.gpu.driver.api.hipMemGetHandleForAddressRange else {
            bail!(Unavailable, "exporting a dma-buf needs ROCm 7 or later");
        };
        let (base, len) = self.allocation()?;
        if len < SHARING_UNIT {
            bail!(Unavailable, "exporting a dma-buf needs an allocation of at least 2 MiB");
        }
        let (mut fd, len) = (-1, len.next_multiple_of(rustix::param::page_size()));
        // SAFETY: on success the call stores one new descriptor, which is ours to close.
        self.gpu.within(|driver| unsafe {
            let status = export(&mut fd, base, len, sys::MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
            driver.check("hipMemGetHandleForAddressRange", status)?;
            Ok((OwnedFd::from_raw_fd(fd), self.address - base))
        })
    }
}

impl Drop for HipMemory {
    fn drop(&mut self) {
        // SAFETY: this value allocated or opened what it releases, and no work uses it any more.
        let _ = self.gpu.within(|driver| unsafe {
            match self.origin {
                Origin::Allocated => call!(driver, hipFree(self.address)),
                Origin::Imported { base } => call!(driver, hipIpcCloseMemHandle(base)),
                Origin::Adopted => Ok(()),
            }
        });
    }
}
