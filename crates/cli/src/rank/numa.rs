//! Keeps threads near their GPU or NIC. Host memory follows, since the kernel takes a page from the
//! node of the thread that first touches it, unless the user has set another policy.

use std::fs::read_to_string;
use std::path::PathBuf;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// `None` where it is not known.
pub(crate) type Node = Option<u32>;

pub(crate) struct Numa {
    sysfs: PathBuf,
    /// What the user or the launcher gave this process. No thread goes beyond them.
    allowed: Vec<usize>,
}

impl Numa {
    pub(crate) fn of_process() -> Self {
        let replaced = std::env::var_os("LANEBENCH_SYSFS_ROOT").filter(|root| !root.is_empty());
        Self { sysfs: replaced.unwrap_or_else(|| "/sys".into()).into(), allowed: allowed_cpus() }
    }

    /// The node that all of these interfaces or RDMA devices are on.
    pub(crate) fn node_of_nics(&self, names: &[String]) -> Node {
        let node_of = |name: &String| {
            // UCX appends the port, as in `mlx5_0:1`.
            let name = name.split(':').next()?;
            ["class/net", "class/infiniband"].iter().find_map(|class| {
                let file = self.sysfs.join(class).join(name).join("device/numa_node");
                read_to_string(file).ok()?.trim().parse().ok()
            })
        };
        names.iter().map(node_of).reduce(|a, b| a.filter(|_| a == b))?
    }

    /// Confines the calling thread, and those that it starts, to `nodes`.
    pub(super) fn move_to(&self, nodes: &[Node]) {
        let mut set = CpuSet::new();
        nodes.iter().flat_map(|&node| self.cpus_for(node)).for_each(|cpu| set.set(cpu));
        // A sandbox may forbid this, which costs speed at most.
        let _ = sched_setaffinity(None, &set);
    }

    /// The allowed processors on a node, or all that are allowed if it has none of them.
    fn cpus_for(&self, node: Node) -> Vec<usize> {
        let file = |node| self.sysfs.join(format!("devices/system/node/node{node}/cpulist"));
        let list = node.and_then(|node| read_to_string(file(node)).ok()).unwrap_or_default();
        let near: Vec<_> = self.allowed.iter().copied().filter(|&cpu| lists(&list, cpu)).collect();
        if near.is_empty() { self.allowed.clone() } else { near }
    }
}

pub(super) fn allowed_cpus() -> Vec<usize> {
    let set = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect()
}

/// Whether a list such as `0-3,8` includes `cpu`.
fn lists(list: &str, cpu: usize) -> bool {
    list.trim().split(',').any(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        matches!((first.parse(), last.parse()), (Ok(first), Ok(last)) if (first..=last).contains(&cpu))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nics_name_a_node_only_if_they_agree_and_a_thread_stays_within_what_is_allowed() {
        let sysfs = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("class/net/eth0/device/numa_node", "1\n"),
            ("class/net/eth1/device/numa_node", "-1\n"),
            ("class/infiniband/mlx5_0/device/numa_node", "1\n"),
            ("class/infiniband/mlx5_1/device/numa_node", "0\n"),
            ("devices/system/node/node0/cpulist", "0-1\n"),
            ("devices/system/node/node1/cpulist", "2-4,9\n"),
        ] {
            let path = sysfs.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let numa = Numa { sysfs: sysfs.path().into(), allowed: vec![3, 4, 5, 9] };
        let node = |names: &str| {
            numa.node_of_nics(&names.split_whitespace().map(Into::into).collect::<Vec<_>>())
        };
        assert_eq!(node("eth0 mlx5_0:1"), Some(1));
        assert_eq!(["", "eth1", "lo", "eth0 mlx5_1"].map(node), [None; 4]);
        assert_eq!(numa.cpus_for(Some(1)), [3, 4, 9]);
        assert_eq!([Some(0), Some(7), None].map(|node| numa.cpus_for(node)), [[3, 4, 5, 9]; 3]);
    }
}
