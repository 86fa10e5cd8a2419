//! The files of `--filenames`, which nixlbench creates and leaves for later runs to read.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result};

use crate::group::check_interrupt;
use crate::settings::{Settings, format_size};

const FILLER: u8 = 0xAA;
const CHUNK: u64 = 4 << 20;

/// Makes each as long as its share of the buffer. What a file holds already stays.
pub(crate) fn provide_named_files(settings: &Settings) -> Result<()> {
    let paths = &settings.local().files.filenames;
    let total = settings.workload().total_buffer_size.unwrap_or_default() as u64;
    paths.iter().try_for_each(|path| {
        let size = total / paths.len() as u64;
        provide(path, size).with_context(|| {
            let size = format_size(size);
            format!("cannot make {path:?} hold {size} (--filenames, --total_buffer_size)")
        })
    })
}

fn provide(path: &Path, size: u64) -> Result<()> {
    match fs::metadata(path) {
        Ok(found) if !found.is_file() || found.len() >= size => Ok(()),
        Ok(found) => {
            let file = File::options().append(true).open(path)?;
            fill(&file, size - found.len()).inspect_err(|_| drop(file.set_len(found.len())))
        }
        Err(cause) if cause.kind() == ErrorKind::NotFound => {
            fill(&File::create_new(path)?, size).inspect_err(|_| drop(fs::remove_file(path)))
        }
        Err(cause) => Err(cause.into()),
    }
}

/// A hole would do for the length, but reading one never reaches the device.
fn fill(mut file: &File, bytes: u64) -> Result<()> {
    let chunk = vec![FILLER; CHUNK as usize];
    for done in (0..bytes).step_by(chunk.len()) {
        check_interrupt()?;
        file.write_all(&chunk[..CHUNK.min(bytes - done) as usize])?;
    }
    Ok(file.sync_data()?)
}
