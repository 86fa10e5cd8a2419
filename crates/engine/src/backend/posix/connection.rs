//! One lane to a peer's files.

use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use super::flight::Flight;
use super::kernel::Operation;
use crate::backend::{
    BackendKind, Connection, LocalMemory, Parcel, Part, Path, PeerLink, RemoteMemory,
};
use crate::device::{Batch, FileAccess, Submitted, Token};
use crate::memory::{Descriptor, Location, Op, Result, bail};

/// Below what the kernel moves in one call, and aligned for any device.
const MAX_OPERATION_LEN: usize = 1 << 30;

pub(super) struct PosixConnection {
    pub(super) peer: Arc<dyn PeerLink>,
    /// Notifications travel as they do between any two processes of a host.
    pub(super) notifier: Box<dyn Connection>,
    pub(super) flight: Flight,
}

struct FilePath {
    memory: usize,
    /// Open for as long as the region is on loan.
    file: RawFd,
    access: FileAccess,
}

impl Path for FilePath {
    fn reason(&self) -> &str {
        if self.access.is_direct() {
            "the file is open for direct I/O"
        } else {
            "the file is reached through the page cache"
        }
    }
}

struct FileBatch {
    api: &'static str,
    operations: Arc<[Operation]>,
}

impl Batch for FileBatch {
    fn method(&self) -> &str {
        self.api
    }
}

impl Connection for PosixConnection {
    fn route(&mut self, local: &LocalMemory, remote: &RemoteMemory) -> Result<Box<dyn Path>> {
        let location = local.buffer.location();
        if location != Location::Host {
            bail!(Unavailable, "the kernel cannot do file I/O on the memory of {location}");
        }
        let fetch = |_| {
            let request = Parcel::new(&remote.loan.id, None)?;
            match self.peer.call(BackendKind::Posix, request)?.fd {
                Some(fd) => Ok(Arc::new(File::from(fd))),
                None => bail!(PeerLost, "the peer's answer came without its file"),
            }
        };
        let file = remote.loan.attachment(|_: &Arc<File>| true, fetch)?;
        let (memory, access) = (local.buffer.address(), FileAccess::of(&file)?);
        Ok(Box::new(FilePath { memory, file: file.as_raw_fd(), access }))
    }

    fn prepare(&mut self, op: Op, parts: &[Part<'_>]) -> Result<Box<dyn Batch>> {
        let mut operations = Vec::with_capacity(parts.iter().map(|part| part.blocks.count()).sum());
        for part in parts {
            let &FilePath { memory, file, access } = part.path.downcast()?;
            access.check(op, memory, part.blocks)?;
            for mut rest in part.blocks.iter() {
                while rest.len > 0 {
                    let Descriptor { local, remote, len } = rest.split_off_front(MAX_OPERATION_LEN);
                    let (address, offset, len) = (memory + local, remote as u64, len as u32);
                    operations.push(Operation { op, file, address, offset, len });
                }
            }
        }
        Ok(Box::new(FileBatch { api: self.flight.api(), operations: operations.into() }))
    }

    unsafe fn post(&mut self, batch: &dyn Batch, token: Token) -> Result<Submitted> {
        let FileBatch { operations, .. } = batch.downcast()?;
        if operations.is_empty() {
            return Ok(Submitted::Done);
        }
        // SAFETY: the caller keeps the local region alive, and the loan that holds the file open.
        unsafe { self.flight.post(operations.clone(), token) }.map(|()| Submitted::Queued)
    }

    fn progress(&mut self, finished: &mut Vec<Token>) -> Result<()> {
        self.flight.progress(finished)
    }

    fn rest(&mut self, at_most: Duration) -> Result<bool> {
        self.flight.rest(at_most)
    }

    fn notify(&mut self, payload: &[u8]) -> Result<bool> {
        self.notifier.notify(payload)
    }

    fn drain(&mut self, timeout: Duration) -> bool {
        self.flight.drain(timeout)
    }
}
