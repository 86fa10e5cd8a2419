//! The files of `--filenames`, which nixlbench creates and leaves for later runs to read.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result};

use crate::group::check_interrupt;
use crate::settings::{Medium, Settings, format_size};
use crate::storage::DataFile;

const FILLER: u8 = 0xAA;
const CHUNK: u64 = 4 << 20;

/// What the run will do to data that is there already. nixlbench does the same without a word.
pub(crate) fn changes_to_user_data(settings: &Settings) -> Vec<String> {
    let writes = !settings.reads_user_data();
    let mut changes = Vec::new();
    if writes && settings.workload().medium() == Some(Medium::Volumes) {
        changes.push("the data on the volumes of --device_list will be overwritten".into());
    }
    for (path, size) in shares(settings) {
        let Ok(found) = fs::metadata(path) else { continue };
        if writes {
            changes.push(format!("{path:?} exists, and its data will be overwritten"));
        }
        if found.is_file() && found.len() < size {
            let [from, to] = [found.len(), size].map(format_size);
            changes.push(format!("{path:?} will grow from {from} to {to} (--total_buffer_size)"));
        }
    }
    changes
}

/// Each named file, with its share of the buffer.
fn shares(settings: &Settings) -> impl Iterator<Item = (&Path, u64)> {
    let paths = &settings.local().files.filenames;
    let total = settings.workload().total_buffer_size.unwrap_or_default() as u64;
    paths.iter().map(move |path| (path.as_path(), total / paths.len() as u64))
}

/// The files that were created or lengthened. Dropping this puts them back as they were.
pub(crate) struct ProvidedFiles<'a>(Vec<Change<'a>>);

enum Change<'a> {
    Created(&'a Path),
    Lengthened { file: File, from: u64 },
}

impl<'a> ProvidedFiles<'a> {
    /// Makes each as long as its share of the buffer. What a file holds already stays.
    pub(crate) fn new(settings: &'a Settings) -> Result<Self> {
        let mut provided = Self(Vec::new());
        for (path, size) in shares(settings) {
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
