//! When device data passes through host memory, and what the route says of it.

use lanebench_test_drivers::level_zero::{Card, LEGACY_DRIVER, LevelZero, Loader};
use lanebench_test_drivers::{Emulation, Faults, GpuConfig, Installed, NeuronConfig};

use crate::vendor::{assert_route, must_be_staged, passes_selftest, route_between};

fn each_vendor(gpus: &GpuConfig) -> Vec<Installed> {
    let (denied, faults) = (gpus.no_peer_access.clone(), gpus.faults.clone());
    let intel = LevelZero { denied, faults, ..LevelZero::with_cards(2) };
    let intel = Loader::debian().map(|loader| Emulation::new().level_zero(&loader, &intel));
    let others = [Emulation::new().cuda(gpus.clone()), Emulation::new().rocm(gpus.clone())];
    others.into_iter().chain(intel).map(Emulation::install).collect()
}

#[test]
fn peers_are_staged_only_when_asked() {
    for drivers in each_vendor(&GpuConfig::default()) {
        let route = |when| route_between(&drivers, &format!("--target_gpus 1 --staging {when}"));
        assert_route(&route("always"), true, "staging was asked for");
        assert_eq!(drivers.count("peer copy"), 0);
        assert_route(&route("auto"), false, "has peer access");
        assert_route(&route("never"), false, "has peer access");
        assert!(drivers.count("peer copy") > 0);
    }
}

#[test]
fn denied_access_is_staged() {
    let denying = GpuConfig { no_peer_access: vec![(0, 1)], ..GpuConfig::default() };
    for drivers in each_vendor(&denying) {
        must_be_staged(&drivers, "--target_gpus 1", "the driver denies access");
        assert_route(&route_between(&drivers, "--initiator_gpus 1"), false, "has peer access");
    }
}

#[test]
fn memory_that_cannot_be_shared_is_staged() {
    for drivers in each_vendor(&GpuConfig::with(Faults { no_ipc: true, ..Faults::default() })) {
        must_be_staged(&drivers, "--target_gpus 1", "the peer's memory cannot be mapped");
    }
}

#[test]
fn two_drivers_are_staged() {
    for loader in Loader::all() {
        let emulation = Emulation::new().level_zero(&loader, &LevelZero::with_cards(1));
        let drivers = emulation.driver(LEGACY_DRIVER, &LevelZero::of([Card::integrated()]));
        must_be_staged(&drivers.install(), "--target_gpus 1", "different drivers");
    }
}

#[test]
fn two_vendors_are_staged() {
    let Some(loader) = Loader::debian() else { return };
    let emulation = Emulation::new().cuda(GpuConfig::default()).rocm(GpuConfig::default());
    let emulation = emulation.neuron(NeuronConfig::default());
    let drivers = emulation.level_zero(&loader, &LevelZero::with_cards(1)).install();
    let ring = ["cuda", "level-zero", "rocm", "neuron", "cuda"];
    for ends in ring.windows(2) {
        let flags = format!("--initiator_gpus {}:0 --target_gpus {}:0", ends[0], ends[1]);
        must_be_staged(&drivers, &flags, "the vendors differ");
    }
    passes_selftest(&drivers, "IPC rocm:0 to level-zero:0");
}
