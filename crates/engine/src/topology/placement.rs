//! Where one device sits.

use std::cmp::Reverse;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::PcieLink;
use super::sysfs::{Function, entries};

/// **For the benchmark.** Where a device sits in the machine. What sysfs does not tell is `None` or
/// empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Placement {
    /// The host bridge above it, such as `pci0000:3a`.
    pub root: Option<String>,
    /// The address of each switch's upstream port, from the root down. Some cards contain one.
    pub switches: Vec<String>,
    /// The slowest link on the way to the root, as it runs now. Idle GPUs slow theirs down.
    pub link: Option<PcieLink>,
    /// The slowest link on the way to the root, were each at its best. It limits transfers.
    pub max_link: Option<PcieLink>,
    /// The NUMA node that it is attached to.
    pub numa_node: Option<u32>,
    /// The RDMA device or network interface that is closest in the PCIe tree.
    pub nearest_nic: Option<String>,
    /// The RDMA NICs that its transfers are spread over, unless others are named.
    pub nics: Vec<String>,
    /// What the IOMMU does with its transfers.
    pub iommu: Option<Iommu>,
    /// Whether a bridge above it uses Access Control Services to send peer traffic up to the root.
    /// Only the superuser can read this.
    pub acs_redirects: Option<bool>,
    /// The address of the physical function, if the device is a virtual function.
    pub physical_function: Option<String>,
}

/// **For the benchmark.** What the IOMMU does with a device's transfers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Iommu {
    /// None serves the device.
    Off,
    /// Addresses pass unchanged.
    Passthrough,
    /// Every address is translated.
    Translated,
}

impl Placement {
    /// Says so if the link runs below its maximum, with the likely cause.
    pub fn link_warning(&self) -> Option<String> {
        let (now, max) =
            self.link.zip(self.max_link).filter(|(now, max)| now.gb_s() < max.gb_s())?;
        let advice = if now.width < max.width {
            "check the slot, the riser and the firmware's lane settings"
        } else {
            "an idle GPU does this to save power, so look again under load"
        };
        Some(format!("the PCIe link runs at {now}, below its maximum of {max}; {advice}"))
    }

    pub(super) fn read(sysfs: &Path, function: &Function, nics: &[String]) -> Option<Self> {
        let physical = function.physical_function();
        // A virtual function has no link of its own.
        let path = physical.as_ref().unwrap_or(function).path_upward();
        // Going up, the two ends of each link follow each other: a device or a switch's upstream
        // port, then a switch's downstream port or a root port.
        let links = || path.chunks(2);
        let wires = || links().skip(usize::from(starts_inside_card(&path)));
        let switches = links().skip(1).filter(|ends| ends.len() == 2);
        Some(Self {
            root: function.root(),
            switches: switches.rev().map(|ends| ends[0].address()).collect(),
            link: slowest(wires().map(|ends| ends[0].link("current"))),
            max_link: slowest(wires().map(best_link)),
            numa_node: function.numa_node(),
            nearest_nic: nearest_nic(sysfs, function, nics),
            nics: Vec::new(),
            iommu: iommu(sysfs, function),
            acs_redirects: acs_redirects(path.get(1..)?),
            physical_function: physical.as_ref().map(Function::address),
        })
    }
}

/// Intel's Arc GPUs sit behind a switch on the card, on a link that claims 2.5 GT/s x1
/// whatever it carries.
fn starts_inside_card(path: &[Function]) -> bool {
    path.len() > 2 && path[0].link("max") == Some(PcieLink { speed_gt_s: 2.5, width: 1 })
}

fn best_link(ends: &[Function]) -> Option<PcieLink> {
    let lower = ends[0].link("max")?;
    Some(ends.get(1).and_then(|upper| upper.link("max")).map_or(lower, |up| lower.shared_with(up)))
}

/// Unknown if any link is, since that one may be the slowest.
fn slowest(links: impl Iterator<Item = Option<PcieLink>>) -> Option<PcieLink> {
    let links = links.collect::<Option<Vec<_>>>()?;
    links.into_iter().min_by(|a, b| a.gb_s().total_cmp(&b.gb_s()))
}

fn acs_redirects(bridges: &[Function]) -> Option<bool> {
    let answers: Vec<_> = bridges.iter().map(Function::acs_redirects).collect();
    if answers.contains(&Some(true)) {
        return Some(true);
    }
    (!answers.is_empty() && !answers.contains(&None)).then_some(false)
}

fn iommu(sysfs: &Path, function: &Function) -> Option<Iommu> {
    if !function.has("iommu_group") {
        // Without that directory, this is a sandbox's partial sysfs.
        return sysfs.join("kernel/iommu_groups").exists().then_some(Iommu::Off);
    }
    match function.text("iommu_group/type")?.as_str() {
        "identity" => Some(Iommu::Passthrough),
        "DMA" | "DMA-FQ" | "unmanaged" => Some(Iommu::Translated),
        _ => None,
    }
}

/// Of several that are as near, one that is `used`, then one with RDMA, then the first by name.
fn nearest_nic(sysfs: &Path, device: &Function, used: &[String]) -> Option<String> {
    let classes = [("class/infiniband", true), ("class/cxi", true), ("class/net", false)];
    let nics = classes
        .into_iter()
        .flat_map(|(class, rdma)| entries(&sysfs.join(class)).map(move |it| (it, rdma)));
    let ranked = nics.filter_map(|((name, directory), rdma)| {
        let nearness = device.nearness(&Function::behind(&directory.join("device"))?);
        Some((Reverse((nearness, used.contains(&name), rdma)), name))
    });
    ranked.min().map(|(_, name)| name)
}
