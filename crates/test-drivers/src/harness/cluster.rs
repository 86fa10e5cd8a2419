//! Many hosts around one router, in which a test can plant faults.

use std::process::Command;

use super::network::{Host, Network, ip, run};

/// Host `h` is called `node{h}`, and has the address `10.{n}.{h}.1` on its interface `link{n}`. All
/// methods move this thread to some host.
pub struct Cluster {
    router: Host,
    hosts: Vec<Host>,
}

impl Cluster {
    /// As [`Network::run`]. Each link carries `rate`, such as `40mbit`, both ways.
    pub fn run(hosts: usize, nics: usize, rate: &str, body: impl FnOnce(&Self)) {
        Network::run(|_| {
            let cluster = Self {
                hosts: (0..hosts).map(|_| Host::create()).collect(),
                router: Host::create(),
            };
            std::fs::write("/proc/sys/net/ipv4/ip_forward", "1").unwrap();
            for (host, nic) in (0..hosts).flat_map(|host| (0..nics).map(move |nic| (host, nic))) {
                cluster.plug_in(host, nic);
                cluster.shape_sending(host, nic, rate);
                cluster.shape_receiving(host, nic, rate);
            }
            body(&cluster);
        });
    }

    fn plug_in(&self, host: usize, nic: usize) {
        let (port, there) = (format!("port{host}-{nic}"), self.hosts[host].path());
        self.router.enter();
        ip(&format!("link add {port} up type veth peer name link{nic} netns {there}"));
        ip(&format!("address add 10.{nic}.{host}.2/24 dev {port}"));
        self.hosts[host].enter();
        ip("link set lo up");
        ip(&format!("link set link{nic} up"));
        ip(&format!("address add 10.{nic}.{host}.1/24 dev link{nic}"));
        ip(&format!("route add 10.{nic}.0.0/16 via 10.{nic}.{host}.2"));
    }

    pub fn shape_sending(&self, host: usize, nic: usize, rate: &str) {
        self.hosts[host].enter();
        shape(&format!("link{nic}"), rate);
    }

    pub fn shape_receiving(&self, host: usize, nic: usize, rate: &str) {
        self.router.enter();
        shape(&format!("port{host}-{nic}"), rate);
    }

    /// Has two hosts reach each other by a cable of their own, which carries `rate`.
    pub fn join_by_cable(&self, one: usize, other: usize, rate: &str) {
        self.hosts[one].enter();
        ip(&format!("link add cable type veth peer name cable netns {}", self.hosts[other].path()));
        for (host, partner) in [(one, other), (other, one)] {
            self.hosts[host].enter();
            ip("link set cable up");
            ip(&format!("route add 10.0.{partner}.1 dev cable src 10.0.{host}.1"));
            shape("cable", rate);
        }
    }

    /// Leaves two hosts without a route to each other.
    pub fn separate(&self, one: usize, other: usize) {
        for (host, partner) in [(one, other), (other, one)] {
            self.hosts[host].enter();
            ip(&format!("route add unreachable 10.0.{partner}.1"));
        }
    }

    /// A command that runs `program` on a host, if this thread spawns it before it moves on.
    pub fn command(&self, host: usize, program: &str) -> Command {
        self.hosts[host].enter();
        let mut command = Command::new("unshare");
        command.args(["--uts", "sh", "-c", r#"hostname "$0" && exec "$@""#]);
        command.arg(format!("node{host}")).arg(program);
        command
    }
}

fn shape(interface: &str, rate: &str) {
    run(
        "tc",
        &format!("qdisc replace dev {interface} root tbf rate {rate} burst 16k latency 50ms"),
    );
}
