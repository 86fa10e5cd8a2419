//! The part of the CUDA driver API that is used, as `cuda.h` declares it.

use std::ffi::{c_char, c_int, c_uint, c_void};

use crate::loader::c_table;

pub(super) type Status = c_uint;
pub(super) type Ordinal = c_int;
pub(super) type DevicePointer = usize;
pub(super) type PhysicalHandle = u64;

/// A context, stream, event, module or function. The driver allows each on any thread.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct Handle(pub(super) usize);

pub(super) const SUCCESS: Status = 0;
pub(super) const ERROR_OUT_OF_MEMORY: Status = 2;
pub(super) const ERROR_NO_DEVICE: Status = 100;
pub(super) const ERROR_NOT_READY: Status = 600;
pub(super) const ERROR_PEER_ACCESS_ALREADY_ENABLED: Status = 704;

pub(super) const DEVICE_ATTRIBUTE_INTEGRATED: c_int = 18;
pub(super) const DEVICE_ATTRIBUTE_L2_CACHE_SIZE: c_int = 38;
pub(super) const DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: c_int = 75;
pub(super) const DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: c_int = 76;
pub(super) const DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED: c_int = 110;
pub(super) const DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED: c_int = 128;
pub(super) const DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED: c_int = 124;
pub(super) const DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED: c_int = 3;

pub(super) const STREAM_NON_BLOCKING: c_uint = 1;
pub(super) const EVENT_DISABLE_TIMING: c_uint = 2;
pub(super) const IPC_MEM_LAZY_ENABLE_PEER_ACCESS: c_uint = 1;
pub(super) const MEMHOSTREGISTER_PORTABLE: c_uint = 1;
pub(super) const MEMHOSTREGISTER_DEVICEMAP: c_uint = 2;
pub(super) const MEMHOSTALLOC_DEVICEMAP: c_uint = 2;
pub(super) const POINTER_ATTRIBUTE_MEMORY_TYPE: c_int = 2;
pub(super) const POINTER_ATTRIBUTE_IS_MANAGED: c_int = 8;
pub(super) const POINTER_ATTRIBUTE_DEVICE_ORDINAL: c_int = 9;
pub(super) const POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE: c_int = 10;
pub(super) const POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES: c_int = 14;
pub(super) const POINTER_ATTRIBUTE_MEMPOOL_HANDLE: c_int = 17;
pub(super) const MEMORYTYPE_DEVICE: u64 = 2;
pub(super) const MEMCPY_SRC_ACCESS_ORDER_STREAM: c_int = 1;
pub(super) const MEM_ALLOCATION_TYPE_PINNED: c_int = 1;
pub(super) const MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR: c_int = 1;
pub(super) const MEM_HANDLE_TYPE_FABRIC: c_int = 8;
pub(super) const MEM_LOCATION_TYPE_DEVICE: c_int = 1;
pub(super) const MEM_ACCESS_FLAGS_PROT_READWRITE: c_int = 3;
pub(super) const MEM_ALLOC_GRANULARITY_RECOMMENDED: c_int = 1;
pub(super) const MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD: c_int = 1;

/// `CUipcMemHandle`
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct IpcHandle(pub(super) [u8; 64]);

/// `CUmemLocation`
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct MemLocation {
    pub(super) kind: c_int,
    pub(super) id: c_int,
}

/// `CUmemAllocationProp`
#[derive(Default)]
#[repr(C)]
pub(super) struct MemAllocationProp {
    pub(super) kind: c_int,
    pub(super) requested_handle_types: c_int,
    pub(super) location: MemLocation,
    pub(super) win32_metadata: usize,
    pub(super) compression_type: u8,
    pub(super) gpu_direct_rdma_capable: u8,
    pub(super) usage: u16,
    pub(super) reserved: [u8; 4],
}

/// `CUmemAccessDesc`
#[repr(C)]
pub(super) struct MemAccessDesc {
    pub(super) location: MemLocation,
    pub(super) flags: c_int,
}

/// `CUmemcpyAttributes`
#[derive(Default)]
#[repr(C)]
pub(super) struct MemcpyAttributes {
    pub(super) source_access_order: c_int,
    pub(super) location_hints: [MemLocation; 2],
    pub(super) flags: c_uint,
}

c_table! {
    pub(super) struct Api {
        required {
            fn cuInit(flags: c_uint) -> Status;
            fn cuDriverGetVersion(version: *mut c_int) -> Status;
            fn cuGetErrorName(status: Status, name: *mut *const c_char) -> Status;
            fn cuGetErrorString(status: Status, text: *mut *const c_char) -> Status;

            fn cuDeviceGetCount(count: *mut c_int) -> Status;
            fn cuDeviceGet(device: *mut Ordinal, index: c_int) -> Status;
            fn cuDeviceGetName(name: *mut c_char, len: c_int, device: Ordinal) -> Status;
            fn cuDeviceGetUuid_v2(uuid: *mut [u8; 16], device: Ordinal) -> Status;
            fn cuDeviceGetPCIBusId(address: *mut c_char, len: c_int, device: Ordinal) -> Status;
            fn cuDeviceTotalMem_v2(bytes: *mut usize, device: Ordinal) -> Status;
            fn cuDeviceGetAttribute(value: *mut c_int, which: c_int, device: Ordinal) -> Status;
            fn cuDeviceCanAccessPeer(can: *mut c_int, device: Ordinal, peer: Ordinal) -> Status;
            fn cuDeviceGetP2PAttribute(
                value: *mut c_int, which: c_int, from: Ordinal, to: Ordinal,
            ) -> Status;

            fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: Ordinal) -> Status;
            fn cuCtxPushCurrent_v2(context: Handle) -> Status;
            fn cuCtxPopCurrent_v2(context: *mut Handle) -> Status;
            fn cuCtxEnablePeerAccess(peer: Handle, flags: c_uint) -> Status;

            fn cuMemAlloc_v2(address: *mut DevicePointer, len: usize) -> Status;
            fn cuMemFree_v2(address: DevicePointer) -> Status;
            fn cuMemGetAddressRange_v2(
                base: *mut DevicePointer, len: *mut usize, address: DevicePointer,
            ) -> Status;
            fn cuMemHostAlloc(address: *mut *mut c_void, len: usize, flags: c_uint) -> Status;
            fn cuMemFreeHost(address: *mut c_void) -> Status;
            fn cuMemHostRegister_v2(address: *mut c_void, len: usize, flags: c_uint) -> Status;
            fn cuMemHostUnregister(address: *mut c_void) -> Status;
            fn cuPointerGetAttributes(
                count: c_uint, attributes: *const c_int, values: *const *mut c_void, address: usize,
            ) -> Status;
            fn cuMemHostGetDevicePointer_v2(
                mapped: *mut DevicePointer, address: *mut c_void, flags: c_uint,
            ) -> Status;

            fn cuIpcGetMemHandle(handle: *mut IpcHandle, address: DevicePointer) -> Status;
            fn cuIpcOpenMemHandle_v2(
                address: *mut DevicePointer, handle: IpcHandle, flags: c_uint,
            ) -> Status;
            fn cuIpcCloseMemHandle(address: DevicePointer) -> Status;

            fn cuMemGetAllocationGranularity(
                bytes: *mut usize, properties: *const MemAllocationProp, which: c_int,
            ) -> Status;
            fn cuMemCreate(
                handle: *mut PhysicalHandle, len: usize, properties: *const MemAllocationProp,
                flags: u64,
            ) -> Status;
            fn cuMemRetainAllocationHandle(handle: *mut PhysicalHandle, address: DevicePointer) -> Status;
            fn cuMemRelease(handle: PhysicalHandle) -> Status;
            fn cuMemAddressReserve(
                address: *mut DevicePointer, len: usize, alignment: usize, hint: DevicePointer,
                flags: u64,
            ) -> Status;
            fn cuMemAddressFree(address: DevicePointer, len: usize) -> Status;
            fn cuMemMap(
                address: DevicePointer, len: usize, offset: usize, handle: PhysicalHandle, flags: u64,
            ) -> Status;
            fn cuMemUnmap(address: DevicePointer, len: usize) -> Status;
            fn cuMemSetAccess(
                address: DevicePointer, len: usize, access: *const MemAccessDesc, count: usize,
            ) -> Status;
            fn cuMemExportToShareableHandle(
                shareable: *mut c_void, handle: PhysicalHandle, kind: c_int, flags: u64,
            ) -> Status;
            fn cuMemImportFromShareableHandle(
                handle: *mut PhysicalHandle, shareable: *mut c_void, kind: c_int,
            ) -> Status;

            fn cuStreamCreate(stream: *mut Handle, flags: c_uint) -> Status;
            fn cuStreamDestroy_v2(stream: Handle) -> Status;
            fn cuStreamQuery(stream: Handle) -> Status;
            fn cuStreamSynchronize(stream: Handle) -> Status;
            fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint) -> Status;
            fn cuEventCreate(event: *mut Handle, flags: c_uint) -> Status;
            fn cuEventDestroy_v2(event: Handle) -> Status;
            fn cuEventRecord(event: Handle, stream: Handle) -> Status;
            fn cuEventQuery(event: Handle) -> Status;

            fn cuMemcpyAsync(
                to: DevicePointer, from: DevicePointer, len: usize, stream: Handle,
            ) -> Status;
            fn cuMemcpyHtoDAsync_v2(
                to: DevicePointer, from: *const c_void, len: usize, stream: Handle,
            ) -> Status;
            fn cuMemcpyDtoHAsync_v2(
                to: *mut c_void, from: DevicePointer, len: usize, stream: Handle,
            ) -> Status;
            fn cuMemsetD8Async(to: DevicePointer, byte: u8, len: usize, stream: Handle) -> Status;

            fn cuModuleLoadData(module: *mut Handle, image: *const c_void) -> Status;
            fn cuModuleGetFunction(
                function: *mut Handle, module: Handle, name: *const c_char,
            ) -> Status;
            fn cuLaunchKernel(
                function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint,
                block_y: c_uint, block_z: c_uint, shared_bytes: c_uint, stream: Handle,
                parameters: *mut *mut c_void, extra: *mut *mut c_void,
            ) -> Status;
        }
        optional {
            fn cuMemcpyBatchAsync_v2(
                to: *const DevicePointer, from: *const DevicePointer, lengths: *const usize,
                count: usize, attributes: *const MemcpyAttributes, their_first_blocks: *const usize,
                attribute_count: usize, stream: Handle,
            ) -> Status;
            fn cuMemGetHandleForAddressRange(
                handle: *mut c_void, address: DevicePointer, len: usize, kind: c_int, flags: u64,
            ) -> Status;
        }
    }
}
