//! Where a provider needs more than the manual says. Each is confirmed in libfabric's source.

use std::ffi::c_int;

use super::object::Object;
use super::offer::Offer;
use super::sys::{self, version};
use crate::memory::{Result, bail};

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
