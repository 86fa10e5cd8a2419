//! Socket addresses as C libraries give them.

use std::net::IpAddr;

/// # Safety
/// `address` must be null, or point to a whole address of its family.
pub(super) unsafe fn ip(address: *const libc::sockaddr) -> Option<IpAddr> {
    // SAFETY: the caller's promise.
    Some(unsafe {
        match address.as_ref()?.sa_family.into() {
            libc::AF_INET => {
                (*address.cast::<libc::sockaddr_in>()).sin_addr.s_addr.to_ne_bytes().into()
            }
            libc::AF_INET6 => (*address.cast::<libc::sockaddr_in6>()).sin6_addr.s6_addr.into(),
            _ => return None,
        }
    })
}
