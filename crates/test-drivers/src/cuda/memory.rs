//! Allocation, pinning and sharing.

use std::ffi::{c_int, c_uint};
use std::os::fd::{BorrowedFd, IntoRawFd};

use crate::gpu::{
    CONFIG, Failure, GRANULARITY, Gpu, Handle, IpcHandle, Out, Outcome, Status, c_functions, misuse,
};

const FABRIC: c_int = 8;
const POSIX_FILE_DESCRIPTOR: c_int = 1;

/// `CUmemLocation`
#[repr(C)]
struct Location {
    kind: c_int,
    ordinal: c_int,
}

/// The start of `CUmemAllocationProp`.
#[repr(C)]
struct Properties {
    kind: c_int,
    handle_types: c_int,
    location: Location,
}

/// `CUmemAccessDesc`
#[repr(C)]
struct Access {
    location: Location,
    flags: c_int,
}

impl Location {
    fn card(&self, gpu: &Gpu) -> Outcome<usize> {
        const DEVICE: c_int = 1;
        if self.kind != DEVICE {
            misuse!(InvalidValue, "the location is not a device");
        }
        gpu.card(self.ordinal)
    }
}

impl Properties {
    fn card(&self, gpu: &Gpu) -> Outcome<usize> {
        const PINNED: c_int = 1;
        if self.kind != PINNED || self.handle_types & !(POSIX_FILE_DESCRIPTOR | FABRIC) != 0 {
            misuse!(InvalidValue, "the allocation or handle type is wrong");
        }
        self.location.card(gpu)
    }
}

fn check_zero(what: &str, value: u64) -> Outcome {
    if value != 0 {
        misuse!(InvalidValue, "the {what} must be zero");
    }
    Ok(())
}

fn check_handle_type(kind: c_int) -> Outcome {
    if kind != POSIX_FILE_DESCRIPTOR {
        misuse!(InvalidValue, "handle type {kind} is not a file descriptor");
    }
    Ok(())
}

c_functions! {
    fn cuMemAlloc_v2(gpu, address: Out<usize>, len: usize) {
        let card = gpu.current()?;
        address.set(gpu.allocate(card, len)?)
    }

    fn cuMemFree_v2(gpu, address: usize) {
        gpu.current()?;
        gpu.free(address)
    }

    fn cuMemGetAddressRange_v2(gpu, base: Out<usize>, len: Out<usize>, address: usize) {
        gpu.current()?;
        let range = gpu.address_range(address)?;
        base.set_if_wanted(range.0)?;
        len.set_if_wanted(range.1)
    }

    fn cuMemHostAlloc(gpu, address: Out<usize>, len: usize, _flags: c_uint) {
        gpu.current()?;
        address.set(gpu.allocate_host(len)?)
    }

    fn cuMemFreeHost(gpu, address: usize) {
        gpu.current()?;
        gpu.free_host(address)
    }

    fn cuMemHostRegister_v2(gpu, address: usize, len: usize, _flags: c_uint) {
        gpu.current()?;
        gpu.register_host(address, len)
    }

    fn cuMemHostUnregister(gpu, address: usize) {
        gpu.current()?;
        gpu.unregister_host(address)
    }

    fn cuPointerGetAttributes(gpu, count: c_uint, which: &c_uint, value: &*mut c_uint, address: usize) {
        gpu.cards()?;
        if count != 1 {
            misuse!(InvalidValue, "only one attribute at a time is emulated");
        }
        let answer = match which {
            2 if gpu.holder_of(address).is_some() => 2,              // MEMORY_TYPE
            2 => gpu.device_pointer_of_host(address).is_ok().into(),
            8 | 17 => 0,                                             // IS_MANAGED, MEMPOOL_HANDLE
            9 => gpu.holder_of(address).unwrap_or(0) as c_uint,      // DEVICE_ORDINAL
            10 => gpu.is_classic(address).into(),                    // IS_LEGACY_CUDA_IPC_CAPABLE
            14 => gpu.is_shareable(address).into(),                  // ALLOWED_HANDLE_TYPES
            _ => misuse!(InvalidValue, "attribute {which} is not emulated"),
        };
        // SAFETY: the caller passes a place for the value, which has at least this size.
        unsafe { value.write(answer) };
        Ok(())
    }

    fn cuMemHostGetDevicePointer_v2(gpu, mapped: Out<usize>, address: usize, flags: c_uint) {
        gpu.current()?;
        check_zero("flags", flags.into())?;
        mapped.set(gpu.device_pointer_of_host(address)?)
    }

    fn cuIpcGetMemHandle(gpu, handle: Out<IpcHandle>, address: usize) {
        gpu.current()?;
        handle.set(gpu.export_ipc(address)?)
    }

    fn cuIpcOpenMemHandle_v2(gpu, address: Out<usize>, handle: IpcHandle, flags: c_uint) {
        const LAZY_ENABLE_PEER_ACCESS: c_uint = 1;
        if flags != LAZY_ENABLE_PEER_ACCESS {
            misuse!(InvalidValue, "the flags are {flags}");
        }
        let card = gpu.current()?;
        address.set(gpu.open_ipc(card, &handle)?)
    }

    fn cuIpcCloseMemHandle(gpu, address: usize) {
        gpu.current()?;
        gpu.close_ipc(address)
    }

    fn cuMemGetHandleForAddressRange(
        gpu, fd: Out<c_int>, address: usize, len: usize, kind: c_int, _flags: u64,
    ) {
        gpu.current()?;
        fd.set(gpu.export_dma_buf(address, len, kind)?)
    }

    fn cuMemGetAllocationGranularity(gpu, bytes: Out<usize>, properties: &Properties, _which: c_int) {
        properties.card(gpu)?;
        bytes.set(GRANULARITY)
    }

    fn cuMemCreate(gpu, handle: Out<Handle>, len: usize, properties: &Properties, flags: u64) {
        check_zero("flags", flags)?;
        match CONFIG.fabric_handles {
            _ if properties.handle_types & FABRIC == 0 => {}
            Some(true) => crate::driver::count("fabric allocation"),
            Some(false) => return Err(Failure::Refused(Status::NotSupported)),
            None => misuse!(InvalidValue, "the card has no fabric handles"),
        }
        handle.set(gpu.create_physical(properties.card(gpu)?, len, properties.handle_types != 0)?)
    }

    fn cuMemRetainAllocationHandle(gpu, handle: Out<Handle>, address: usize) {
        handle.set(gpu.retain_physical(address)?)
    }

    fn cuMemRelease(gpu, handle: Handle) {
        gpu.release_physical(handle)
    }

    fn cuMemAddressReserve(
        gpu, address: Out<usize>, len: usize, alignment: usize, _hint: usize, flags: u64,
    ) {
        check_zero("flags", flags)?;
        address.set(gpu.reserve(len, alignment)?)
    }

    fn cuMemAddressFree(gpu, address: usize, len: usize) {
        gpu.unreserve(address, len)
    }

    fn cuMemMap(gpu, address: usize, len: usize, offset: u64, handle: Handle, flags: u64) {
        check_zero("offset and flags", offset | flags)?;
        gpu.map(address, len, handle)
    }

    fn cuMemUnmap(gpu, address: usize, len: usize) {
        gpu.unmap(address, len)
    }

    fn cuMemSetAccess(gpu, address: usize, len: usize, list: *const Access, count: usize) {
        const READ_WRITE: c_int = 3;
        // SAFETY: the caller passes `count` entries.
        for access in unsafe { std::slice::from_raw_parts(list, count) } {
            if access.flags != READ_WRITE {
                misuse!(InvalidValue, "only read-write access is emulated");
            }
            gpu.grant_access(address, len, access.location.card(gpu)?)?;
        }
        Ok(())
    }

    fn cuMemExportToShareableHandle(gpu, fd: Out<c_int>, handle: Handle, kind: c_int, flags: u64) {
        check_handle_type(kind)?;
        check_zero("flags", flags)?;
        fd.set(gpu.export_physical(handle)?.into_raw_fd())
    }

    fn cuMemImportFromShareableHandle(gpu, handle: Out<Handle>, fd: usize, kind: c_int) {
        check_handle_type(kind)?;
        let Ok(fd) = c_int::try_from(fd) else {
            misuse!(InvalidValue, "the argument must be the descriptor, not its address");
        };
        // SAFETY: the caller keeps the descriptor open during the call.
        handle.set(gpu.import_physical(unsafe { BorrowedFd::borrow_raw(fd) })?)
    }
}
