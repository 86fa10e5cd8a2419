use lanebench_test_drivers::Sysfs;
use proptest::prelude::*;

use super::*;
use crate::topology::tests::gpu;

/// What sits behind one PCIe switch.
#[derive(Clone, Copy)]
enum Card {
    Gpu,
    Efa,
    /// Of this many Gbit/s.
    ConnectX(u32),
    Cassini,
    Ethernet,
}

use Card::*;

/// GPUs and NICs of each kind are numbered in order. The first half of the switches is on node 0.
struct Node {
    sysfs: Sysfs,
    gpus: Vec<DeviceInfo>,
}

impl Node {
    fn new(switches: &[&[Card]]) -> Self {
        let (sysfs, mut gpus, mut counts) = (Sysfs::with([""; 0]), Vec::new(), [0; 4]);
        for (switch, cards) in switches.iter().enumerate() {
            for (port, &card) in cards.iter().enumerate() {
                let address = format!("{switch:04x}:{:02x}:00.0", 3 + port);
                let path = format!(
                    "pci{switch:04x}:00/{switch:04x}:00:01.0/{switch:04x}:01:00.0/\
                     {switch:04x}:02:{port:02x}.0/{address}"
                );
                let mut add = |kind: usize, prefix: &str| {
                    let name = format!("{prefix}{}", counts[kind]);
                    counts[kind] += 1;
                    sysfs.add_nic(&name, &path);
                    name
                };
                match card {
                    Gpu => {
                        sysfs.add_device(&path, "0x10de", "0x2330");
                        gpus.push(gpu(gpus.len(), &path));
                    }
                    Efa => {
                        sysfs.set_port(&add(0, "infiniband/efa"), "4: ACTIVE", 100);
                        sysfs.add_device(&path, AMAZON, "0xefa1");
                    }
                    ConnectX(rate) => {
                        sysfs.set_port(&add(1, "infiniband/mlx5_"), "4: ACTIVE", rate)
                    }
                    Cassini => drop(add(2, "cxi/cxi")),
                    Ethernet => drop(add(3, "net/eth")),
                }
                sysfs.set(&address, "numa_node", format!("{}\n", 2 * switch / switches.len()));
            }
        }
        Self { sysfs, gpus }
    }

    fn topology(&self) -> Topology {
        Topology::at(self.sysfs.root())
    }

    fn choices(&self) -> Vec<String> {
        self.gpus.iter().map(|gpu| self.topology().placement(gpu).nics.join(",")).collect()
    }
}

/// `each` NICs for each of `gpus`, numbered in a row.
fn in_turn(prefix: &str, gpus: usize, each: usize) -> Vec<String> {
    let names = Vec::from_iter((0..gpus * each).map(|number| format!("{prefix}{number}")));
    names.chunks(each).map(|share| share.join(",")).collect()
}

#[test]
fn a_p5_uses_all_32() {
    let node = Node::new(&[&[Ethernet, Efa, Efa, Efa, Efa, Gpu][..]; 8]);
    assert_eq!(node.choices(), in_turn("efa", 8, 4));
    let topology = node.topology();
    let for_host = |numa| topology.rdma_nics().for_host(numa).join(",");
    assert_eq!([for_host(Some(0)), for_host(Some(1))], &in_turn("efa", 2, 16)[..]);
    assert_eq!([for_host(None), for_host(Some(7))], &vec![in_turn("efa", 1, 32).concat(); 2][..]);
}

#[test]
fn the_two_gpus_of_a_p5en_switch_divide_its_four() {
    let node = Node::new(&[&[Ethernet, Efa, Efa, Efa, Efa, Gpu, Gpu][..]; 4]);
    assert_eq!(node.choices(), in_turn("efa", 8, 2));
}

#[test]
fn a_p6_leaves_the_connectx_of_its_nvlink_switches_alone() {
    let plain = &[Ethernet, Efa, Efa, Gpu, Gpu][..];
    let node =
        Node::new(&[plain, plain, &[Efa, Efa, ConnectX(100), ConnectX(100), Gpu, Gpu], plain]);
    assert_eq!(node.choices(), in_turn("efa", 8, 1));
}

#[test]
fn a_dgx_passes_over_storage_nics_and_ports_that_are_down() {
    let (plain, storage) = (&[ConnectX(400), Gpu][..], &[ConnectX(200), ConnectX(400), Gpu][..]);
    let node = Node::new(&[storage, plain, plain, plain, storage, plain, plain, plain]);
    assert_eq!(node.choices(), [1, 2, 3, 4, 6, 7, 8, 9].map(|number| format!("mlx5_{number}")));

    node.sysfs.set_port("infiniband/mlx5_2", "1: DOWN", 400);
    assert_eq!(node.choices()[1], "mlx5_1,mlx5_3,mlx5_4");
    assert_eq!(node.topology().rdma_ports()[..3], ["mlx5_0:1", "mlx5_1:1", "mlx5_3:1"]);
}

#[test]
fn each_gpu_of_a_slingshot_node_has_its_own_although_none_shares_a_switch() {
    let node = Node::new(&[&[Gpu][..], &[Cassini]].repeat(4));
    assert_eq!(node.choices(), in_turn("cxi", 4, 1));
    assert_eq!(node.topology().placement(&node.gpus[3]).nearest_nic.unwrap(), "cxi3");
}

#[test]
fn a_nic_that_is_not_offered_gives_way_to_the_next_nearest() {
    let node = Node::new(&[&[ConnectX(400), Gpu][..]; 4]);
    let topology = node.topology();
    let offered = topology.rdma_nics().among(|name| name != "mlx5_3");
    assert_eq!(offered.for_device(&node.gpus[3]), ["mlx5_2"]);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn shares_leave_nobody_out_and_no_nic_idle(nics in 1..40usize, count in 1..40usize) {
        let items = Vec::from_iter(0..nics);
        let shares = Vec::from_iter((0..count).map(|rank| share(&items, rank, count)));
        prop_assert!(shares.iter().all(|it| (1..=nics.div_ceil(count)).contains(&it.len())));
        let mut used = shares.concat();
        prop_assert_eq!(used.len(), nics.max(count));
        used.dedup();
        prop_assert_eq!(used, items);
    }
}
