//! Network namespaces that stand in for hosts. Nothing in them can reach the real network.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::Command;
use std::{env, io};

use super::this_test;
use crate::prerequisite;

const INSIDE: &str = "LANEBENCH_TEST_NETWORK";

/// Two hosts, joined by two links. On link `n`, each has an interface `link{n}` with the addresses
/// `10.0.{n}.{host}` and `fd00:{n}::{host}`, where `host` is 1 for `near` and 2 for `far`.
pub struct Network {
    pub near: Host,
    pub far: Host,
}

/// A network namespace.
pub struct Host(File);

impl Network {
    /// Runs `body`, on the near host, in a child process that may make namespaces. The child runs
    /// the test from its start.
    pub fn run(body: impl FnOnce(&Self)) {
        if env::var_os(INSIDE).is_some() {
            return body(&Self::build());
        }
        let isolated = || {
            let mut command = Command::new("unshare");
            let path = env::var("PATH").unwrap_or_default() + ":/usr/sbin:/sbin";
            command.args(["--map-root-user", "--net"]).env("PATH", path).env(INSIDE, "1");
            command
        };
        let trial = isolated().args(["ip", "link", "add", "type", "veth"]).output();
        let allowed = trial.ok().filter(|trial| trial.status.success());
        if prerequisite::require("ip, and user namespaces with veth", allowed).is_some() {
            let test = this_test();
            super::rerun::judge(
                &isolated().arg(test.get_program()).args(test.get_args()).output().unwrap(),
            );
        }
    }

    fn build() -> Self {
        let (far, near) = (Host::create(), Host::create());
        let namespace = format!("/proc/{}/fd/{}", std::process::id(), far.0.as_raw_fd());
        for link in 0..2 {
            ip(&format!("link add link{link} type veth peer name link{link} netns {namespace}"));
        }
        for (host, number) in [(&far, 2), (&near, 1)] {
            host.enter();
            ip("link set lo up");
            for link in 0..2 {
                ip(&format!("address add 10.0.{link}.{number}/24 dev link{link}"));
                ip(&format!("address add fd00:{link}::{number}/64 dev link{link} nodad"));
                ip(&format!("link set link{link} up"));
            }
        }
        Self { near, far }
    }

    /// Makes the first link lose every packet, or work again. Moves this thread to the near host.
    pub fn set_cut(&self, cut: bool) {
        for (host, other) in [(&self.far, 1), (&self.near, 2)] {
            host.enter();
            let address = format!("10.0.0.{other} dev link0");
            if cut {
                ip(&format!("neighbour replace {address} lladdr 02:00:00:00:00:00"));
            } else {
                ip(&format!("neighbour delete {address}"));
            }
        }
    }
}

impl Host {
    fn create() -> Self {
        // SAFETY: the call takes no memory, and moves only this thread.
        let status = unsafe { libc::unshare(libc::CLONE_NEWNET) };
        assert_eq!(status, 0, "{}", io::Error::last_os_error());
        Self(File::open("/proc/thread-self/ns/net").unwrap())
    }

    /// Moves this thread here, with the sockets, threads and processes that it makes from now on.
    pub fn enter(&self) {
        // SAFETY: the call takes no memory, and moves only this thread.
        let status = unsafe { libc::setns(self.0.as_raw_fd(), libc::CLONE_NEWNET) };
        assert_eq!(status, 0, "{}", io::Error::last_os_error());
    }
}

fn ip(arguments: &str) {
    let status = Command::new("ip").args(arguments.split(' ')).status().unwrap();
    assert!(status.success(), "ip {arguments}");
}
