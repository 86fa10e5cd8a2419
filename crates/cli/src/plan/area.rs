//! The storage of an offload tier, which has a size of its own.

use serde::{Deserialize, Serialize};

use crate::settings::Workload;

/// Equal files, cut into units that each hold the largest request. Each unit is one stream's.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Area {
    pub(crate) files: usize,
    pub(crate) file_bytes: usize,
    pub(crate) unit: usize,
    streams: usize,
}

impl Area {
    /// `None` unless the run is on a tier. `span` is each stream's memory.
    pub(crate) fn of(workload: &Workload, span: usize) -> Option<Self> {
        let (files, streams) = (workload.storage.files(), workload.streams());
        let unit = workload.request_room();
        let unasked = || span.saturating_mul(streams).max(workload.least_storage());
        let bytes = workload.storage_asked_for().unwrap_or_else(unasked);
        let pieces = files.max(streams);
        let file_bytes = bytes / pieces / unit * unit * (pieces / files);
        workload.is_tier().then_some(Self { files, file_bytes, unit, streams })
    }

    /// With more files than streams, each request opens its own.
    pub(crate) fn has_many_files(self) -> bool {
        self.files > self.streams
    }

    /// The files that streams start with, which stay open.
    pub(crate) fn first_files(self) -> usize {
        self.files.min(self.streams)
    }

    /// In a file, for each stream that has a part in it.
    fn units_in_a_file(self) -> usize {
        self.file_bytes / self.unit / self.streams.div_ceil(self.files)
    }

    pub(crate) fn units_of(self, stream: usize) -> usize {
        self.units_in_a_file() * (self.files - stream % self.files).div_ceil(self.streams)
    }

    /// The file and the offset of one of a stream's units.
    pub(crate) fn place(self, stream: usize, unit: usize) -> (usize, usize) {
        let each = self.units_in_a_file();
        let file = stream % self.files + unit / each * self.streams;
        (file, (stream / self.files * each + unit % each) * self.unit)
    }
}
