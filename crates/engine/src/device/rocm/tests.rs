//! What is particular to HIP. `../tests/rocm_and_neuron.rs` has the rest.

use std::ffi::c_uint;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use lanebench_test_drivers::{
    Emulation, Faults, GpuConfig, broken, check_header, prerequisite, this_test,
};

use super::sys::{self, Api};
use crate::device::scatter::check_kernel;
use crate::device::{Bridge, Export, GpuCopy, Submitted, device_at};
use crate::loader::Library;
use crate::{Buffer, Descriptor, DeviceId, Location, Op, PlainCopy, Vendor};

const BLOCK: [Descriptor; 1] = [Descriptor { local: 0, remote: 0, len: 64 }];

fn gpu(index: usize) -> DeviceId {
    DeviceId { vendor: Vendor::Rocm, index }
}

fn on_gpu(index: usize) -> Buffer {
    Buffer::allocate(Location::Device(gpu(index)), 4096).unwrap()
}

/// The library as the application sees it.
fn api() -> Api {
    Api::load(&Library::open(&[Vendor::Rocm.probe().library.as_ref().unwrap()]).unwrap()).unwrap()
}

#[test]
fn the_kernel_copies_any_blocks_within_a_card_and_to_a_peer() {
    Emulation::new().rocm(GpuConfig::default()).run(|installed| {
        for (from, to) in [(0, 0), (1, 0)] {
            check_kernel(Location::Device(gpu(from)), Location::Device(gpu(to)), "rocm-kernel");
        }
        assert_eq!(installed.count("hipModuleLoadData"), 2);
    });
}

#[test]
fn constants_and_sizes_match_the_header() {
    if prerequisite::file("/usr/include/hip/hip_runtime_api.h").is_none() {
        return;
    }
    let prelude = "#define __HIP_PLATFORM_AMD__
        #define LITTLEENDIAN_CPU
        #include <hip/hip_runtime_api.h>
        #include <hsa/hsa_ext_amd.h>";
    let ipc_flags = format!(
        "hipIpcMemLazyEnablePeerAccess == {} || hipIpcMemLazyEnablePeerAccess == {}",
        sys::IPC_MEM_LAZY_ENABLE_PEER_ACCESS,
        sys::OLD_IPC_MEM_LAZY_ENABLE_PEER_ACCESS
    );
    let facts = [
        ("hipSuccess", sys::SUCCESS.into()),
        ("hipErrorInvalidValue", sys::ERROR_INVALID_VALUE.into()),
        ("hipErrorOutOfMemory", sys::ERROR_OUT_OF_MEMORY.into()),
        ("hipErrorNoDevice", sys::ERROR_NO_DEVICE.into()),
        ("hipErrorNotReady", sys::ERROR_NOT_READY.into()),
        ("hipErrorPeerAccessAlreadyEnabled", sys::ERROR_PEER_ACCESS_ALREADY_ENABLED.into()),
        ("hipDeviceAttributeIntegrated", sys::ATTRIBUTE_INTEGRATED.into()),
        ("hipDeviceAttributeL2CacheSize", sys::ATTRIBUTE_L2_CACHE_SIZE.into()),
        (
            "hipDeviceAttributeComputeCapabilityMajor",
            sys::ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR.into(),
        ),
        (
            "hipDeviceAttributeComputeCapabilityMinor",
            sys::ATTRIBUTE_COMPUTE_CAPABILITY_MINOR.into(),
        ),
        ("hipDevP2PAttrNativeAtomicSupported", sys::P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED.into()),
        ("HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL", sys::POINTER_ATTRIBUTE_DEVICE_ORDINAL.into()),
        ("HSA_AMD_LINK_INFO_TYPE_XGMI", sys::LINK_TYPE_XGMI.into()),
        ("hipStreamNonBlocking", sys::STREAM_NON_BLOCKING.into()),
        ("hipEventDisableTiming", sys::EVENT_DISABLE_TIMING.into()),
        ("hipHostRegisterPortable", sys::HOST_REGISTER_PORTABLE.into()),
        ("hipHostRegisterMapped", sys::HOST_REGISTER_MAPPED.into()),
        ("hipMemcpyDefault", sys::MEMCPY_DEFAULT.into()),
        (&ipc_flags, 1),
        ("sizeof(hipError_t)", size_of::<sys::Status>() as i64),
        ("sizeof(hipDevice_t)", size_of::<sys::Ordinal>() as i64),
        ("sizeof(hipStream_t)", size_of::<sys::Handle>() as i64),
        ("sizeof(hipIpcMemHandle_t)", size_of::<sys::IpcHandle>() as i64),
        ("sizeof(hipUUID)", 16),
    ];
    check_header(Path::new("/usr/include"), prelude, &facts);
}

#[test]
fn the_real_library_has_every_function_and_says_when_there_is_no_device() {
    let path = format!("/usr/lib/{}-linux-gnu/libamdhip64.so", std::env::consts::ARCH);
    if prerequisite::file(&path).is_none() {
        return;
    }
    Emulation::new().env("HIP_VISIBLE_DEVICES", "-1").run(|_| {
        let info = Vendor::Rocm.probe();
        assert!(info.problem.as_ref().unwrap().contains("reports no device"), "{info:?}");
        let major = info.version.as_ref().unwrap().split('.').next().unwrap();
        assert!(info.library.as_ref().unwrap().ends_with(format!("libamdhip64.so.{major}")));
    });
}

#[test]
fn a_missing_dependency_is_named() {
    Emulation::new().run(|installed| {
        for version in 5..=7 {
            let library = installed.directory().join(format!("libamdhip64.so.{version}"));
            broken::missing_dependency(&library);
        }
        let problem = Vendor::Rocm.probe().problem.as_ref().unwrap();
        assert!(problem.starts_with("libamdhip64.so.7 cannot be loaded"), "{problem}");
        assert!(problem.contains("libigc-absent.so"), "{problem}");
    });
}

#[test]
fn the_version_that_the_application_loaded_is_shared() {
    let version = |hip_version| GpuConfig { hip_version, ..GpuConfig::default() };
    Emulation::new().rocm(version(6)).rocm(version(7)).run(|_| {
        Library::open(&["libamdhip64.so.6"]).unwrap();
        assert_eq!(Vendor::Rocm.probe().version.as_deref(), Some("6.2"));
    });
}

#[test]
fn cards_without_serial_numbers_and_partitions_of_one_card_are_told_apart() {
    for (hip_version, partitions) in [(5, false), (5, true), (6, true)] {
        let config = GpuConfig { hip_version, partitions, ..GpuConfig::default() };
        Emulation::new().rocm(config).run(|_| {
            assert_ne!(gpu(0).info().unwrap().uuid, gpu(1).info().unwrap().uuid);
        });
    }
}

#[test]
fn a_runtime_that_cannot_share_memory_comes_with_the_remedy() {
    let faults = Faults { no_ipc: true, ..Faults::default() };
    Emulation::new().rocm(GpuConfig::with(faults)).run(|_| {
        let refusal = on_gpu(0).export().err().unwrap().to_string();
        assert!(refusal.contains("HSA_ENABLE_IPC_MODE_LEGACY=0"), "{refusal}");
    });
}

#[test]
fn an_import_must_lie_within_the_peers_allocation() {
    const HANDLE: &str = "LANEBENCH_TEST_HANDLE";
    Emulation::new().rocm(GpuConfig::default()).run(|_| {
        let buffer = on_gpu(0);
        let Ok(handle) = std::env::var(HANDLE) else {
            let handle = format!("{:?}", buffer.export().unwrap().handle);
            return assert!(this_test().env(HANDLE, handle).status().unwrap().success());
        };
        let fits = |offset| {
            let export =
                Export { handle: serde_json::from_str(&handle).unwrap(), offset, fd: None };
            device_at(buffer.location()).unwrap().import(export, 1).is_ok()
        };
        assert_eq!([(2 << 20) - 1, 2 << 20, usize::MAX].map(fits), [true, false, false]);
    });
}

#[test]
fn peer_access_is_answered_for_each_direction() {
    let config = GpuConfig { no_peer_access: vec![(1, 0)], ..GpuConfig::default() };
    Emulation::new().rocm(config).run(|drivers| {
        let answer = gpu(0).ask_peer(gpu(1)).unwrap().unwrap();
        assert_eq!((answer.access, answer.atomics, answer.fabric), (true, Some(true), Some(true)));
        let (first, second) = (on_gpu(0), on_gpu(1));
        assert!(PlainCopy::between(&second, &first).is_err());
        PlainCopy::between(&first, &second).unwrap().copy(Op::Read, &BLOCK).unwrap();
        assert_eq!(drivers.count("peer copy"), 1);
    });
}

#[test]
fn the_application_keeps_its_current_device_and_sees_no_error() {
    Emulation::new().rocm(GpuConfig::default()).run(|_| {
        let (api, mut current) = (api(), 0);
        // SAFETY: there are two devices.
        unsafe { (api.hipSetDevice)(1) };
        // The second peer finds access enabled already, which HIP calls an error.
        for other in [on_gpu(1), on_gpu(1), Buffer::allocate(Location::Host, 64).unwrap()] {
            PlainCopy::between(&on_gpu(0), &other).unwrap().copy(Op::Write, &BLOCK).unwrap();
        }
        // SAFETY: the second call stores one integer.
        let statuses: [c_uint; 2] =
            unsafe { [(api.hipGetLastError)(), (api.hipGetDevice)(&mut current)] };
        assert_eq!((statuses, current), ([sys::SUCCESS; 2], 1));
    });
}

#[test]
fn gpus_share_a_pin_and_leave_the_applications_alone() {
    Emulation::new().rocm(GpuConfig::default()).run(|drivers| {
        let [ours, theirs] = [(); 2].map(|()| Buffer::allocate(Location::Host, 4096).unwrap());
        // SAFETY: the buffer outlives its registration.
        unsafe { (api().hipHostRegister)(theirs.address(), 4096, 0) };
        for (host, index) in [(&ours, 0), (&ours, 1), (&theirs, 0)] {
            PlainCopy::between(host, &on_gpu(index)).unwrap().copy(Op::Write, &BLOCK).unwrap();
        }
        assert_eq!(drivers.count("hipHostRegister"), 2);
        // SAFETY: it was registered above.
        assert_eq!(unsafe { (api().hipHostUnregister)(theirs.address()) }, sys::SUCCESS);
    });
}

#[test]
fn memory_that_the_application_has_partly_pinned_is_not_pinned_again() {
    Emulation::new().rocm(GpuConfig::default()).run(|_| {
        let (api, host) = (api(), Buffer::allocate(Location::Host, 8192).unwrap());
        for half in [host.address(), host.address() + 4096] {
            // SAFETY: the buffer outlives the registration.
            unsafe { (api.hipHostRegister)(half, 4096, 0) };
            let refusal = PlainCopy::between(&host, &on_gpu(0)).err().unwrap().to_string();
            assert!(refusal.contains("pinned only a part"), "{refusal}");
            // SAFETY: it was registered above.
            assert_eq!(unsafe { (api.hipHostUnregister)(half) }, sys::SUCCESS);
        }
    });
}

#[test]
fn a_full_queue_pushes_back_and_reuses_its_events() {
    Emulation::new().rocm(GpuConfig::default()).run(|drivers| {
        let (from, to) = (on_gpu(0), on_gpu(0));
        let bridge = Bridge::between(&from, &to).unwrap();
        let mut queue = bridge.device.queue(GpuCopy::Auto.into()).unwrap();
        let spans = [bridge.span(crate::memory::Blocks::Listed(&BLOCK))];
        let batch = queue.prepare(bridge.copies(Op::Write, &spans)).unwrap();
        for _round in 0..2 {
            // SAFETY: the batch and the buffers outlive the work, which is reaped below.
            let submit = || unsafe { queue.submit(&*batch) }.unwrap();
            let queued =
                std::iter::repeat_with(submit).take_while(|&s| s == Submitted::Queued).count();
            assert_eq!([queue.reap().unwrap(), queue.reap().unwrap()], [0, queued]);
            assert_eq!(drivers.count("hipEventCreateWithFlags"), queued as u64);
        }
    });
}

#[test]
fn a_dma_buf_locates_memory_within_its_allocation() {
    Emulation::new().rocm(GpuConfig::default()).run(|_| {
        let whole = on_gpu(0);
        whole.write(100, b"here").unwrap();
        // SAFETY: the range is within `whole`, which the new buffer owns.
        let part =
            unsafe { Buffer::from_raw(whole.location(), whole.address() + 100, 4, true, whole) };
        let ((fd, offset), mut bytes) = (part.unwrap().dma_buf().unwrap(), [0; 4]);
        File::from(fd).read_exact_at(&mut bytes, offset as u64).unwrap();
        assert_eq!(&bytes, b"here");
    });
}
