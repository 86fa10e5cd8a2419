//! Where a provider needs more than the manual says. Each is confirmed in libfabric's source.

use std::ffi::c_int;

use super::object::Object;
use super::offer::Offer;
use super::sys::{self, version};
use crate::memory::{Result, bail, limits};

/// What an endpoint opens with its domain, its queues and one connection, and then some.
const ENDPOINT_DESCRIPTORS: usize = 16;
const SHM_DIRECTORY: &str = "/dev/shm";
/// The file of one endpoint.
const SHM_ENDPOINT_BYTES: u64 = 16 << 20;

/// Sockets connect at the first operation, which waits for ever if there is no descriptor. shm's
/// files are sparse, so a full file system shows only as a `SIGBUS`.
pub(super) fn check_room(offer: &Offer) -> Result<()> {
    limits::check_descriptors(ENDPOINT_DESCRIPTORS, "a libfabric endpoint")?;
    if offer.is_shared_memory() { check_shm_space(2) } else { Ok(()) }
}

/// shm hides itself, without a word, unless there is room for an endpoint on each processor.
pub(super) fn explain_absence(provider: &str) -> Result<()> {
    // SAFETY: the call takes no memory.
    let processors = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.unsigned_abs();
    let is_shm = provider.split([',', ' ']).any(|name| name == "shm");
    if is_shm { check_shm_space(processors) } else { Ok(()) }
}

fn check_shm_space(endpoints: u64) -> Result<()> {
    let Ok(space) = rustix::fs::statvfs(SHM_DIRECTORY) else { return Ok(()) };
    let (free, needed) = (space.f_bavail * space.f_bsize, endpoints * SHM_ENDPOINT_BYTES);
    if free < needed {
        bail!(
            Unavailable,
            "libfabric's provider shm needs {} MiB in {SHM_DIRECTORY}, which has {} MiB free; \
             enlarge it, as with Docker's --shm-size",
            needed >> 20,
            free >> 20
        );
    }
    Ok(())
}

/// Before 2.5, cxi ignores `FI_MR_DMABUF` and reads the descriptor and the offset as an address and
/// a length. That registers nothing, without an error. Given an address, it makes its own dma-buf.
pub(super) fn takes_dma_buf(offer: &Offer) -> bool {
    offer.api().installed >= if offer.core() == "cxi" { version(2, 5) } else { version(1, 20) }
}

/// cxi looks local device memory up again at each operation, which needs the device's context.
pub(super) fn posts_in_context(offer: &Offer) -> bool {
    offer.core() == "cxi"
}

/// Without GPUDirect, efa accepts device memory and copies it through the host. And while it may
/// call CUDA, it sets an attribute at the first operation that virtual memory refuses.
///
/// To be called before the endpoint is enabled.
pub(super) fn insist_on_direct_access(
    offer: &Offer,
    endpoint: &Object<sys::Endpoint>,
) -> Result<()> {
    if offer.core() != "efa" || !offer.device_memory {
        return Ok(());
    }
    // Other failures mean that the library knows no such device, which registering will show.
    if set(endpoint, sys::OPT_FI_HMEM_P2P, sys::HMEM_P2P_REQUIRED) == -libc::EOPNOTSUPP {
        bail!(
            Unavailable,
            "{} cannot reach device memory without copying it; that needs an instance type and \
             drivers with GPUDirect RDMA",
            offer.nic
        );
    }
    if offer.api().installed >= version(1, 18) {
        set(endpoint, sys::OPT_CUDA_API_PERMITTED, false);
    }
    Ok(())
}

fn set<T>(endpoint: &Object<sys::Endpoint>, option: c_int, value: T) -> c_int {
    let (level, value) = (sys::OPT_ENDPOINT, (&raw const value).cast());
    // SAFETY: the endpoint is open, and the call reads as many bytes as it is told.
    unsafe {
        ((*(*endpoint.get()).ops).setopt)(endpoint.fid(), level, option, value, size_of::<T>())
    }
}
