//! Keeps threads near their GPU or NIC. Host memory follows, since the kernel takes a page from the
//! node of the thread that first touches it, unless the user has set another policy.

use lanebench_engine::Topology;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// `None` where it is not known.
pub(crate) type Node = Option<u32>;

pub(crate) struct Numa {
    topology: Topology,
    /// What the user or the launcher gave this process. No thread goes beyond them.
    allowed: Vec<usize>,
}

impl Numa {
    pub(crate) fn of_process() -> Self {
        Self { topology: Topology::system(), allowed: allowed_cpus() }
    }

    /// The node that all of these interfaces or RDMA devices are on.
    pub(crate) fn node_of_nics(&self, names: &[String]) -> Node {
        // UCX appends the port, as in `mlx5_0:1`.
        common(names.iter().map(|name| self.topology.numa_node_of_nic(name.split(':').next()?)))
    }

    /// Confines the calling thread, and those that it starts, to `nodes`.
    pub(super) fn move_to(&self, nodes: &[Node]) {
        let mut set = CpuSet::new();
        for node in nodes {
            let near = node.map(|node| self.topology.cpus_of_numa_node(node)).unwrap_or_default();
            self.allowed_among(near).into_iter().for_each(|cpu| set.set(cpu));
        }
        // A sandbox may forbid this, which costs speed at most.
        let _ = sched_setaffinity(None, &set);
    }

    /// Those of `cpus` that are allowed, or all that are allowed if none of them is.
    fn allowed_among(&self, mut cpus: Vec<usize>) -> Vec<usize> {
        cpus.retain(|cpu| self.allowed.contains(cpu));
        if cpus.is_empty() { self.allowed.clone() } else { cpus }
    }
}

fn common(nodes: impl IntoIterator<Item = Node>) -> Node {
    nodes.into_iter().reduce(|a, b| a.filter(|_| a == b))?
}

pub(super) fn allowed_cpus() -> Vec<usize> {
    let set = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nics_name_a_node_only_if_they_agree() {
        assert_eq!(common([Some(1), Some(1)]), Some(1));
        assert_eq!([vec![], vec![Some(1), None], vec![Some(1), Some(0)]].map(common), [None; 3]);
    }

    #[test]
    fn a_thread_stays_within_what_is_allowed() {
        let numa = Numa { allowed: vec![3, 4, 5, 9], ..Numa::of_process() };
        assert_eq!(numa.allowed_among(vec![2, 3, 4, 9]), [3, 4, 9]);
        assert_eq!([vec![0, 1], vec![]].map(|cpus| numa.allowed_among(cpus)), [[3, 4, 5, 9]; 2]);
    }
}
