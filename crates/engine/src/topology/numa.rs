//! Which NUMA node a NIC or a page is on, and which processors a node has.

use std::fs::read_to_string;

use super::Topology;
use super::sysfs::Function;

/// The most processors that a kernel can be built for.
const MAX_CPUS: usize = 8192;

impl Topology {
    /// The NUMA node of a network interface (`eth0`) or an RDMA device (`mlx5_0`), if sysfs tells it.
    pub fn numa_node_of_nic(&self, name: &str) -> Option<u32> {
        if name.contains('/') {
            return None;
        }
        ["class/net", "class/infiniband", "class/cxi"].into_iter().find_map(|class| {
            let device = self.sysfs.join(class).join(name).join("device");
            match read_to_string(device.join("numa_node")) {
                Ok(node) => node.trim().parse().ok(),
                // A virtio or USB device lies within the PCI function that has the node.
                Err(_) => Function::behind(&device)?.numa_node(),
            }
        })
    }

    /// The processors of a NUMA node in rising order, or none if sysfs does not tell them.
    pub fn cpus_of_numa_node(&self, node: u32) -> Vec<usize> {
        let file = self.sysfs.join(format!("devices/system/node/node{node}/cpulist"));
        cpus_in(&read_to_string(file).unwrap_or_default())
    }
}

/// The node of the page at `address`, if it has been touched.
pub(crate) fn numa_node_at(address: usize) -> Option<u32> {
    let (pages, mut node) = ([address], -1 as libc::c_int);
    // SAFETY: without target nodes the call moves nothing, and stores one number for each page.
    unsafe { libc::syscall(libc::SYS_move_pages, 0, 1usize, &pages, 0usize, &raw mut node, 0) };
    node.try_into().ok()
}

/// Reads a list such as `0-3,8`.
fn cpus_in(list: &str) -> Vec<usize> {
    let ranges = list.trim().split(',').filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    });
    let ranges: Vec<_> = ranges.collect();
    (0..MAX_CPUS).filter(|cpu| ranges.iter().any(|range| range.contains(cpu))).collect()
}

#[cfg(test)]
mod tests {
    use lanebench_test_drivers::Sysfs;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_nic_is_on_the_node_of_its_pci_function() {
        let [rdma, virtio, nowhere] = [1, 2, 3].map(|slot| format!("pci0000:00/0000:00:0{slot}.0"));
        let machine = Sysfs::with([&rdma, &virtio, &nowhere]);
        for (name, function, within, node) in [
            ("infiniband/mlx5_0", &rdma, "", "1\n"),
            ("net/eth0", &virtio, "/virtio0", "2\n"),
            ("net/eth1", &nowhere, "", "-1\n"),
        ] {
            machine.add_nic(name, &format!("{function}{within}"));
            machine.set(function, "numa_node", node);
        }
        let node = |name| Topology::at(machine.root()).numa_node_of_nic(name);
        assert_eq!(["mlx5_0", "eth0"].map(node), [Some(1), Some(2)]);
        assert_eq!(["eth1", "lo", "", "../net/eth0"].map(node), [None; 4]);
    }

    #[test]
    fn a_list_that_no_kernel_writes_is_harmless() {
        assert_eq!(cpus_in("x,,3-1,-2,4-,7"), [7]);
        assert_eq!(cpus_in(&format!("0-{}", usize::MAX)).len(), MAX_CPUS);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_list_gives_back_its_processors(set in prop::collection::btree_set(0..16usize, 0..8)) {
            let cpus = Vec::from_iter(set);
            let runs = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
                [first, .., last] => format!("{first}-{last}"),
                _ => run[0].to_string(),
            });
            prop_assert_eq!(cpus_in(&(runs.collect::<Vec<_>>().join(",") + "\n")), cpus);
        }
    }
}
