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

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use proptest::prelude::*;
    use rustix::net::SocketAddrAny;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_address_of_either_family_reads_back(given: IpAddr, port: u16) {
            let address = SocketAddrAny::from(SocketAddr::new(given, port));
            // SAFETY: it is a whole address.
            prop_assert_eq!(unsafe { ip(address.as_ptr().cast()) }, Some(given));
        }
    }
}
