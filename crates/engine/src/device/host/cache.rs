//! The size of the processor's last-level cache.

use std::sync::OnceLock;

/// The size of the largest cache of the first processor, if sysfs tells it.
pub fn host_cache_bytes() -> Option<u64> {
    static BYTES: OnceLock<Option<u64>> = OnceLock::new();
    *BYTES.get_or_init(|| {
        let levels = std::fs::read_dir("/sys/devices/system/cpu/cpu0/cache").ok()?;
        let sizes = levels.filter_map(|level| {
            let size = std::fs::read_to_string(level.ok()?.path().join("size")).ok()?;
            size.trim().strip_suffix('K')?.parse::<u64>().ok()?.checked_mul(1024)
        });
        sizes.max()
    })
}
