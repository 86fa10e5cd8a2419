//! The files of an offload tier. There may be more than a process can keep open.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustix::fs::fstatvfs;

use super::data_file::{DataFile, Manner, no_room, scratch_directory};
use crate::plan::Area;
use crate::settings::Settings;

pub(crate) struct Shelf {
    pub(crate) area: Area,
    /// The first files, and all that the user named.
    pub(crate) kept: Vec<Arc<DataFile>>,
    manner: Manner,
    directory: Option<Directory>,
}

impl Shelf {
    /// Reserves all the space, so that a full disk shows now.
    pub(crate) fn new(settings: &Settings, area: Area, progressed: &dyn Fn()) -> Result<Self> {
        let mut shelf =
            Self { area, kept: Vec::new(), manner: Manner::of(settings), directory: None };
        let is_named = !settings.local().files.filenames.is_empty();
        if area.has_many_files() && !is_named {
            let parent = scratch_directory(settings.local().files.filepath.as_deref());
            let directory = shelf.directory.insert(Directory::new(parent, area, settings)?);
            for index in 0..area.files {
                DataFile::create(&directory.path_of(index), area.file_bytes, settings)?;
                progressed();
            }
        }
        for index in 0..if is_named { area.files } else { area.first_files() } {
            shelf.kept.push(Arc::new(match shelf.directory {
                Some(_) => shelf.open(index)?,
                None => DataFile::open(settings, index, area.file_bytes)?,
            }));
            progressed();
        }
        Ok(shelf)
    }

    /// Opens a file anew. One of the user's is reached through its descriptor, so it is still the
    /// file that was checked, whatever has become of its name.
    pub(crate) fn open(&self, index: usize) -> Result<DataFile> {
        let (path, name) = match &self.directory {
            Some(directory) => (directory.path_of(index), directory.name.clone()),
            None => (self.kept[index].path_of_descriptor(), self.kept[index].name.clone()),
        };
        DataFile::reopen(&path, name, self.manner, self.area.file_bytes)
    }

    /// Does untimed `work` on a file, and settles it unless it stays open.
    pub(crate) fn with<T>(
        &self,
        index: usize,
        work: impl FnOnce(&DataFile) -> Result<T>,
    ) -> Result<T> {
        match self.kept.get(index) {
            Some(file) => work(file),
            None => self.open(index).and_then(|file| {
                let outcome = work(&file)?;
                file.settle(self.manner.is_direct()).map(|()| outcome)
            }),
        }
    }

    pub(crate) fn is_direct(&self) -> bool {
        self.manner.is_direct()
    }
}

/// Files need names to be opened, so the kernel will not remove them. A process does, when the pipe
/// to it closes, which happens however this one ends.
struct Directory {
    path: PathBuf,
    /// What messages call one of its files.
    name: String,
    remover: Child,
}

impl Directory {
    fn new(parent: &Path, area: Area, settings: &Settings) -> Result<Self> {
        let name = format!("a scratch file in {parent:?}");
        let remedy =
            || format!("cannot make {name}; choose a place that you may use, with --filepath");
        let opened = File::open(parent).with_context(remedy)?;
        let disk = fstatvfs(&opened)?;
        ensure!(
            disk.f_files == 0 || area.files as u64 <= disk.f_favail,
            "{parent:?} has room for only {} more files; lower --num_files",
            disk.f_favail
        );
        let each = (area.file_bytes as u64).next_multiple_of(disk.f_frsize.clamp(1, 4096));
        let bytes = each.saturating_mul(area.files as u64);
        DataFile::check_room(&opened, bytes)
            .map_err(|cause| no_room(bytes, &format!("{parent:?}"), &cause, settings))?;

        let made = tempfile::Builder::new()
            .prefix("lanebench-")
            .tempdir_in(parent)
            .with_context(remedy)?;
        let remover = Command::new("/bin/sh")
            .args(["-c", "trap '' HUP INT TERM; read -r _; command -p rm -rf -- \"$0\""])
            .arg(made.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()
            .context("cannot start /bin/sh, which removes the scratch files; lower --num_files")?;
        Ok(Self { path: made.keep(), name, remover })
    }

    fn path_of(&self, index: usize) -> PathBuf {
        self.path.join(index.to_string())
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // This closes the pipe first. The remover itself says what it could not remove.
        let _ = self.remover.wait();
    }
}
