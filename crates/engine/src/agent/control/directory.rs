//! Sockets in a directory that containers share. Unlike an abstract name, a file is seen from every
//! network namespace.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::{fs, io};

use rustix::fs::{AtFlags, Mode, OFlags, chmodat, open, renameat, unlinkat};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::memory::{Result, error, random};

pub(super) struct Directory(OwnedFd);

/// The file of a listening socket, which is removed when this is dropped.
pub(super) struct SocketFile {
    directory: OwnedFd,
    pub(super) name: String,
}

impl Directory {
    /// Makes `socket` listen in the directory at `path`.
    pub(super) fn listen(path: &Path, socket: &OwnedFd) -> Result<(Self, SocketFile)> {
        let unique = u128::from_ne_bytes(random()?);
        let listen = || {
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
            let directory = Self(open(path, flags, Mode::empty())?);
            // Over a network file system, the sockets of other kernels all look dead.
            let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
            let prefix = format!("lanebench-{:.8}-", boot.trim());
            directory.remove_dead(&prefix);
            let file = directory.bind(socket, format!("{prefix}{unique:032x}"))?;
            io::Result::Ok((directory, file))
        };
        listen().map_err(|cause| {
            error!(
                InvalidInput,
                "cannot listen in {path:?}: {cause}; the socket directory (LANEBENCH_SOCKET_DIR) \
                 must exist and be writable"
            )
        })
    }

    /// The file gets its name last, so that no other agent finds it unready and takes it for dead.
    fn bind(&self, socket: &OwnedFd, name: String) -> io::Result<SocketFile> {
        let mut file = SocketFile { directory: self.0.try_clone()?, name: format!(".{name}") };
        net::bind(socket, &self.address(&file.name)?)?;
        // Containers often run as different users. It is the key that keeps strangers out.
        chmodat(&self.0, &file.name, Mode::from_raw_mode(0o666), AtFlags::empty())?;
        net::listen(socket, libc::SOMAXCONN)?;
        renameat(&self.0, &file.name, &self.0, &name)?;
        file.name = name;
        Ok(file)
    }

    /// Through the descriptor, since an address holds only 108 bytes of a path. `name` may come from
    /// a peer, so it cannot lead out of the directory.
    pub(super) fn address(&self, name: &str) -> rustix::io::Result<SocketAddrUnix> {
        if name.contains('/') || !name.contains("lanebench-") {
            return Err(Errno::INVAL);
        }
        SocketAddrUnix::new(format!("{}/{name}", self.path()))
    }

    fn path(&self) -> String {
        format!("/proc/self/fd/{}", self.0.as_raw_fd())
    }

    /// Removes the sockets of agents that were killed.
    fn remove_dead(&self, prefix: &str) {
        // A live socket refuses a datagram for its type, and its agent notices nothing.
        let knock = |name: &str| {
            let socket = net::socket_with(
                AddressFamily::UNIX,
                SocketType::DGRAM,
                SocketFlags::CLOEXEC,
                None,
            );
            net::connect(socket?, &self.address(name)?)
        };
        let entries = fs::read_dir(self.path()).into_iter().flatten().flatten();
        for name in entries.filter_map(|entry| entry.file_name().into_string().ok()) {
            if name.starts_with(prefix) && knock(&name) == Err(Errno::CONNREFUSED) {
                let _ = unlinkat(&self.0, &name, AtFlags::empty());
            }
        }
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = unlinkat(&self.directory, &self.name, AtFlags::empty());
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rustix::fs::{CWD, FileType, mknodat};

    use super::*;

    fn listen(path: &Path) -> (OwnedFd, Directory, SocketFile) {
        let socket = net::socket(AddressFamily::UNIX, SocketType::STREAM, None).unwrap();
        let (directory, file) = Directory::listen(path, &socket).unwrap();
        (socket, directory, file)
    }

    #[test]
    fn only_the_dead_sockets_of_this_kernels_agents_are_removed() {
        let shared = tempfile::tempdir().unwrap();
        let (_socket, _, live) = listen(shared.path());
        let others = ["lanebench-otherboot-0", "app.sock"];
        for name in others.into_iter().chain([&*format!("{}0", live.name)]) {
            mknodat(CWD, shared.path().join(name), FileType::Socket, Mode::RWXU, 0).unwrap();
        }
        drop(listen(shared.path()));
        let left = fs::read_dir(&shared).unwrap().map(|it| it.unwrap().file_name());
        let expected = others.into_iter().chain([&*live.name]).map(Into::into);
        assert_eq!(BTreeSet::from_iter(left), expected.collect());
    }

    #[test]
    fn a_name_from_a_peer_stays_within_the_directory() {
        let shared = tempfile::tempdir().unwrap();
        let (_socket, directory, file) = listen(shared.path());
        assert!(directory.address(&file.name).is_ok());
        for name in ["../lanebench-0", "lanebench-0/../../x", "app.sock", "..", ""] {
            assert!(directory.address(name).is_err(), "{name}");
        }
    }
}
