//! What the way a file was opened allows.

use std::fs::File;
use std::os::unix::fs::FileTypeExt;

use rustix::fs::{self, AtFlags, OFlags, SeekFrom, StatxFlags};
use rustix::process::{Resource, getrlimit};

use crate::memory::{Blocks, Context, Descriptor, Op, Result, bail};

/// The smallest sector. Where the kernel does not tell the real one, it has the last word.
const SECTOR: usize = 512;

#[derive(Clone, Copy)]
pub(crate) struct FileAccess {
    pub(super) reads: bool,
    pub(super) writes: bool,
    /// `None` if the file is reached through the page cache.
    pub(super) direct: Option<Alignment>,
    /// The kernel kills a process that writes to a regular file beyond `ulimit -f`, even if the file
    /// is that large already.
    write_limit: Option<u64>,
}

/// What direct I/O demands.
#[derive(Clone, Copy)]
pub(super) struct Alignment {
    address: usize,
    offset_and_len: usize,
}

impl FileAccess {
    pub(crate) fn of(file: &File) -> Result<Self> {
        let flags = fs::fcntl_getfl(file).context("cannot inspect the file")?;
        if flags.contains(OFlags::APPEND) {
            bail!(InvalidInput, "the file is open for appending, so writes would miss their place");
        }
        let is_regular = file.metadata().context("cannot inspect the file")?.is_file();
        Ok(Self {
            reads: flags & OFlags::ACCMODE != OFlags::WRONLY,
            writes: flags & OFlags::ACCMODE != OFlags::RDONLY,
            direct: flags.contains(OFlags::DIRECT).then(|| Alignment::of(file)),
            write_limit: getrlimit(Resource::Fsize).current.filter(|_| is_regular),
        })
    }

    pub(crate) fn is_direct(self) -> bool {
        self.direct.is_some()
    }

    /// Refuses what the kernel would, and says why. Local offsets count from `memory`.
    pub(crate) fn check(self, op: Op, memory: usize, blocks: Blocks<'_>) -> Result<()> {
        match op {
            Op::Read if !self.reads => bail!(InvalidInput, "the file is not open for reading"),
            Op::Write if !self.writes => bail!(InvalidInput, "the file is not open for writing"),
            Op::Write if self.write_limit.is_some() => {
                blocks.iter().try_for_each(|block| self.check_limit(block.remote + block.len))?;
            }
            Op::Read | Op::Write => {}
        }
        let Some(alignment) = self.direct else { return Ok(()) };
        blocks.iter().try_for_each(|block| alignment.check(memory, block))
    }

    /// Refuses a write that ends at `end`, if the process would not survive it.
    pub(super) fn check_limit(self, end: usize) -> Result<()> {
        if let Some(limit) = self.write_limit.filter(|&limit| end as u64 > limit) {
            bail!(InvalidInput, "`ulimit -f` allows no write beyond {limit} bytes; raise that");
        }
        Ok(())
    }
}

impl Alignment {
    fn of(file: &File) -> Self {
        let told = fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN);
        match told.map(|it| (it.stx_dio_mem_align as usize, it.stx_dio_offset_align as usize)) {
            Ok((address @ 1.., offset_and_len @ 1..)) => Self { address, offset_and_len },
            _ => Self { address: SECTOR, offset_and_len: SECTOR },
        }
    }

    fn check(self, memory: usize, block: Descriptor) -> Result<()> {
        for (what, value, unit) in [
            ("length", block.len, self.offset_and_len),
            ("file offset", block.remote, self.offset_and_len),
            ("memory address", memory + block.local, self.address),
        ] {
            if !value.is_multiple_of(unit) {
                bail!(
                    InvalidInput,
                    "direct I/O on this file needs a {what} that is a multiple of {unit}, not \
                     {value}; align it, or do without direct I/O"
                );
            }
        }
        Ok(())
    }
}

pub(super) fn size_of(file: &File) -> Result<u64> {
    let metadata = file.metadata().context("cannot inspect the file")?;
    if metadata.is_file() {
        Ok(metadata.len())
    } else if metadata.file_type().is_block_device() {
        fs::seek(file, SeekFrom::End(0)).context("cannot find the size of the device")
    } else {
        bail!(InvalidInput, "only a regular file or a block device can be a buffer")
    }
}
