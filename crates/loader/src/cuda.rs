//! The part of the CUDA driver API that the engine and the program use, as `cuda.h` declares it.

#![expect(missing_docs, reason = "the names are those of the header")]

use std::ffi::{c_char, c_int, c_uint, c_void};

use crate::c_table;

pub type Status = c_uint;
pub type Ordinal = c_int;
pub type DevicePointer = usize;
pub type PhysicalHandle = u64;

/// A context, stream, event, module or function. The driver allows each on any thread.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(pub usize);

pub const SUCCESS: Status = 0;
pub const ERROR_OUT_OF_MEMORY: Status = 2;
pub const ERROR_NO_DEVICE: Status = 100;
pub const ERROR_NOT_READY: Status = 600;
pub const ERROR_PEER_ACCESS_ALREADY_ENABLED: Status = 704;

pub const DEVICE_ATTRIBUTE_INTEGRATED: c_int = 18;
pub const DEVICE_ATTRIBUTE_L2_CACHE_SIZE: c_int = 38;
pub const DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: c_int = 75;
pub const DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: c_int = 76;
pub const DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED: c_int = 110;
pub const DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED: c_int = 128;
pub const DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED: c_int = 124;
pub const DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED: c_int = 3;

pub const STREAM_NON_BLOCKING: c_uint = 1;
pub const STREAM_CAPTURE_MODE_THREAD_LOCAL: c_uint = 1;
pub const EVENT_DISABLE_TIMING: c_uint = 2;
pub const IPC_MEM_LAZY_ENABLE_PEER_ACCESS: c_uint = 1;
pub const MEMHOSTREGISTER_PORTABLE: c_uint = 1;
pub const MEMHOSTREGISTER_DEVICEMAP: c_uint = 2;
pub const MEMHOSTALLOC_DEVICEMAP: c_uint = 2;
pub const POINTER_ATTRIBUTE_MEMORY_TYPE: c_int = 2;
pub const POINTER_ATTRIBUTE_IS_MANAGED: c_int = 8;
pub const POINTER_ATTRIBUTE_DEVICE_ORDINAL: c_int = 9;
pub const POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE: c_int = 10;
pub const POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES: c_int = 14;
pub const POINTER_ATTRIBUTE_MEMPOOL_HANDLE: c_int = 17;
pub const MEMORYTYPE_DEVICE: u64 = 2;
pub const MEMCPY_SRC_ACCESS_ORDER_STREAM: c_int = 1;
pub const MEM_ALLOCATION_TYPE_PINNED: c_int = 1;
pub const MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR: c_int = 1;
pub const MEM_HANDLE_TYPE_FABRIC: c_int = 8;
pub const MEM_LOCATION_TYPE_DEVICE: c_int = 1;
pub const MEM_ACCESS_FLAGS_PROT_READWRITE: c_int = 3;
pub const MEM_ALLOC_GRANULARITY_RECOMMENDED: c_int = 1;
pub const MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD: c_int = 1;

/// `CUipcMemHandle`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct IpcHandle(pub [u8; 64]);

/// `CUmemLocation`
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct MemLocation {
    pub kind: c_int,
    pub id: c_int,
}

/// `CUmemAllocationProp`
#[derive(Default)]
#[repr(C)]
pub struct MemAllocationProp {
    pub kind: c_int,
    pub requested_handle_types: c_int,
    pub location: MemLocation,
    pub win32_metadata: usize,
    pub compression_type: u8,
    pub gpu_direct_rdma_capable: u8,
    pub usage: u16,
    pub reserved: [u8; 4],
}

/// `CUmemAccessDesc`
#[repr(C)]
pub struct MemAccessDesc {
    pub location: MemLocation,
    pub flags: c_int,
}

/// `CUmemcpyAttributes`
#[derive(Default)]
#[repr(C)]
pub struct MemcpyAttributes {
    pub source_access_order: c_int,
    pub location_hints: [MemLocation; 2],
    pub flags: c_uint,
}

c_table! {
    pub struct Api {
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
            fn cuCtxSetCurrent(context: Handle) -> Status;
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

c_table! {
    /// Apart from the rest, since it takes CUDA 11.4 and the engine does without it.
    pub struct GraphApi {
        required {
            fn cuStreamBeginCapture_v2(stream: Handle, mode: c_uint) -> Status;
            fn cuStreamEndCapture(stream: Handle, graph: *mut Handle) -> Status;
            fn cuGraphInstantiateWithFlags(instance: *mut Handle, graph: Handle, flags: u64) -> Status;
            fn cuGraphLaunch(instance: Handle, stream: Handle) -> Status;
            fn cuGraphDestroy(graph: Handle) -> Status;
            fn cuGraphExecDestroy(instance: Handle) -> Status;
        }
    }
}
