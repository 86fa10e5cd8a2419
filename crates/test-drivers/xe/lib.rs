//! Stands in for Linux's `xe` driver and the GPU behind it, so that Intel's own Level Zero driver
//! runs on a machine without one. `scripts/intel-driver` preloads it.
//!
//! Buffers are files in memory, and the commands that the driver emits are interpreted, so copies
//! move bytes through the address spaces that the driver built. It shows nothing of speed, caches,
//! compression or real links.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `XE_MODEL` | `bmg`, `dg2`, `lnl` or `pvc` |
//! | `XE_CARDS` | How many there are; the default is 1 |
//! | `XE_LOG` | A file that gets a line for each fault, and for the first use of each engine |

#![allow(clippy::missing_safety_doc, reason = "the functions have the contracts of the C library")]

mod abi;
mod address_space;
mod blitter;
mod card;
mod engine;
mod kernel;
#[allow(dead_code, unreachable_pub)]
#[path = "../src/driver/memory.rs"]
mod memory;
mod model;
mod streamer;

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_long, c_uint, c_ulong, c_void};
use std::fmt::Display;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::sync::{Arc, RwLock};

use libc::syscall;

use self::card::Card;

/// The first render node is `226:128`.
const MAJOR: u32 = 226;
const FIRST_MINOR: usize = 128;

/// The render nodes that this process has open.
static OPEN: RwLock<BTreeMap<c_int, Arc<Card>>> = RwLock::new(BTreeMap::new());

fn log(line: impl Display) {
    if let Some(path) = std::env::var_os("XE_LOG") {
        let mut file = std::fs::File::options().append(true).create(true).open(path).unwrap();
        file.write_all(format!("{line}\n").as_bytes()).unwrap();
    }
}

fn fault(what: impl Display) {
    eprintln!("xe: {what}");
    log(format_args!("fault: {what}"));
}

fn card_at(fd: c_int) -> Option<Arc<Card>> {
    OPEN.read().unwrap().get(&fd).cloned()
}

/// The card whose minor number follows `prefix` in `path`.
///
/// # Safety
/// `path` must be null or end in a NUL.
unsafe fn card_named(path: *const c_char, prefix: &str) -> Option<usize> {
    // SAFETY: the caller vouches for the string.
    let path = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) })?;
    let minor: usize = path.to_str().ok()?.strip_prefix(prefix)?.parse().ok()?;
    let cards = std::env::var("XE_CARDS").map_or(1, |count| count.parse().unwrap());
    minor.checked_sub(FIRST_MINOR).filter(|&index| index < cards)
}

// These replace the C library's functions. On x86-64 and aarch64 a
// variadic integer is passed like any other.

#[unsafe(no_mangle)]
unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe {
        let card = card_named(path, "/dev/dri/renderD");
        let path = if card.is_some() { c"/dev/null".as_ptr() } else { path };
        let fd = syscall(libc::SYS_openat, libc::AT_FDCWD, path, flags, mode) as c_int;
        if let Some(index) = card.filter(|_| fd >= 0) {
            OPEN.write().unwrap().insert(fd, Arc::new(Card::new(index)));
        }
        fd
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn close(fd: c_int) -> c_int {
    // Dropping a card closes more files, so the lock must be free by then.
    let card = OPEN.write().unwrap().remove(&fd);
    drop(card);
    // SAFETY: the argument is the caller's.
    let status = unsafe { syscall(libc::SYS_close, fd) } as c_int;
    if status != 0 && fd >= 0 {
        fault(format_args!("descriptor {fd} is closed twice, and could have been another file"));
    }
    status
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fstat(fd: c_int, stat: *mut libc::stat) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe {
        let status = syscall(libc::SYS_fstat, fd, stat) as c_int;
        if let Some(card) = card_at(fd) {
            (*stat).st_rdev = libc::makedev(MAJOR, (FIRST_MINOR + card.index) as u32);
        }
        status
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn access(path: *const c_char, mode: c_int) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe {
        match card_named(path, "/sys/dev/char/226:") {
            Some(_) => 0,
            None => syscall(libc::SYS_faccessat, libc::AT_FDCWD, path, mode) as c_int,
        }
    }
}

/// The driver takes a card's PCI address from its link in sysfs.
#[unsafe(no_mangle)]
unsafe extern "C" fn readlink(path: *const c_char, to: *mut u8, room: usize) -> c_long {
    // SAFETY: the arguments are the caller's, and no more than `room` bytes are stored.
    unsafe {
        let Some(index) = card_named(path, "/sys/dev/char/226:") else {
            return syscall(libc::SYS_readlinkat, libc::AT_FDCWD, path, to, room);
        };
        let (bus, minor) = (0x10 + index, FIRST_MINOR + index);
        let link =
            format!("../../devices/pci0000:00/0000:00:01.0/0000:{bus:02x}:00.0/drm/renderD{minor}");
        to.copy_from(link.as_ptr(), link.len().min(room));
        link.len().min(room) as c_long
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    // SAFETY: the arguments are the caller's, and `errno` is this thread's.
    unsafe {
        match card_at(fd).map(|card| card.ioctl(request as u8, argument)) {
            None => syscall(libc::SYS_ioctl, fd, request, argument) as c_int,
            Some(Ok(())) => 0,
            Some(Err(errno)) => {
                *libc::__errno_location() = errno.raw_os_error();
                -1
            }
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(
    at: *mut c_void,
    len: usize,
    protection: c_int,
    flags: c_int,
    fd: c_int,
    offset: u64,
) -> c_long {
    let buffer = (fd >= 0).then(|| card_at(fd)?.buffer_at(offset)).flatten();
    let (fd, offset) = buffer.as_ref().map_or((fd, offset), |file| (file.as_raw_fd(), 0));
    // SAFETY: the arguments are the caller's, but for the file.
    unsafe { syscall(libc::SYS_mmap, at, len, protection, flags, fd, offset) }
}

/// The driver makes its newer kind of IPC handle only if it may let any process trace this one. It
/// is told that it may, as by a kernel with Yama, and nothing is changed.
#[unsafe(no_mangle)]
unsafe extern "C" fn prctl(option: c_int, a: c_long, b: c_long, c: c_long, d: c_long) -> c_int {
    match option {
        libc::PR_SET_PTRACER => 0,
        // SAFETY: the arguments are the caller's.
        _ => unsafe { syscall(libc::SYS_prctl, option, a, b, c, d) as c_int },
    }
}
