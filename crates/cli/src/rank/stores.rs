//! A rank's storage. The painter and the verifier see each store as one more buffer: the file itself,
//! or a mirror in host memory of what only the worker can reach.

use anyhow::Result;
use lanebench_engine::Buffer;

use crate::result::FileIo;
use crate::settings::{Medium, Settings};
use crate::storage::{self, Counters, DataFile};
use crate::worker::Worker;

#[derive(Default)]
pub(super) struct Stores {
    files: Vec<DataFile>,
    /// What the kernel counted in the latest phase.
    kernel_bytes: Option<u64>,
}

impl Stores {
    /// Opens store number `index`.
    pub(super) fn open(
        &mut self,
        settings: &Settings,
        worker: &mut dyn Worker,
        index: usize,
        size: usize,
    ) -> Result<Buffer> {
        if settings.workload().medium() != Some(Medium::Files) {
            return worker.mirror(index, size);
        }
        let file = DataFile::open(settings, index, size)?;
        worker.attach(&file)?;
        Ok(self.files.push_mut(file).buffer.clone())
    }

    /// Makes what was painted reach the device.
    pub(super) fn settle(&self, settings: &Settings) -> Result<()> {
        let direct = settings.workload().storage.storage_enable_direct;
        self.files.iter().try_for_each(|file| file.settle(direct))
    }

    /// Runs a phase, and notes what the kernel saw of it.
    pub(super) fn count<T>(&mut self, settings: &Settings, phase: impl FnOnce() -> T) -> T {
        if self.files.is_empty() {
            return phase();
        }
        let op = settings.workload().op_type;
        let (before, outcome) = (Counters::read(op), phase());
        self.kernel_bytes = Counters::read(op).since(before);
        outcome
    }

    /// What became of the latest phase, which moved `bytes`.
    pub(super) fn describe(&self, settings: &Settings, bytes: u64) -> FileIo {
        storage::describe(settings, &self.files, bytes, self.kernel_bytes)
    }
}
