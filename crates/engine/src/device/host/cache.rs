//! The size of the processors' last-level caches.

use std::collections::BTreeSet;
use std::fs::{read_dir, read_to_string};
use std::path::Path;
use std::sync::OnceLock;

/// **For the benchmark.** How much last-level cache `threads` threads can have between them, if
/// sysfs tells it. Many processors have one such cache for each group of cores.
pub fn host_cache_bytes(threads: usize) -> Option<u64> {
    static FOUND: OnceLock<Option<(u64, usize)>> = OnceLock::new();
    let (bytes, count) = (*FOUND.get_or_init(|| last_level(Path::new("/sys/devices/system/cpu"))))?;
    Some(bytes.saturating_mul(threads.clamp(1, count) as u64))
}

/// The size of the first processor's largest cache, and how many of its kind there are.
fn last_level(cpus: &Path) -> Option<(u64, usize)> {
    let levels = read_dir(cpus.join("cpu0/cache")).ok()?.flatten().filter_map(|level| {
        let size = read_to_string(level.path().join("size")).ok()?;
        Some((size.trim().strip_suffix('K')?.parse::<u64>().ok()?, level.file_name()))
    });
    let (kibibytes, level) = levels.max().filter(|(kibibytes, _)| *kibibytes > 0)?;
    let groups = read_dir(cpus).ok()?.flatten().filter_map(|cpu| {
        read_to_string(cpu.path().join("cache").join(&level).join("shared_cpu_list")).ok()
    });
    Some((kibibytes.checked_mul(1024)?, groups.collect::<BTreeSet<_>>().len().max(1)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_group_of_cores_counts_once() {
        let cpus = tempfile::tempdir().unwrap();
        for cpu in 0..6 {
            for (level, size, group) in [("index2", "512K\n", cpu), ("index3", "32768K\n", cpu / 2)]
            {
                let cache = cpus.path().join(format!("cpu{cpu}/cache/{level}"));
                std::fs::create_dir_all(&cache).unwrap();
                std::fs::write(cache.join("size"), size).unwrap();
                std::fs::write(cache.join("shared_cpu_list"), group.to_string()).unwrap();
            }
        }
        assert_eq!(last_level(cpus.path()), Some((32 << 20, 3)));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_size_is_whole_kibibytes_or_unknown(size in "(0|-1|[0-9]{0,20})[KM ]?\n") {
            let cpus = tempfile::tempdir().unwrap();
            let cache = cpus.path().join("cpu0/cache/index0");
            std::fs::create_dir_all(&cache).unwrap();
            std::fs::write(cache.join("size"), &size).unwrap();
            if let Some((bytes, _)) = last_level(cpus.path()) {
                prop_assert_eq!(format!("{}K\n", bytes / 1024), size.trim_start_matches('0'));
            }
        }
    }
}
