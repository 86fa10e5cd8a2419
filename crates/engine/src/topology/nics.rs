//! Which RDMA NICs serve which memory.

use std::cmp::Reverse;
use std::fs::read_to_string;
use std::path::PathBuf;

use super::Topology;
use super::sysfs::{Function, entries};
use crate::device::DeviceInfo;

const AMAZON: &str = "0x1d0f";

/// In the order in which libfabric's providers are tried.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fabric {
    Efa,
    Slingshot,
    Verbs,
}

/// An RDMA NIC that has a device behind it, and is not known to be down.
struct Nic {
    name: String,
    fabric: Fabric,
    function: Function,
    /// The numbers of those that are active.
    ports: Vec<String>,
    /// What its port and its PCIe link can carry at most, in 10^9 bits a second.
    gbit_s: Option<u32>,
}

/// Some of a host's RDMA NICs, in the order of their PCI addresses, which is the same on like hosts.
pub(crate) struct Nics<'a> {
    topology: &'a Topology,
    all: Vec<Nic>,
}

impl Topology {
    /// The active ports of the InfiniBand, RoCE and EFA NICs, as UCX names them: `mlx5_0:1`.
    pub fn rdma_ports(&self) -> Vec<String> {
        let of =
            |nic: &Nic| Vec::from_iter(nic.ports.iter().map(|port| format!("{}:{port}", nic.name)));
        self.rdma_nics().all.iter().flat_map(of).collect()
    }

    /// The InfiniBand, RoCE, EFA and Slingshot NICs. One emulated in software does not count.
    pub(crate) fn rdma_nics(&self) -> Nics<'_> {
        let classes = [("class/infiniband", Fabric::Verbs), ("class/cxi", Fabric::Slingshot)];
        let of = |(class, fabric)| {
            entries(&self.sysfs.join(class)).filter_map(move |entry| Nic::read(entry, fabric))
        };
        let mut all = Vec::from_iter(classes.into_iter().flat_map(of));
        all.sort_by_cached_key(|nic| (nic.function.address(), nic.name.clone()));
        Nics { topology: self, all }
    }
}

impl Nic {
    fn read((name, directory): (String, PathBuf), class: Fabric) -> Option<Self> {
        let function = Function::behind(&directory.join("device"))?;
        let mut ports = Vec::from_iter(entries(&directory.join("ports")));
        let has_ports = !ports.is_empty();
        // Such as `4: ACTIVE`.
        ports.retain(|(_, port)| {
            read_to_string(port.join("state")).is_ok_and(|it| it.starts_with("4:"))
        });
        ports.sort();
        // Such as `400 Gb/sec (4X NDR)`.
        let rate = |port: &PathBuf| {
            read_to_string(port.join("rate")).ok()?.split(' ').next()?.parse().ok()
        };
        let wire = ports.iter().filter_map(|(_, port)| rate(port)).reduce(f64::max);
        let pcie = function.link("max").map(|link| 8.0 * link.gb_s());
        let is_efa = function.text("vendor").is_some_and(|vendor| vendor == AMAZON);
        (!has_ports || !ports.is_empty()).then(|| Self {
            name,
            fabric: if is_efa { Fabric::Efa } else { class },
            function,
            ports: ports.into_iter().map(|(number, _)| number).collect(),
            gbit_s: wire.into_iter().chain(pcie).reduce(f64::min).map(|rate| rate as u32),
        })
    }
}

impl Nics<'_> {
    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Keeps those that a library offers.
    pub(crate) fn among(mut self, is_offered: impl Fn(&str) -> bool) -> Self {
        self.all.retain(|nic| is_offered(&nic.name));
        self
    }

    /// Keeps those of the fabric that would be chosen.
    pub(super) fn of_first_fabric(mut self) -> Self {
        let first = self.all.iter().map(|nic| nic.fabric).min();
        self.all.retain(|nic| Some(nic.fabric) == first);
        self
    }

    /// The fastest of those on a NUMA node, or of all if it has none or is unknown.
    pub(crate) fn for_host(&self, node: Option<u32>) -> Vec<String> {
        names(&self.best(|nic| node.is_some() && nic.function.numa_node() == node))
    }

    /// A device's share of the fastest of the nearest. Devices of its model that have the same
    /// nearest divide them, also those that this process does not see.
    pub(crate) fn for_device(&self, device: &DeviceInfo) -> Vec<String> {
        if self.is_empty() {
            return Vec::new();
        }
        let Some(function) = self.topology.function_of(device) else {
            let count = device.id.vendor.probe().devices.len();
            return names(share(&self.best(|_| ()), device.id.index, count));
        };
        let nearest = |function: &Function| self.best(|nic| function.nearness(&nic.function));
        let (ours, model) = (nearest(&function), function.model());
        let mut rivals = Function::all(&self.topology.sysfs);
        rivals.retain(|rival| {
            *rival == function
                || model.is_some()
                    && rival.model() == model
                    && names(&nearest(rival)) == names(&ours)
        });
        let rank = rivals.iter().position(|rival| *rival == function).unwrap_or(0);
        names(share(&ours, rank, rivals.len()))
    }

    fn best<N: Ord>(&self, nearness: impl Fn(&Nic) -> N) -> Vec<&Nic> {
        let mut ranked =
            Vec::from_iter(self.all.iter().map(|nic| (Reverse((nearness(nic), nic.gbit_s)), nic)));
        ranked.sort_by(|a, b| a.0.cmp(&b.0));
        let ties = ranked.chunk_by(|a, b| a.0 == b.0).next().unwrap_or_default();
        ties.iter().map(|&(_, nic)| nic).collect()
    }
}

/// What falls to number `rank` of `count`. Where there are too few, neighbours have one in common.
fn share<T>(items: &[T], rank: usize, count: usize) -> &[T] {
    let [start, end] = [rank, rank + 1].map(|rank| rank * items.len() / count.max(1));
    items.get(start..end.max(start + 1)).unwrap_or_default()
}

fn names(nics: &[&Nic]) -> Vec<String> {
    nics.iter().map(|nic| nic.name.clone()).collect()
}

#[cfg(test)]
mod tests;
