//! Descriptors that the driver may or may not close.
//!
//! Some versions of Intel's driver close the descriptor that memory was imported from and others
//! leave it open. None says which, so the only way to tell is to look.

use std::os::fd::{IntoRawFd, OwnedFd, RawFd};
use std::sync::Mutex;

use rustix::io::fcntl_dupfd_cloexec;

use crate::memory::{Context, Result, lock};

/// The kernel hands out the lowest free number. Up here, one that the driver has closed is not at
/// once given to another thread, perhaps for the same file.
const LOWEST_NUMBER: RawFd = 768;

/// Held from before the driver may close a number until it has been looked at.
static LENDING: Mutex<()> = Mutex::new(());

/// Those that the driver has left open so far.
pub(super) struct LentFds(Vec<LentFd>);

struct LentFd {
    number: RawFd,
    file: Option<(u64, u64)>,
}

impl LentFds {
    /// Calls `import` with duplicates of `fds`, if possible numbered above `avoid`.
    pub(super) fn lend<T>(
        fds: &[OwnedFd],
        avoid: RawFd,
        import: impl FnOnce(&[RawFd]) -> Result<T>,
    ) -> Result<(T, Self)> {
        let _lending = lock(&LENDING);
        let duplicate = |fd| {
            fcntl_dupfd_cloexec(fd, LOWEST_NUMBER.max(avoid.saturating_add(1)))
                .or_else(|_| fcntl_dupfd_cloexec(fd, 0))
                .context("cannot duplicate the descriptor of device memory")
        };
        let duplicates = fds.iter().map(duplicate).collect::<Result<Vec<_>>>()?;
        let numbers = Vec::from_iter(duplicates.into_iter().map(IntoRawFd::into_raw_fd));
        let mut lent =
            Vec::from_iter(numbers.iter().map(|&number| LentFd { number, file: file_at(number) }));
        let imported = import(&numbers).inspect_err(|_| lent.iter().for_each(LentFd::close))?;
        lent.retain(LentFd::is_open);
        Ok((imported, Self(lent)))
    }

    /// Closes the descriptors after `release`, unless that did.
    pub(super) fn reclaim(self, release: impl FnOnce()) {
        let _lending = lock(&LENDING);
        release();
        self.0.iter().for_each(LentFd::close);
    }
}

impl LentFd {
    fn is_open(&self) -> bool {
        file_at(self.number).is_some_and(|file| self.file == Some(file))
    }

    fn close(&self) {
        if self.is_open() {
            // SAFETY: the number still names the duplicate, which the driver is done with.
            unsafe { libc::close(self.number) };
        }
    }
}

/// The device and inode behind a number, which need not be open.
fn file_at(number: RawFd) -> Option<(u64, u64)> {
    // SAFETY: zero is a valid `stat`, and the call accepts any number.
    unsafe {
        let mut stat: libc::stat = std::mem::zeroed();
        (libc::fstat(number, &mut stat) == 0).then_some((stat.st_dev, stat.st_ino))
    }
}
