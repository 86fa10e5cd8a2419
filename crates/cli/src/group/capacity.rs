//! Refuses buffers that the host cannot hold, since the kernel would answer by killing something.

use std::fs::read_to_string;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, getrlimit};

use crate::plan::{RankPlan, Side};
use crate::rank::free_bytes;
use crate::settings::{SegType, Sides, Workload, format_size_roughly};

/// A descriptor is in the ring, in its prepared request and in the verifier's list.
const BYTES_PER_DESCRIPTOR: u64 = 72;

/// `ranks` are those that run on this host.
pub(crate) fn check_host_memory(workload: &Workload, ranks: &[RankPlan]) -> Result<()> {
    let address_space = getrlimit(Resource::As).current;
    for rank in ranks {
        check_fits(workload, [rank].into_iter(), address_space)
            .context("`ulimit -v` is too low")?;
    }
    check_fits(workload, ranks.iter(), available_bytes(Path::new("/")))
}

pub(crate) fn check_fits<'a>(
    workload: &Workload,
    ranks: impl Iterator<Item = &'a RankPlan>,
    available: Option<u64>,
) -> Result<()> {
    let Some(available) = available else { return Ok(()) };
    let in_flight = workload.num_threads * workload.pipeline_depth * workload.sweep.largest().batch;
    let bytes = ranks.map(|rank| {
        // Huge pages come from a pool of their own, and asking for too many fails cleanly.
        let counts = rank.seg_type(workload) == SegType::Dram && !workload.use_hugepages;
        let descriptors = (pairs_of(rank, &workload.sides) * in_flight) as u64;
        (descriptors * BYTES_PER_DESCRIPTOR).saturating_add(if counts { rank.bytes() } else { 0 })
    });
    let needed = bytes.fold(0, u64::saturating_add);
    let sizes = match workload.sides.cells.is_empty() {
        true => "--total_buffer_size, or the block size, batch size, threads or depth",
        false => "the sizes in --traffic, or the --block_size of a check",
    };
    ensure!(
        needed <= available,
        "the buffers need {} of host memory, but {} is available; lower {sizes}",
        format_size_roughly(needed),
        format_size_roughly(available)
    );
    Ok(())
}

/// What to add to the message of a supervisor that has run out of what the kernel rations.
pub(crate) fn remedy(failure: &anyhow::Error) -> &'static str {
    match failure.root_cause().downcast_ref().and_then(std::io::Error::raw_os_error) {
        Some(libc::EMFILE) => "; raise `ulimit -n`",
        Some(libc::ENFILE) => "; raise fs.file-max",
        Some(libc::EAGAIN) => "; raise `ulimit -u`, or the container's pids.max",
        _ => "",
    }
}

fn pairs_of(rank: &RankPlan, sides: &Sides) -> usize {
    let devices = match rank.side {
        Side::Initiator => sides.num_initiator_dev,
        Side::Target => sides.num_target_dev,
    };
    sides.pairs_on_each_of(devices) * rank.buffers.len()
}

/// The least of what the kernel has free and what this process's control groups allow.
fn available_bytes(root: &Path) -> Option<u64> {
    let groups = read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let limits =
        groups.lines().filter_map(|line| match line.split_once(':')?.1.split_once(":/")? {
            ("", group) => Some(("sys/fs/cgroup", group, "memory.max")),
            ("memory", group) => Some(("sys/fs/cgroup/memory", group, "memory.limit_in_bytes")),
            _ => None,
        });
    let limits = limits.flat_map(|(mount, group, file)| {
        Path::new(group).ancestors().filter_map(move |group| {
            read_to_string(root.join(mount).join(group).join(file)).ok()?.trim().parse().ok()
        })
    });
    limits.chain(free_bytes(root)).min()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Plan;
    use crate::settings::Settings;

    #[test]
    fn the_descriptors_of_every_pair_count_however_the_pairs_share_processes() {
        for shape in ["--num_target_dev 4", "--num_target_dev 4 --mode MG", "--scheme manytoone"] {
            let flags = "--num_initiator_dev 4 --block_size 1 --batch_size 1000 --use_hugepages";
            let settings = Settings::from_flags(&format!("{flags} {shape}"));
            let ranks = Plan::new(settings.workload(), None).ranks;
            let fits = |bytes| check_fits(settings.workload(), ranks.iter(), Some(bytes)).is_ok();
            let needed = 2 * 4 * 1000 * BYTES_PER_DESCRIPTOR;
            assert!(fits(needed) && !fits(needed - 1), "{shape}");
        }
    }

    #[test]
    fn the_tightest_of_free_memory_and_the_enclosing_control_groups_counts() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
            available_bytes(root.path())
        };
        assert_eq!(write("proc/self/cgroup", "4:memory:/old\n0::/job/step\n"), None);
        assert_eq!(
            write("proc/meminfo", "MemFree: 1 kB\nMemAvailable:    100 kB\n"),
            Some(102_400)
        );
        assert_eq!(write("sys/fs/cgroup/job/step/memory.max", "max\n"), Some(102_400));
        assert_eq!(write("sys/fs/cgroup/job/memory.max", "5000\n"), Some(5000));
        assert_eq!(write("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "400\n"), Some(400));
    }
}
