//! Finds out whether a device or memory served a phase.

use std::sync::Arc;

use super::DataFile;
use crate::result::FileIo;
use crate::settings::Settings;

/// The kernel's count of the bytes that this process, on all its threads, had storage move.
#[derive(Clone, Copy)]
pub(crate) struct Counters {
    read: u64,
    written: u64,
}

impl Counters {
    /// `None` if the kernel keeps no count.
    pub(crate) fn read() -> Option<Self> {
        let text = std::fs::read_to_string("/proc/self/io").ok()?;
        let count = |key| text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok());
        Some(Self { read: count("read_bytes: ")?, written: count("write_bytes: ")? })
    }

    pub(crate) fn since(before: Option<Self>) -> Option<Self> {
        let (now, before) = (Self::read()?, before?);
        Some(Self {
            read: now.read.checked_sub(before.read)?,
            written: now.written.checked_sub(before.written)?,
        })
    }
}

/// What became of a phase that read `bytes_read`, of which the kernel `counted` some.
pub(crate) fn describe(
    settings: &Settings,
    files: &[Arc<DataFile>],
    bytes_read: u64,
    counted: Option<Counters>,
) -> FileIo {
    let workload = settings.workload();
    let (direct, synced) =
        (workload.storage.storage_enable_direct, workload.storage.storage_enable_sync);
    let (reads, writes) = (workload.reads(), workload.writes());
    let in_memory = files.iter().any(|file| file.is_in_memory());
    let unfetched = counted.map(|counted| counted.read < bytes_read);
    let holes = direct && !in_memory && unfetched == Some(true);
    // The kernel counts a write when it dirties a page, so its count says nothing of that.
    let cached = (reads && unfetched != Some(false)) || (writes && !synced);
    FileIo {
        direct,
        page_cache: in_memory || holes || (cached && !direct),
        holes,
        synced: writes.then_some(synced && !in_memory),
        kernel_bytes: counted.map(|it| it.read * u64::from(reads) + it.written * u64::from(writes)),
        user_data: settings.reads_user_data(),
    }
}
