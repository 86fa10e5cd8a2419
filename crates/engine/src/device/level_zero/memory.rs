//! Device memory: allocated here, by the application, or by another process.

use std::os::fd::OwnedFd;
use std::ptr::null_mut;

use super::driver::Context;
use super::gpu::Gpu;
use super::lent_fd::LentFds;
use super::sharing::{self, Handles};
use super::slot::append_copy;
use super::status::{call, output};
use super::sys::{self, Address, AllocDesc, ExportDesc};
use crate::device::{BlockCopy, Export, Memory, Reach};
use crate::memory::{Result, bail};

pub(super) struct GpuMemory {
    gpu: &'static Gpu,
    context: Context,
    /// Where the driver's allocation starts.
    base: Address,
    /// Where this memory starts within it.
    offset: usize,
    /// Whether it is spread over the tiles of a whole card.
    tiled: bool,
    origin: Origin,
}

enum Origin {
    Allocated,
    Adopted,
    Imported(LentFds),
}

impl GpuMemory {
    pub(super) fn allocate(gpu: &'static Gpu, len: usize) -> Result<Self> {
        let context = gpu.driver.context()?;
        let flags = sys::RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE;
        let mut relaxed = sys::RelaxedLimits { flags, ..Default::default() };
        // Memory that is not exportable may be compressed or pooled.
        let dma_buf = sys::EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;
        let mut export = ExportDesc { flags: dma_buf, ..Default::default() };
        if len as u64 > gpu.usual_max_allocation {
            export.pNext = (&raw mut relaxed).cast();
        }
        let desc = AllocDesc { pNext: (&raw mut export).cast(), ..Default::default() };
        // SAFETY: the handles are alive, and the chain outlives the call.
        let base = output(|to| unsafe {
            call!(context.api, zeMemAllocDevice(context.handle, &desc, len, 0, gpu.handle, to))
        })?;
        Ok(Self { gpu, context, base, offset: 0, tiled: gpu.tiled, origin: Origin::Allocated })
    }

    pub(super) fn adopt(gpu: &'static Gpu, address: Address, len: usize) -> Result<Self> {
        let context = gpu.driver.context()?;
        let (kind, holder) = context.memory_at(address)?;
        if kind != sys::MEMORY_TYPE_DEVICE {
            bail!(InvalidInput, "{address:#x} is not Level Zero device memory");
        }
        let allocation = context.allocation_of(address)?;
        if address + len > allocation.end {
            bail!(InvalidInput, "{len} bytes at {address:#x} go past the end of their allocation");
        }
        let (base, offset) = (allocation.start, address - allocation.start);
        if holder != gpu.handle {
            sharing::make_resident(gpu, base)?;
        }
        let tiled = gpu.driver.tiles_of(holder).len() > 1;
        Ok(Self { gpu, context, base, offset, tiled, origin: Origin::Adopted })
    }

    pub(super) fn import(gpu: &'static Gpu, export: Export, len: usize) -> Result<Self> {
        let context = gpu.driver.context()?;
        let (base, lent) = sharing::open(gpu, &export.handle, export.fd)?;
        let offset = export.offset;
        let memory =
            Self { gpu, context, base, offset, tiled: false, origin: Origin::Imported(lent) };
        let size = context.allocation_of(base)?.end.saturating_sub(base);
        if offset.checked_add(len).is_none_or(|end| end > size) {
            bail!(
                PeerLost,
                "the peer's {size} bytes of device memory do not hold {len} at {offset}"
            );
        }
        // If another thread launched a kernel during the opening, the driver would never map this
        // memory for kernels by itself.
        sharing::make_resident(gpu, base).map(|()| memory)
    }

    /// Lets `peer`, another device of the same driver, use the first `len` bytes.
    pub(super) fn reach_from(&self, peer: &'static Gpu, len: usize) -> Result<Reach> {
        if self.tiled && self.gpu.card != peer.card {
            // The driver's own way would close a descriptor twice, once this memory is exported.
            let mapped = Self::import(peer, self.export()?, len)?;
            return Ok(Reach { address: mapped.address(), _guard: Some(Box::new(mapped)) });
        }
        sharing::make_resident(peer, self.base)?;
        Ok(Reach { address: self.address(), _guard: None })
    }

    fn handles(&self) -> Result<Handles> {
        // SAFETY: the allocation lives as long as this value.
        unsafe { Handles::of(self.gpu, self.base, self.tiled) }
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
        // The driver cannot pin read-only memory. It makes a copy instead, which on a whole card it
        // then reads at the wrong offset.
        const CHUNK: usize = 16 << 20;
        bytes.chunks(CHUNK).map(Vec::from).enumerate().try_for_each(|(index, writable)| {
            // The driver's addresses lie so high that a step beyond the last chunk may overflow.
            let to = self.address() + offset + index * CHUNK;
            let from = writable.as_ptr().expose_provenance();
            // SAFETY: the caller checked the range.
            unsafe { self.copy(BlockCopy { from, to, len: writable.len() }) }
        })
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
        self.handles()?.into_export(self.offset)
    }

    fn dma_buf(&self) -> Result<(OwnedFd, usize)> {
        let (fd, base) = self.handles()?.into_dma_buf()?;
        Ok((fd, base + self.offset))
    }

    fn check_exportable_by_address(&self) -> Result<()> {
        // Libraries take the start of the allocation for the start of its dma-buf.
        if self.gpu.exports_dma_bufs && self.handles()?.into_dma_buf()?.1 != 0 {
            bail!(
                Unavailable,
                "the memory is part of the driver's pool; allocate it with \
                 ze_external_memory_export_desc_t"
            );
        }
        Ok(())
    }
}

impl Drop for GpuMemory {
    fn drop(&mut self) {
        let (Context { api, handle: context, .. }, base) = (self.context, self.base);
        // SAFETY: each call undoes the one that gave `base`, and no work uses the memory any more.
        let release = |call: unsafe extern "C" fn(_, _) -> _| _ = unsafe { call(context, base) };
        match std::mem::replace(&mut self.origin, Origin::Adopted) {
            Origin::Allocated => release(api.zeMemFree),
            Origin::Adopted => {}
            Origin::Imported(lent) => lent.reclaim(|| release(api.zeMemCloseIpcHandle)),
        }
    }
}
