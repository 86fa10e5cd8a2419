//! What UCX is told, beyond its own defaults and environment.

use std::ffi::CString;
use std::path::Path;
use std::{env, ptr};

use super::library::{Ucp, Version};
use super::sys::{self, Handle};
use super::transports::Transports;
use crate::backend::{Settings, Whereabouts};
use crate::memory::{Result, bail};
use crate::topology::Topology;

pub(super) const RDMA_DEVICES: &str = "/sys/class/infiniband";
const PREFIX: &str = "UCX_";
/// UCX probes a quiet peer this many times within the agent's time-out.
const PROBES_PER_TIMEOUT: u32 = 8;
const MIN_RAILS: usize = 2;
/// It has every setting of [`tuning`], with these values.
const TUNABLE: Version = Version(1, 19, 0);

/// A name without its prefix, and a value.
type Setting = (&'static str, String);

/// Which network devices a peer calls for, if the user named none.
#[derive(Clone, Copy)]
pub(super) enum Scope {
    Loopback,
    Network,
}

impl From<Whereabouts> for Scope {
    fn from(peer: Whereabouts) -> Self {
        match peer.our_address() {
            Ok(ours) if !ours.is_loopback() => Self::Network,
            _ => Self::Loopback,
        }
    }
}

pub(super) struct Config {
    ucp: &'static Ucp,
    pub(super) handle: Handle,
}

impl Config {
    /// Our defaults give way to the environment, and that to the agent's options.
    pub(super) fn new(
        ucp: &'static Ucp,
        settings: &Settings,
        scope: Scope,
        tuning: &[Setting],
    ) -> Result<Self> {
        let mut handle = Handle::default();
        // SAFETY: both names are optional, and the call stores one handle.
        let status = unsafe { (ucp.api.ucp_config_read)(ptr::null(), ptr::null(), &mut handle) };
        ucp.check(status, "read its UCX_* environment variables")?;
        let config = Self { ucp, handle };
        let rdma_ports = Topology::system().rdma_ports();
        for (name, value) in defaults(settings, scope, &rdma_ports).iter().chain(tuning) {
            if env::var_os(format!("{PREFIX}{name}")).is_none() {
                config.set(name, value)?;
            }
        }
        if !settings.nics.is_empty() {
            let devices = settings.nics.iter().map(|nic| device_named(nic, &rdma_ports));
            config.set("NET_DEVICES", &devices.collect::<Result<Vec<_>>>()?.join(","))?;
        }
        for (key, value) in &settings.parameters {
            key.strip_prefix(PREFIX).map_or(Ok(()), |name| config.set(name, value))?;
        }
        Ok(config)
    }

    fn set(&self, name: &str, value: &str) -> Result<()> {
        if let (Ok(name), Ok(value)) = (CString::new(name), CString::new(value))
            // SAFETY: the configuration is live, and the call copies both strings.
            && unsafe { (self.ucp.api.ucp_config_modify)(self.handle, name.as_ptr(), value.as_ptr()) }
                == sys::UCS_OK
        {
            return Ok(());
        }
        let (version, setting) = (self.ucp.version, format!("{PREFIX}{name}={value}"));
        bail!(InvalidInput, "{version} rejects {setting:?}; `ucx_info -cf` lists what it accepts")
    }
}

impl Drop for Config {
    fn drop(&mut self) {
        // SAFETY: a context keeps its own copy.
        unsafe { (self.ucp.api.ucp_config_release)(self.handle) };
    }
}

fn defaults(settings: &Settings, scope: Scope, rdma_ports: &[String]) -> Vec<Setting> {
    let probe_interval = settings.timeout / PROBES_PER_TIMEOUT;
    let mut defaults = vec![
        // Without this, endpoints that report a dead peer pass shared memory over for TCP.
        ("MM_ERROR_HANDLING", "y".into()),
        // While rendezvous is on, such endpoints also give up zero-copy over TCP and CMA.
        ("RNDV_THRESH", "inf".into()),
        ("KEEPALIVE_INTERVAL", format!("{}ms", probe_interval.as_millis().clamp(100, 20_000))),
        // Regions are registered once anyway, and the cache would keep keys valid after that ends.
        ("RCACHE_ENABLE", "n".into()),
    ];
    if let Scope::Loopback = scope {
        defaults.push(("NET_DEVICES", [&["lo".into()], rdma_ports].concat().join(",")));
    }
    defaults
}

/// Defaults for the transports that a context has turned out to have. UCX refuses, or warns of, a
/// setting for one that it lacks.
pub(super) fn tuning(offered: &Transports, named_nics: usize, version: Version) -> Vec<Setting> {
    let mut tuning = Vec::new();
    if version < TUNABLE {
        return tuning;
    }
    if named_nics > 1 || offered.has_rdma() {
        // By itself UCX puts and gets through one device.
        tuning.push(("MAX_RMA_RAILS", named_nics.max(MIN_RAILS).to_string()));
    }
    if offered.has_rdma() {
        tuning.push(("IB_PCI_RELAXED_ORDERING", "try".into()));
    }
    if offered.has("srd") {
        // The first format, and 16 memory domains, are too small for a node with 32 NICs.
        tuning.extend([("ADDRESS_VERSION", "v2".into()), ("MAX_COMPONENT_MDS", "32".into())]);
    }
    if offered.has("cuda_ipc") {
        // Without NVLink, reads would go through the host although the route is called direct.
        tuning.push(("CUDA_IPC_ENABLE_GET_ZCOPY", "on".into()));
    }
    tuning
}

/// An RDMA NIC's name, as libfabric takes it, stands for its first active port. UCX itself only
/// warns of a device that does not exist, and goes on without it.
fn device_named<'a>(name: &'a str, rdma_ports: &'a [String]) -> Result<&'a str> {
    let is_its = |port: &&String| port.split_once(':').is_some_and(|(nic, _)| nic == name);
    if let Some(port) = rdma_ports.iter().find(is_its) {
        return Ok(port);
    }
    // SAFETY: the call only reads the string.
    let is_interface = |name: CString| unsafe { libc::if_nametoindex(name.as_ptr()) } != 0;
    let exists = match name.split_once(':') {
        Some((device, port)) => {
            !port.is_empty() && Path::new(&format!("{RDMA_DEVICES}/{device}/ports/{port}")).exists()
        }
        None => CString::new(name).is_ok_and(is_interface),
    };
    if !exists {
        bail!(
            Unavailable,
            "UCX has no device {name:?}; name an interface such as eth0, or an RDMA port such as \
             mlx5_0:1"
        );
    }
    Ok(name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::AgentOptions;

    #[test]
    fn only_a_peer_on_another_host_opens_more_than_loopback() {
        let AgentOptions { timeout, nics, backend_parameters, .. } = AgentOptions::default();
        let settings = Settings { timeout, nics, parameters: backend_parameters };
        let keeps_to_loopback = |peer: Whereabouts| {
            defaults(&settings, peer.into(), &[]).contains(&("NET_DEVICES", "lo".into()))
        };
        let at = |address: &str| {
            let address = address.parse().unwrap();
            Whereabouts::Network { ours: address, theirs: address }
        };
        assert!(keeps_to_loopback(Whereabouts::SameHost) && keeps_to_loopback(at("::1")));
        assert!(!keeps_to_loopback(at("192.0.2.1")));

        let with_rdma = defaults(&settings, Scope::Loopback, &["mlx5_0:1".into()]);
        assert!(with_rdma.contains(&("NET_DEVICES", "lo,mlx5_0:1".into())));
    }

    #[test]
    fn an_rdma_nic_may_be_named_without_its_port() {
        let ports = ["nic_10:1", "nic_1:2"].map(String::from);
        assert_eq!(device_named("nic_1", &ports).unwrap(), "nic_1:2");
        assert_eq!(device_named("lo", &ports).unwrap(), "lo");
        assert!(device_named("nic_2", &ports).is_err());
    }

    #[test]
    fn each_transport_brings_its_own_settings() {
        let names = |lane: &str| {
            let tuning = tuning(&Transports::new(vec![lane.into()]), 0, Version(1, 19, 0));
            Vec::from_iter(tuning.into_iter().map(|(name, _)| name)).join(" ")
        };
        assert_eq!(names("tcp/lo"), "");
        assert_eq!(names("rc_mlx5/mlx5_0:1"), "MAX_RMA_RAILS IB_PCI_RELAXED_ORDERING");
        assert!(names("srd/rdmap79s0:1").ends_with("ADDRESS_VERSION MAX_COMPONENT_MDS"));
        assert_eq!(names("cuda_ipc/cuda"), "CUDA_IPC_ENABLE_GET_ZCOPY");
    }
}
