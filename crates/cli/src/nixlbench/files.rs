//! The files of `--filenames`, which nixlbench creates and leaves for later runs to read.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result};

use crate::group::check_interrupt;
use crate::settings::{Settings, format_size};
use crate::storage::DataFile;

const FILLER: u8 = 0xAA;
const CHUNK: u64 = 4 << 20;

/// The files that were created or lengthened. Dropping this puts them back as they were.
pub(crate) struct ProvidedFiles<'a>(Vec<Change<'a>>);

enum Change<'a> {
    Created(&'a Path),
    Lengthened { file: File, from: u64 },
}

impl<'a> ProvidedFiles<'a> {
    /// Makes each as long as its share of the buffer. What a file holds already stays.
    pub(crate) fn new(settings: &'a Settings) -> Result<Self> {
        let paths = &settings.local().files.filenames;
        let total = settings.workload().total_buffer_size.unwrap_or_default() as u64;
        let mut provided = Self(Vec::new());
        for path in paths {
            let size = total / paths.len() as u64;
            provided.provide(path, size).with_context(|| {
                let size = format_size(size);
                format!("cannot make {path:?} hold {size} (--filenames, --total_buffer_size)")
            })?;
        }
        Ok(provided)
    }

    pub(crate) fn keep(mut self) {
        self.0.clear();
    }

    fn provide(&mut self, path: &'a Path, size: u64) -> Result<()> {
        match fs::metadata(path) {
            Ok(found) if !found.is_file() || found.len() >= size => Ok(()),
            Ok(found) => {
                let file = File::options().append(true).open(path)?;
                self.0.push(Change::Lengthened { file: file.try_clone()?, from: found.len() });
                fill(file, size - found.len())
            }
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                let file = File::create_new(path)?;
                self.0.push(Change::Created(path));
                fill(file, size)
            }
            Err(cause) => Err(cause.into()),
        }
    }
}

impl Drop for ProvidedFiles<'_> {
    fn drop(&mut self) {
        for change in &self.0 {
            // The failure that led here is the one to report.
            let _ = match change {
                Change::Created(path) => fs::remove_file(path),
                Change::Lengthened { file, from } => file.set_len(*from),
            };
        }
    }
}

/// A hole would do for the length, but reading one never reaches the device.
fn fill(mut file: File, bytes: u64) -> Result<()> {
    DataFile::check_room(&file, bytes)?;
    let chunk = vec![FILLER; CHUNK as usize];
    for done in (0..bytes).step_by(chunk.len()) {
        check_interrupt()?;
        file.write_all(&chunk[..CHUNK.min(bytes - done) as usize])?;
    }
    Ok(file.sync_data()?)
}
