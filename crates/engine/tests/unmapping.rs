//! libfabric and UCX cache registrations by address, and hook the C library's `munmap` to learn when
//! one is stale. If they miss it, a NIC moves a new buffer's bytes to and from the old pages.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};

use lanebench_engine::{Buffer, Location};

static LAST_UNMAPPED: AtomicUsize = AtomicUsize::new(0);

/// # Safety
/// As for the C library's, which it replaces.
#[unsafe(no_mangle)]
unsafe extern "C" fn munmap(address: *mut c_void, len: usize) -> c_int {
    LAST_UNMAPPED.store(address.addr(), Ordering::Relaxed);
    // SAFETY: the caller's promise.
    unsafe { libc::syscall(libc::SYS_munmap, address, len) as c_int }
}

#[test]
fn a_hook_in_the_c_library_sees_host_memory_go() {
    let address = Buffer::allocate(Location::Host, 1).unwrap().address();
    assert_eq!(LAST_UNMAPPED.load(Ordering::Relaxed), address);
}
