//! Chooses the address at which other hosts reach an agent.

use std::fs;
use std::net::IpAddr;

use super::{Result, bail, failure};

/// The address of `wanted`, which is an interface or an address. Without it, that of the interface
/// with the default route, else of any that is up. IPv4 comes first.
pub(super) fn address(wanted: Option<&str>) -> Result<Option<IpAddr>> {
    if let Some(Ok(address)) = wanted.map(str::parse) {
        return Ok(Some(address));
    }
    let all = if_addrs::get_if_addrs()
        .map_err(|cause| failure!(Backend, "cannot list the network interfaces: {cause}"))?;
    let Some(wanted) = wanted else {
        let default = default_route();
        let usable = all.iter().filter(|it| !it.is_loopback() && !it.is_link_local());
        let rank = |it: &&if_addrs::Interface| {
            (Some(&it.name) != default.as_ref(), !it.is_oper_up(), it.ip().is_ipv6())
        };
        return Ok(usable.min_by_key(rank).map(|it| it.ip()));
    };
    match all.iter().filter(|it| it.name == wanted).map(|it| it.ip()).min_by_key(IpAddr::is_ipv6) {
        Some(address) => Ok(Some(address)),
        None => {
            let mut names: Vec<_> = all.iter().map(|it| &*it.name).collect();
            names.sort();
            names.dedup();
            bail!(
                InvalidParam,
                "LANEBENCH_INTERFACE is {wanted:?}, which is neither an IP address nor one of {}",
                names.join(", ")
            )
        }
    }
}

/// The kernel lists the preferred route first.
fn default_route() -> Option<String> {
    fs::read_to_string("/proc/net/route").ok()?.lines().find_map(|line| {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [interface, "00000000", _, _, _, _, _, "00000000", ..] => Some(interface.into()),
            _ => None,
        }
    })
}
