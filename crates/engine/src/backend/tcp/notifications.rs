//! A lane's notifications: each is a little-endian 16-bit length and then the payload.
//!
//! The receiving application reads the socket itself, so TCP's own window holds the sender back.

use std::io::{self, IoSlice};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendAncillaryBuffer, SendFlags, sockopt};

use super::LaneKey;
use crate::backend::{MAX_NOTIFICATION_LEN, Mailbox};
use crate::memory::{Backoff, Result, bail, lock};

/// Asked of the kernel for each end, which would otherwise queue megabytes.
const SOCKET_BUFFER: usize = 64 << 10;
/// Far more than the two ends can hold.
const MAX_UNREAD: usize = 16 * SOCKET_BUFFER;

pub(super) struct Sender {
    socket: OwnedFd,
    /// How much the socket has taken of the notification that it last had no room for.
    sent: usize,
}

impl Sender {
    pub(super) fn new(socket: OwnedFd) -> Self {
        // Without it, the sender is only held back later.
        let _ = sockopt::set_socket_send_buffer_size(&socket, SOCKET_BUFFER);
        Self { socket, sent: 0 }
    }

    /// After `false`, the next call must have the same payload.
    pub(super) fn try_send(&mut self, payload: &[u8]) -> io::Result<bool> {
        let length = (payload.len() as u16).to_le_bytes();
        let mut rest = &mut [IoSlice::new(&length), IoSlice::new(payload)][..];
        IoSlice::advance_slices(&mut rest, self.sent);
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        match net::sendmsg(&self.socket, rest, &mut SendAncillaryBuffer::default(), flags) {
            Ok(len) => self.sent = (self.sent + len) % (length.len() + payload.len()),
            Err(Errno::AGAIN) => return Ok(false),
            Err(errno) => return Err(errno.into()),
        }
        Ok(self.sent == 0)
    }
}

/// An agent's receiving ends.
pub(super) struct Receivers {
    timeout: Duration,
    open: Mutex<Vec<(LaneKey, Weak<Mutex<Unread>>)>>,
}

impl Receivers {
    pub(super) fn new(timeout: Duration) -> Self {
        Self { timeout, open: Mutex::default() }
    }

    pub(super) fn open(&self, lane: LaneKey, socket: OwnedFd) -> Receiver {
        let _ = sockopt::set_socket_recv_buffer_size(&socket, SOCKET_BUFFER);
        let unread = Arc::new(Mutex::new(Unread { socket: Some(socket), bytes: Vec::new() }));
        let mut open = lock(&self.open);
        open.retain(|(_, unread)| unread.strong_count() > 0);
        open.push((lane, Arc::downgrade(&unread)));
        Receiver(unread)
    }

    /// Collects what a lane sent before it ended. The sender's kernel would give up on those bytes
    /// after some minutes, however late the application comes for them.
    pub(super) fn close(&self, lane: LaneKey) {
        let found = lock(&self.open).extract_if(.., |(known, _)| *known == lane).next();
        let Some(unread) = found.and_then(|(_, unread)| unread.upgrade()) else { return };
        let mut backoff = Backoff::new(self.timeout);
        while lock(&unread).fill() && backoff.pause() {}
        lock(&unread).socket = None;
    }
}

pub(super) struct Receiver(Arc<Mutex<Unread>>);

struct Unread {
    /// `None` once no more can arrive.
    socket: Option<OwnedFd>,
    bytes: Vec<u8>,
}

impl Unread {
    /// Reads once without blocking, and says whether more can arrive.
    fn fill(&mut self) -> bool {
        let Some(socket) = &self.socket else { return false };
        self.bytes.reserve(SOCKET_BUFFER);
        let room = rustix::buffer::spare_capacity(&mut self.bytes);
        let read = net::recv(socket, room, RecvFlags::DONTWAIT);
        if !matches!(read, Ok((1.., _)) | Err(Errno::AGAIN)) || self.bytes.len() > MAX_UNREAD {
            self.socket = None;
        }
        self.socket.is_some()
    }
}

/// Delivers the whole notifications in `bytes`, and removes them.
fn parse(bytes: &mut Vec<u8>, deliver: &mut dyn FnMut(&[u8])) -> Result<()> {
    let mut rest = &bytes[..];
    while let Some((length, after)) = rest.split_first_chunk() {
        let len = usize::from(u16::from_le_bytes(*length));
        if len > MAX_NOTIFICATION_LEN {
            bail!(PeerLost, "it sent a notification of {len} bytes");
        }
        let Some((payload, after)) = after.split_at_checked(len) else { break };
        deliver(payload);
        rest = after;
    }
    bytes.drain(..bytes.len() - rest.len());
    Ok(())
}

impl Mailbox for Receiver {
    fn drain(&mut self, deliver: &mut dyn FnMut(&[u8])) -> Result<()> {
        let mut unread = lock(&self.0);
        let open = unread.fill();
        parse(&mut unread.bytes, deliver)?;
        if !open {
            // What is left was cut short, so its post never completed.
            unread.bytes.clear();
        }
        Ok(())
    }

    fn is_open(&self) -> bool {
        lock(&self.0).socket.is_some()
    }

    fn is_empty(&self) -> bool {
        let unread = lock(&self.0);
        unread.socket.is_none() && unread.bytes.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn notifications_survive_any_cutting_of_the_stream(
            payloads in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..40), 0..10),
            step in 1..50usize,
        ) {
            let record = |payload: &Vec<u8>| [&(payload.len() as u16).to_le_bytes()[..], payload].concat();
            let stream: Vec<u8> = payloads.iter().flat_map(record).collect();
            let (mut bytes, mut seen) = (Vec::new(), Vec::new());
            for part in stream.chunks(step) {
                bytes.extend(part);
                parse(&mut bytes, &mut |payload| seen.push(payload.to_vec())).unwrap();
            }
            prop_assert_eq!((seen, bytes), (payloads, Vec::new()));
        }
    }

    #[test]
    fn an_oversized_notification_is_refused_from_its_length() {
        let mut bytes = (MAX_NOTIFICATION_LEN as u16 + 1).to_le_bytes().into();
        assert!(parse(&mut bytes, &mut |_| panic!("nothing is whole")).is_err());
    }
}
