//! Where a GPU sits, as far as findings go.

use std::slice;

use lanebench_engine::{DeviceInfo, PcieLink, Topology};

use crate::rank::{Node, Numa};

pub(super) struct Site {
    pub(super) gpu: DeviceInfo,
    /// The best state in which its link was seen, since an idle GPU slows the link down.
    pub(super) link: Option<PcieLink>,
    pub(super) max_link: Option<PcieLink>,
    pub(super) numa_node: Node,
    /// The NICs that the user named, or else the nearest, each with its NUMA node.
    pub(super) nics: Vec<(String, Node)>,
}

impl Site {
    pub(super) fn read(gpu: DeviceInfo, named_nics: &[String]) -> Self {
        let at = Topology::system().placement(&gpu);
        let names = match named_nics {
            [] if at.nics.is_empty() => Vec::from_iter(at.nearest_nic),
            [] => at.nics,
            names => names.into(),
        };
        let numa = Numa::of_process();
        let nics = names
            .iter()
            .map(|name| (name.clone(), numa.node_of_nics(slice::from_ref(name))))
            .collect();
        Self { gpu, link: at.link, max_link: at.max_link, numa_node: at.numa_node, nics }
    }

    /// To be called when the GPU has just been busy.
    pub(super) fn look_again(&mut self) {
        let seen = self.link.into_iter().chain(Topology::system().placement(&self.gpu).link);
        self.link = seen.max_by(|a, b| a.gb_s().total_cmp(&b.gb_s()));
    }
}
