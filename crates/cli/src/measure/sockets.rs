//! Tells a long request from a stalled one, by whether the kernel sees this process move bytes.

use std::collections::HashMap;
use std::os::fd::RawFd;

/// More than heartbeats and keep-alive messages add up to on one connection within a time-out.
const LEAST_PROGRESS: u64 = 16 << 10;

/// What each TCP connection had carried when progress was last seen, whichever library owns it.
#[derive(Default)]
pub(super) struct Sockets(HashMap<RawFd, u64>);

impl Sockets {
    pub(super) fn have_moved(&mut self) -> bool {
        let open = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
        let numbers = open.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let now = HashMap::from_iter(numbers.filter_map(|fd| Some((fd, carried(fd)?))));
        let has_moved = now.iter().any(|(fd, bytes): (_, &u64)| {
            bytes.abs_diff(self.0.get(fd).copied().unwrap_or(0)) >= LEAST_PROGRESS
        });
        if has_moved {
            self.0 = now;
        }
        has_moved
    }
}

/// The bytes that have arrived, at either end. `None` for anything but a TCP socket.
fn carried(fd: RawFd) -> Option<u64> {
    let mut len = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: all zeroes are a valid `tcp_info`, and the call stores at most `len` bytes in it. It
    // changes nothing about the descriptor, and fails if that has been closed meanwhile.
    let (status, info) = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let to = (&raw mut info).cast();
        (libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, to, &mut len), info)
    };
    (status == 0).then(|| info.tcpi_bytes_acked.wrapping_add(info.tcpi_bytes_received))
}
