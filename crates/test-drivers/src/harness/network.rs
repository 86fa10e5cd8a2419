//! Network namespaces that stand in for hosts. Nothing in them can reach the real network.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::Command;
use std::time::Duration;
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
        let namespace = far.path();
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
        self.set_link_cut(0, cut);
    }

    /// As [`Self::set_cut`], for either link.
    pub fn set_link_cut(&self, link: usize, cut: bool) {
        for (host, other) in [(&self.far, 1), (&self.near, 2)] {
            host.enter();
            let address = format!("10.0.{link}.{other} dev link{link}");
            if cut {
                ip(&format!("neighbour replace {address} lladdr 02:00:00:00:00:00"));
            } else {
                ip(&format!("neighbour delete {address}"));
            }
        }
    }

    /// Limits a link in both directions, to a rate such as `100mbit`. Moves this thread to the near
    /// host.
    pub fn shape(&self, link: usize, rate: &str) {
        for host in [&self.far, &self.near] {
            host.enter();
            run(
                "tc",
                &format!(
                    "qdisc replace dev link{link} root tbf rate {rate} burst 16k latency 50ms"
                ),
            );
        }
    }

    /// The kernel takes a moment to say that a link is up, and libraries overlook it until then.
    /// Moves this thread to the near host.
    pub fn wait_until_up(&self) {
        for host in [&self.far, &self.near] {
            host.enter();
            super::until(Duration::from_secs(60), || {
                let links = Command::new("ip").args(["link", "show"]).output().unwrap();
                String::from_utf8_lossy(&links.stdout).matches("state UP").count() == 2
            });
        }
    }

    /// Makes `/sys` list the links, for this thread and those that it starts. UCX looks there.
    pub fn show_in_sysfs(&self) {
        let (sysfs, none) = (c"sysfs".as_ptr(), std::ptr::null());
        // SAFETY: the strings are static, and the mount lies in a namespace of this thread's own.
        let has_failed = unsafe {
            libc::unshare(libc::CLONE_NEWNS) != 0
                || libc::mount(sysfs, c"/sys".as_ptr(), sysfs, 0, none) != 0
        };
        assert!(!has_failed, "{}", io::Error::last_os_error());
    }

    /// What this thread's host has sent through a link.
    pub fn bytes_sent(&self, link: usize) -> usize {
        let table = std::fs::read_to_string("/proc/thread-self/net/dev").unwrap();
        let name = format!("link{link}");
        let line = table.lines().find_map(|line| line.trim().strip_prefix(&name)).unwrap();
        line.split_whitespace().nth(9).unwrap().parse().unwrap()
    }
}

impl Host {
    pub(super) fn create() -> Self {
        // SAFETY: the call takes no memory, and moves only this thread.
        let status = unsafe { libc::unshare(libc::CLONE_NEWNET) };
        assert_eq!(status, 0, "{}", io::Error::last_os_error());
        Self(File::open("/proc/thread-self/ns/net").unwrap())
    }

    /// As `ip` takes it.
    pub(super) fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    /// Moves this thread here, with the sockets, threads and processes that it makes from now on.
    pub fn enter(&self) {
        // SAFETY: the call takes no memory, and moves only this thread.
        let status = unsafe { libc::setns(self.0.as_raw_fd(), libc::CLONE_NEWNET) };
        assert_eq!(status, 0, "{}", io::Error::last_os_error());
    }
}

pub(super) fn ip(arguments: &str) {
    run("ip", arguments);
}

pub(super) fn run(program: &str, arguments: &str) {
    let status = Command::new(program).args(arguments.split(' ')).status().unwrap();
    assert!(status.success(), "{program} {arguments}");
}
