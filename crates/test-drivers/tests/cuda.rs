//! The emulated CUDA driver catches what it claims to, called as a C program would call it.

use std::ffi::CString;
use std::os::unix::process::ExitStatusExt;

use lanebench_test_drivers::{
    Emulation, Faults, GpuConfig, Installed, PeerFault, Stall, cu, make, status,
};

const KERNEL: &str = include_str!("../../engine/src/device/cuda/copy.ptx");
const NOT_READY: u32 = 600;
const ILLEGAL_ADDRESS: u32 = 700;
/// Serves for the short list, and for saying that there is none.
static NO_LIST: [usize; 64] = [0; _];
const THREADS: usize = 64;
const TILE: usize = 4096;

/// Makes device 0 current, and returns a stream.
fn start() -> usize {
    cu!(cuInit(0));
    cu!(cuCtxPushCurrent_v2(make!(cuDevicePrimaryCtxRetain(0))));
    make!(cuStreamCreate(1))
}

fn on_default_machine(body: impl FnOnce(&Installed)) {
    Emulation::new().cuda(GpuConfig::default()).run(body);
}

fn load(source: &str) -> usize {
    let source = CString::new(source).unwrap();
    let module = make!(cuModuleLoadData(source.as_ptr()));
    make!(cuModuleGetFunction(module, c"copy_blocks".as_ptr()))
}

/// Launches a copy of one block, on one thread block.
fn launch(kernel: usize, stream: usize, [from, to, len]: [usize; 3], flag: usize) {
    let tiles = len.div_ceil(TILE);
    let values = [0, from, to, len, 0, 0, 0, flag, 1, tiles, tiles, THREADS / 32, 1];
    let mut pointers = values.each_ref().map(std::ptr::from_ref).to_vec();
    pointers.extend([&raw const NO_LIST[0]; 2]);
    cu!(cuLaunchKernel(kernel, 1, 1, 1, THREADS, 1, 1, 0, stream, pointers.as_ptr(), 0));
}

fn assert_violation(installed: &Installed, expected: &str) {
    let violations = installed.take_violations();
    assert!(violations.contains(expected), "no `{expected}` in `{violations}`");
}

#[test]
fn work_runs_only_at_the_second_query() {
    on_default_machine(|installed| {
        let (stream, mut byte) = (start(), 0_u8);
        let memory = make!(cuMemAlloc_v2(1));
        cu!(cuMemsetD8Async(memory, 7, 1, stream));
        cu!(cuMemcpyAsync(&raw mut byte, memory, 1, stream));
        assert_eq!((status!(cuStreamQuery(stream)), byte), (NOT_READY, 0));
        assert_eq!((status!(cuStreamQuery(stream)), byte), (0, 7));
        assert_eq!(installed.count("cuStreamQuery"), 2);
        cu!(cuMemFree_v2(memory));
    });
}

#[test]
fn a_device_pointer_faults_on_the_host() {
    let outcome = Emulation::new().cuda(GpuConfig::default()).output(|_| {
        start();
        let no_core = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the read is meant to kill this process, which exists for nothing else.
        unsafe {
            libc::setrlimit(libc::RLIMIT_CORE, &no_core);
            (make!(cuMemAlloc_v2(1)) as *const u8).read_volatile();
        }
    });
    if let Some((output, _)) = outcome {
        assert_eq!(output.status.signal(), Some(libc::SIGSEGV));
    }
}

#[test]
fn wrong_use_and_leaks_are_violations() {
    let outcome = Emulation::new().cuda(GpuConfig::default()).output(|installed| {
        assert_ne!(status!(cuMemFree_v2(0)), 0);
        assert_violation(installed, "no current context");
        start();
        let unknown = CString::new(KERNEL.replace("min.u32", "max.u32")).unwrap();
        assert_ne!(status!(cuModuleLoadData(0, unknown.as_ptr())), 0);
        assert_violation(installed, "unknown instruction");
        make!(cuMemAlloc_v2(123));
    });
    if let Some((output, installed)) = outcome {
        assert!(output.status.success());
        assert_violation(&installed, "leaked 123 bytes of device memory");
    }
}

#[test]
fn the_kernel_copies_exactly_its_bytes_at_every_alignment() {
    on_default_machine(|_| {
        let (stream, kernel) = (start(), load(KERNEL));
        let source: Vec<u8> = (0..3 * TILE).map(|index| (index % 251) as u8).collect();
        let [from, to, flag] = [(); 3].map(|()| make!(cuMemAlloc_v2(source.len())));
        cu!(cuMemcpyAsync(from, source.as_ptr(), source.len(), stream));
        for (skip, shift) in (0..16).flat_map(|skip| (0..16).map(move |shift| (skip, shift))) {
            for len in [1, 15, 33, TILE, 2 * TILE + 5] {
                let (mut expected, mut arrived) = (vec![0xff; source.len()], source.clone());
                expected[shift..][..len].copy_from_slice(&source[skip..][..len]);
                cu!(cuMemsetD8Async(to, 0xff, source.len(), stream));
                launch(kernel, stream, [from + skip, to + shift, len], flag);
                cu!(cuMemcpyAsync(arrived.as_mut_ptr(), to, source.len(), stream));
                cu!(cuStreamSynchronize(stream));
                assert!(arrived == expected, "{len} bytes from {skip} to {shift}");
            }
        }
        for memory in [from, to, flag] {
            cu!(cuMemFree_v2(memory));
        }
    });
}

#[test]
fn a_faulty_kernel_is_caught() {
    let faults = [
        ("bar.sync 0;", "", "after it raised its flag"),
        ("selp.b32 %mask, 15, %mask, %p;", "mov.u32 %mask, 15;", "misaligned"),
        ("min.u64 %len, %len, 4096;", "mov.u64 %len, 4096;", "not in device or pinned memory"),
    ];
    for (right, wrong, expected) in faults {
        on_default_machine(|installed| {
            let (stream, kernel) = (start(), load(&KERNEL.replace(right, wrong)));
            let [from, to, flag] = [(); 3].map(|()| make!(cuMemAlloc_v2(2 * TILE)));
            launch(kernel, stream, [from + 4, to, 2 * TILE - 4], flag);
            assert_eq!(status!(cuStreamSynchronize(stream)), ILLEGAL_ADDRESS);
            assert_violation(installed, expected);
        });
    }
}

#[test]
fn a_kernel_cannot_reach_pageable_memory() {
    on_default_machine(|installed| {
        let (stream, kernel, pageable) = (start(), load(KERNEL), [0_u8; 16]);
        launch(kernel, stream, [pageable.as_ptr() as usize, make!(cuMemAlloc_v2(16)), 16], 0);
        assert_eq!(status!(cuStreamSynchronize(stream)), ILLEGAL_ADDRESS);
        assert_violation(installed, "not in device or pinned memory");
    });
}

#[test]
fn a_stalled_launch_never_completes() {
    let config = GpuConfig { stall_launches: Some((1, Stall::Work)), ..GpuConfig::default() };
    Emulation::new().cuda(config).run(|_| {
        let (stream, memory) = (start(), make!(cuMemAlloc_v2(2)));
        launch(load(KERNEL), stream, [memory, memory + 1, 1], 0);
        assert!((0..10).all(|_| status!(cuStreamQuery(stream)) == NOT_READY));
    });
}

#[test]
fn a_kernel_corrupts_one_byte_in_the_faulty_direction_only() {
    let faults = Faults { peer_copies: vec![(1, 0, PeerFault::Corrupt)], ..Faults::default() };
    Emulation::new().cuda(GpuConfig::with(faults)).run(|installed| {
        let (stream, near) = (start(), make!(cuMemAlloc_v2(2 * TILE)));
        let other = make!(cuDevicePrimaryCtxRetain(1));
        cu!(cuCtxPushCurrent_v2(other));
        let far = make!(cuMemAlloc_v2(TILE));
        cu!(cuCtxPopCurrent_v2(0));
        cu!(cuCtxEnablePeerAccess(other, 0));
        for (from, to, wrong_bytes) in [(near, far, 0), (far, near, 1)] {
            let mut arrived = [0_u8; TILE];
            cu!(cuMemsetD8Async(from, 7, TILE, stream));
            launch(load(KERNEL), stream, [from, to, TILE], near + TILE);
            cu!(cuMemcpyAsync(arrived.as_mut_ptr(), to, TILE, stream));
            cu!(cuStreamSynchronize(stream));
            assert_eq!(arrived.iter().filter(|&&byte| byte != 7).count(), wrong_bytes);
        }
        assert_eq!(installed.count("peer copy"), 2);
        cu!(cuMemFree_v2(near));
        cu!(cuMemFree_v2(far));
    });
}
