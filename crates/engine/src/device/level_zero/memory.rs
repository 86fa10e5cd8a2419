//! Device memory: allocated here, by the application, or by another process.

use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::ptr::null_mut;

use super::driver::Context;
use super::gpu::Gpu;
use super::lent_fd::LentFd;
use super::slot::append_copy;
use super::status::{call, output};
use super::sys::{self, Address, AllocDesc, AllocProperties, ExportDesc, ExportFd, IpcHandle};
use crate::device::{BlockCopy, Export, Memory};
use crate::memory::{Context as _, Result, bail};

const DMA_BUF: u32 = sys::EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;

pub(super) struct GpuMemory {
    gpu: &'static Gpu,
    context: Context,
    /// Where the driver's allocation starts.
    base: Address,
    /// Where this memory starts within it.
    offset: usize,
    origin: Origin,
}

enum Origin {
    Allocated,
    Adopted,
    Imported(Option<LentFd>),
}

impl GpuMemory {
    pub(super) fn allocate(gpu: &'static Gpu, len: usize) -> Result<Self> {
        let context = gpu.driver.context()?;
        let flags = sys::RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE;
        let mut relaxed = sys::RelaxedLimits { flags, ..Default::default() };
        // Memory that is not exportable may be compressed, so that a NIC would move compressed
        // bytes, or pooled, so that its dma-buf would begin with something else.
        let mut export = ExportDesc { flags: DMA_BUF, ..Default::default() };
        if len as u64 > gpu.usual_max_allocation {
            export.pNext = (&raw mut relaxed).cast();
        }
        let desc = AllocDesc { pNext: (&raw mut export).cast(), ..Default::default() };
        // SAFETY: the handles are alive, and the chain outlives the call.
        let base = output(|to| unsafe {
            call!(context.api, zeMemAllocDevice(context.handle, &desc, len, 0, gpu.handle, to))
        })?;
        Ok(Self { gpu, context, base, offset: 0, origin: Origin::Allocated })
    }

    pub(super) fn adopt(gpu: &'static Gpu, address: Address, len: usize) -> Result<Self> {
        let context = gpu.driver.context()?;
        if context.memory_type(address)? != sys::MEMORY_TYPE_DEVICE {
            bail!(InvalidInput, "{address:#x} is not Level Zero device memory");
        }
        let allocation = context.allocation_of(address)?;
        if address + len > allocation.end {
            bail!(InvalidInput, "{len} bytes at {address:#x} go past the end of their allocation");
        }
        let (base, offset) = (allocation.start, address - allocation.start);
        Ok(Self { gpu, context, base, offset, origin: Origin::Adopted })
    }

    pub(super) fn import(gpu: &'static Gpu, export: Export, len: usize) -> Result<Self> {
        let context = gpu.driver.context()?;
        let (Ok(mut handle), Some(fd)) = (export.handle.try_into().map(IpcHandle), export.fd)
        else {
            bail!(PeerLost, "device memory came without a whole handle and its descriptor");
        };
        // A recent driver takes an unchanged number to mean that it must fetch the descriptor from
        // the exporter, which it may have no right to do.
        let (base, lent) = LentFd::lend(fd, fd_in(&handle), |number| {
            handle.0[..size_of::<RawFd>()].copy_from_slice(&number.to_ne_bytes());
            // SAFETY: the context and device are alive, and the driver checks the handle.
            output(|to| unsafe {
                call!(context.api, zeMemOpenIpcHandle(context.handle, gpu.handle, handle, 0, to))
            })
        })?;
        let offset = export.offset;
        let memory = Self { gpu, context, base, offset, origin: Origin::Imported(lent) };
        let size = context.allocation_of(base)?.end.saturating_sub(base);
        if offset.checked_add(len).is_none_or(|end| end > size) {
            bail!(
                PeerLost,
                "the peer's {size} bytes of device memory do not hold {len} at {offset}"
            );
        }
        Ok(memory)
    }

    /// # Safety
    /// Both ranges must be memory that the device can reach.
    unsafe fn copy(&self, copy: BlockCopy) -> Result<()> {
        // SAFETY: the caller vouches for the ranges, and the list is this thread's for the call.
        self.gpu.immediately(|list| unsafe { append_copy(self.context.api, list, copy) })
    }
}

impl Memory for GpuMemory {
    fn address(&self) -> usize {
        self.base + self.offset
    }

    unsafe fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let (from, to) = (bytes.as_ptr().expose_provenance(), self.address() + offset);
        // SAFETY: the caller checked the range.
        unsafe { self.copy(BlockCopy { from, to, len: bytes.len() }) }
    }

    unsafe fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let (from, to) = (self.address() + offset, bytes.as_mut_ptr().expose_provenance());
        // SAFETY: the caller checked the range.
        unsafe { self.copy(BlockCopy { from, to, len: bytes.len() }) }
    }

    unsafe fn fill(&self, offset: usize, len: usize, byte: u8) -> Result<()> {
        let (api, to) = (self.context.api, self.address() + offset);
        // SAFETY: the caller checked the range. Every engine takes a pattern of one byte.
        self.gpu.immediately(|list| unsafe {
            call!(
                api,
                zeCommandListAppendMemoryFill(
                    list,
                    to,
                    &byte,
                    1,
                    len,
                    sys::NO_EVENT,
                    0,
                    null_mut()
                )
            )
        })
    }

    fn export(&self) -> Result<Export> {
        self.gpu.check_shareable()?;
        let Context { api, handle: context } = self.context;
        let mut handle = IpcHandle([0; _]);
        // SAFETY: the allocation is alive. A driver that exports dma-bufs puts a descriptor in
        // the handle, which lives as long.
        let fd = unsafe {
            call!(api, zeMemGetIpcHandle(context, self.base, &mut handle))?;
            duplicate(fd_in(&handle))?
        };
        forget_exporter(&mut handle);
        Ok(Export { handle: handle.0.into(), offset: self.offset, fd: Some(fd) })
    }

    fn dma_buf(&self) -> Result<(OwnedFd, usize)> {
        self.gpu.check_shareable()?;
        let Context { api, handle: context } = self.context;
        let mut export = ExportFd { flags: DMA_BUF, fd: -1, ..Default::default() };
        let mut chain = AllocProperties { pNext: (&raw mut export).cast(), ..Default::default() };
        // SAFETY: the chain outlives the call, and the descriptor lives as long as the allocation.
        unsafe {
            call!(api, zeMemGetAllocProperties(context, self.base, &mut chain, null_mut()))?;
            Ok((duplicate(export.fd)?, self.offset))
        }
    }
}

impl Drop for GpuMemory {
    fn drop(&mut self) {
        let (Context { api, handle: context }, base) = (self.context, self.base);
        // SAFETY: each call undoes the one that gave `base`, and no work uses the memory any more.
        let release = |call: unsafe extern "C" fn(_, _) -> _| _ = unsafe { call(context, base) };
        match std::mem::replace(&mut self.origin, Origin::Adopted) {
            Origin::Allocated => release(api.zeMemFree),
            Origin::Adopted => {}
            Origin::Imported(None) => release(api.zeMemCloseIpcHandle),
            Origin::Imported(Some(lent)) => lent.reclaim(|| release(api.zeMemCloseIpcHandle)),
        }
    }
}

/// Intel's handles begin with a descriptor of the exporting process.
fn fd_in(&IpcHandle([a, b, c, d, ..]): &IpcHandle) -> RawFd {
    RawFd::from_ne_bytes([a, b, c, d])
}

/// Newer handles name the exporting process. Up to release 26.14, Intel's driver then looks the
/// importer's number up in that process, where it may be other memory. Given no process, it takes
/// the number for the importer's own.
fn forget_exporter(handle: &mut IpcHandle) {
    let process = &mut handle.0[16..20];
    if *process == std::process::id().to_ne_bytes() {
        process.fill(0);
    }
}

/// The driver keeps one descriptor for each allocation, hands it out again and again, and closes it
/// when the allocation is freed.
///
/// # Safety
/// `fd` must be negative, or stay open for the call.
unsafe fn duplicate(fd: RawFd) -> Result<OwnedFd> {
    if fd < 0 {
        bail!(Unavailable, "the driver gave no descriptor for the device memory");
    }
    // SAFETY: the caller keeps it open.
    let fd = unsafe { BorrowedFd::borrow_raw(fd) };
    fd.try_clone_to_owned().context("cannot duplicate the descriptor of device memory")
}
