//! Two agents in different network namespaces.

use std::time::Duration;

use lanebench_engine::{BackendKind, Buffer, ErrorKind, Location, Op};
use lanebench_test_drivers::libfabric::{self, Libfabric};
use lanebench_test_drivers::{Emulation, Network};

use crate::selection::add_pair;
use crate::{PATIENCE, SIZE, Side, assert_says, contents, prefix};

/// An initiator, and a target on the far host, that both use `nics`.
pub(crate) fn sides(network: &Network, nics: &[&str]) -> (Side, Side) {
    network.wait_until_up();
    let side = |listen: &str| {
        Side::with(&Buffer::allocate(Location::Host, SIZE).unwrap(), |options| {
            options.listen = listen.parse().ok();
            options.nics = nics.iter().map(|&nic| nic.into()).collect();
        })
    };
    network.far.enter();
    let target = side("10.0.0.2");
    network.near.enter();
    (side("10.0.0.1"), target)
}

#[test]
fn auto_takes_libfabric_only_with_an_rdma_nic_and_provider() {
    let software = Libfabric { provider: "tcp".into(), ..Libfabric::verbs() };
    // What verbs falls back on where InfiniBand has no IP address.
    let datagrams = Libfabric { provider: "verbs;ofi_rxd".into(), ..Libfabric::verbs() };
    Network::run(|network| {
        for (has_nic, rules, backend, words) in [
            (true, &Libfabric::verbs(), BackendKind::Libfabric, "from mlx5_0 to mlx5_0"),
            (true, &software, BackendKind::Tcp, "with RDMA from 10.0.0.1"),
            (true, &datagrams, BackendKind::Tcp, "it has verbs;ofi_rxd on mlx5_0"),
            (false, &Libfabric::verbs(), BackendKind::Tcp, "this host has no RDMA NIC"),
        ] {
            let sysfs = tempfile::tempdir().unwrap();
            if has_nic {
                add_pair(sysfs.path(), 1, "mlx5_0");
            }
            let emulation = Emulation::new().env("LANEBENCH_SYSFS_ROOT", sysfs.path());
            emulation.libfabric(rules).run(|installed| {
                let (initiator, target) = sides(network, &[]);
                let peer = initiator.agent.connect(&target.agent.metadata()).unwrap();
                let (mut lane, remote) =
                    (peer.lane().unwrap(), peer.region(target.region.id()).unwrap());
                let route =
                    lane.prepare(Op::Write, &initiator.region, &remote, &[]).unwrap().route();
                assert_eq!(route.backend, backend);
                assert_says(route.reason, words);
                assert_eq!(installed.count("fi_getinfo") > 0, has_nic);
            });
        }
    });
}

#[test]
fn tcp_takes_the_control_channels_interface_and_completes_only_on_delivery() {
    Network::run(|network| {
        for directory in libfabric::packaged() {
            let emulation = Emulation::new().env("LD_LIBRARY_PATH", directory);
            emulation.env("FI_PROVIDER", "tcp").run(|_| {
                let (initiator, target) = sides(network, &[]);
                let mut link = initiator.link_to(&target);
                assert_says(link.check_against(&target).reason, "from link0 to link0");

                let write = link.prepare(Op::Write, &[prefix(8)]);
                initiator.region.buffer().write(0, b"crossed!").unwrap();
                network.set_cut(true);
                let ticket = link.lane.post(&write).unwrap();
                let stall = link.lane.wait(ticket, Duration::from_millis(100)).unwrap_err();
                assert_eq!(stall.kind(), ErrorKind::TimedOut);
                network.set_cut(false);
                link.lane.wait(ticket, PATIENCE).unwrap();
                assert!(contents(target.region.buffer()).starts_with(b"crossed!"));
            });
        }
    });
}
