//! Several descriptors that travel as one: a socket in which they wait to be received.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixDatagram;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

use crate::memory::{Context, Result, bail};

/// One for each tile of a card.
const MAX_FDS: usize = 16;
const SPACE: usize = rustix::cmsg_space!(ScmRights(MAX_FDS));

/// A single descriptor stands for itself.
pub(super) fn pack(fds: Vec<OwnedFd>) -> Result<OwnedFd> {
    const FAILURE: &str = "cannot bundle the descriptors of a card's tiles";
    let fds = match <[_; 1]>::try_from(fds) {
        Ok([single]) => return Ok(single),
        Err(several) => several,
    };
    let (sender, bundle) = UnixDatagram::pair().context(FAILURE)?;
    let (fds, mut space) =
        (Vec::from_iter(fds.iter().map(AsFd::as_fd)), [MaybeUninit::uninit(); SPACE]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !control.push(SendAncillaryMessage::ScmRights(&fds)) {
        bail!(Unavailable, "{FAILURE}: there are more than {MAX_FDS}");
    }
    sendmsg(sender, &[IoSlice::new(&[0])], &mut control, SendFlags::DONTWAIT).context(FAILURE)?;
    Ok(bundle.into())
}

/// `None` unless `bundle` holds exactly `count` descriptors.
pub(super) fn unpack(bundle: OwnedFd, count: usize) -> Option<Vec<OwnedFd>> {
    if count == 1 {
        return Some(vec![bundle]);
    }
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    recvmsg(bundle, &mut [IoSliceMut::new(&mut [0])], &mut control, flags).ok()?;
    let RecvAncillaryMessage::ScmRights(fds) = control.drain().next()? else { return None };
    Some(Vec::from_iter(fds)).filter(|fds| fds.len() == count)
}
