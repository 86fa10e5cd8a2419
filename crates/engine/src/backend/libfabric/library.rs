//! Opens libfabric, and turns its statuses into errors.

use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;

use super::sys::{self, FabricAttr, Fid, Info, Pointer};
use crate::backend::signals;
use crate::loader::{Library, Missing, unavailable};
use crate::memory::{Error, Result, error, limits};

/// The first version that registers a dma-buf. Later ones add nothing that is used.
const NEWEST_API: u32 = sys::version(1, 20);
/// The layout of `fi_info` that [`sys`] declares.
const ABI: &CStr = c"FABRIC_1.3";

pub(super) struct Api {
    pub(super) installed: u32,
    pub(super) getinfo: unsafe extern "C" fn(
        version: u32,
        node: *const c_char,
        service: *const c_char,
        flags: u64,
        hints: *const Info,
        list: *mut *mut Info,
    ) -> c_int,
    pub(super) dupinfo: unsafe extern "C" fn(*const Info) -> *mut Info,
    pub(super) freeinfo: unsafe extern "C" fn(*mut Info),
    pub(super) fabric: unsafe extern "C" fn(*mut FabricAttr, *mut *mut Fid, Pointer) -> c_int,
    strerror: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl Api {
    pub(super) fn get() -> Result<&'static Self> {
        static API: OnceLock<Result<Api>> = OnceLock::new();
        API.get_or_init(Self::load).as_ref().map_err(Error::clone)
    }

    fn load() -> Result<Self> {
        let library = signals::keeping_handlers(|| Library::open(&["libfabric.so.1"]));
        let library = library.map_err(|cause| {
            error!(Unavailable, "{cause}; install libfabric, or add it to LD_LIBRARY_PATH")
        })?;
        Self::look_up(&library).map_err(unavailable)
    }

    fn look_up(library: &Library) -> Result<Self, Missing> {
        // SAFETY: the types are those of `fabric.h` and `fi_errno.h`.
        unsafe {
            Ok(Self {
                installed: library.function::<extern "C" fn() -> u32>("fi_version")?(),
                getinfo: library.versioned_function("fi_getinfo", ABI)?,
                dupinfo: library.versioned_function("fi_dupinfo", ABI)?,
                freeinfo: library.versioned_function("fi_freeinfo", ABI)?,
                fabric: library.function("fi_fabric")?,
                strerror: library.function("fi_strerror")?,
            })
        }
    }

    /// The version of the API to ask for.
    pub(super) fn version(&self) -> u32 {
        self.installed.min(NEWEST_API)
    }

    /// Such as `libfabric 1.17`.
    pub(super) fn name(&self) -> String {
        format!("libfabric {}.{}", self.installed >> 16, self.installed & 0xffff)
    }

    /// Fails if the function `name` returned a negative `status`.
    #[inline]
    pub(super) fn check(&self, name: &str, status: c_int) -> Result<()> {
        if status < 0 { Err(self.failure(name, -status)) } else { Ok(()) }
    }

    #[cold]
    pub(super) fn failure(&self, what: &str, code: c_int) -> Error {
        // SAFETY: the call returns a static string for any number.
        let cause = unsafe { text((self.strerror)(code)) };
        match code {
            // Every endpoint leaves its port to the kernel.
            libc::EADDRINUSE => error!(OutOfMemory, "{what} failed: {}", limits::NO_PORT),
            _ => error!(System, "{what} failed: {cause}{}", limits::remedy(code)),
        }
    }
}

/// # Safety
/// `pointer` must be null or a C string.
pub(super) unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}
