//! A library that was found and checked, but not yet loaded.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

const MACHINE: u16 = if cfg!(target_arch = "aarch64") { libc::EM_AARCH64 } else { libc::EM_X86_64 };

/// An ELF file for this machine. It is held open, so that no other file can take its identity.
pub(super) struct LibraryFile {
    pub(super) path: PathBuf,
    file: File,
}

impl LibraryFile {
    /// Runs none of the file's code.
    pub(super) fn check(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        // Opening a FIFO would otherwise wait for a writer.
        let mut file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&path)?;
        let mut header = [0; 20];
        let readable = file.metadata()?.is_file() && file.read_exact(&mut header).is_ok();
        if !readable || !header.starts_with(b"\x7fELF") {
            return Err(io::Error::other("not a library"));
        }
        if header[libc::EI_CLASS] != libc::ELFCLASS64 || header[18..] != MACHINE.to_ne_bytes() {
            return Err(io::Error::other("built for another architecture"));
        }
        Ok(Self { path, file })
    }

    /// Whether `path` leads to this very file.
    pub(super) fn is_at(&self, path: &Path) -> bool {
        let identity = |metadata: Metadata| (metadata.dev(), metadata.ino());
        match (self.file.metadata(), path.metadata()) {
            (Ok(ours), Ok(theirs)) => identity(ours) == identity(theirs),
            _ => false,
        }
    }

    /// A name that can stand in a comma-separated list: the path if it has no comma, or else the
    /// descriptor, in a form that also holds for child processes.
    pub(super) fn name_without_comma(&self) -> PathBuf {
        if !self.path.as_os_str().as_bytes().contains(&b',') {
            return self.path.clone();
        }
        let process = Path::new("/proc/self");
        let process = process.canonicalize().unwrap_or_else(|_| process.into());
        process.join(format!("fd/{}", self.file.as_raw_fd()))
    }
}
