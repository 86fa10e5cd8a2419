//! The owner's end of a data connection: checks each frame, and moves its bytes.

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

use super::flow::{Flow, Piece};
use super::frame::{self, ACKNOWLEDGEMENT, HEADER_LEN, Header, MAX_RANGES, RANGE_LEN};
use crate::backend::Borrower;
use crate::backend::target::Duty;
use crate::memory::{Context, Location, Op, Result, bail};

/// A small write arrives in one call together with its header, and is then copied.
const READ_AHEAD: usize = 16 << 10;
/// Waking a thread takes longer than a small request, so a busy connection is polled.
const POLL_FOR: Duration = Duration::from_micros(500);

/// Serves the connection until it ends or breaks the protocol.
pub(super) fn run(socket: BorrowedFd<'_>, peer: &dyn Borrower, duty: &Duty) {
    let mut wire = Wire::new(socket, peer, duty);
    let (mut ranges, mut pieces) = (vec![[0; RANGE_LEN]; MAX_RANGES], Vec::new());
    loop {
        if let Err(why) = serve_frame(&mut wire, &mut ranges, &mut pieces) {
            return tracing::debug!("a peer's TCP connection has ended: {why}");
        }
    }
}

fn serve_frame(
    wire: &mut Wire<'_>,
    ranges: &mut [[u8; RANGE_LEN]],
    pieces: &mut Vec<Piece>,
) -> Result<()> {
    let mut header = [0; HEADER_LEN];
    wire.read(&mut header)?;
    let Header { op, ranges: count } = Header::parse(header)?;
    wire.read(ranges[..count].as_flattened_mut())?;

    pieces.clear();
    let mut regions = Vec::new();
    for run in ranges[..count].chunk_by(|one, next| frame::loan_of(one) == frame::loan_of(next)) {
        let memory = wire.peer.loan(frame::loan_of(&run[0]))?;
        let buffer = &memory.buffer;
        if buffer.location() != Location::Host {
            bail!(PeerLost, "the frame names device memory");
        }
        for range in run {
            let range = frame::parse_range(range, buffer.size())?;
            pieces.push(Piece { address: buffer.address() + range.start, len: range.len() });
        }
        regions.push(memory);
    }
    // SAFETY: the pieces lie in host memory that `regions` keep alive, and that no reference points
    // into. After an error the wire is not used again.
    unsafe {
        match op {
            Op::Read => wire.send(pieces),
            Op::Write => wire.receive(pieces).map(|()| wire.acknowledge()),
        }
    }
}

/// A socket that waits for as long as its peer lives. A lane moves only inside its own calls, so a
/// pause within a frame is no fault.
struct Wire<'a> {
    socket: BorrowedFd<'a>,
    peer: &'a dyn Borrower,
    duty: &'a Duty,
    outgoing: Flow,
    incoming: Flow,
    ahead: Vec<u8>,
    unread: Range<usize>,
}

impl<'a> Wire<'a> {
    fn new(socket: BorrowedFd<'a>, peer: &'a dyn Borrower, duty: &'a Duty) -> Self {
        let (outgoing, incoming, ahead) = (Flow::default(), Flow::default(), vec![0; READ_AHEAD]);
        Self { socket, peer, duty, outgoing, incoming, ahead, unread: 0..0 }
    }

    fn read(&mut self, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the bytes are borrowed for the call, and after an error the wire is not used again.
        unsafe { self.receive(&[Piece::to_fill(bytes)]) }
    }

    /// It leaves before the next system call, with those of the writes that were read ahead.
    fn acknowledge(&mut self) {
        self.outgoing.extend(&[Piece::to_send(&[ACKNOWLEDGEMENT])]);
    }

    /// # Safety
    /// As for [`Flow::receive`], until the call succeeds or the wire is dropped.
    unsafe fn receive(&mut self, pieces: &[Piece]) -> Result<()> {
        self.incoming.extend(pieces);
        let mut idle_since = None;
        loop {
            // SAFETY: the caller's promise.
            self.unread.start +=
                unsafe { self.incoming.fill_from(&self.ahead[self.unread.clone()]) };
            if self.incoming.is_idle() {
                return Ok(());
            }
            // SAFETY: the caller's promise. Only acknowledgements, which are static, wait to be sent.
            let moved = unsafe {
                self.send(&[])?;
                if self.incoming.queued - self.incoming.moved < READ_AHEAD as u64 {
                    self.read_ahead()?
                } else {
                    self.incoming.receive(self.socket).context("cannot receive")?
                }
            };
            self.pace(moved, &mut idle_since, PollFlags::IN)?;
        }
    }

    fn read_ahead(&mut self) -> Result<bool> {
        match recv(self.socket, &mut self.ahead[..], RecvFlags::DONTWAIT) {
            Ok((0, _)) => bail!(PeerLost, "the peer closed the connection"),
            Ok((len, _)) => self.unread = 0..len,
            Err(Errno::AGAIN) => {}
            Err(errno) => return Err(errno).context("cannot receive"),
        }
        Ok(!self.unread.is_empty())
    }

    /// # Safety
    /// As for [`Flow::send`], until the call succeeds or the wire is dropped.
    unsafe fn send(&mut self, pieces: &[Piece]) -> Result<()> {
        self.outgoing.extend(pieces);
        let mut idle_since = None;
        while !self.outgoing.is_idle() {
            // SAFETY: the caller's promise.
            let moved = unsafe { self.outgoing.send(self.socket) }.context("cannot send")?;
            self.pace(moved, &mut idle_since, PollFlags::OUT)?;
        }
        Ok(())
    }

    /// Pauses after a call that moved nothing.
    fn pace(&self, moved: bool, idle_since: &mut Option<Instant>, wanted: PollFlags) -> Result<()> {
        if moved {
            *idle_since = None;
        } else if idle_since.get_or_insert_with(Instant::now).elapsed() < POLL_FOR {
            std::thread::yield_now();
        } else if self.duty.is_over() {
            bail!(PeerLost, "the peer has gone");
        } else {
            // Whatever ends the wait, the caller tries again.
            self.duty.sleep(&mut [PollFd::new(&self.socket, wanted)], None);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
