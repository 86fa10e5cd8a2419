//! One open file of a run: a scratch file, or the user's own.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, ensure};
use lanebench_engine::Buffer;
use rustix::fs::{self, Advice, AtFlags, FallocateFlags, StatxFlags};
use rustix::io::Errno;

use super::user_files::inspect;
use crate::settings::{Settings, Workload, format_size_roughly};

const TMPFS: u32 = 0x0102_1994;
const RAMFS: u32 = 0x8584_58f6;

pub(crate) struct DataFile {
    /// What messages call it.
    pub(crate) name: String,
    pub(crate) buffer: Buffer,
    file: File,
}

/// How a run opens its files.
#[derive(Clone, Copy)]
pub(super) struct Manner {
    flags: i32,
    writes: bool,
}

impl Manner {
    pub(super) fn of(settings: &Settings) -> Self {
        let storage = &settings.workload().storage;
        let flags = if storage.storage_enable_direct { libc::O_DIRECT } else { 0 }
            | if storage.storage_enable_sync { libc::O_DSYNC } else { 0 };
        Self { flags, writes: !settings.reads_user_data() }
    }

    pub(super) fn is_direct(self) -> bool {
        self.flags & libc::O_DIRECT != 0
    }
}

impl DataFile {
    /// Opens the run's file number `index`, which is to hold `size` bytes.
    pub(crate) fn open(settings: &Settings, index: usize, size: usize) -> Result<Self> {
        let (Manner { flags, writes }, files) = (Manner::of(settings), &settings.local().files);
        let named = files.filenames.get(index);
        let existing = named.map(|path| inspect(path, settings)).transpose()?.flatten();
        let is_device = existing.as_ref().is_some_and(|it| it.file_type().is_block_device());
        let (name, opened) = match (named, existing) {
            (Some(path), Some(_)) => {
                // With this the kernel refuses a device that is mounted.
                let exclusive = if is_device && writes { libc::O_EXCL } else { 0 };
                (format!("{path:?}"), open_with(path, writes, flags | exclusive))
            }
            _ => {
                let directory = named.map_or(files.filepath.as_deref(), |path| path.parent());
                let directory = scratch_directory(directory);
                (format!("a scratch file in {directory:?}"), scratch(directory, flags))
            }
        };
        let file = opened.map_err(|cause| not_opened(&name, &cause, flags))?;
        if writes && !is_device {
            reserve(&file, size as u64)
                .map_err(|cause| no_room(size as u64, &name, &cause, settings))?;
        }
        Self::of(file, name, size)
    }

    /// Makes a file that [`reopen`](Self::reopen) can open.
    pub(super) fn create(path: &Path, size: usize, settings: &Settings) -> Result<()> {
        let made =
            File::create_new(path).map_err(Into::into).and_then(|file| reserve(&file, size as u64));
        made.map_err(|cause| no_room(size as u64, &format!("{path:?}"), &cause, settings))
    }

    /// Opens a file that has been made or checked before.
    pub(super) fn reopen(path: &Path, name: String, manner: Manner, size: usize) -> Result<Self> {
        let file = open_with(path, manner.writes, manner.flags);
        Self::of(file.map_err(|cause| not_opened(&name, &cause, manner.flags))?, name, size)
    }

    fn of(file: File, name: String, size: usize) -> Result<Self> {
        let buffer = Buffer::from_file(file.try_clone()?, size)
            .with_context(|| format!("cannot use {name}"))?;
        Ok(Self { name, buffer, file })
    }

    /// Fails if `file` cannot grow by `bytes`. Trying would leave the disk full for a moment.
    pub(crate) fn check_room(file: &File, bytes: u64) -> Result<()> {
        let disk = fs::fstatvfs(file)?;
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
        ensure!(bytes <= free || disk.f_blocks == 0, "only {} is free", format_size_roughly(free));
        Ok(())
    }

    /// Fails if direct I/O on it cannot move the workload's blocks. Not every library would say so.
    pub(crate) fn check_sector(&self, workload: &Workload) -> Result<()> {
        let told = fs::statx(&self.file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN);
        match told.map(|it| it.stx_dio_offset_align as usize) {
            Ok(sector @ 1..) => {
                workload.check_sector(sector).with_context(|| format!("in {}", self.name))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn descriptor(&self) -> RawFd {
        self.file.as_raw_fd()
    }

    pub(super) fn path_of_descriptor(&self) -> PathBuf {
        path_of(&self.file)
    }

    /// Whether its file system has no device behind it.
    pub(super) fn is_in_memory(&self) -> bool {
        // The node of a block device is on such a file system too.
        self.file.metadata().is_ok_and(|found| found.is_file())
            && fs::fstatfs(&self.file).is_ok_and(|it| [TMPFS, RAMFS].contains(&(it.f_type as u32)))
    }

    /// Writes out what was painted, so that no timed transfer waits for it. Direct I/O would also
    /// pay for the pages that are left in the cache.
    pub(crate) fn settle(&self, direct: bool) -> Result<()> {
        self.file.sync_data().with_context(|| format!("cannot write {}", self.name))?;
        if direct {
            fs::fadvise(&self.file, 0, None, Advice::DontNeed)?;
        }
        Ok(())
    }
}

fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

pub(super) fn scratch_directory(named: Option<&Path>) -> &Path {
    named.filter(|path| !path.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub(super) fn no_room(bytes: u64, place: &str, cause: &Error, settings: &Settings) -> Error {
    let flags = match settings.workload().storage.storage_size {
        Some(_) => "--storage_size",
        None => "--total_buffer_size and the block size",
    };
    let size = format_size_roughly(bytes);
    anyhow!("cannot make room for {size} in {place}: {cause:#}; free some space, or lower {flags}")
}

fn open_with(path: impl AsRef<Path>, writes: bool, flags: i32) -> io::Result<File> {
    OpenOptions::new().read(true).write(writes).custom_flags(flags).open(path)
}

/// The file has no name, so the kernel removes it however the process ends.
fn scratch(directory: &Path, flags: i32) -> io::Result<File> {
    // Opening it first gives errors that mention no made-up name.
    directory.read_dir()?;
    let file = tempfile::tempfile_in(directory)?;
    open_with(path_of(&file), true, flags)
}

fn not_opened(name: &str, cause: &io::Error, flags: i32) -> Error {
    let remedy = match cause.kind() {
        ErrorKind::InvalidInput if flags & libc::O_DIRECT != 0 => {
            "its file system has no direct I/O, so drop --storage_enable_direct"
        }
        _ if cause.raw_os_error() == Some(libc::EMFILE) => "raise `ulimit -n`, or lower the depth",
        ErrorKind::ResourceBusy => "it is mounted or in use, so choose another",
        ErrorKind::NotFound => "create the directory, or choose another with --filepath",
        _ => "choose a place that you may use, with --filepath or --filenames",
    };
    anyhow!("cannot open {name}: {cause}; {remedy}")
}

/// Makes a full disk show now, and not in the middle of a row. Never shortens the file.
fn reserve(file: &File, size: u64) -> Result<()> {
    let missing = size.saturating_sub(file.metadata()?.len());
    DataFile::check_room(file, missing)?;
    match fs::fallocate(file, FallocateFlags::empty(), 0, size) {
        Err(Errno::OPNOTSUPP) if missing > 0 => Ok(file.set_len(size)?),
        Ok(()) | Err(Errno::OPNOTSUPP) => Ok(()),
        Err(cause) => Err(cause.into()),
    }
}
