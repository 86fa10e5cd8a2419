//! Copies to and from a peer's private memory, with many blocks to a system call.

use std::io;
use std::ops::Range;

use rustix::process::Pid;

use crate::memory::{Blocks, Error, Op, Result, bail, error};

/// `UIO_MAXIOV`
const MAX_BLOCKS_PER_CALL: usize = 1024;
/// The kernel cuts a call short just below 2 GiB.
const MAX_BYTES_PER_CALL: usize = 1 << 30;

/// `struct iovec`, with an address that may belong to another process.
#[derive(Clone, Copy)]
#[repr(C)]
struct IoVec {
    address: usize,
    len: usize,
}

/// A process whose memory the kernel lets us access.
#[derive(Clone, Copy)]
pub(super) struct PeerProcess(Pid);

impl PeerProcess {
    /// Reads the byte at `address`, so that a refusal comes now and not in a transfer.
    pub(super) fn probe(pid: Option<Pid>, address: usize) -> Result<Self> {
        let Some(pid) = pid else {
            bail!(
                Unavailable,
                "the peer's memory is private, and its process is in another PID namespace"
            );
        };
        let mut byte = 0u8;
        let local = [IoVec { address: (&raw mut byte).expose_provenance(), len: 1 }];
        // SAFETY: the local range is `byte`.
        unsafe { Self(pid).transfer(Op::Read, &local, &[IoVec { address, len: 1 }], 1)? };
        Ok(Self(pid))
    }

    /// # Safety
    /// The local ranges must be memory that may be read, and for a read overwritten.
    unsafe fn transfer(
        self,
        op: Op,
        local: &[IoVec],
        remote: &[IoVec],
        bytes: usize,
    ) -> Result<()> {
        let call = match op {
            Op::Read => libc::process_vm_readv,
            Op::Write => libc::process_vm_writev,
        };
        let (pid, local_len, remote_len) =
            (self.0.as_raw_pid(), local.len() as _, remote.len() as _);
        // SAFETY: `IoVec` has the layout of `iovec`, and the caller vouches for the local ranges.
        // The kernel checks the remote ones.
        let moved = unsafe {
            call(pid, local.as_ptr().cast(), local_len, remote.as_ptr().cast(), remote_len, 0)
        };
        match usize::try_from(moved) {
            Ok(moved) if moved == bytes => Ok(()),
            Ok(moved) => bail!(PeerLost, "the peer's memory ended after {moved} of {bytes} bytes"),
            Err(_) => Err(explain(&io::Error::last_os_error())),
        }
    }
}

fn explain(cause: &io::Error) -> Error {
    match cause.raw_os_error() {
        Some(libc::ESRCH) => error!(PeerLost, "the peer's process has exited"),
        Some(libc::EPERM | libc::EACCES | libc::ENOSYS) => {
            let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
            let remedy = match scope.as_deref().map_or("0", str::trim) {
                "0" => "run both sides as one user, and allow process_vm_readv and \
                        process_vm_writev in any seccomp profile"
                    .into(),
                scope => format!(
                    "kernel.yama.ptrace_scope is {scope}: set it to 0 or grant CAP_SYS_PTRACE"
                ),
            };
            error!(
                Unavailable,
                "the kernel's ptrace policy forbids access to the peer's private memory \
                 ({cause}); use shared memory, or {remedy}"
            )
        }
        _ => error!(System, "a cross-memory copy failed: {cause}"),
    }
}

pub(super) struct CrossMemoryBatch {
    process: PeerProcess,
    op: Op,
    local: Vec<IoVec>,
    remote: Vec<IoVec>,
    calls: Vec<Call>,
}

struct Call {
    blocks: Range<usize>,
    bytes: usize,
}

impl CrossMemoryBatch {
    pub(super) fn new(process: PeerProcess, op: Op) -> Self {
        Self { process, op, local: Vec::new(), remote: Vec::new(), calls: Vec::new() }
    }

    /// Adds the blocks between the regions at two addresses.
    pub(super) fn add(&mut self, local: usize, remote: usize, blocks: Blocks<'_>) {
        self.local.reserve(blocks.count());
        self.remote.reserve(blocks.count());
        for block in blocks.iter() {
            for done in (0..block.len).step_by(MAX_BYTES_PER_CALL) {
                let len = MAX_BYTES_PER_CALL.min(block.len - done);
                self.push(local + block.local + done, remote + block.remote + done, len);
            }
        }
    }

    fn push(&mut self, local: usize, remote: usize, len: usize) {
        let index = self.local.len();
        self.local.push(IoVec { address: local, len });
        self.remote.push(IoVec { address: remote, len });
        match self.calls.last_mut() {
            Some(call)
                if call.blocks.len() < MAX_BLOCKS_PER_CALL
                    && call.bytes + len <= MAX_BYTES_PER_CALL =>
            {
                call.blocks.end += 1;
                call.bytes += len;
            }
            _ => self.calls.push(Call { blocks: index..index + 1, bytes: len }),
        }
    }

    /// # Safety
    /// The local regions must be alive, and the remote ones on loan.
    pub(super) unsafe fn copy(&self) -> Result<()> {
        self.calls.iter().try_for_each(|Call { blocks, bytes }| {
            let (local, remote) = (&self.local[blocks.clone()], &self.remote[blocks.clone()]);
            // SAFETY: the local ranges lie in the region, which the caller keeps alive.
            unsafe { self.process.transfer(self.op, local, remote, *bytes) }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::Descriptor;

    fn calls(descriptors: &[Descriptor]) -> Vec<(usize, usize)> {
        let process = PeerProcess(rustix::process::getpid());
        let mut batch = CrossMemoryBatch::new(process, Op::Write);
        batch.add(0, 0, Blocks::Listed(descriptors));
        batch.calls.iter().map(|call| (call.blocks.len(), call.bytes)).collect()
    }

    #[test]
    fn calls_are_as_full_as_the_kernel_allows() {
        let block = |len| Descriptor { local: 0, remote: 0, len };
        assert_eq!(calls(&[block(2); 2500]), [(1024, 2048), (1024, 2048), (452, 904)]);
        assert_eq!(calls(&[block((2 << 30) + 5), block(1)]), [(1, 1 << 30), (1, 1 << 30), (2, 6)]);
    }
}
