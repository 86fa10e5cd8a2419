//! Checks the paths that the user named, before anything is started or changed.

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io::{ErrorKind, Seek, SeekFrom};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::settings::{Settings, format_size};

/// A buffer is as large as the storage that it stands for, so more has to be asked for.
const MAX_DEFAULT_TOTAL: u64 = 1 << 30;

/// Without `--total_buffer_size`, a run that reads the user's files takes its size from them.
pub(crate) fn fit_to_user_files(settings: Settings) -> Result<Settings> {
    let (workload, files) = (settings.workload(), &settings.local().files);
    let (mut seen, mut sizes) = (HashSet::new(), Vec::new());
    for path in &files.filenames {
        let Some(found) = inspect(path, &settings)? else { continue };
        let is_device = found.file_type().is_block_device();
        let identity = if is_device { (found.rdev(), 0) } else { (found.dev(), found.ino()) };
        ensure!(seen.insert(identity), "--filenames names {path:?} twice; name each file once");
        if settings.reads_user_data() {
            let size = File::open(path).and_then(|mut file| file.seek(SeekFrom::End(0)));
            sizes.push((size.with_context(|| format!("cannot read {path:?}"))?, path));
        }
    }
    let Some(&(size, path)) = sizes.iter().min() else { return Ok(settings) };

    let count = sizes.len() as u64;
    let in_flight = (workload.request_room() * workload.pipeline_depth) as u64;
    let least =
        in_flight.saturating_mul(workload.streams() as u64).max(workload.least_storage() as u64);
    let fitted = size.saturating_mul(count).min(MAX_DEFAULT_TOTAL).max(least);
    let total = workload.storage_asked_for().map_or(fitted, |total| total as u64);
    let is_sized = workload.storage.storage_size.is_some();
    ensure!(
        total / count <= size,
        "{path:?} holds {}, but the run would read {} of it; lower {}",
        format_size(size),
        format_size(total / count),
        match is_sized {
            true => "--storage_size",
            false => "--total_buffer_size, or the block size, batch size, threads or depth",
        }
    );
    Ok(if is_sized { settings } else { settings.with_total(total as usize) })
}

/// What is at `path`, if the run may use it. `None` if a scratch file is to stand in for it.
pub(super) fn inspect(path: &Path, settings: &Settings) -> Result<Option<Metadata>> {
    let writes = !settings.reads_user_data();
    let found = match fs::metadata(path) {
        Err(cause) if writes && cause.kind() == ErrorKind::NotFound => return Ok(None),
        Err(cause) => bail!("cannot use {path:?}: {cause}; check --filenames"),
        Ok(found) => found,
    };
    ensure!(
        found.is_file() || found.file_type().is_block_device(),
        "{path:?} is neither a file nor a block device; give a directory as --filepath"
    );
    ensure!(
        !writes || settings.local().files.overwrite,
        "{path:?} exists, and a WRITE would destroy its data; add --overwrite to allow that, or {}",
        match settings.workload().storage.read_share {
            Some(_) => "only read",
            None => "use --op_type READ",
        }
    );
    Ok(Some(found))
}
