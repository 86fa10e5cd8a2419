//! A rank's storage. The painter and the verifier see each store as one more buffer: the file itself,
//! or a mirror in host memory of what only the worker can reach.

use std::sync::Arc;

use anyhow::Result;
use lanebench_engine::Buffer;

use crate::measure::{Watch, fill};
use crate::plan::Area;
use crate::result::FileIo;
use crate::settings::{Medium, Settings};
use crate::storage::{self, Counters, DataFile, Shelf};
use crate::worker::Worker;

#[derive(Default)]
pub(super) struct Stores {
    files: Vec<Arc<DataFile>>,
    /// On a tier, where the stores are its first files.
    pub(super) shelf: Option<Arc<Shelf>>,
    /// What the kernel counted in the latest phase.
    counted: Option<Counters>,
}

impl Stores {
    /// Makes and fills the files of a tier, if the run has one. `span` is a stream's memory.
    pub(super) fn new(settings: &Settings, span: usize, watch: &Watch) -> Result<Self> {
        let Some(area) = Area::of(settings.workload(), span) else { return Ok(Self::default()) };
        let shelf = Shelf::new(settings, area, &|| watch.pulse())?;
        // Filling may take long.
        shelf.kept[0].check_sector(settings.workload())?;
        if !settings.reads_user_data() {
            fill(&shelf, watch)?;
        }
        Ok(Self { shelf: Some(Arc::new(shelf)), ..Self::default() })
    }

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
        let file = match &self.shelf {
            Some(shelf) => shelf.kept[index].clone(),
            None => Arc::new(DataFile::open(settings, index, size)?),
        };
        file.check_sector(settings.workload())?;
        worker.attach(&file)?;
        Ok(self.files.push_mut(file).buffer.clone())
    }

    /// Makes what was painted reach the device.
    pub(super) fn settle(&self, settings: &Settings) -> Result<()> {
        let direct = settings.workload().storage.storage_enable_direct;
        let files = self.shelf.as_ref().map_or(&self.files, |shelf| &shelf.kept);
        files.iter().try_for_each(|file| file.settle(direct))
    }

    /// Runs a phase, and notes what the kernel saw of it.
    pub(super) fn count<T>(&mut self, phase: impl FnOnce() -> T) -> T {
        if self.files.is_empty() {
            return phase();
        }
        let (before, outcome) = (Counters::read(), phase());
        self.counted = Counters::since(before);
        outcome
    }

    /// What became of the latest phase.
    pub(super) fn describe(&self, settings: &Settings, bytes_read: u64) -> FileIo {
        storage::describe(settings, &self.files, bytes_read, self.counted)
    }
}
