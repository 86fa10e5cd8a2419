//! Files and block devices. They have no address, so only the POSIX backend reaches them.

mod access;

use std::fs::{File, OpenOptions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

pub(crate) use access::FileAccess;

use super::{Export, Memory};
use crate::memory::{Context, Result, bail};

const FILL_CHUNK: usize = 1 << 20;

pub(super) struct FileMemory {
    file: File,
    /// The same file through the page cache, if `file` is direct: a caller's slice has no alignment.
    cached: Option<File>,
}

impl FileMemory {
    pub(super) fn new(file: File, len: usize) -> Result<Self> {
        let access = FileAccess::of(&file)?;
        let size = access::size_of(&file)?;
        if size < len as u64 {
            bail!(InvalidInput, "the file holds {size} bytes, fewer than the {len} asked for");
        }
        let reopen = |_| {
            let path = format!("/proc/self/fd/{}", file.as_raw_fd());
            let reopened = OpenOptions::new().read(access.reads).write(access.writes).open(path);
            reopened.context("cannot open the file a second time, without O_DIRECT")
        };
        Ok(Self { cached: access.direct.map(reopen).transpose()?, file })
    }

    fn cached(&self) -> &File {
        self.cached.as_ref().unwrap_or(&self.file)
    }
}

impl Memory for FileMemory {
    fn address(&self) -> usize {
        0
    }

    unsafe fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let written = self.cached().write_all_at(bytes, offset as u64);
        written.context(format_args!("cannot write to the file at offset {offset}"))
    }

    unsafe fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let read = self.cached().read_exact_at(bytes, offset as u64);
        read.context(format_args!("cannot read the file at offset {offset}"))
    }

    unsafe fn fill(&self, offset: usize, len: usize, byte: u8) -> Result<()> {
        let chunk = vec![byte; len.min(FILL_CHUNK)];
        (0..len).step_by(FILL_CHUNK).try_for_each(|done| {
            // SAFETY: the part lies within the range that the caller checked.
            unsafe { self.write(offset + done, &chunk[..chunk.len().min(len - done)]) }
        })
    }

    fn export(&self) -> Result<Export> {
        let fd = self.file.try_clone().context("cannot share the file")?;
        Ok(Export { handle: Vec::new(), offset: 0, fd: Some(fd.into()) })
    }
}
