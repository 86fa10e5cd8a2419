//! Turns the names of interfaces, and addresses, into the addresses that connections use.

use std::ffi::CStr;
use std::net::IpAddr;
use std::{io, ptr};

use crate::backend::{Whereabouts, sockaddr};
use crate::memory::{Context, Result, bail};

/// The addresses of each NIC that the application named. None of the lists is empty.
pub(super) struct Nics(Vec<Vec<IpAddr>>);

impl Nics {
    pub(super) fn resolve(names: &[String]) -> Result<Self> {
        names.iter().map(|name| addresses_of(name)).collect::<Result<_>>().map(Self)
    }

    /// One address for each NIC, of the control channel's family where there is a choice. Without
    /// NICs, the address that the control channel has shown to work.
    pub(super) fn facing(&self, peer: Whereabouts) -> Result<Vec<IpAddr>> {
        let known = peer.our_address();
        if self.0.is_empty() {
            return Ok(vec![known?]);
        }
        let is_ipv4 = known.as_ref().map_or(true, IpAddr::is_ipv4);
        let pick = |addresses: &Vec<IpAddr>| {
            addresses.iter().copied().min_by_key(|ip| ip.is_ipv4() != is_ipv4)
        };
        Ok(self.0.iter().filter_map(pick).collect())
    }
}

fn addresses_of(name: &str) -> Result<Vec<IpAddr>> {
    if let Ok(ip) = name.parse::<IpAddr>() {
        if ip.is_unspecified() {
            bail!(InvalidInput, "{ip} is not an address that a peer can connect to");
        }
        return Ok(vec![ip]);
    }
    let all = interface_addresses().context("cannot list the network interfaces")?;
    let found: Vec<_> = all.iter().filter(|(owner, _)| owner == name).map(|(_, ip)| *ip).collect();
    if found.is_empty() {
        let mut names: Vec<_> = all.into_iter().map(|(name, _)| name).collect();
        names.sort();
        names.dedup();
        bail!(
            Unavailable,
            "{name:?} is neither an IP address nor an interface that has one; those are: {}",
            names.join(", ")
        );
    }
    Ok(found)
}

fn interface_addresses() -> io::Result<Vec<(String, IpAddr)>> {
    let (mut list, mut found) = (ptr::null_mut(), Vec::new());
    // SAFETY: on success the call gives a linked list, whose names are C strings and whose addresses
    // are null or as long as their family says. It is read before it is freed.
    unsafe {
        if libc::getifaddrs(&mut list) != 0 {
            return Err(io::Error::last_os_error());
        }
        for entry in std::iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref()) {
            let name = CStr::from_ptr(entry.ifa_name).to_string_lossy().into_owned();
            found.extend(sockaddr::ip(entry.ifa_addr).filter(is_routable).map(|ip| (name, ip)));
        }
        libc::freeifaddrs(list);
    }
    Ok(found)
}

/// A link-local address means nothing without the peer's own name for the link.
fn is_routable(ip: &IpAddr) -> bool {
    !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_address_stands_for_itself_and_a_damaged_one_is_quoted(ip: IpAddr, junk in "[ %/,\\x00\\n]") {
            let facing = |name| Nics::resolve(&[name]).and_then(|nics| nics.facing(Whereabouts::SameHost));
            prop_assert_eq!(facing(ip.to_string()).ok(), (!ip.is_unspecified()).then(|| vec![ip]));
            let damaged = format!("{ip}{junk}");
            let quoted = format!("{damaged:?} is neither");
            prop_assert!(facing(damaged).unwrap_err().to_string().starts_with(&quoted));
        }
    }
}
