//! Device memory.

use lanebench_engine::{Buffer, Location, Op, Route};
use lanebench_test_drivers::level_zero::{Card, LEGACY_DRIVER, LevelZero, Loader};
use lanebench_test_drivers::libfabric::{self, Libfabric};
use lanebench_test_drivers::{Emulation, GpuConfig, prerequisite};

use crate::{SIZE, Side, assert_says, contents, gpu, pattern, prefix, remote};

fn with_level_zero(config: &LevelZero) -> Option<Emulation> {
    Some(Emulation::new().level_zero(&Loader::conda_forge()?, config))
}

pub(crate) fn with_cuda() -> Emulation {
    Emulation::new().cuda(GpuConfig::default())
}

pub(crate) fn route(local: Location, remote: Location) -> Route {
    let (initiator, target) = (Side::at(local), Side::at(remote));
    initiator.link_to(&target).route()
}

pub(crate) fn checked_route(local: Location, remote: Location) -> Route {
    let (initiator, target) = (Side::at(local), Side::at(remote));
    initiator.link_to(&target).check_against(&target)
}

#[test]
fn level_zero_memory_is_a_dma_buf_of_the_device_as_its_driver_counts() {
    let cards = LevelZero::of([Card::npu(), Card::discrete(1), Card::two_tiles(2)]);
    for (rules, nic) in [
        (Libfabric::verbs(), "mlx5_0"),
        (Libfabric { version: (2, 5), ..Libfabric::cxi() }, "cxi0"),
    ] {
        let Some(emulation) = with_level_zero(&cards) else { return };
        let emulation = emulation.env("ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE");
        emulation.libfabric(&rules).run(|installed| {
            // The NPU has no id, and the last id is a tile of the last card.
            let route = checked_route(gpu("level-zero:0"), gpu("level-zero:3"));
            assert!(!route.staged, "{route:?}");
            assert_says(route.reason, "the target registered level-zero:3 as a dma-buf");
            for device in [1, 2] {
                assert_eq!(
                    installed.count(&format!("iface 3 device {device} dma-buf on {nic}")),
                    1
                );
            }
        });
    }
}

#[test]
fn a_part_of_an_allocation_is_registered_at_its_offset_and_only_if_it_is_exportable() {
    let Some(emulation) = with_level_zero(&LevelZero::with_cards(1)) else { return };
    emulation.libfabric(&Libfabric::efa()).run(|_| {
        let (location, host) = (gpu("level-zero:0"), Side::at(Location::Host));
        for exportable in [true, false] {
            let whole = Buffer::allocate(location, 2 * SIZE).unwrap();
            let address = whole.address() + 70_000;
            // SAFETY: the range lies in the owner, and nothing else uses it.
            let part = unsafe { Buffer::from_raw(location, address, SIZE, exportable, whole) };
            let target = Side::with(&part.unwrap(), |_| {});
            assert_eq!(host.link_to(&target).check_against(&target).staged, !exportable);
        }
    });
}

#[test]
fn memory_of_a_second_level_zero_driver_is_staged() {
    let Some(emulation) = with_level_zero(&LevelZero::with_cards(1)) else { return };
    let emulation = emulation.driver(LEGACY_DRIVER, &LevelZero::of([Card::discrete(9)]));
    emulation.libfabric(&Libfabric::verbs()).run(|_| {
        // SAFETY: the process runs one test, and its only other thread waits for that.
        unsafe { lanebench_engine::prepare_process() };
        let route = checked_route(gpu("level-zero:1"), Location::Host);
        assert!(route.staged);
        assert_says(route.reason, "belongs to driver 1, and libfabric uses only the first");
    });
}

#[test]
fn every_vendor_is_registered_by_address_where_there_is_no_dma_buf() {
    let old = Libfabric { version: (1, 17), ..Libfabric::verbs() };
    for rules in [old, Libfabric { dma_buf: false, ..Libfabric::verbs() }] {
        let Some(emulation) = with_level_zero(&LevelZero::with_cards(2)) else { return };
        let gpus = GpuConfig::default;
        emulation.cuda(gpus()).rocm(gpus()).neuron(Default::default()).libfabric(&rules).run(
            |installed| {
                for (iface, vendor) in (1..).zip(["cuda", "rocm", "level-zero", "neuron"]) {
                    let route = route(gpu(&format!("{vendor}:1")), Location::Host);
                    assert_says(
                        route.reason,
                        &format!("initiator registered {vendor}:1 by address"),
                    );
                    assert_eq!(
                        installed.count(&format!("iface {iface} device 1 address on mlx5_0")),
                        1
                    );
                }
            },
        );
    }
}

#[test]
fn only_the_side_whose_vendor_is_not_built_in_is_staged() {
    let Some(emulation) = with_level_zero(&LevelZero::with_cards(1)) else { return };
    let rules = Libfabric { interfaces: vec![1], ..Libfabric::verbs() };
    emulation.cuda(GpuConfig::default()).libfabric(&rules).run(|_| {
        let reason = checked_route(gpu("cuda:0"), gpu("level-zero:0")).reason;
        assert_says(&reason, "staged through host memory by the target");
        assert_says(&reason, "that needs a libfabric built with --with-ze");
    });
}

#[test]
fn packaged_libraries_stage_although_shm_claims_device_memory() {
    let reasons = [("tcp", "does not support device memory"), ("shm", "built with --with-cuda")];
    for directory in libfabric::packaged() {
        for (provider, reason) in reasons {
            with_cuda().real_libfabric(&directory, provider).run(|_| {
                let route = checked_route(gpu("cuda:0"), gpu("cuda:1"));
                assert!(route.staged);
                assert_says(route.reason, reason);
            });
        }
    }
}

/// Moves bytes to and from device memory of another process, from the device and from the host.
fn prove_direct_access(device: Location) {
    let Some((mut child, metadata)) = remote::target(device) else { return };
    let mut expected = pattern(0);
    for (seed, location) in [(1, device), (2, Location::Host)] {
        let initiator = Side::at(location);
        let (buffer, mut link) = (initiator.region.buffer(), initiator.link(&metadata).unwrap());
        let read = link.prepare(Op::Read, &[prefix(SIZE)]);
        assert!(!read.route().staged, "{}", read.route().reason);
        eprintln!("{location} and {device}: {}", read.route().reason);
        for len in [SIZE, 5000, 8] {
            buffer.write(0, &pattern(seed + len)).unwrap();
            let write = link.prepare(Op::Write, &[prefix(len)]);
            link.run(&write).unwrap();
            expected[..len].copy_from_slice(&pattern(seed + len)[..len]);
            buffer.fill(0, SIZE, 0).and_then(|()| link.run(&read)).unwrap();
            assert!(contents(buffer) == expected, "{len} bytes from {location} came back wrong");
        }
    }
    drop(child.stdin.take());
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_device_enabled_library_moves_emulated_level_zero_memory() {
    let Some(directory) = libfabric::device_enabled() else { return };
    let driver = LevelZero { tolerant: true, ..LevelZero::with_cards(1) };
    let Some(emulation) = with_level_zero(&driver) else { return };
    // libfabric leaves the types of its structs unset, which the validation layer refuses.
    let emulation = emulation.env("ZE_ENABLE_VALIDATION_LAYER", "0").env("FI_HMEM", "ze");
    emulation.real_libfabric(&directory, "shm").run(|_| prove_direct_access(gpu("level-zero:0")));
}

#[test]
fn a_device_enabled_library_moves_real_cuda_memory() {
    let Some(directory) = libfabric::device_enabled() else { return };
    if lanebench_engine::Vendor::Cuda.probe().problem.is_some() {
        return prerequisite::skip("an NVIDIA GPU");
    }
    let emulation = Emulation::new().env("FI_HMEM", "cuda").real_libfabric(&directory, "shm");
    let inherited = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    emulation.env("LD_LIBRARY_PATH", inherited).run(|_| prove_direct_access(gpu("cuda:0")));
}
