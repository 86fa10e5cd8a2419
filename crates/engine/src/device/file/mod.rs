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
    access: FileAccess,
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
        Ok(Self { cached: access.direct.map(reopen).transpose()?, file, access })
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
        self.access.check_limit(offset + bytes.len())?;
        let written = self.cached().write_all_at(bytes, offset as u64);
        written.context(format_args!("cannot write to the file at offset {offset}"))
    }

    unsafe fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let read = self.cached().read_exact_at(bytes, offset as u64);
        read.context(format_args!("cannot read the file at offset {offset}"))
    }

    unsafe fn fill(&self, offset: usize, len: usize, byte: u8) -> Result<()> {
        self.access.check_limit(offset + len)?;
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

#[cfg(test)]
mod tests {
    use lanebench_test_drivers::Emulation;
    use rustix::process::{Resource, Rlimit, setrlimit};

    use super::*;
    use crate::{Buffer, Descriptor, Op};

    #[test]
    fn a_write_beyond_the_file_size_limit_is_refused_before_the_kernel_kills_for_it() {
        const LIMIT: usize = 1 << 20;
        Emulation::new().run(|_| {
            let file = tempfile::tempfile().unwrap();
            file.set_len(2 * LIMIT as u64).unwrap();
            let limit = Some(LIMIT as u64);
            setrlimit(Resource::Fsize, Rlimit { current: limit, maximum: limit }).unwrap();
            let access = FileAccess::of(&file).unwrap();
            let buffer = Buffer::from_file(file, 2 * LIMIT).unwrap();
            for (remote, fits) in [(LIMIT - 1, true), (LIMIT, false)] {
                let block =
                    crate::memory::Blocks::Listed(&[Descriptor { local: 0, remote, len: 1 }]);
                let (write, fill) = (buffer.write(remote, &[1]), buffer.fill(remote, 1, 1));
                let writes = [write, fill, access.check(Op::Write, 0, block)];
                assert_eq!(writes.map(|outcome| outcome.is_ok()), [fits; 3]);
                buffer.read(remote, &mut [0]).and(access.check(Op::Read, 0, block)).unwrap();
            }
        });
    }
}
