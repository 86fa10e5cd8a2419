//! One place that a result is written to.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Access, OFlags};
use tempfile::NamedTempFile;

/// The kernel's own limit.
const MAX_LINKS: usize = 40;
/// How long a FIFO may be without a reader once the result is ready.
const READER_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Destination {
    Stdout,
    /// A regular file, which can be replaced any number of times.
    File(PathBuf),
    /// A FIFO, a character device or an inherited descriptor, which can be written only once.
    Stream(PathBuf),
}

impl Destination {
    /// Finds out what `path` is and that it can be written, and changes nothing.
    pub(super) fn check(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            return Ok(Self::Stdout);
        }
        let existing = match fs::metadata(path) {
            Ok(existing) => existing,
            Err(error) if error.kind() == ErrorKind::NotFound => return Self::check_new(path),
            Err(error) => return Err(error.into()),
        };
        let kind = existing.file_type();
        if !kind.is_char_device() && is_stdout(&existing) {
            return Ok(Self::Stdout);
        }
        ensure!(!kind.is_dir(), "it is a directory; name a file in it");
        ensure!(
            !kind.is_block_device() && !kind.is_socket(),
            "it is a disk or socket; name a file"
        );
        rustix::fs::access(path, Access::WRITE_OK).map_err(io::Error::from)?;
        let target = follow_links(path)?;
        if kind.is_file() && !target.starts_with("/proc") {
            Ok(Self::File(target))
        } else {
            Ok(Self::Stream(target))
        }
    }

    fn check_new(path: &Path) -> Result<Self> {
        let names_directory = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        ensure!(!names_directory, "it names a directory; name a file");
        let target = follow_links(path)?;
        sibling(&target).context("no file can be created in its directory")?;
        Ok(Self::File(target))
    }

    pub(super) fn write(&self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Stdout => write_stream(io::stdout(), bytes),
            Self::Stream(path) => write_stream(open_stream(path)?, bytes),
            Self::File(path) => match replace(path, bytes).map_err(|error| (error.kind(), error)) {
                // A file can be writable but not replaceable: mounted into a container, say.
                Err((ErrorKind::PermissionDenied | ErrorKind::ResourceBusy, _))
                | Err((ErrorKind::ReadOnlyFilesystem, _)) => fs::write(path, bytes),
                outcome => outcome.map_err(|(_, error)| error),
            },
        }
    }
}

/// A reader that has seen enough and left, as `head` does, is no failure.
pub(super) fn write_stream(mut stream: impl Write, bytes: &[u8]) -> io::Result<()> {
    match stream.write_all(bytes).and_then(|()| stream.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

fn is_stdout(file: &Metadata) -> bool {
    rustix::fs::fstat(io::stdout())
        .is_ok_and(|stdout| (stdout.st_dev, stdout.st_ino) == (file.dev(), file.ino()))
}

/// The absolute path at the end of any links, which need not exist yet. Those in /proc stand for
/// open descriptors, and are not followed.
fn follow_links(path: &Path) -> Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let (Some(directory), Some(name)) = (path.parent(), path.file_name()) else {
            bail!("it names a directory; name a file");
        };
        let directory = (directory.canonicalize())
            .with_context(|| format!("create the directory {directory:?} first"))?;
        let resolved = directory.join(name);
        match fs::read_link(&resolved) {
            Ok(target) if !directory.starts_with("/proc") => path = directory.join(target),
            _ => return Ok(resolved),
        }
    }
    bail!("it leads through too many symbolic links")
}

fn sibling(path: &Path) -> io::Result<NamedTempFile> {
    tempfile::Builder::new()
        .prefix(".lanebench-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(path.parent().unwrap_or(path))
}

/// Readers see the old contents or the new, whenever this process dies.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = sibling(path)?;
    if let Ok(old) = fs::metadata(path) {
        file.as_file().set_permissions(old.permissions())?;
    }
    file.as_file_mut().write_all(bytes)?;
    file.persist(path)?;
    Ok(())
}

fn open_stream(path: &Path) -> io::Result<File> {
    let deadline = Instant::now() + READER_PATIENCE;
    loop {
        // A blocking open would wait for ever for a FIFO's reader.
        match File::options().append(true).custom_flags(libc::O_NONBLOCK).open(path) {
            Ok(file) => {
                rustix::fs::fcntl_setfl(&file, OFlags::APPEND)?;
                return Ok(file);
            }
            Err(error) if error.raw_os_error() != Some(libc::ENXIO) => return Err(error),
            Err(_) if Instant::now() >= deadline => {
                return Err(io::Error::other("nothing reads it"));
            }
            Err(_) => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}
