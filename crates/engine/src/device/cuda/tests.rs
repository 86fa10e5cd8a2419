//! Checks the C table and the kernel against NVIDIA's own header and assembler.

use std::mem::offset_of;
use std::process::Command;

use crate::{AllocOptions, Buffer, Location};
use lanebench_test_drivers::{Emulation, GpuConfig, check_header, prerequisite};

use super::sys::*;

#[test]
fn constants_and_layouts_match_the_header() {
    let system = if cfg!(target_arch = "aarch64") { "sbsa" } else { "x86_64" };
    let header = format!("cuda/targets/{system}-linux/include/cuda.h");
    let Some(include) = prerequisite::file(&header) else { return };
    macro_rules! constants {
        ($prefix:literal: $($name:ident),*) => { [$((concat!($prefix, stringify!($name)), $name as i64)),*] };
    }
    let statuses = constants!("CUDA_": SUCCESS, ERROR_OUT_OF_MEMORY, ERROR_NO_DEVICE,
        ERROR_NOT_READY, ERROR_PEER_ACCESS_ALREADY_ENABLED);
    let others = constants!("CU_": DEVICE_ATTRIBUTE_INTEGRATED, DEVICE_ATTRIBUTE_L2_CACHE_SIZE,
        DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED,
        DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, STREAM_NON_BLOCKING, EVENT_DISABLE_TIMING,
        STREAM_CAPTURE_MODE_THREAD_LOCAL,
        IPC_MEM_LAZY_ENABLE_PEER_ACCESS, MEMHOSTREGISTER_PORTABLE, MEMHOSTREGISTER_DEVICEMAP,
        MEMHOSTALLOC_DEVICEMAP, POINTER_ATTRIBUTE_MEMORY_TYPE, POINTER_ATTRIBUTE_IS_MANAGED,
        POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES,
        POINTER_ATTRIBUTE_DEVICE_ORDINAL, MEMORYTYPE_DEVICE,
        POINTER_ATTRIBUTE_MEMPOOL_HANDLE, MEMCPY_SRC_ACCESS_ORDER_STREAM,
        DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED, MEM_HANDLE_TYPE_FABRIC,
        MEM_ALLOCATION_TYPE_PINNED, MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
        MEM_LOCATION_TYPE_DEVICE, MEM_ACCESS_FLAGS_PROT_READWRITE,
        MEM_ALLOC_GRANULARITY_RECOMMENDED, MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD);
    let layouts = [
        ("sizeof(CUresult)", size_of::<Status>()),
        ("sizeof(CUdevice)", size_of::<Ordinal>()),
        ("sizeof(CUdeviceptr)", size_of::<DevicePointer>()),
        ("sizeof(CUstream)", size_of::<Handle>()),
        ("sizeof(CUmemGenericAllocationHandle)", size_of::<PhysicalHandle>()),
        ("sizeof(CUuuid)", 16),
        ("sizeof(CUipcMemHandle)", size_of::<IpcHandle>()),
        ("sizeof(CUmemcpyAttributes)", size_of::<MemcpyAttributes>()),
        ("offsetof(CUmemcpyAttributes, flags)", offset_of!(MemcpyAttributes, flags)),
        ("sizeof(CUmemAccessDesc)", size_of::<MemAccessDesc>()),
        ("offsetof(CUmemAccessDesc, flags)", offset_of!(MemAccessDesc, flags)),
        ("offsetof(CUmemLocation, id)", offset_of!(MemLocation, id)),
        ("sizeof(CUmemAllocationProp)", size_of::<MemAllocationProp>()),
        (
            "offsetof(CUmemAllocationProp, requestedHandleTypes)",
            offset_of!(MemAllocationProp, requested_handle_types),
        ),
        ("offsetof(CUmemAllocationProp, location)", offset_of!(MemAllocationProp, location)),
        (
            "offsetof(CUmemAllocationProp, allocFlags.gpuDirectRDMACapable)",
            offset_of!(MemAllocationProp, gpu_direct_rdma_capable),
        ),
    ];
    let facts =
        [&statuses[..], &others, &layouts.map(|(fact, value)| (fact, value as i64))].concat();
    check_header(include.parent().unwrap(), "#include <cuda.h>", &facts);
}

#[test]
fn the_kernel_assembles_without_spills_for_each_generation() {
    let Some(ptxas) = prerequisite::file("cuda/bin/ptxas") else { return };
    let ptx = concat!(env!("CARGO_MANIFEST_DIR"), "/src/device/cuda/copy.ptx");
    let binary = tempfile::NamedTempFile::new().unwrap();
    for architecture in ["sm_75", "sm_80", "sm_90", "sm_100"] {
        let strict = ["--warning-as-error", "--warn-on-spills", "--output-file"];
        let output = Command::new(&ptxas)
            .args(strict)
            .arg(binary.path())
            .args(["-arch", architecture, ptx])
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

#[test]
fn virtual_memory_gets_a_fabric_handle_where_it_may_and_a_descriptor_anyway() {
    for fabric_handles in [None, Some(false), Some(true)] {
        Emulation::new().cuda(GpuConfig { fabric_handles, ..GpuConfig::default() }).run(
            |drivers| {
                let options = AllocOptions { vmm: true, ..AllocOptions::default() };
                let gpu = Location::Device("cuda:0".parse().unwrap());
                assert!(
                    Buffer::allocate_with(gpu, 1, &options).unwrap().export().unwrap().fd.is_some()
                );
                assert_eq!(drivers.count("fabric allocation") == 1, fabric_handles == Some(true));
            },
        );
    }
}
