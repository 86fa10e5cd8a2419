//! The requests of `drm.h` and `xe_drm.h`. Each struct ends with the last field that is used.

pub(crate) type Outcome<T = ()> = rustix::io::Result<T>;

/// The low byte of an `ioctl`'s number.
pub(crate) mod request {
    pub(crate) const VERSION: u8 = 0x00;
    pub(crate) const GEM_CLOSE: u8 = 0x09;
    pub(crate) const PRIME_HANDLE_TO_FD: u8 = 0x2d;
    pub(crate) const PRIME_FD_TO_HANDLE: u8 = 0x2e;
    pub(crate) const DEVICE_QUERY: u8 = 0x40;
    pub(crate) const GEM_CREATE: u8 = 0x41;
    pub(crate) const GEM_MMAP_OFFSET: u8 = 0x42;
    pub(crate) const VM_CREATE: u8 = 0x43;
    pub(crate) const VM_DESTROY: u8 = 0x44;
    pub(crate) const VM_BIND: u8 = 0x45;
    pub(crate) const EXEC_QUEUE_CREATE: u8 = 0x46;
    pub(crate) const EXEC_QUEUE_DESTROY: u8 = 0x47;
    pub(crate) const EXEC_QUEUE_GET_PROPERTY: u8 = 0x48;
    pub(crate) const EXEC: u8 = 0x49;
    pub(crate) const WAIT_USER_FENCE: u8 = 0x4a;
}

pub(crate) const CLASS_RENDER: u16 = 0;
pub(crate) const CLASS_COPY: u16 = 1;
pub(crate) const CLASS_COMPUTE: u16 = 4;

#[repr(C)]
pub(crate) struct Version {
    pub(crate) numbers: [i32; 3],
    pub(crate) name_len: usize,
    pub(crate) name: *mut u8,
}

#[repr(C)]
pub(crate) struct Prime {
    pub(crate) handle: u32,
    _flags: u32,
    pub(crate) fd: i32,
}

#[repr(C)]
pub(crate) struct DeviceQuery {
    _extensions: u64,
    pub(crate) query: u32,
    pub(crate) size: u32,
    pub(crate) data: *mut u8,
}

#[repr(C)]
pub(crate) struct GemCreate {
    _extensions: u64,
    pub(crate) size: usize,
    _placement_and_flags: [u32; 2],
    pub(crate) vm_id: u32,
    pub(crate) handle: u32,
}

#[repr(C)]
pub(crate) struct GemMmapOffset {
    _extensions: u64,
    pub(crate) handle: u32,
    pub(crate) flags: u32,
    pub(crate) offset: u64,
}

#[repr(C)]
pub(crate) struct VmCreate {
    _extensions: u64,
    _flags: u32,
    pub(crate) vm_id: u32,
}

pub(crate) const BIND_MAP: u32 = 0;
pub(crate) const BIND_UNMAP: u32 = 1;
pub(crate) const BIND_MAP_USERPTR: u32 = 2;
pub(crate) const BIND_PREFETCH: u32 = 4;
pub(crate) const BIND_FLAG_READONLY: u32 = 1;

#[repr(C)]
pub(crate) struct BindOp {
    _extensions: u64,
    pub(crate) obj: u32,
    _pat_index: u16,
    /// Or the host's address.
    pub(crate) obj_offset: usize,
    pub(crate) range: usize,
    pub(crate) addr: u64,
    pub(crate) op: u32,
    pub(crate) flags: u32,
    _rest: [u64; 4],
}

#[repr(C)]
pub(crate) struct VmBind {
    _extensions: u64,
    pub(crate) vm_id: u32,
    _exec_queue_id_and_pad: [u32; 2],
    pub(crate) num_binds: u32,
    /// With more than one, its first word points to them all.
    pub(crate) bind: BindOp,
    _pad: u32,
    pub(crate) num_syncs: u32,
    pub(crate) syncs: *const UserFence,
}

/// `drm_xe_sync`, of the only type that the driver uses.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct UserFence {
    _extensions_type_and_flags: [u64; 2],
    pub(crate) addr: u64,
    pub(crate) value: u64,
    _reserved: [u64; 2],
}

#[repr(C)]
pub(crate) struct QueueCreate {
    _extensions: u64,
    _width_and_placements: [u16; 2],
    pub(crate) vm_id: u32,
    _flags: u32,
    pub(crate) exec_queue_id: u32,
    /// A class, and an instance of it.
    pub(crate) instances: *const [u16; 2],
}

/// Its one property is whether the queue is banned.
#[repr(C)]
pub(crate) struct QueueProperty {
    _extensions: u64,
    pub(crate) exec_queue_id: u32,
    pub(crate) value: u64,
}

#[repr(C)]
pub(crate) struct Exec {
    _extensions: u64,
    pub(crate) exec_queue_id: u32,
    pub(crate) num_syncs: u32,
    pub(crate) syncs: *const UserFence,
    pub(crate) address: u64,
}

#[repr(C)]
pub(crate) struct WaitUserFence {
    _extensions: u64,
    pub(crate) addr: usize,
    pub(crate) op: u16,
    _flags_and_pad: [u16; 3],
    pub(crate) value: u64,
    pub(crate) mask: u64,
    /// In nanoseconds. A negative one never ends.
    pub(crate) timeout: i64,
    pub(crate) exec_queue_id: u32,
}

/// # Safety
/// `array` must hold `count` items for `'a`. With none it may be null.
pub(crate) unsafe fn items<'a, T>(array: *const T, count: u32) -> &'a [T] {
    // SAFETY: the caller vouches for the array.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(array, count as usize) } }
}
