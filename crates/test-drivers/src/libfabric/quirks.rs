//! What cxi and efa do beyond their manual pages, as their source has it.

use std::ffi::{c_int, c_void};

use super::CONFIG;
use super::objects::world;
use super::sys::{self, Fid};
use crate::driver::{count, violation};

pub(super) const OPTIONS: sys::EndpointOps =
    sys::EndpointOps { size: 0, cancel: 0, getopt: 0, setopt };

#[derive(Default)]
pub(super) struct Options {
    forbids_cuda_api: bool,
}

fn is(provider: &str) -> bool {
    CONFIG.provider == provider
}

/// cxi then reads a dma-buf's descriptor and offset as an address and a length.
pub(super) fn ignores_dma_buf() -> bool {
    is("cxi") && CONFIG.version < (2, 5)
}

/// cxi, and efa for an address, ask CUDA about the memory as they register it.
pub(super) fn can_look_up(iface: c_int, by_dma_buf: bool) -> bool {
    let asks = iface == sys::HMEM_CUDA && (is("cxi") || is("efa") && !by_dma_buf);
    !asks || has_cuda_context()
}

/// Whether an operation on local memory of this kind can start.
pub(super) fn can_post(options: &Options, iface: c_int) -> bool {
    if is("efa") && iface != sys::HMEM_SYSTEM && !CONFIG.gpu_direct {
        count("copy through host");
    }
    let sets_sync_memops = is("efa") && CONFIG.version >= (1, 18) && !options.forbids_cuda_api;
    let is_refused = sets_sync_memops && CONFIG.virtual_memory || is("cxi") && !has_cuda_context();
    iface != sys::HMEM_CUDA || !is_refused
}

fn has_cuda_context() -> bool {
    type Call<T> = unsafe extern "C" fn(T) -> c_int;
    // SAFETY: the emulated driver has the function, with this type.
    unsafe {
        let cuda = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD);
        if cuda.is_null() {
            return false;
        }
        let current: Call<*mut usize> =
            std::mem::transmute(libc::dlsym(cuda, c"cuCtxGetCurrent".as_ptr()));
        let mut context = 0;
        current(&mut context) == 0 && context != 0
    }
}

unsafe extern "C" fn setopt(
    endpoint: *mut Fid,
    level: c_int,
    option: c_int,
    value: *const c_void,
    len: usize,
) -> c_int {
    let mut world = world();
    if world.get(endpoint.addr()).is_enabled || level != sys::OPT_ENDPOINT {
        violation("fi_setopt of an endpoint that is enabled, or at another level");
    }
    let options = &mut world.endpoint(endpoint.addr()).expect("an endpoint").options;
    // SAFETY: the caller passes `len` bytes.
    let needs_gpu_direct = unsafe {
        match (option, len) {
            (sys::OPT_FI_HMEM_P2P, 4) if is("efa") => {
                *value.cast::<c_int>() == sys::HMEM_P2P_REQUIRED
            }
            (sys::OPT_CUDA_API_PERMITTED, 1) if is("efa") && CONFIG.version >= (1, 18) => {
                options.forbids_cuda_api = !*value.cast::<bool>() && CONFIG.gpu_direct;
                !*value.cast::<bool>()
            }
            _ => return -libc::ENOPROTOOPT,
        }
    };
    if needs_gpu_direct && !CONFIG.gpu_direct { -libc::EOPNOTSUPP } else { 0 }
}
