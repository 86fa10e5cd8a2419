//! The part of HIP that is used, as `hip_runtime_api.h` declares it in versions 5 to 7. Their
//! structs differ, so none is used but the IPC handle.

use std::ffi::{c_char, c_int, c_uint, c_void};

use crate::loader::c_table;

pub(super) type Status = c_uint;
pub(super) type Ordinal = c_int;
/// A host or device pointer.
pub(super) type Address = usize;

/// A stream, event, module or kernel. HIP allows each on any thread.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub(super) struct Handle(pub(super) usize);

pub(super) const SUCCESS: Status = 0;
pub(super) const ERROR_INVALID_VALUE: Status = 1;
pub(super) const ERROR_OUT_OF_MEMORY: Status = 2;
pub(super) const ERROR_NO_DEVICE: Status = 100;
pub(super) const ERROR_NOT_READY: Status = 600;
pub(super) const ERROR_PEER_ACCESS_ALREADY_ENABLED: Status = 704;

pub(super) const ATTRIBUTE_INTEGRATED: c_int = 16;
pub(super) const ATTRIBUTE_L2_CACHE_SIZE: c_int = 19;
pub(super) const ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: c_int = 23;
pub(super) const ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: c_int = 61;
pub(super) const P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED: c_int = 2;
pub(super) const POINTER_ATTRIBUTE_DEVICE_ORDINAL: c_int = 9;
/// From `hsa_ext_amd.h`.
pub(super) const LINK_TYPE_XGMI: u32 = 4;

pub(super) const STREAM_NON_BLOCKING: c_uint = 1;
pub(super) const EVENT_DISABLE_TIMING: c_uint = 2;
pub(super) const HOST_REGISTER_PORTABLE: c_uint = 1;
pub(super) const HOST_REGISTER_MAPPED: c_uint = 2;
pub(super) const MEMCPY_DEFAULT: c_int = 4;
pub(super) const IPC_MEM_LAZY_ENABLE_PEER_ACCESS: c_uint = 1;
/// Its value in HIP 5. Each release refuses any value but its own.
pub(super) const OLD_IPC_MEM_LAZY_ENABLE_PEER_ACCESS: c_uint = 0;
/// Since HIP 7.
pub(super) const MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD: c_int = 1;

/// `hipIpcMemHandle_t`
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct IpcHandle(pub(super) [u8; 64]);

c_table! {
    pub(super) struct Api {
        required {
            fn hipRuntimeGetVersion(version: *mut c_int) -> Status;
            fn hipGetErrorString(status: Status) -> *const c_char;
            fn hipGetLastError() -> Status;

            fn hipGetDeviceCount(count: *mut c_int) -> Status;
            fn hipGetDevice(device: *mut Ordinal) -> Status;
            fn hipSetDevice(device: Ordinal) -> Status;
            fn hipDeviceGetName(name: *mut c_char, len: c_int, device: Ordinal) -> Status;
            fn hipDeviceGetUuid(uuid: *mut [u8; 16], device: Ordinal) -> Status;
            fn hipDeviceGetPCIBusId(address: *mut c_char, len: c_int, device: Ordinal) -> Status;
            fn hipDeviceTotalMem(bytes: *mut usize, device: Ordinal) -> Status;
            fn hipDeviceGetAttribute(value: *mut c_int, which: c_int, device: Ordinal) -> Status;
            fn hipDeviceCanAccessPeer(can: *mut c_int, device: Ordinal, peer: Ordinal) -> Status;
            fn hipDeviceGetP2PAttribute(
                value: *mut c_int, which: c_int, from: Ordinal, to: Ordinal,
            ) -> Status;
            fn hipExtGetLinkTypeAndHopCount(
                from: Ordinal, to: Ordinal, kind: *mut u32, hops: *mut u32,
            ) -> Status;
            fn hipDeviceEnablePeerAccess(peer: Ordinal, flags: c_uint) -> Status;

            fn hipMalloc(address: *mut Address, len: usize) -> Status;
            fn hipFree(address: Address) -> Status;
            fn hipMemGetAddressRange(base: *mut Address, len: *mut usize, within: Address) -> Status;
            fn hipPointerGetAttribute(value: *mut c_int, which: c_int, address: Address) -> Status;
            fn hipHostRegister(address: Address, len: usize, flags: c_uint) -> Status;
            fn hipHostUnregister(address: Address) -> Status;
            fn hipHostGetDevicePointer(mapped: *mut Address, host: Address, flags: c_uint) -> Status;

            fn hipIpcGetMemHandle(handle: *mut IpcHandle, address: Address) -> Status;
            fn hipIpcOpenMemHandle(address: *mut Address, handle: IpcHandle, flags: c_uint) -> Status;
            fn hipIpcCloseMemHandle(address: Address) -> Status;

            fn hipStreamCreateWithFlags(stream: *mut Handle, flags: c_uint) -> Status;
            fn hipStreamDestroy(stream: Handle) -> Status;
            fn hipStreamSynchronize(stream: Handle) -> Status;
            fn hipStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint) -> Status;
            fn hipEventCreateWithFlags(event: *mut Handle, flags: c_uint) -> Status;
            fn hipEventDestroy(event: Handle) -> Status;
            fn hipEventRecord(event: Handle, stream: Handle) -> Status;
            fn hipEventQuery(event: Handle) -> Status;

            fn hipModuleLoadData(module: *mut Handle, image: *const u8) -> Status;
            fn hipModuleGetFunction(kernel: *mut Handle, module: Handle, name: *const c_char) -> Status;
            fn hipModuleLaunchKernel(
                kernel: Handle, groups_x: c_uint, groups_y: c_uint, groups_z: c_uint,
                threads_x: c_uint, threads_y: c_uint, threads_z: c_uint, shared_bytes: c_uint,
                stream: Handle, arguments: *const *const c_void, extra: *mut *mut c_void,
            ) -> Status;

            fn hipMemcpyAsync(
                to: Address, from: Address, len: usize, kind: c_int, stream: Handle,
            ) -> Status;
            fn hipMemsetD8Async(to: Address, byte: u8, len: usize, stream: Handle) -> Status;
        }
        optional {
            fn hipMemGetHandleForAddressRange(
                fd: *mut c_int, address: Address, len: usize, kind: c_int, flags: u64,
            ) -> Status;
        }
    }
}
