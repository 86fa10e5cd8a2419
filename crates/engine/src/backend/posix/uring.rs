//! The kernel's queue, as io_uring.

use std::time::Duration;
use std::{io, ptr};

use io_uring::{IoUring, opcode, types};

use super::kernel::{Completion, KernelQueue, Operation};
use crate::memory::{Context, Op, Result, error};

struct Uring(IoUring);

pub(super) fn open(size: u32) -> Result<Box<dyn KernelQueue>> {
    // From Linux 5.19, a completion can set a flag instead of interrupting the polling thread.
    let ring = IoUring::builder().setup_coop_taskrun().setup_taskrun_flag().build(size);
    let ring = ring.or_else(|refusal| {
        tracing::debug!(
            "io_uring refused cooperative completions, and is tried without: {refusal}"
        );
        IoUring::new(size)
    });
    let ring = ring.map_err(|cause| {
        let why = match cause.raw_os_error() {
            Some(libc::EPERM | libc::EACCES) => {
                "it is forbidden, by `sysctl kernel.io_uring_disabled` or a container's seccomp \
                 profile"
            }
            Some(libc::ENOSYS) => "the kernel lacks it, or a sandbox hides it",
            Some(libc::ENOMEM) => "it may need more locked memory (`ulimit -l`)",
            _ => "the kernel refused",
        };
        error!(Unavailable, "cannot use io_uring: {why} ({cause}); set {} to AIO", super::API)
    })?;
    Ok(Box::new(Uring(ring)))
}

/// Some failures of `io_uring_enter` only mean that it has to be called again.
fn entered(outcome: io::Result<usize>) -> Result<()> {
    match outcome.map_err(|cause| (cause.raw_os_error(), cause)) {
        Ok(_) | Err((Some(libc::EAGAIN | libc::EBUSY | libc::EINTR | libc::ETIME), _)) => Ok(()),
        Err((_, cause)) => Err(cause).context("cannot submit to io_uring"),
    }
}

impl Uring {
    /// Submits what is queued. The kernel posts waiting completions on the way back.
    fn enter(&self) -> Result<()> {
        entered(self.0.submit())
    }
}

impl KernelQueue for Uring {
    fn name(&self) -> &'static str {
        "uring"
    }

    unsafe fn push(&mut self, slot: usize, operation: Operation) -> Result<()> {
        let Operation { op, file, address, offset, len } = operation;
        let (file, memory) = (types::Fd(file), ptr::with_exposed_provenance_mut(address));
        let entry = match op {
            Op::Read => opcode::Read::new(file, memory, len).offset(offset).build(),
            Op::Write => opcode::Write::new(file, memory, len).offset(offset).build(),
        };
        // SAFETY: the caller keeps the memory and the file alive until the completion.
        unsafe { self.0.submission().push(&entry.user_data(slot as u64)) }
            .map_err(|full| error!(System, "io_uring: {full}"))
    }

    fn submit(&mut self) -> Result<()> {
        if self.0.submission().is_empty() { Ok(()) } else { self.enter() }
    }

    fn reap(&mut self, completions: &mut Vec<Completion>) -> Result<()> {
        if self.0.submission().taskrun() {
            self.enter()?;
        }
        completions.extend(self.0.completion().map(|entry| Completion {
            slot: entry.user_data() as usize,
            result: entry.result().into(),
        }));
        Ok(())
    }

    fn wait(&mut self, at_most: Duration) -> Result<bool> {
        // Before Linux 5.11, a wait has no time-out.
        if !self.0.params().is_feature_ext_arg() {
            return Ok(false);
        }
        let timeout = at_most.into();
        let arguments = types::SubmitArgs::new().timespec(&timeout);
        entered(self.0.submitter().submit_with_args(1, &arguments)).map(|()| true)
    }
}
