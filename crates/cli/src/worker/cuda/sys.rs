//! The declarations of `cuda.h` that an application needs.

use std::ffi::{c_char, c_int, c_uint, c_void};

use lanebench_loader::c_table;

pub(super) type Status = c_uint;
/// A context, a stream, an event, a module or a function.
pub(in crate::worker) type Handle = usize;

pub(super) const ERROR_NOT_READY: Status = 600;
pub(super) const STREAM_NON_BLOCKING: c_uint = 1;
pub(super) const EVENT_DISABLE_TIMING: c_uint = 2;
pub(super) const CAPTURE_THREAD_LOCAL: c_uint = 1;
/// `CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED`
pub(super) const RDMA_WITH_VMM: c_int = 110;
pub(super) const ALLOCATION_PINNED: c_int = 1;
pub(super) const HANDLE_FILE_DESCRIPTOR: c_int = 1;
pub(super) const LOCATION_DEVICE: c_int = 1;
pub(super) const ACCESS_READ_WRITE: c_int = 3;

/// `CUmemAllocationProp`
#[repr(C)]
pub(super) struct AllocationProperties {
    pub(super) kind: c_int,
    pub(super) handle_types: c_int,
    /// Its type and its id.
    pub(super) location: [c_int; 2],
    pub(super) win32_metadata: usize,
    /// The second says whether a NIC may reach the memory.
    pub(super) flags: [u8; 8],
}

/// `CUmemAccessDesc`
#[repr(C)]
pub(super) struct Access {
    pub(super) location: [c_int; 2],
    pub(super) flags: c_int,
}

c_table! {
    pub(super) struct Api {
        required {
            fn cuGetErrorName(status: Status, name: *mut *const c_char) -> Status;
            fn cuDeviceGet(device: *mut c_int, ordinal: c_int) -> Status;
            fn cuDeviceGetAttribute(value: *mut c_int, which: c_int, device: c_int) -> Status;
            fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: c_int) -> Status;
            fn cuCtxSetCurrent(context: Handle) -> Status;

            fn cuStreamCreate(stream: *mut Handle, flags: c_uint) -> Status;
            fn cuStreamDestroy_v2(stream: Handle) -> Status;
            fn cuEventCreate(event: *mut Handle, flags: c_uint) -> Status;
            fn cuEventDestroy_v2(event: Handle) -> Status;
            fn cuEventRecord(event: Handle, stream: Handle) -> Status;
            fn cuEventQuery(event: Handle) -> Status;

            fn cuMemAlloc_v2(address: *mut usize, len: usize) -> Status;
            fn cuMemFree_v2(address: usize) -> Status;
            fn cuMemAddressReserve(
                address: *mut usize, len: usize, alignment: usize, hint: usize, flags: u64,
            ) -> Status;
            fn cuMemAddressFree(address: usize, len: usize) -> Status;
            fn cuMemCreate(
                physical: *mut u64, len: usize, properties: *const AllocationProperties, flags: u64,
            ) -> Status;
            fn cuMemRelease(physical: u64) -> Status;
            fn cuMemMap(address: usize, len: usize, offset: usize, physical: u64, flags: u64) -> Status;
            fn cuMemUnmap(address: usize, len: usize) -> Status;
            fn cuMemSetAccess(address: usize, len: usize, list: *const Access, count: usize) -> Status;
        }
    }
}

c_table! {
    /// Apart from the rest, since it takes CUDA 11.4.
    pub(super) struct GraphApi {
        required {
            fn cuModuleLoadData(module: *mut Handle, image: *const c_void) -> Status;
            fn cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char) -> Status;
            fn cuLaunchKernel(
                function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint,
                block_y: c_uint, block_z: c_uint, shared_bytes: c_uint, stream: Handle,
                arguments: *const *const c_void, extra: *const *const c_void,
            ) -> Status;
            fn cuStreamBeginCapture_v2(stream: Handle, mode: c_uint) -> Status;
            fn cuStreamEndCapture(stream: Handle, graph: *mut Handle) -> Status;
            fn cuGraphInstantiateWithFlags(instance: *mut Handle, graph: Handle, flags: u64) -> Status;
            fn cuGraphLaunch(instance: Handle, stream: Handle) -> Status;
            fn cuGraphDestroy(graph: Handle) -> Status;
            fn cuGraphExecDestroy(instance: Handle) -> Status;
        }
    }
}
