//! What the kernel rations, by the names under which an administrator knows it.

use std::ffi::c_int;

use rustix::process::{Resource, getrlimit};

use super::{Result, bail};

/// Left over for what a library opens later, and for the application.
const SPARE_DESCRIPTORS: usize = 32;

pub(crate) const NO_PORT: &str = "this host has no local port left; widen \
    net.ipv4.ip_local_port_range, or use fewer threads and connections";
pub(crate) const NO_THREAD: &str =
    "raise `ulimit -u` or the container's pids.max, or use fewer threads and connections";

/// What to add to the message of an `errno` that has one cause whatever the call.
pub(crate) fn remedy(errno: c_int) -> &'static str {
    match errno {
        libc::EMFILE => "; raise `ulimit -n`",
        libc::ENFILE => "; raise fs.file-max",
        _ => "",
    }
}

/// Fails unless `what` can open `needed` more descriptors. A library that runs out of them in the
/// middle of its work may abort, or wait for ever.
pub(crate) fn check_descriptors(needed: usize, what: &str) -> Result<()> {
    let Some(limit) = getrlimit(Resource::Nofile).current else { return Ok(()) };
    // SAFETY: the command takes no argument, and only reads the descriptor's flags.
    let is_free = |&fd: &c_int| unsafe { libc::fcntl(fd, libc::F_GETFD) } < 0;
    // The kernel hands out the lowest numbers first, so the free ones are soon found at the top.
    let numbers = (0..c_int::try_from(limit).unwrap_or(c_int::MAX)).rev();
    let wanted = needed + SPARE_DESCRIPTORS;
    let free = numbers.filter(is_free).take(wanted).count();
    if free < wanted {
        bail!(
            OutOfMemory,
            "{what} needs {wanted} free file descriptors, and {free} of {limit} are left; raise \
             `ulimit -n`, or use fewer threads and connections"
        );
    }
    Ok(())
}
