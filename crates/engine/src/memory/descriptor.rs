//! What a transfer moves, and in which direction.

use serde::{Deserialize, Serialize};

use super::{Result, bail};

/// The direction of a transfer, seen from the side that posts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Op {
    /// From the remote region to the local one.
    Read,
    /// From the local region to the remote one.
    Write,
}

impl Op {
    /// Orders a local and a remote thing as `(source, destination)`.
    #[inline]
    pub fn source_and_destination<T>(self, local: T, remote: T) -> (T, T) {
        match self {
            Self::Read => (remote, local),
            Self::Write => (local, remote),
        }
    }
}

/// One block of a transfer: a local and a remote range of equal length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Descriptor {
    /// Offset into the local region, in bytes.
    pub local: usize,
    /// Offset into the remote region, in bytes.
    pub remote: usize,
    /// Length in bytes.
    pub len: usize,
}

impl Descriptor {
    /// Whether `next` starts where this one ends, on both sides.
    #[inline]
    pub(crate) fn is_followed_by(&self, next: &Self) -> bool {
        self.local + self.len == next.local && self.remote + self.len == next.remote
    }

    /// Removes up to `len` bytes from the start, and returns them.
    pub(crate) fn split_off_front(&mut self, len: usize) -> Self {
        let front = Self { len: len.min(self.len), ..*self };
        self.local += front.len;
        self.remote += front.len;
        self.len -= front.len;
        front
    }
}

/// Fails unless `len` bytes at `offset` lie within `size` bytes.
#[inline]
pub(crate) fn check_range(offset: usize, len: usize, size: usize) -> Result<()> {
    if len > size || offset > size - len {
        bail!(InvalidInput, "{len} bytes at offset {offset} do not fit in {size} bytes");
    }
    Ok(())
}
