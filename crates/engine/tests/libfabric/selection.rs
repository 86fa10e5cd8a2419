//! The choice of provider and NIC.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use lanebench_engine::{Buffer, ErrorKind, Location, Result, Route};
use lanebench_test_drivers::level_zero::{Card, LevelZero, Loader};
use lanebench_test_drivers::libfabric::{self, Libfabric};
use lanebench_test_drivers::{Emulation, Installed};

use crate::{SIZE, Side, assert_says, gpu};

pub(crate) fn side(location: Location, provider: Option<&str>, nics: &[&str]) -> Side {
    Side::with(&Buffer::allocate(location, SIZE).unwrap(), |options| {
        options.nics = nics.iter().map(|&nic| nic.into()).collect();
        options
            .backend_parameters
            .extend(provider.map(|it| ("libfabric_provider".into(), it.into())));
    })
}

pub(crate) fn route(initiator: &Side, target: &Side) -> Result<Route> {
    Ok(initiator.link(&target.agent.metadata())?.check_against(target))
}

#[test]
fn a_peer_on_this_host_is_reached_without_a_nic_and_wrong_choices_are_named() {
    for directory in libfabric::packaged() {
        // It rules providers out, and so leaves the choice among the rest to the backend.
        Emulation::new().real_libfabric(&directory, "^sockets,udp,verbs,efa,psm3").run(|_| {
            let host = |provider, nics| side(Location::Host, provider, nics);
            let target = host(None, &[]);
            assert_eq!(route(&host(Some("shm"), &[]), &target).unwrap().name, "libfabric/shm");
            for initiator in [host(None, &[]), host(None, &["lo"]), host(None, &["127.0.0.1"])] {
                assert_says(route(&initiator, &target).unwrap().reason, "from lo to lo");
            }
            for (initiator, target, words) in [
                (host(Some("pigeon"), &[]), &target, "has no provider pigeon"),
                (host(Some("tcp"), &["absent0"]), &target, "on absent0; it has tcp on lo"),
                (host(Some("shm"), &[]), &host(Some("tcp"), &[]), "on the target: libfabric"),
            ] {
                let refusal = route(&initiator, target).unwrap_err();
                assert_eq!(refusal.kind(), ErrorKind::Unavailable);
                assert_says(refusal, words);
            }
        });
    }
}

/// Puts the GPU on `bus` and `nic` under a host bridge of their own.
pub(crate) fn add_pair(sysfs: &Path, bus: u8, nic: &str) {
    let root = sysfs.join(format!("devices/pci0000:{:02x}", bus - 1));
    let gpu = format!("0000:{bus:02x}:00.0");
    let links = [
        (root.join(&gpu), sysfs.join("bus/pci/devices").join(&gpu)),
        (
            root.join(format!("0000:{bus:02x}:01.0")),
            sysfs.join("class/infiniband").join(nic).join("device"),
        ),
    ];
    for (device, link) in links {
        fs::create_dir_all(&device).and(fs::create_dir_all(link.parent().unwrap())).unwrap();
        symlink(device, link).unwrap();
    }
}

/// Runs `body` where the first GPU is beside mlx5_1, and the second beside mlx5_0.
fn with_two_pairs(rules: &Libfabric, body: impl FnOnce(&Installed)) {
    let (Some(loader), sysfs) = (Loader::conda_forge(), tempfile::tempdir().unwrap()) else {
        return;
    };
    add_pair(sysfs.path(), 0x11, "mlx5_1");
    add_pair(sysfs.path(), 0x21, "mlx5_0");
    let cards = LevelZero::of([Card::discrete(0x11), Card::discrete(0x21)]);
    let emulation = Emulation::new().level_zero(&loader, &cards).libfabric(rules);
    emulation.env("LANEBENCH_SYSFS_ROOT", sysfs.path()).run(body);
}

#[test]
fn device_memory_takes_the_nearest_of_the_nics_that_are_allowed_also_when_it_is_staged() {
    for device_memory in [true, false] {
        with_two_pairs(&Libfabric { device_memory, ..Libfabric::verbs() }, |_| {
            let (first, second) = (gpu("level-zero:0"), gpu("level-zero:1"));
            for (from, to, nics, words) in [
                (first, second, &[][..], "from mlx5_1 to mlx5_0"),
                (second, first, &[], "from mlx5_0 to mlx5_1"),
                (first, Location::Host, &[], "from mlx5_1 to mlx5_1, from mlx5_1 to mlx5_0"),
                (Location::Host, first, &[], "from mlx5_1 to mlx5_1, from mlx5_0 to mlx5_1"),
                (first, first, &["mlx5_0"], "from mlx5_0 to mlx5_0"),
            ] {
                let route = route(&side(from, None, nics), &side(to, None, nics)).unwrap();
                assert_eq!(route.staged, !device_memory);
                assert_says(route.reason, words);
            }
        });
    }
}

#[test]
fn a_gpu_whose_nearest_nic_fails_is_staged_through_another() {
    let broken_domain = Some("mlx5_1".into());
    with_two_pairs(&Libfabric { broken_domain, ..Libfabric::verbs() }, |installed| {
        let [initiator, target] = [(); 2].map(|()| side(gpu("level-zero:0"), None, &[]));
        let route = route(&initiator, &target).unwrap();
        assert!(route.staged);
        assert_says(route.reason, "from mlx5_0 to mlx5_0, since the nearest NICs failed");
        // Once with device memory and once without, however many routes were weighed.
        assert_eq!(installed.count("broken domain"), 2);
    });
}
