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
use crate::backend::doorbell::{Doorbell, Wired};
use crate::backend::target::mailbox::{self, Inlet, Source};
use crate::backend::{MAX_PIECE_LEN, Mailbox};
use crate::memory::{Backoff, Result, bail, lock};

/// Asked of the kernel for each end, which would otherwise queue megabytes.
const SOCKET_BUFFER: usize = 64 << 10;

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
    open: Mutex<Vec<(LaneKey, Weak<Receiver>)>>,
}

/// `None` once no more can arrive.
type Receiver = Mutex<Option<Stream>>;

struct Stream {
    wired: Wired,
    /// The start of a notification. If it is cut short, its post never completed.
    partial: Vec<u8>,
    inlet: Inlet,
}

impl Receivers {
    pub(super) fn new(timeout: Duration) -> Self {
        Self { timeout, open: Mutex::default() }
    }

    pub(super) fn open(
        &self,
        lane: LaneKey,
        socket: OwnedFd,
        doorbell: Option<&Arc<Doorbell>>,
    ) -> Result<Box<dyn Mailbox>> {
        let _ = sockopt::set_socket_recv_buffer_size(&socket, SOCKET_BUFFER);
        let (wired, (inlet, outlet)) = (Wired::new(socket, doorbell)?, mailbox::open(doorbell));
        let receiver = Arc::new(Mutex::new(Some(Stream { wired, partial: Vec::new(), inlet })));
        let mut open = lock(&self.open);
        open.retain(|(_, receiver)| receiver.strong_count() > 0);
        open.push((lane, Arc::downgrade(&receiver)));
        Ok(outlet.with(receiver))
    }

    /// Collects what a lane sent before it ended. The sender's kernel would give up on those bytes
    /// after some minutes, however late the application comes for them.
    pub(super) fn close(&self, lane: LaneKey) {
        let found = lock(&self.open).extract_if(.., |(known, _)| *known == lane).next();
        let Some(mut receiver) = found.and_then(|(_, it)| it.upgrade()) else { return };
        let mut backoff = Backoff::new(self.timeout);
        while lock(&receiver).is_some() && backoff.pause() {
            receiver.fetch();
        }
        *lock(&receiver) = None;
    }
}

impl Source for Arc<Receiver> {
    fn fetch(&mut self) {
        let mut stream = lock(self);
        match stream.as_mut().map(Stream::read) {
            Some(Ok(false)) => *stream = None,
            Some(Err(failure)) => stream.take().map_or((), |it| it.inlet.fail(failure)),
            Some(Ok(true)) | None => {}
        }
    }
}

impl Stream {
    /// Reads once without blocking, and says whether more can arrive.
    fn read(&mut self) -> Result<bool> {
        self.partial.reserve(SOCKET_BUFFER);
        let room = rustix::buffer::spare_capacity(&mut self.partial);
        let read = net::recv(&self.wired.socket, room, RecvFlags::DONTWAIT);
        parse(&mut self.partial, |payload| self.inlet.push(payload))?;
        Ok(matches!(read, Ok((1.., _)) | Err(Errno::AGAIN)))
    }
}

/// Delivers the whole notifications in `bytes`, and removes them.
fn parse(bytes: &mut Vec<u8>, mut deliver: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let mut rest = &bytes[..];
    while let Some((length, after)) = rest.split_first_chunk() {
        let len = usize::from(u16::from_le_bytes(*length));
        if len > MAX_PIECE_LEN {
            bail!(PeerLost, "it sent a notification of {len} bytes");
        }
        let Some((payload, after)) = after.split_at_checked(len) else { break };
        deliver(payload)?;
        rest = after;
    }
    bytes.drain(..bytes.len() - rest.len());
    Ok(())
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
                parse(&mut bytes, |payload| { seen.push(payload.to_vec()); Ok(()) }).unwrap();
            }
            prop_assert_eq!((seen, bytes), (payloads, Vec::new()));
        }
    }

    #[test]
    fn an_oversized_notification_is_refused_from_its_length() {
        let mut bytes = (MAX_PIECE_LEN as u16 + 1).to_le_bytes().into();
        assert!(parse(&mut bytes, |_| panic!("nothing is whole")).is_err());
    }
}
