//! Removes the shared memory that a rank was making as it was killed.
//!
//! UCX and libfabric give each piece a name, which goes a moment later, and until then would
//! outlast its process.

use std::fs::{self, DirEntry, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::process::{Pid, geteuid};

const FILES: &str = "/dev/shm";
const SEGMENTS: &str = "/proc/sysvipc/shm";
/// From `fcntl.h`; the same on every supported target.
const F_SETSIG: libc::c_int = 10;

/// A process, told from earlier ones of its number.
#[derive(Clone, Copy)]
pub(super) struct Maker {
    pid: Pid,
    /// In seconds since the epoch.
    since: i64,
}

impl Maker {
    pub(super) fn just_started(pid: Pid) -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        // The kernel's stamps are coarse.
        Self { pid, since: now.as_secs().cast_signed() - 1 }
    }

    /// Call this as soon as the process has ended.
    pub(super) fn remove_leftovers(self) {
        for file in fs::read_dir(FILES).into_iter().flatten().flatten() {
            if self.has_left(&file) && fs::remove_file(file.path()).is_ok() {
                tracing::debug!("removed {:?}, which a rank had left", file.path());
            }
        }
        for id in self.segments_in(&fs::read_to_string(SEGMENTS).unwrap_or_default()) {
            // SAFETY: this command takes no memory. Whoever has the segment attached keeps it.
            unsafe { libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()) };
        }
    }

    fn has_left(self, file: &DirEntry) -> bool {
        let name = file.file_name().into_string().unwrap_or_default();
        let is_recent = |it: fs::Metadata| {
            it.is_file() && it.uid() == geteuid().as_raw() && it.ctime() >= self.since
        };
        // libfabric's names start with their maker. UCX's are random, but it keeps its files open.
        file.metadata().is_ok_and(is_recent)
            && (name.starts_with(&format!("{}:", self.pid))
                || name.starts_with("ucx_shm_posix_")
                    && File::open(file.path()).is_ok_and(is_alone))
    }

    /// Those without a key, which nothing can find again.
    fn segments_in(self, table: &str) -> impl Iterator<Item = libc::c_int> {
        table.lines().filter_map(move |line| {
            let column = |index| line.split_whitespace().nth(index)?.parse::<i64>().ok();
            let (key, id, maker, made) = (column(0)?, column(1)?, column(4)?, column(13)?);
            let is_ours =
                key == 0 && maker == i64::from(self.pid.as_raw_pid()) && made >= self.since;
            is_ours.then(|| id.try_into().ok())?
        })
    }
}

/// Whether nothing else, in any container, has the file open or mapped: only then is a lease given.
fn is_alone(file: File) -> bool {
    // SAFETY: the calls take no memory. The lease ends with the file, and whoever breaks it before
    // then sends a signal that is ignored.
    unsafe {
        libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG) == 0
            && libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_WRLCK) == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAKER: Maker = Maker { pid: Pid::from_raw(77).unwrap(), since: 500 };

    #[test]
    fn only_files_of_the_rank_or_of_nobody_are_taken() {
        let directory = tempfile::tempdir().unwrap();
        let path = |name| directory.path().join(name);
        for name in ["77:0:1", "777:0:1", "77", "ucx_shm_posix_1"] {
            // Never opened, or a child that another test starts could inherit it.
            let (kind, mode) = (rustix::fs::FileType::RegularFile, rustix::fs::Mode::RWXU);
            rustix::fs::mknodat(rustix::fs::CWD, path(name), kind, mode, 0).unwrap();
        }
        let _in_use = File::create(path("ucx_shm_posix_2")).unwrap();
        let taken = |maker: Maker| {
            let files = fs::read_dir(&directory).unwrap().flatten().filter(|it| maker.has_left(it));
            let mut names = Vec::from_iter(files.map(|file| file.file_name()));
            names.sort();
            names
        };
        assert_eq!(taken(MAKER), ["77:0:1", "ucx_shm_posix_1"]);
        assert!(taken(Maker { since: i64::MAX, ..MAKER }).is_empty());
    }

    #[test]
    fn only_keyless_segments_of_the_rank_are_taken() {
        let row = |(key, id, maker, made)| {
            format!("{key} {id} 600 4096 {maker} 77 0 0 0 0 0 0 0 {made} 0 0\n")
        };
        let rows = [(0, 1, 77, 500), (9, 2, 77, 500), (0, 3, 78, 500), (0, 4, 77, 499)].map(row);
        let table = format!("key shmid perms size cpid lpid\n{}", rows.concat());
        assert_eq!(Vec::from_iter(MAKER.segments_in(&table)), [1]);
    }
}
