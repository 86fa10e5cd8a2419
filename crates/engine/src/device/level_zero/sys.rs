//! The part of Level Zero that is used, as `ze_api.h` and `loader/ze_loader.h` declare it.

use std::ffi::{c_char, c_int, c_void};

use crate::loader::c_table;

pub(super) type Status = u32;
/// A host or device pointer.
pub(super) type Address = usize;

/// Any of the API's objects.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct Handle(usize);

pub(super) const NO_EVENT: Handle = Handle(0);

/// Declares constants, and for the layout test lists each under its name in the header.
macro_rules! constants {
    ($($name:ident = $value:expr;)*) => {
        $(pub(super) const $name: u32 = $value;)*
        #[cfg(test)]
        pub(super) const CONSTANTS: &[(&str, u32)] = &[$((concat!("ZE_", stringify!($name)), $name)),*];
    };
}

constants! {
    RESULT_SUCCESS = 0;
    RESULT_NOT_READY = 1;
    RESULT_ERROR_DEVICE_LOST = 0x7000_0001;
    RESULT_ERROR_OUT_OF_HOST_MEMORY = 0x7000_0002;
    RESULT_ERROR_OUT_OF_DEVICE_MEMORY = 0x7000_0003;
    RESULT_ERROR_MODULE_BUILD_FAILURE = 0x7000_0004;
    RESULT_ERROR_DEPENDENCY_UNAVAILABLE = 0x7002_0000;
    RESULT_ERROR_INSUFFICIENT_PERMISSIONS = 0x7001_0000;
    RESULT_ERROR_UNINITIALIZED = 0x7800_0001;
    RESULT_ERROR_UNSUPPORTED_VERSION = 0x7800_0002;
    RESULT_ERROR_UNSUPPORTED_FEATURE = 0x7800_0003;
    RESULT_ERROR_INVALID_ARGUMENT = 0x7800_0004;
    RESULT_ERROR_UNSUPPORTED_SIZE = 0x7800_0009;
    DEVICE_TYPE_GPU = 1;
    DEVICE_TYPE_VPU = 5;
    DEVICE_PROPERTY_FLAG_INTEGRATED = 1;
    DEVICE_P2P_PROPERTY_FLAG_ATOMICS = 2;
    COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE = 1;
    COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY = 2;
    COMMAND_QUEUE_MODE_SYNCHRONOUS = 1;
    COMMAND_QUEUE_MODE_ASYNCHRONOUS = 2;
    EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF = 2;
    RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE = 1;
    MODULE_FORMAT_IL_SPIRV = 0;
    KERNEL_INDIRECT_ACCESS_FLAG_DEVICE = 2;
    MEMORY_TYPE_UNKNOWN = 0;
    MEMORY_TYPE_DEVICE = 2;
}

// `zel_handle_type_t`
pub(super) const LOADER_HANDLE_DRIVER: u32 = 0;
pub(super) const LOADER_HANDLE_DEVICE: u32 = 1;
pub(super) const LOADER_HANDLE_CONTEXT: u32 = 2;

/// Declares the structs that begin with `stype` and `pNext`. Their default is zero but for `stype`,
/// which outputs need too. For the layout test it lists what the header must say of each.
macro_rules! structures {
    ($($name:ident = $c_name:ident, $c_stype:ident: $stype:literal {
        $($field:ident: $type:ty),* $(,)?
    })*) => {
        $(
            #[derive(Clone, Copy)]
            #[repr(C)]
            #[allow(non_snake_case)]
            pub(super) struct $name {
                pub(super) stype: u32,
                pub(super) pNext: *mut c_void,
                $(pub(super) $field: $type,)*
            }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: every field is made of integers and raw pointers.
                    Self { stype: $stype, ..unsafe { std::mem::zeroed() } }
                }
            }
        )*

        #[cfg(test)]
        pub(super) const LAYOUTS: &[(&str, usize)] = &[$(
            (concat!("ZE_STRUCTURE_TYPE_", stringify!($c_stype)), $stype),
            (concat!("sizeof(", stringify!($c_name), ")"), size_of::<$name>()),
            $(
                (
                    concat!("offsetof(", stringify!($c_name), ", ", stringify!($field), ")"),
                    std::mem::offset_of!($name, $field),
                ),
                (
                    concat!("sizeof(((", stringify!($c_name), "*)0)->", stringify!($field), ")"),
                    size_of::<$type>(),
                ),
            )*
        )*];
    };
}

structures! {
    DeviceProperties = ze_device_properties_t, DEVICE_PROPERTIES: 0x3 {
        r#type: u32,
        vendorId: u32,
        deviceId: u32,
        flags: u32,
        subdeviceId: u32,
        coreClockRate: u32,
        maxMemAllocSize: u64,
        maxHardwareContexts: u32,
        maxCommandQueuePriority: u32,
        numThreadsPerEU: u32,
        physicalEUSimdWidth: u32,
        numEUsPerSubslice: u32,
        numSubslicesPerSlice: u32,
        numSlices: u32,
        timerResolution: u64,
        timestampValidBits: u32,
        kernelTimestampValidBits: u32,
        uuid: [u8; 16],
        name: [u8; 256],
    }
    IpVersion = ze_device_ip_version_ext_t, DEVICE_IP_VERSION_EXT: 0x1000f { ipVersion: u32 }
    QueueGroupProperties = ze_command_queue_group_properties_t, COMMAND_QUEUE_GROUP_PROPERTIES: 0x6 {
        flags: u32,
        maxMemoryFillPatternSize: usize,
        numQueues: u32,
    }
    ComputeProperties = ze_device_compute_properties_t, DEVICE_COMPUTE_PROPERTIES: 0x4 {
        maxTotalGroupSize: u32,
        maxGroupSizeX: u32,
        maxGroupSizeY: u32,
        maxGroupSizeZ: u32,
        maxGroupCountX: u32,
        maxGroupCountY: u32,
        maxGroupCountZ: u32,
        maxSharedLocalMemory: u32,
        numSubGroupSizes: u32,
        subGroupSizes: [u32; 8],
    }
    MemoryProperties = ze_device_memory_properties_t, DEVICE_MEMORY_PROPERTIES: 0x7 {
        flags: u32,
        maxClockRate: u32,
        maxBusWidth: u32,
        totalSize: u64,
        name: [u8; 256],
    }
    CacheProperties = ze_device_cache_properties_t, DEVICE_CACHE_PROPERTIES: 0x9 {
        flags: u32,
        cacheSize: usize,
    }
    PeerProperties = ze_device_p2p_properties_t, DEVICE_P2P_PROPERTIES: 0xb { flags: u32 }
    ExternalProperties = ze_device_external_memory_properties_t, DEVICE_EXTERNAL_MEMORY_PROPERTIES: 0xc {
        memoryAllocationImportTypes: u32,
        memoryAllocationExportTypes: u32,
        imageImportTypes: u32,
        imageExportTypes: u32,
    }
    PciProperties = ze_pci_ext_properties_t, PCI_EXT_PROPERTIES: 0x10008 {
        address: [u32; 4],
        maxSpeed: [u64; 2],
    }
    ContextDesc = ze_context_desc_t, CONTEXT_DESC: 0xd { flags: u32 }
    QueueDesc = ze_command_queue_desc_t, COMMAND_QUEUE_DESC: 0xe {
        ordinal: u32,
        index: u32,
        flags: u32,
        mode: u32,
        priority: u32,
    }
    ListDesc = ze_command_list_desc_t, COMMAND_LIST_DESC: 0xf {
        commandQueueGroupOrdinal: u32,
        flags: u32,
    }
    FenceDesc = ze_fence_desc_t, FENCE_DESC: 0x12 { flags: u32 }
    AllocDesc = ze_device_mem_alloc_desc_t, DEVICE_MEM_ALLOC_DESC: 0x15 { flags: u32, ordinal: u32 }
    AllocProperties = ze_memory_allocation_properties_t, MEMORY_ALLOCATION_PROPERTIES: 0x17 {
        r#type: u32,
        id: u64,
        pageSize: u64,
    }
    ExportDesc = ze_external_memory_export_desc_t, EXTERNAL_MEMORY_EXPORT_DESC: 0x18 { flags: u32 }
    ModuleDesc = ze_module_desc_t, MODULE_DESC: 0x1b {
        format: u32,
        inputSize: usize,
        pInputModule: *const u8,
        pBuildFlags: *const c_char,
        pConstants: *const c_void,
    }
    KernelDesc = ze_kernel_desc_t, KERNEL_DESC: 0x1d { flags: u32, pKernelName: *const c_char }
    RelaxedLimits = ze_relaxed_allocation_limits_exp_desc_t, RELAXED_ALLOCATION_LIMITS_EXP_DESC: 0x20001 {
        flags: u32,
    }
}

/// `ze_ipc_mem_handle_t`
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct IpcHandle(pub(super) [u8; 64]);

impl Default for IpcHandle {
    fn default() -> Self {
        Self([0; _])
    }
}

/// `zel_component_version_t`
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct ComponentVersion {
    pub(super) name: [u8; 64],
    pub(super) specification: u32,
    pub(super) version: [c_int; 3],
}

/// Intel's `zexDriverImportExternalPointer`.
pub(super) type ImportPointer = unsafe extern "C" fn(Handle, Address, usize) -> Status;
/// Intel's `zexDriverReleaseImportedPointer`.
pub(super) type ReleasePointer = unsafe extern "C" fn(Handle, Address) -> Status;
/// Intel's `zexDriverGetHostPointerBaseAddress`.
pub(super) type FindPointer = unsafe extern "C" fn(Handle, Address, *mut Address) -> Status;
/// Intel's `zexMemGetIpcHandles`.
pub(super) type GetHandles =
    unsafe extern "C" fn(Handle, Address, *mut u32, *mut IpcHandle) -> Status;
/// Intel's `zexMemOpenIpcHandles`.
pub(super) type OpenHandles =
    unsafe extern "C" fn(Handle, Handle, u32, *mut IpcHandle, u32, *mut Address) -> Status;
/// `zeMemPutIpcHandle`
pub(super) type PutHandle = unsafe extern "C" fn(Handle, IpcHandle) -> Status;

c_table! {
    pub(super) struct Api {
        required {
            fn zeInit(flags: u32) -> Status;
            fn zeDriverGet(count: *mut u32, drivers: *mut Handle) -> Status;
            fn zeDriverGetExtensionFunctionAddress(driver: Handle, name: *const c_char, function: *mut *mut c_void) -> Status;
            fn zeDeviceGet(driver: Handle, count: *mut u32, devices: *mut Handle) -> Status;
            fn zeDeviceGetSubDevices(device: Handle, count: *mut u32, parts: *mut Handle) -> Status;
            fn zeDeviceGetProperties(device: Handle, properties: *mut DeviceProperties) -> Status;
            fn zeDeviceGetCommandQueueGroupProperties(device: Handle, count: *mut u32, groups: *mut QueueGroupProperties) -> Status;
            fn zeDeviceGetComputeProperties(device: Handle, properties: *mut ComputeProperties) -> Status;
            fn zeDeviceGetMemoryProperties(device: Handle, count: *mut u32, memories: *mut MemoryProperties) -> Status;
            fn zeDeviceGetCacheProperties(device: Handle, count: *mut u32, caches: *mut CacheProperties) -> Status;
            fn zeDeviceGetExternalMemoryProperties(device: Handle, properties: *mut ExternalProperties) -> Status;
            fn zeDeviceGetStatus(device: Handle) -> Status;
            fn zeDeviceCanAccessPeer(device: Handle, peer: Handle, access: *mut u8) -> Status;
            fn zeDeviceGetP2PProperties(device: Handle, peer: Handle, properties: *mut PeerProperties) -> Status;
            fn zeContextCreate(driver: Handle, desc: *const ContextDesc, context: *mut Handle) -> Status;
            fn zeContextMakeMemoryResident(context: Handle, device: Handle, address: Address, size: usize) -> Status;
            fn zeMemAllocDevice(context: Handle, desc: *const AllocDesc, size: usize, alignment: usize, device: Handle, address: *mut Address) -> Status;
            fn zeMemFree(context: Handle, address: Address) -> Status;
            fn zeMemGetAllocProperties(context: Handle, address: Address, properties: *mut AllocProperties, device: *mut Handle) -> Status;
            fn zeMemGetAddressRange(context: Handle, address: Address, base: *mut Address, size: *mut usize) -> Status;
            fn zeMemGetIpcHandle(context: Handle, address: Address, handle: *mut IpcHandle) -> Status;
            fn zeMemOpenIpcHandle(context: Handle, device: Handle, handle: IpcHandle, flags: u32, address: *mut Address) -> Status;
            fn zeMemCloseIpcHandle(context: Handle, address: Address) -> Status;
            fn zeCommandQueueCreate(context: Handle, device: Handle, desc: *const QueueDesc, queue: *mut Handle) -> Status;
            fn zeCommandQueueDestroy(queue: Handle) -> Status;
            fn zeCommandQueueExecuteCommandLists(queue: Handle, count: u32, lists: *mut Handle, fence: Handle) -> Status;
            fn zeCommandListCreate(context: Handle, device: Handle, desc: *const ListDesc, list: *mut Handle) -> Status;
            fn zeCommandListCreateImmediate(context: Handle, device: Handle, desc: *const QueueDesc, list: *mut Handle) -> Status;
            fn zeCommandListDestroy(list: Handle) -> Status;
            fn zeCommandListClose(list: Handle) -> Status;
            fn zeCommandListReset(list: Handle) -> Status;
            fn zeCommandListAppendMemoryCopy(list: Handle, to: Address, from: Address, size: usize, signal: Handle, waits: u32, wait: *mut Handle) -> Status;
            fn zeCommandListAppendMemoryFill(list: Handle, to: Address, pattern: *const u8, pattern_size: usize, size: usize, signal: Handle, waits: u32, wait: *mut Handle) -> Status;
            fn zeCommandListAppendLaunchKernel(list: Handle, kernel: Handle, groups: *const [u32; 3], signal: Handle, waits: u32, wait: *mut Handle) -> Status;
            fn zeModuleCreate(context: Handle, device: Handle, desc: *const ModuleDesc, module: *mut Handle, log: *mut Handle) -> Status;
            fn zeKernelCreate(module: Handle, desc: *const KernelDesc, kernel: *mut Handle) -> Status;
            fn zeKernelDestroy(kernel: Handle) -> Status;
            fn zeKernelSetIndirectAccess(kernel: Handle, flags: u32) -> Status;
            fn zeKernelSetGroupSize(kernel: Handle, x: u32, y: u32, z: u32) -> Status;
            fn zeKernelSetArgumentValue(kernel: Handle, index: u32, size: usize, value: *const c_void) -> Status;
            fn zeFenceCreate(queue: Handle, desc: *const FenceDesc, fence: *mut Handle) -> Status;
            fn zeFenceDestroy(fence: Handle) -> Status;
            fn zeFenceHostSynchronize(fence: Handle, nanoseconds: u64) -> Status;
            fn zeFenceReset(fence: Handle) -> Status;
        }
        optional {
            fn zeDevicePciGetPropertiesExt(device: Handle, properties: *mut PciProperties) -> Status;
            fn zeDeviceGetFabricVertexExp(device: Handle, vertex: *mut Handle) -> Status;
            fn zeFabricEdgeGetExp(a: Handle, b: Handle, count: *mut u32, edges: *mut Handle) -> Status;
            fn zeMemPutIpcHandle(context: Handle, handle: IpcHandle) -> Status;
            fn zelLoaderGetVersions(count: *mut usize, versions: *mut ComponentVersion) -> Status;
            fn zelLoaderTranslateHandle(kind: u32, handle: Handle, native: *mut Handle) -> Status;
        }
    }
}
