//! Finds out whether a device or the page cache served a phase.

use lanebench_engine::Op;

use super::DataFile;
use crate::result::FileIo;
use crate::settings::Settings;

/// The kernel's count of the bytes that this process, on all its threads, had storage move.
#[derive(Clone, Copy)]
pub(crate) struct Counters(Option<u64>);

impl Counters {
    pub(crate) fn read(op: Op) -> Self {
        let key = if op == Op::Read { "read_bytes: " } else { "write_bytes: " };
        let text = std::fs::read_to_string("/proc/self/io").unwrap_or_default();
        Self(text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok()))
    }

    /// `None` if the kernel keeps no count.
    pub(crate) fn since(self, before: Self) -> Option<u64> {
        self.0?.checked_sub(before.0?)
    }
}

/// What became of a phase that moved `bytes`, while the kernel counted `kernel_bytes`.
pub(crate) fn describe(
    settings: &Settings,
    files: &[DataFile],
    bytes: u64,
    kernel_bytes: Option<u64>,
) -> FileIo {
    let workload = settings.workload();
    let (direct, synced) =
        (workload.storage.storage_enable_direct, workload.storage.storage_enable_sync);
    let in_memory = files.iter().any(DataFile::is_in_memory);
    let cached = match workload.op_type {
        Op::Read => kernel_bytes.is_none_or(|fetched| fetched < bytes),
        // The kernel counts a write when it dirties a page, so its count says nothing here.
        Op::Write => !synced,
    };
    FileIo {
        direct,
        page_cache: in_memory || (cached && !direct),
        synced: (workload.op_type == Op::Write).then_some(synced && !in_memory),
        kernel_bytes,
        user_data: settings.reads_user_data(),
    }
}
