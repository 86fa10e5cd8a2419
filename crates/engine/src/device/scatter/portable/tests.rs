//! The committed kernels against their source, and under an OpenCL runtime that is not ours.

use std::ffi::c_char;
use std::num::NonZeroU32;
use std::path::Path;
use std::process::Command;
use std::ptr::{null, null_mut};
use std::time::Duration;

use lanebench_test_drivers::{Emulation, prerequisite, until};

use super::*;
use crate::device::tests::{buffer_of, contents, pattern};
use crate::device::{Bridge, Buffer, GpuCopy, Span, Submitted};
use crate::loader::{Library, c_table};
use crate::memory::{Blocks, Descriptor, Location, Op};

const LEN: usize = 1 << 17;

/// Each kind of list, and every alignment of both ends at lengths around a word and a tile.
fn cases() -> Vec<Vec<Descriptor>> {
    let block = |local, remote, len| Descriptor { local, remote, len };
    let mut cases = vec![
        vec![block(0, 0, LEN)],
        vec![block(5, 9, 70_001)],
        Vec::from_iter((0..8).map(|at| block(at * 8192, (7 - at) * 16384, 8192))),
        vec![block(1, 3, 1), block(16, 4096, 100_000), block(7, 7, 33)],
    ];
    for len in [1, 15, 49] {
        let skewed = |at: usize| block(at * 128 + at % 16, at * 256 + at / 16, len);
        cases.push((0..256).map(skewed).collect());
    }
    cases.push(Vec::from_iter((0..16).map(|at| block(at * 5001, at * 8004, 4090 + at))));
    cases
}

/// Has `copy` write each case, as two regions on each side, with and without a cap on units.
fn check_cases(
    (from, to): (Location, Location),
    mut copy: impl FnMut(&[(Buffer, Buffer)], &[Descriptor], Option<NonZeroU32>),
) {
    for (blocks, cap) in cases().iter().flat_map(|blocks| [(blocks, 0), (blocks, 2)]) {
        let pair = |seed| (buffer_of(from, &pattern(LEN, seed)), buffer_of(to, &[0xa5; LEN]));
        let pairs = Vec::from_iter((1..=blocks.len().min(2)).map(pair));
        copy(&pairs, blocks, NonZeroU32::new(cap));
        for (source, target) in &pairs {
            let (source, mut expected) = (contents(source), vec![0xa5; LEN]);
            for &Descriptor { local, remote, len } in blocks {
                expected[remote..][..len].copy_from_slice(&source[local..][..len]);
            }
            assert!(contents(target) == expected, "{:?}, at most {cap} units", blocks[0]);
        }
    }
}

/// Checks the kernel of the GPU at `from`, whose method must be `method`.
pub(crate) fn check_kernel(from: Location, to: Location, method: &str) {
    check_cases((from, to), |pairs, blocks, gpu_units| {
        let bridges =
            Vec::from_iter(pairs.iter().map(|(from, to)| Bridge::between(from, to).unwrap()));
        let spans =
            Vec::from_iter(bridges.iter().map(|bridge| bridge.span(Blocks::Listed(blocks))));
        let options = CopyOptions { gpu_units, ..GpuCopy::Kernel.into() };
        let mut queue = bridges[0].device.queue(options).unwrap();
        let batch = queue.prepare(bridges[0].copies(Op::Write, &spans)).unwrap();
        assert_eq!(batch.method(), method);
        // SAFETY: the batch and the buffers outlive the wait.
        assert_eq!(unsafe { queue.submit(&*batch) }.unwrap(), Submitted::Queued);
        until(Duration::from_secs(60), || queue.reap().unwrap() == 1);
    });
}

#[test]
fn the_committed_kernels_are_what_their_source_compiles_to() {
    let tools = ["clang-22", "ld.lld-22", "spirv-val"];
    if tools.iter().any(|tool| prerequisite::file(&format!("/usr/bin/{tool}")).is_none()) {
        return;
    }
    let (engine, built) = (Path::new(env!("CARGO_MANIFEST_DIR")), tempfile::tempdir().unwrap());
    let mut script = Command::new(engine.join("../../scripts/build-kernels"));
    assert!(script.arg(built.path()).status().unwrap().success());
    let for_amd = ["90a", "942", "950"].map(|gpu| format!("rocm/copy-gfx{gpu}.co"));
    for file in for_amd.iter().map(String::as_str).chain(["level_zero/copy.spv"]) {
        let [committed, fresh] = [&engine.join("src/device"), built.path()]
            .map(|directory| std::fs::read(directory.join(file)).unwrap());
        assert!(committed == fresh, "{file} is out of date; run scripts/build-kernels");
    }
}

type Object = *mut c_void;

c_table! {
    struct OpenCl {
        required {
            fn clGetPlatformIDs(room: u32, platforms: *mut Object, count: *mut u32) -> i32;
            fn clGetDeviceIDs(platform: Object, kind: u64, room: u32, devices: *mut Object, count: *mut u32) -> i32;
            fn clCreateContext(properties: Object, count: u32, devices: *const Object, notify: Object, data: Object, status: *mut i32) -> Object;
            fn clCreateCommandQueue(context: Object, device: Object, properties: u64, status: *mut i32) -> Object;
            fn clCreateProgramWithIL(context: Object, il: *const u8, len: usize, status: *mut i32) -> Object;
            fn clBuildProgram(program: Object, count: u32, devices: *const Object, options: *const c_char, notify: Object, data: Object) -> i32;
            fn clCreateKernel(program: Object, name: *const c_char, status: *mut i32) -> Object;
            fn clSetKernelArg(kernel: Object, index: u32, size: usize, value: *const c_void) -> i32;
            fn clEnqueueNDRangeKernel(queue: Object, kernel: Object, dimensions: u32, offset: *const usize, global: *const usize, local: *const usize, waits: u32, wait: Object, event: Object) -> i32;
            fn clFinish(queue: Object) -> i32;
        }
    }
}

/// PoCL runs kernels on this process's own memory, so the addresses are the host's.
#[test]
fn the_spirv_moves_the_right_bytes_under_pocl() {
    const SPIRV: &[u8] = include_bytes!("../../level_zero/copy.spv");
    const CPU: u64 = 2;
    let Some(pocl) = prerequisite::file("pocl") else { return };
    let cache = tempfile::tempdir().unwrap();
    let emulation = Emulation::new().env("OCL_ICD_VENDORS", pocl.join("etc/OpenCL/vendors"));
    // Otherwise it compiles the kernel again for each size of group.
    let emulation = emulation.env("POCL_WORK_GROUP_SPECIALIZATION", "0");
    emulation.env("POCL_CACHE_DIR", cache.path()).run(|_| {
        let cl = OpenCl::load(&Library::open(&[pocl.join("lib/libOpenCL.so.1")]).unwrap()).unwrap();
        let (none, mut platform, mut device) = (null_mut(), null_mut(), null_mut());
        // SAFETY: each call gets what those before it made, and refuses a null object.
        let (queue, kernel) = unsafe {
            assert_eq!((cl.clGetPlatformIDs)(1, &mut platform, null_mut()), 0);
            assert_eq!((cl.clGetDeviceIDs)(platform, CPU, 1, &mut device, null_mut()), 0);
            let context = (cl.clCreateContext)(none, 1, &device, none, none, null_mut());
            let program =
                (cl.clCreateProgramWithIL)(context, SPIRV.as_ptr(), SPIRV.len(), null_mut());
            assert_eq!((cl.clBuildProgram)(program, 1, &device, null(), none, none), 0);
            let queue = (cl.clCreateCommandQueue)(context, device, 0, null_mut());
            (queue, (cl.clCreateKernel)(program, KERNEL_NAME.as_ptr(), null_mut()))
        };
        check_cases((Location::Host, Location::Host), |pairs, blocks, gpu_units| {
            let span = |(from, to): &(_, _)| -> Span<'_> {
                Bridge::between(from, to).unwrap().span(Blocks::Listed(blocks))
            };
            let spans = Vec::from_iter(pairs.iter().map(span));
            let copies = Copies { op: Op::Write, link: Link::Within, spans: &spans };
            let options = CopyOptions { gpu_units, ..CopyOptions::default() };
            let launch = Launch::new(copies, options, 256).unwrap();
            let (local, global) =
                (launch.threads as usize, (launch.threads * launch.groups) as usize);
            // SAFETY: the arguments are the kernel's, and the memory outlives the wait.
            launch.with_arguments(launch.list().as_ptr().expose_provenance(), |arguments| unsafe {
                for (index, (value, size)) in (0..).zip(arguments) {
                    assert_eq!((cl.clSetKernelArg)(kernel, index, size, value), 0);
                }
                let enqueue = cl.clEnqueueNDRangeKernel;
                assert_eq!(enqueue(queue, kernel, 1, null(), &global, &local, 0, none, none), 0);
                assert_eq!((cl.clFinish)(queue), 0);
            });
        });
    });
}
