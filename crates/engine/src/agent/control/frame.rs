//! Messages on a byte stream.
//!
//! A frame is a little-endian 32-bit length and then that much JSON. The length's top bit says that
//! a file descriptor travels with the frame's first byte.

use std::collections::VecDeque;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

use super::Message;
use crate::memory::{Context, Result, bail, error};

const HEADER_LEN: usize = size_of::<u32>();
const HAS_FD: u32 = 1 << 31;
/// Several times the largest message, which is an order to stage a full chunk of small blocks.
const MAX_LEN: usize = 1 << 20;
const READ_LEN: usize = 64 << 10;
/// A read ends with the first frame that carries a descriptor, so few can be waiting.
const MAX_WAITING_FDS: usize = 4;

/// A frame that may have been sent in part.
pub(super) struct Frame {
    bytes: Vec<u8>,
    sent: usize,
    fd: Option<OwnedFd>,
}

impl Frame {
    pub(super) fn new(message: &Message, fd: Option<OwnedFd>) -> Result<Self> {
        let mut bytes = vec![0; HEADER_LEN];
        serde_json::to_writer(&mut bytes, message)
            .map_err(|cause| error!(InvalidInput, "cannot encode a control message: {cause}"))?;
        let len = bytes.len() - HEADER_LEN;
        if len > MAX_LEN {
            bail!(InvalidInput, "a control message of {len} bytes exceeds the limit of {MAX_LEN}");
        }
        let header = len as u32 | if fd.is_some() { HAS_FD } else { 0 };
        bytes[..HEADER_LEN].copy_from_slice(&header.to_le_bytes());
        Ok(Self { bytes, sent: 0, fd })
    }

    /// Sends what the socket takes without blocking. Returns true once the frame is gone.
    pub(super) fn send(&mut self, socket: BorrowedFd<'_>) -> Result<bool> {
        while self.sent < self.bytes.len() {
            let fd = self.fd.as_ref().map(AsFd::as_fd);
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut ancillary = SendAncillaryBuffer::new(&mut space);
            if fd.is_some() {
                ancillary.push(SendAncillaryMessage::ScmRights(fd.as_slice()));
            }
            let rest = [IoSlice::new(&self.bytes[self.sent..])];
            match net::sendmsg(
                socket,
                &rest,
                &mut ancillary,
                SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
            ) {
                Ok(sent) => (self.sent, self.fd) = (self.sent + sent, None),
                Err(Errno::AGAIN) => return Ok(false),
                Err(Errno::INTR) => {}
                Err(errno) => return Err(errno).context("cannot send"),
            }
        }
        Ok(true)
    }
}

#[derive(Default)]
pub(crate) struct FrameReader {
    bytes: Vec<u8>,
    fds: VecDeque<OwnedFd>,
}

impl FrameReader {
    /// Reads once, without blocking. Returns false at the end of the stream.
    pub(crate) fn fill(&mut self, socket: BorrowedFd<'_>) -> Result<bool> {
        let mut chunk = [0; READ_LEN];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        let len =
            match net::recvmsg(socket, &mut [IoSliceMut::new(&mut chunk)], &mut ancillary, flags) {
                Ok(received) => received.bytes,
                Err(Errno::AGAIN | Errno::INTR) => return Ok(true),
                Err(Errno::CONNRESET) => return Ok(false),
                Err(errno) => return Err(errno).context("cannot receive"),
            };
        for message in ancillary.drain() {
            if let RecvAncillaryMessage::ScmRights(fds) = message {
                self.fds.extend(fds);
            }
        }
        if self.fds.len() > MAX_WAITING_FDS {
            bail!(PeerLost, "it sent file descriptors that no message claims");
        }
        self.bytes.extend_from_slice(&chunk[..len]);
        Ok(len > 0)
    }

    /// The bytes that have been read, and not yet taken as a message.
    pub(crate) fn waiting(&self) -> usize {
        self.bytes.len()
    }

    /// The next message, if all of it has been read.
    pub(crate) fn next(&mut self) -> Result<Option<(Message, Option<OwnedFd>)>> {
        let Some((header, rest)) = self.bytes.split_first_chunk() else { return Ok(None) };
        let header = u32::from_le_bytes(*header);
        let len = (header & !HAS_FD) as usize;
        if len > MAX_LEN {
            bail!(PeerLost, "it sent a frame of {len} bytes, and the limit is {MAX_LEN}");
        }
        let Some(body) = rest.get(..len) else { return Ok(None) };
        let message = serde_json::from_slice(body)
            .map_err(|cause| error!(PeerLost, "it sent a malformed message: {cause}"))?;
        self.bytes.drain(..HEADER_LEN + len);
        if header & HAS_FD == 0 {
            return Ok(Some((message, None)));
        }
        match self.fds.pop_front() {
            Some(fd) => Ok(Some((message, Some(fd)))),
            None => bail!(System, "a file descriptor was lost on the way; raise `ulimit -n`"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use proptest::prelude::*;

    use super::*;
    use crate::agent::control::Request;

    #[test]
    fn descriptors_arrive_with_their_own_messages() {
        let (near, far) = UnixStream::pair().unwrap();
        for loan in 0..6 {
            let fd = (loan % 2 == 1).then(|| {
                let file = tempfile::tempfile().unwrap();
                file.set_len(loan).unwrap();
                file.into()
            });
            assert!(Frame::new(&Message::Release(loan), fd).unwrap().send(near.as_fd()).unwrap());
        }
        drop(near);
        let (mut reader, mut seen) = (FrameReader::default(), Vec::new());
        while reader.fill(far.as_fd()).unwrap() {
            while let Some((Message::Release(loan), fd)) = reader.next().unwrap() {
                seen.push((loan, fd.map(|fd| rustix::fs::fstat(fd).unwrap().st_size)));
            }
        }
        assert_eq!(
            seen,
            [(0, None), (1, Some(1)), (2, None), (3, Some(3)), (4, None), (5, Some(5))]
        );
    }

    #[test]
    fn an_oversized_frame_is_refused_from_its_header() {
        let bytes = (MAX_LEN as u32 + 1).to_le_bytes().into();
        assert!(FrameReader { bytes, ..FrameReader::default() }.next().is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_damaged_frame_is_refused_or_awaited_or_reads_back(
            damage in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![b'0'..=b'9', any::<u8>()]), 0..3),
        ) {
            let request = Request::BorrowPool { loan: 1234, region: 5678 };
            let mut bytes = Frame::new(&Message::Request { id: 90, request }, None).unwrap().bytes;
            for (at, byte) in &damage {
                *at.get_mut(&mut bytes) = *byte;
            }
            let mut reader = FrameReader { bytes: bytes.clone(), ..FrameReader::default() };
            match reader.next() {
                Ok(Some((message, _))) => {
                    // Only spaces can be lost.
                    let again = Frame::new(&message, None).unwrap().bytes;
                    bytes.retain(|byte| !byte.is_ascii_whitespace());
                    prop_assert!(bytes.ends_with(&again[HEADER_LEN..]) && reader.waiting() == 0);
                }
                Ok(None) => prop_assert!(!damage.is_empty() && reader.bytes == bytes),
                Err(_) => prop_assert!(!damage.is_empty()),
            }
        }

        #[test]
        fn a_message_is_read_only_when_it_is_whole(loan: u64, cut: prop::sample::Index) {
            let frame = Frame::new(&Message::Revoke(loan), None).unwrap().bytes;
            let (first, second) = frame.split_at(cut.index(frame.len()));
            let mut reader = FrameReader { bytes: first.into(), ..FrameReader::default() };
            prop_assert!(reader.next().unwrap().is_none());
            reader.bytes.extend(second);
            let whole = matches!(reader.next(), Ok(Some((Message::Revoke(read), None))) if read == loan);
            prop_assert!(whole && reader.bytes.is_empty());
        }
    }
}
