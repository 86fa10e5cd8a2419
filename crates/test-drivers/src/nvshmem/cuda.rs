//! The installed CUDA library. This one has the same functions, but not their state.

use std::ffi::{CStr, c_uint};
use std::sync::LazyLock;

use crate::driver::violation;

#[repr(C)]
pub(super) struct IpcHandle(pub(super) [u8; 64]);

/// The emulation checks every address, so none of these is unsafe.
pub(super) struct Cuda {
    pub(super) allocate: extern "C" fn(&mut usize, usize) -> c_uint,
    pub(super) free: extern "C" fn(usize) -> c_uint,
    pub(super) export: extern "C" fn(&mut IpcHandle, usize) -> c_uint,
    pub(super) open: extern "C" fn(&mut usize, IpcHandle, c_uint) -> c_uint,
    pub(super) close: extern "C" fn(usize) -> c_uint,
    pub(super) copy: extern "C" fn(usize, usize, usize, usize) -> c_uint,
}

// SAFETY: each field has the type that `cuda.h` gives its function.
pub(super) static CUDA: LazyLock<Cuda> = LazyLock::new(|| unsafe {
    Cuda {
        allocate: function(c"cuMemAlloc_v2"),
        free: function(c"cuMemFree_v2"),
        export: function(c"cuIpcGetMemHandle"),
        open: function(c"cuIpcOpenMemHandle_v2"),
        close: function(c"cuIpcCloseMemHandle"),
        copy: function(c"cuMemcpyAsync"),
    }
});

/// # Safety
/// `F` is the type of the function.
unsafe fn function<F>(name: &CStr) -> F {
    // SAFETY: the library is never closed, and the caller vouches for the type.
    unsafe {
        let library = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW);
        let address = libc::dlsym(library, name.as_ptr());
        assert!(!library.is_null() && !address.is_null(), "NVSHMEM needs {name:?}");
        std::mem::transmute_copy(&address)
    }
}

pub(super) fn check(status: c_uint) {
    if status != 0 {
        violation(format_args!("a CUDA call of NVSHMEM's failed with status {status}"));
    }
}
