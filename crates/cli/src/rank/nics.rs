//! A rank's ways onto the network, and how fast they say that they are.

use std::fs::{read_dir, read_to_string};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::settings::Settings;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Network {
    /// The same for ranks that need no link between them: those of one network namespace.
    pub(crate) namespace: String,
    pub(crate) nics: Vec<Nic>,
    /// The names of those that a transport uses, for one that does not say. Empty if it has a choice.
    pub(crate) presumed: Vec<String>,
}

/// A network interface, or the active ports of an RDMA device.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Nic {
    /// Its own, and its addresses.
    pub(crate) names: Vec<String>,
    pub(crate) gb_s: Option<f64>,
}

impl Network {
    pub(crate) fn of_rank(settings: &Settings) -> Self {
        // For tests, as in the engine.
        let replaced = std::env::var_os("LANEBENCH_SYSFS_ROOT").filter(|root| !root.is_empty());
        let sysfs = replaced.map_or("/sys".into(), PathBuf::from);
        let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
        let addresses = interfaces.iter().map(|it| (it.name.as_str(), it.ip()));
        let mut network =
            Self::read(&sysfs, addresses, settings.local().nics.names(), settings.address());
        let namespace = Path::new("/proc/self/ns/net").read_link().unwrap_or_default();
        network.namespace = namespace.display().to_string();
        network
    }

    /// `named` are the user's choice, and other hosts reach the rank at `own`.
    fn read<'a>(
        sysfs: &Path,
        addresses: impl Iterator<Item = (&'a str, IpAddr)>,
        named: Vec<String>,
        own: Option<IpAddr>,
    ) -> Self {
        let mut nics = rdma_devices(&sysfs.join("class/infiniband"));
        let has_slingshot =
            read_dir(sysfs.join("class/cxi")).is_ok_and(|mut all| all.next().is_some());
        let presumed = match &nics[..] {
            _ if !named.is_empty() => named,
            [] if !has_slingshot => Vec::from_iter(own.map(|address| address.to_string())),
            [only] => only.names.clone(),
            _ => Vec::new(),
        };
        for (name, address) in addresses {
            match nics.iter_mut().find(|nic| nic.names[0] == name) {
                Some(nic) => nic.names.push(address.to_string()),
                None => nics.push(Nic {
                    names: vec![name.into(), address.to_string()],
                    gb_s: interface_rate(&sysfs.join("class/net").join(name)),
                }),
            }
        }
        Self { namespace: String::new(), nics, presumed }
    }

    /// `name` may have a port after it, as in `mlx5_0:1`, or the `-rdm` of an efa domain.
    pub(crate) fn find(&self, name: &str) -> Option<&Nic> {
        let called =
            |name: &str| self.nics.iter().find(|nic| nic.names.iter().any(|it| it == name));
        called(name.trim_end_matches("-rdm")).or_else(|| called(name.rsplit_once(':')?.0))
    }
}

/// A virtual interface claims a speed too, which nothing holds it to.
fn interface_rate(interface: &Path) -> Option<f64> {
    let is_wired = ["device", "bonding"].iter().any(|part| interface.join(part).exists());
    rate_in(&interface.join("speed"), 1e6).filter(|_| is_wired)
}

fn rdma_devices(class: &Path) -> Vec<Nic> {
    let entries = |directory: &Path| read_dir(directory).into_iter().flatten().flatten();
    let devices = entries(class).filter(|device| device.path().join("device").exists());
    let nics = devices.filter_map(|device| {
        let is_active = |port: &PathBuf| {
            read_to_string(port.join("state")).is_ok_and(|it| it.starts_with("4:"))
        };
        let ports = Vec::from_iter(
            entries(&device.path().join("ports")).map(|it| it.path()).filter(is_active),
        );
        let gb_s = ports.iter().map(|port| rate_in(&port.join("rate"), 1e9)).sum();
        Some(Nic { names: vec![device.file_name().into_string().ok()?], gb_s })
            .filter(|_| !ports.is_empty())
    });
    nics.collect()
}

/// In GB/s, of a file that starts with so many times `bits` a second.
fn rate_in(file: &Path, bits: f64) -> Option<f64> {
    let number: f64 = read_to_string(file).ok()?.split_whitespace().next()?.parse().ok()?;
    (number > 0.0).then(|| number * bits / 8e9)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_real_nics_tell_a_rate_and_only_one_without_rivals_is_presumed() {
        let sysfs = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = sysfs.path().join("class").join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        let ip = |last| IpAddr::from([10, 0, 0, last]);
        let read = |named: &[&str]| {
            let addresses = [("eth0", ip(1)), ("veth0", ip(2)), ("eth1", ip(3)), ("eth0", ip(4))];
            let named = named.iter().map(|&name| name.into()).collect();
            Network::read(sysfs.path(), addresses.into_iter(), named, Some(ip(1)))
        };
        for (name, speed) in [("eth0", "25000\n"), ("veth0", "10000\n"), ("eth1", "-1\n")] {
            write(&format!("net/{name}/speed"), speed);
        }
        ["net/eth0/device", "net/eth1/device"].iter().for_each(|path| write(path, ""));
        let rates = ["10.0.0.4", "veth0", "eth1"].map(|name| read(&[]).find(name).unwrap().gb_s);
        assert_eq!(rates, [Some(3.125), None, None]);
        assert_eq!(read(&[]).presumed, ["10.0.0.1"]);

        let add_rdma = |name, state| {
            write(&format!("infiniband/{name}/device"), "");
            write(&format!("infiniband/{name}/ports/1/state"), state);
            write(&format!("infiniband/{name}/ports/1/rate"), "400 Gb/sec (4X NDR)\n");
            read(&[]).presumed
        };
        add_rdma("mlx5_0", "1: DOWN\n");
        assert_eq!(add_rdma("mlx5_1", "4: ACTIVE\n"), ["mlx5_1"]);
        assert_eq!(add_rdma("mlx5_2", "4: ACTIVE\n"), [""; 0]);
        assert_eq!(read(&["mlx5_2:1"]).presumed, ["mlx5_2:1"]);
        assert_eq!(read(&[]).find("mlx5_2:1").unwrap().gb_s, Some(50.0));
        add_rdma("rdmap79s0", "4: ACTIVE\n");
        assert_eq!(read(&[]).find("rdmap79s0-rdm").unwrap().gb_s, Some(50.0));
    }
}
