//! Host memory mappings.

use std::ffi::c_void;
use std::os::fd::OwnedFd;
use std::ptr;

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use super::bytes::{memmove, memset};
use crate::device::{BlockCopy, Export, Memory};
use crate::memory::{Context, Result, bail, error};

const HUGE_PAGE: usize = 2 << 20;
const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Host memory whose pages are all present, so that no transfer pays for a first touch.
pub(crate) struct HostMapping {
    address: usize,
    /// Zero if the memory is the caller's.
    mapped_len: usize,
    file: Option<OwnedFd>,
}

impl HostMapping {
    /// Zeroed memory that other processes can map. It has no name, so it cannot outlive them.
    pub(crate) fn shared(len: usize, huge_pages: bool) -> Result<Self> {
        let len = whole_pages(len, huge_pages);
        check_memory(len)?;
        check_file_limit(len)?;
        let mut flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        if huge_pages {
            flags |= MemfdFlags::HUGETLB | MemfdFlags::HUGE_2MB;
        }
        let map = || {
            let file = fs::memfd_create("lanebench", flags)?;
            fs::ftruncate(&file, len as u64)?;
            // Shrinking the file would fault everyone who has it mapped.
            fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
            Self::map_file(file, len)
        };
        explain(map(), len, huge_pages)
    }

    pub(super) fn private(len: usize, huge_pages: bool) -> Result<Self> {
        let len = whole_pages(len, huge_pages);
        check_memory(len)?;
        let mut flags = MapFlags::PRIVATE | MapFlags::POPULATE;
        if huge_pages {
            flags |= MapFlags::HUGETLB | MapFlags::HUGE_2MB;
        }
        // SAFETY: the kernel picks a free address, so no existing memory is affected.
        let mapped = unsafe { mm::mmap_anonymous(ptr::null_mut(), len, READ_WRITE, flags) };
        let address = explain(mapped, len, huge_pages)?.expose_provenance();
        Ok(Self { address, mapped_len: len, file: None })
    }

    /// Maps what another process made with [`Self::shared`], which must hold `len` bytes.
    pub(crate) fn open(file: OwnedFd, len: usize) -> Result<Self> {
        let sealed =
            fs::fcntl_get_seals(&file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK));
        let size = fs::fstat(&file).context("cannot inspect shared memory")?.st_size as usize;
        if !sealed || size < len {
            bail!(PeerLost, "the peer's shared memory is not sealed at {len} bytes or more");
        }
        let mut mapping =
            Self::map_file(file, size).context("cannot map the peer's shared memory")?;
        // The mapping needs its descriptor no more, and a process has only so many.
        mapping.take_file();
        Ok(mapping)
    }

    pub(super) fn borrowed(address: usize) -> Self {
        Self { address, mapped_len: 0, file: None }
    }

    fn map_file(file: OwnedFd, len: usize) -> rustix::io::Result<Self> {
        // SAFETY: the kernel picks a free address, so no existing memory is affected.
        let start =
            unsafe { mm::mmap(ptr::null_mut(), len, READ_WRITE, MapFlags::SHARED, &file, 0)? };
        let mapping =
            Self { address: start.expose_provenance(), mapped_len: len, file: Some(file) };
        // SAFETY: the range is the mapping just made, and neither advice changes its contents.
        let populated = unsafe {
            // A hint: most systems leave transparent huge pages off for shared memory.
            let _ = mm::madvise(start, len, Advice::LinuxHugepage);
            mm::madvise(start, len, Advice::LinuxPopulateWrite)
        };
        match populated {
            // Kernels before 5.14 lack the advice, and fault the pages in on first use.
            Err(Errno::INVAL) => {
                tracing::debug!(len, "shared memory is not populated, so its first use is slow");
                Ok(mapping)
            }
            Ok(()) => Ok(mapping),
            Err(errno) => Err(errno),
        }
    }

    /// After this the memory cannot be exported.
    pub(crate) fn take_file(&mut self) -> Option<OwnedFd> {
        self.file.take()
    }

    pub(crate) fn pointer(&self, offset: usize) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address + offset)
    }
}

/// The kernel need not refuse more memory than there is: it may kill a process instead.
fn check_memory(len: usize) -> Result<()> {
    let system = rustix::system::sysinfo();
    let memory = (system.totalram + system.totalswap).saturating_mul(system.mem_unit.into());
    if len as u64 > memory {
        bail!(OutOfMemory, "the host has only {memory} bytes of memory");
    }
    Ok(())
}

/// Beyond this limit, too, the kernel kills.
fn check_file_limit(len: usize) -> Result<()> {
    if let Some(limit) = getrlimit(Resource::Fsize).current.filter(|&limit| len as u64 > limit) {
        bail!(
            OutOfMemory,
            "shared memory is a file, and `ulimit -f` allows {limit} bytes; raise that"
        );
    }
    Ok(())
}

fn whole_pages(len: usize, huge_pages: bool) -> usize {
    len.next_multiple_of(if huge_pages { HUGE_PAGE } else { rustix::param::page_size() })
}

fn explain<T>(mapped: rustix::io::Result<T>, len: usize, huge_pages: bool) -> Result<T> {
    match mapped {
        Err(errno) if huge_pages => Err(error!(
            OutOfMemory,
            "{} huge pages of 2 MiB are not free ({errno}); reserve more in \
             /sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages",
            len / HUGE_PAGE
        )),
        other => other.context("cannot map host memory"),
    }
}

impl Memory for HostMapping {
    fn address(&self) -> usize {
        self.address
    }

    unsafe fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let from = bytes.as_ptr().expose_provenance();
        // SAFETY: the caller checked the range.
        unsafe { memmove(BlockCopy { from, to: self.address + offset, len: bytes.len() }) };
        Ok(())
    }

    unsafe fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let (len, to) = (bytes.len(), bytes.as_mut_ptr().expose_provenance());
        // SAFETY: the caller checked the range.
        unsafe { memmove(BlockCopy { from: self.address + offset, to, len }) };
        Ok(())
    }

    unsafe fn fill(&self, offset: usize, len: usize, byte: u8) -> Result<()> {
        // SAFETY: the caller checked the range.
        unsafe { memset(self.address + offset, byte, len) };
        Ok(())
    }

    fn export(&self) -> Result<Export> {
        let Some(file) = &self.file else { bail!(Unavailable, "the host memory is private") };
        let fd = file.try_clone().context("cannot share host memory")?;
        Ok(Export { handle: Vec::new(), offset: 0, fd: Some(fd) })
    }
}

impl Drop for HostMapping {
    fn drop(&mut self) {
        if self.mapped_len > 0 {
            // Through the C library, where the registration caches of libfabric and UCX watch for it.
            // SAFETY: this value made the mapping, and nothing refers to it any more.
            unsafe { libc::munmap(self.pointer(0).cast::<c_void>(), self.mapped_len) };
        }
    }
}
