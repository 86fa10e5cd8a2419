//! IPC handles, and the descriptors in them.
//!
//! The driver keeps one descriptor for an allocation while a handle on it is out. It closes that
//! descriptor when another card of this process maps the allocation, and closes the same number
//! again when the allocation is freed, by when it may be one of the application's files. So a
//! handle is put back as soon as its descriptor has been duplicated.

use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::sync::Mutex;

use super::driver::Context;
use super::extensions::Extensions;
use super::fd_bundle;
use super::gpu::Gpu;
use super::lent_fd::LentFds;
use super::status::{call, check, list, output};
use super::sys::{self, Address, GetHandles, Handle, IpcHandle, OpenHandles, PutHandle};
use crate::device::Export;
use crate::memory::{Context as _, Result, bail, lock};

/// Held while a handle is out, and while a card maps another's memory.
static DESCRIPTORS: Mutex<()> = Mutex::new(());

/// The calls that not every loader and driver has. Each comes with the context as it names it.
pub(super) struct SharingCalls {
    put: Option<(PutHandle, Handle)>,
    /// For memory that is spread over the tiles of a card, and has a handle for each.
    for_tiles: Option<(GetHandles, OpenHandles, Handle)>,
}

impl SharingCalls {
    pub(super) fn of(extensions: Extensions, context: Handle) -> Self {
        let native = extensions.native(sys::LOADER_HANDLE_CONTEXT, context);
        // SAFETY: each type is the one that Intel gives the name.
        unsafe {
            let drivers_put =
                || extensions.library()?.function("zeMemPutIpcHandle").ok().zip(native);
            let for_tiles = || {
                let get = extensions.function(c"zexMemGetIpcHandles")?;
                Some((get, extensions.function(c"zexMemOpenIpcHandles")?, native?))
            };
            let put = extensions.api.zeMemPutIpcHandle.zip(Some(context)).or_else(drivers_put);
            Self { put, for_tiles: for_tiles() }
        }
    }
}

/// An allocation's handles, each with a descriptor of our own.
pub(super) struct Handles(Vec<(IpcHandle, OwnedFd)>);

impl Handles {
    /// # Safety
    /// `base` must be the start of a live allocation on `gpu`.
    pub(super) unsafe fn of(gpu: &Gpu, base: Address, tiled: bool) -> Result<Self> {
        let id = gpu.id;
        if !gpu.exports_dma_bufs {
            bail!(Unavailable, "the driver of {id} exports no dma-buf");
        }
        let Context { api, handle: context, sharing } = gpu.driver.context()?;
        let _descriptors = lock(&DESCRIPTORS);
        // SAFETY: the allocation is alive, and `list` and `output` pass room for what is stored.
        let handles = unsafe {
            match sharing.for_tiles {
                _ if !tiled => vec![output(|to| call!(api, zeMemGetIpcHandle(context, base, to)))?],
                Some((get, _, context)) => {
                    list(|n, to| check("zexMemGetIpcHandles", get(context, base, n, to)))?
                }
                None => bail!(
                    Unavailable,
                    "memory of {id} is spread over its tiles, and this driver cannot share that; \
                     use a tile's id, or set ZE_FLAT_DEVICE_HIERARCHY=FLAT"
                ),
            }
        };
        // SAFETY: a driver that exports dma-bufs puts a descriptor in each handle, and keeps it
        // open until the handle is put back.
        let owned = handles.iter().map(|handle| Ok((*handle, unsafe { duplicate(handle.fd()) }?)));
        let owned = owned.collect::<Result<_>>();
        // Given a second tile's handle, the driver would close its descriptor and go on using the
        // number. That one stays out until the memory is freed, so no other card may map it.
        if let (Some((put, context)), Some(&first)) = (sharing.put, handles.first()) {
            // SAFETY: the handle is this context's, and is put back once.
            unsafe { put(context, first) };
        }
        owned.map(Self)
    }

    pub(super) fn into_export(self, offset: usize) -> Result<Export> {
        let (handles, fds): (Vec<_>, _) = self.0.into_iter().unzip();
        let handle = handles.into_iter().flat_map(|handle| handle.without_exporter().0).collect();
        Ok(Export { handle, offset, fd: Some(fd_bundle::pack(fds)?) })
    }

    /// The file that holds the allocation's plain bytes, and where they start in it.
    pub(super) fn into_dma_buf(self) -> Result<(OwnedFd, usize)> {
        match <[_; 1]>::try_from(self.0) {
            Ok([(handle, _)]) if handle.is_compressed() => bail!(
                Unavailable,
                "the driver compresses this memory; allocate it with \
                 ze_external_memory_export_desc_t"
            ),
            Ok([(handle, fd)]) => Ok((fd, handle.pool_offset())),
            Err(_) => bail!(
                Unavailable,
                "the memory is spread over a card's tiles, so no one dma-buf covers it; use a \
                 tile's id, or set ZE_FLAT_DEVICE_HIERARCHY=FLAT"
            ),
        }
    }
}

/// Maps an exported allocation for `gpu`, and returns its start.
pub(super) fn open(gpu: &Gpu, handles: &[u8], fd: Option<OwnedFd>) -> Result<(Address, LentFds)> {
    let Context { api, handle: context, sharing } = gpu.driver.context()?;
    let (whole, rest) = handles.as_chunks();
    let mut handles = Vec::from_iter(whole.iter().copied().map(IpcHandle));
    let fds = fd.filter(|_| rest.is_empty()).and_then(|fd| fd_bundle::unpack(fd, handles.len()));
    let (Some(fds), Some(highest)) = (fds, handles.iter().map(IpcHandle::fd).max()) else {
        bail!(PeerLost, "device memory came without a whole handle and its descriptor");
    };
    let device = gpu.driver.extensions().native(sys::LOADER_HANDLE_DEVICE, gpu.handle);
    // A recent driver takes an unchanged number to mean that it must fetch the descriptor from the
    // exporter, which it may have no right to do.
    LentFds::lend(&fds, highest, |numbers| {
        handles.iter_mut().zip(numbers).for_each(|(handle, &number)| handle.set_fd(number));
        // SAFETY: the context and device are alive, and the driver checks the handles.
        output(|to| unsafe {
            match (&mut handles[..], sharing.for_tiles.zip(device)) {
                ([one], _) => call!(api, zeMemOpenIpcHandle(context, gpu.handle, *one, 0, to)),
                (all, Some(((_, open, context), device))) => {
                    let status = open(context, device, all.len() as u32, all.as_mut_ptr(), 0, to);
                    check("zexMemOpenIpcHandles", status)
                }
                _ => bail!(Unavailable, "this driver cannot map memory that is spread over tiles"),
            }
        })
    })
}

/// Maps an allocation that was opened, or is another device's, for `gpu`'s copies and kernels until
/// it is freed. Left to itself, the driver would do that within a copy, but not surely for a kernel.
pub(super) fn make_resident(gpu: &Gpu, base: Address) -> Result<()> {
    let context = gpu.driver.context()?;
    // Pooled memory that was opened lies within an allocation of the whole pool.
    let len = context.allocation_of(base)?.end.saturating_sub(base);
    let _descriptors = lock(&DESCRIPTORS);
    // SAFETY: the handles are alive, and the range was just seen to be in an allocation.
    unsafe {
        call!(context.api, zeContextMakeMemoryResident(context.handle, gpu.handle, base, len))
    }
}

/// The layout is that of Intel's driver. Older releases leave the later fields zero.
impl IpcHandle {
    const PROCESS: std::ops::Range<usize> = 16..20;
    const COMPRESSED: usize = 62;

    /// A descriptor of the exporting process.
    fn fd(&self) -> RawFd {
        let [a, b, c, d, ..] = self.0;
        RawFd::from_ne_bytes([a, b, c, d])
    }

    fn set_fd(&mut self, fd: RawFd) {
        self.0[..size_of::<RawFd>()].copy_from_slice(&fd.to_ne_bytes());
    }

    /// Small allocations share a file, unless they were made for export.
    fn pool_offset(&self) -> usize {
        usize::from_ne_bytes(self.0.as_chunks().0[1])
    }

    fn is_compressed(&self) -> bool {
        self.0[Self::COMPRESSED] != 0
    }

    /// Up to release 26.14, the driver looks the importer's number up in the process that the
    /// handle names, where it may be other memory. Given none, it takes the number for its own.
    fn without_exporter(mut self) -> Self {
        if self.0[Self::PROCESS] == std::process::id().to_ne_bytes() {
            self.0[Self::PROCESS].fill(0);
        }
        self
    }
}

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
