//! One direction of a connection: a queue of memory that is still to be sent, or to be filled.

use std::collections::VecDeque;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::{io, mem};

use crate::device::{BlockCopy, memmove};

/// The most that one system call takes.
const MAX_PIECES: usize = libc::UIO_MAXIOV as usize;

/// A range of this process's memory, laid out as an `iovec`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub(super) struct Piece {
    pub(super) address: usize,
    pub(super) len: usize,
}

const _: () = assert!(
    size_of::<Piece>() == size_of::<libc::iovec>()
        && mem::offset_of!(Piece, len) == mem::offset_of!(libc::iovec, iov_len)
);

impl Piece {
    pub(super) fn to_send(bytes: &[u8]) -> Self {
        Self { address: bytes.as_ptr().expose_provenance(), len: bytes.len() }
    }

    pub(super) fn to_fill(bytes: &mut [u8]) -> Self {
        Self { address: bytes.as_mut_ptr().expose_provenance(), len: bytes.len() }
    }
}

#[derive(Default)]
pub(super) struct Flow {
    /// None is empty.
    pieces: VecDeque<Piece>,
    /// The bytes ever queued, and those of them that have moved.
    pub(super) queued: u64,
    pub(super) moved: u64,
}

impl Flow {
    pub(super) fn is_idle(&self) -> bool {
        self.pieces.is_empty()
    }

    pub(super) fn reserve(&mut self, pieces: usize) {
        self.pieces.reserve(pieces.saturating_sub(self.pieces.len()));
    }

    /// Whether that many can be added without allocating.
    pub(super) fn has_room(&self, pieces: usize) -> bool {
        self.pieces.len() + pieces <= self.pieces.capacity()
    }

    pub(super) fn extend(&mut self, pieces: &[Piece]) {
        if self.is_idle() {
            // Starts at the front again, so that one call can take all the pieces.
            self.pieces.clear();
        }
        self.pieces.extend(pieces);
        self.queued += pieces.iter().map(|piece| piece.len as u64).sum::<u64>();
    }

    /// Sends what the socket takes without blocking, and says whether that was anything.
    ///
    /// # Safety
    /// The queued pieces must be readable.
    pub(super) unsafe fn send(&mut self, socket: BorrowedFd<'_>) -> io::Result<bool> {
        let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        // SAFETY: the header names queued pieces only.
        self.call(|header| unsafe { libc::sendmsg(socket.as_raw_fd(), header, flags) })
    }

    /// Receives what has arrived, and says whether that was anything. The end of the stream is an
    /// error.
    ///
    /// # Safety
    /// The queued pieces must be writable, and no reference may point into them.
    pub(super) unsafe fn receive(&mut self, socket: BorrowedFd<'_>) -> io::Result<bool> {
        // SAFETY: the header names queued pieces only.
        self.call(|header| unsafe { libc::recvmsg(socket.as_raw_fd(), header, libc::MSG_DONTWAIT) })
    }

    /// Fills pieces from `bytes` as if those had just arrived, and returns how many it used.
    ///
    /// # Safety
    /// As for [`receive`](Self::receive).
    pub(super) unsafe fn fill_from(&mut self, bytes: &[u8]) -> usize {
        let mut rest = bytes;
        while let Some(piece) = self.pieces.front().filter(|_| !rest.is_empty()) {
            let (part, later) = rest.split_at(piece.len.min(rest.len()));
            let Piece { address: from, len } = Piece::to_send(part);
            // SAFETY: the part is no longer than the piece, which the caller vouches for.
            unsafe { memmove(BlockCopy { from, to: piece.address, len }) };
            self.advance(part.len());
            rest = later;
        }
        bytes.len() - rest.len()
    }

    fn call(&mut self, call: impl FnOnce(&mut libc::msghdr) -> isize) -> io::Result<bool> {
        let (pieces, _) = self.pieces.as_mut_slices();
        if pieces.is_empty() {
            return Ok(false);
        }
        // SAFETY: all zeros is a header without an address or control data.
        let mut header: libc::msghdr = unsafe { mem::zeroed() };
        header.msg_iov = pieces.as_mut_ptr().cast();
        header.msg_iovlen = pieces.len().min(MAX_PIECES) as _;
        match usize::try_from(call(&mut header)).map_err(|_| io::Error::last_os_error()) {
            Ok(0) => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the peer closed it")),
            Ok(len) => {
                self.advance(len);
                Ok(true)
            }
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => Ok(false),
            Err(cause) => Err(cause),
        }
    }

    fn advance(&mut self, mut len: usize) {
        self.moved += len as u64;
        while let Some(piece) = self.pieces.front_mut() {
            if len < piece.len {
                *piece = Piece { address: piece.address + len, len: piece.len - len };
                return;
            }
            len -= piece.len;
            self.pieces.pop_front();
        }
    }
}
