//! The types of `ze_api.h`, as far as the driver reads or writes them.

pub(super) type Status = u32;
pub(super) type Handle = usize;
pub(super) type Outcome<T = ()> = Result<T, Status>;

pub(super) const SUCCESS: Status = 0;
pub(super) const NOT_READY: Status = 1;
pub(super) const DEVICE_LOST: Status = 0x7000_0001;
pub(super) const OUT_OF_DEVICE_MEMORY: Status = 0x7000_0003;
pub(super) const MODULE_BUILD_FAILURE: Status = 0x7000_0004;
pub(super) const UNINITIALIZED: Status = 0x7800_0001;
pub(super) const UNSUPPORTED_FEATURE: Status = 0x7800_0003;
pub(super) const INVALID_ARGUMENT: Status = 0x7800_0004;
pub(super) const UNSUPPORTED_SIZE: Status = 0x7800_0009;

pub(super) const DMA_BUF: u32 = 2;

/// A struct that begins with `stype` and `pNext`.
#[repr(C)]
pub(super) struct Tagged<T> {
    pub(super) stype: u32,
    next: *mut Tagged<()>,
    pub(super) body: T,
}

/// The values of `stype`.
pub(super) mod stype {
    pub(crate) const DEVICE: u32 = 0x3;
    pub(crate) const COMPUTE: u32 = 0x4;
    pub(crate) const QUEUE_GROUP: u32 = 0x6;
    pub(crate) const DEVICE_MEMORY: u32 = 0x7;
    pub(crate) const CACHE: u32 = 0x9;
    pub(crate) const PEER: u32 = 0xb;
    pub(crate) const EXTERNAL_MEMORY: u32 = 0xc;
    pub(crate) const CONTEXT: u32 = 0xd;
    pub(crate) const QUEUE: u32 = 0xe;
    pub(crate) const LIST: u32 = 0xf;
    pub(crate) const FENCE: u32 = 0x12;
    pub(crate) const ALLOCATE: u32 = 0x15;
    pub(crate) const ALLOCATION: u32 = 0x17;
    pub(crate) const EXPORT: u32 = 0x18;
    pub(crate) const EXPORT_FD: u32 = 0x1a;
    pub(crate) const MODULE: u32 = 0x1b;
    pub(crate) const KERNEL: u32 = 0x1d;
    pub(crate) const PCI: u32 = 0x10008;
    pub(crate) const IP_VERSION: u32 = 0x1000f;
    pub(crate) const RELAXED_LIMITS: u32 = 0x20001;
}

impl<T> Tagged<T> {
    /// The `stype` and address of each struct that is chained to this one.
    pub(super) fn chain(&self) -> impl Iterator<Item = (u32, *mut Tagged<()>)> + use<T> {
        let mut next = self.next;
        std::iter::from_fn(move || {
            // SAFETY: the API has `pNext` be null or point to a struct with this beginning.
            let link = unsafe { next.as_ref()? };
            Some((link.stype, std::mem::replace(&mut next, link.next)))
        })
    }

    /// The body of the chained struct of that `stype`.
    ///
    /// # Safety
    /// `U` must be the body that the API gives `stype`.
    pub(super) unsafe fn extension<U>(&mut self, stype: u32) -> Option<&mut U> {
        let (_, link) = self.chain().find(|link| link.0 == stype)?;
        // SAFETY: the caller vouches for the type.
        Some(unsafe { &mut (*link.cast::<Tagged<U>>()).body })
    }
}

#[repr(C)]
pub(super) struct DeviceProperties {
    pub(super) kind: u32,
    pub(super) vendor: u32,
    _product: u32,
    pub(super) flags: u32,
    pub(super) tile: u32,
    pub(super) max_allocation: u64,
    _units_and_timers: [u64; 6],
    pub(super) uuid: [u8; 16],
    pub(super) name: [u8; 256],
}

#[repr(C)]
pub(super) struct QueueGroup {
    pub(super) flags: u32,
    pub(super) max_fill_pattern: usize,
    pub(super) queues: u32,
}

#[repr(C)]
pub(super) struct DeviceMemory {
    _flags_and_speed: [u32; 3],
    pub(super) size: u64,
    _name: [u8; 256],
}

#[repr(C)]
pub(super) struct Cache {
    _flags: u32,
    pub(super) size: usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct QueueDesc {
    pub(super) ordinal: u32,
    pub(super) index: u32,
    _flags: u32,
    pub(super) mode: u32,
}

#[repr(C)]
pub(super) struct AllocationProperties {
    pub(super) kind: u32,
    pub(super) id: u64,
    pub(super) page_size: u64,
}

#[repr(C)]
pub(super) struct ExportFd {
    pub(super) flags: u32,
    pub(super) fd: i32,
}

#[repr(C)]
pub(super) struct ModuleDesc {
    pub(super) format: u32,
    pub(super) size: usize,
    pub(super) input: *const u8,
}

#[repr(C)]
pub(super) struct KernelDesc {
    _flags: u32,
    pub(super) name: *const std::ffi::c_char,
}

/// The 64 bytes of an IPC handle. Like Intel's, it begins with a descriptor of the exporter.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct IpcHandle {
    pub(super) fd: i32,
    /// What `fd` was when the handle was made.
    pub(super) original_fd: i32,
    pub(super) pool_offset: usize,
    /// The exporter, at the offset where Intel's driver has it.
    pub(super) process: u32,
    pub(super) pci_address: [u8; 4],
    pub(super) inode: u64,
    /// Which of the allocation's handles it is. A whole card has one for each tile.
    pub(super) part: u8,
    pub(super) parts: u8,
    pub(super) unused: [u8; 28],
    /// Where Intel's driver says that the memory is compressed.
    pub(super) scramble: u8,
}

const _: () = assert!(size_of::<IpcHandle>() == 64);

/// The caller's array in a call that lists `available` things. Sets `count` as the API asks.
///
/// # Safety
/// `array` must be null or hold `count` items.
pub(super) unsafe fn listing<T>(count: &mut u32, array: *mut T, available: usize) -> &mut [T] {
    if *count == 0 || array.is_null() {
        *count = available as u32;
        return &mut [];
    }
    *count = (*count).min(available as u32);
    // SAFETY: the caller vouches for at least this many.
    unsafe { std::slice::from_raw_parts_mut(array, *count as usize) }
}
