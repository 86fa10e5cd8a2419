//! Memory that the application allocated goes direct, or the route says why not.

use lanebench_engine::GpuCopy;
use lanebench_test_drivers::{Emulation, GpuConfig, OtherProcess};

use super::application::{Allocation, PIECE};
use super::*;

/// Each tensor starts within one piece and ends within another, which it shares with the next.
const PAGES: usize = 3 * PIECE / PAGE;
/// The second, third and fourth straddle the ends of pieces.
const PICKED: &[usize] = &[0, 511, 512, 1023, PAGES - 1];

fn expandable_cache(shareable: bool) -> Cache {
    let range = Allocation::expandable(7, shareable);
    Cache::of([0, 1].map(|layer| range.tensor(512 + layer * PAGES * PAGE, PAGES * PAGE, true)))
}

fn route_to(theirs: impl FnOnce() -> Cache) -> Route {
    let target = OtherProcess::start(|| theirs().offer());
    let ours = Cache::at(&[gpu(0); 2], PAGES);
    ours.link(&target.metadata, |_| {}).write_and_check(PICKED)
}

#[test]
fn tensors_within_one_cached_allocation_go_direct() {
    Emulation::new().cuda(GpuConfig::default()).run(|_| {
        let route = route_to(|| {
            let segment = Allocation::classic(7 * PIECE);
            Cache::of([512, 1024 + 3 * PIECE].map(|offset| segment.tensor(offset, 3 * PIECE, true)))
        });
        assert_eq!(route.name, "ipc/cuda-kernel");
    });
}

#[test]
fn tensors_across_the_pieces_of_a_virtual_range_go_direct_from_any_gpu() {
    Emulation::new().cuda(GpuConfig::default()).run(|installed| {
        let target = OtherProcess::start(|| expandable_cache(true).offer());
        for (near, gpu_copy) in [(gpu(0), GpuCopy::Kernel), (gpu(1), GpuCopy::Engine)] {
            let ours = Cache::at(&[near; 2], PAGES);
            assert!(
                !ours
                    .link(&target.metadata, |it| it.gpu_copy = gpu_copy)
                    .write_and_check(PICKED)
                    .staged
            );
        }
        assert_eq!(installed.count("cuMemImportFromShareableHandle"), 2 * 2 * 4);
    });
}

#[test]
fn another_gpu_of_the_same_process_is_granted_a_virtual_range() {
    Emulation::new().cuda(GpuConfig::default()).run(|_| {
        let (ours, theirs) = (Cache::at(&[gpu(1); 2], PAGES), expandable_cache(false));
        assert!(!ours.link(&theirs.agent.metadata(), |_| {}).write_and_check(PICKED).staged);
    });
}

#[test]
fn memory_that_cannot_be_shared_is_staged_with_the_reason() {
    let undeclared =
        || Cache::of([(); 2].map(|()| Allocation::classic(3 * PIECE).tensor(0, 3 * PIECE, false)));
    let cases: [(&dyn Fn() -> Cache, _); 2] = [
        (&|| expandable_cache(false), "not created with CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR"),
        (&undeclared, "not declared exportable"),
    ];
    for (theirs, why) in cases {
        Emulation::new().cuda(GpuConfig::default()).run(|_| {
            let route = route_to(theirs);
            assert!(route.staged && route.reason.contains(why), "{route:?}");
        });
    }
}
