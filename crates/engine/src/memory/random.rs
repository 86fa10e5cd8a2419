//! Unguessable bytes.

use rustix::rand::{GetRandomFlags, getrandom};

use super::{Context, Result};

pub(crate) fn random<const N: usize>() -> Result<[u8; N]> {
    // The kernel never cuts short a request for up to 256 bytes.
    const { assert!(N <= 256) };
    let mut bytes = [0; N];
    rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))
        .context("cannot get random bytes")?;
    Ok(bytes)
}
