//! The loaded library, with its status codes turned into errors.

use std::ffi::{CStr, c_char};
use std::ptr;

use super::sys::{self, Api, Status};
use crate::device::ProviderInfo;
pub(super) use crate::loader::call;
use crate::loader::{Library, unavailable};
use crate::memory::{Context, Error, ErrorKind, Result, bail, error};

pub(super) struct Driver {
    pub(super) api: Api,
}

impl Driver {
    pub(super) fn open(info: &mut ProviderInfo) -> Result<&'static Self> {
        let library = Library::search(&["libcuda.so.1"], &mut info.searched)
            .map_err(|cause| error!(Unavailable, "{cause}; it comes with the NVIDIA driver"))?;
        info.library = Some(library.path().into());
        let driver: &Self =
            Box::leak(Box::new(Self { api: Api::load(&library).map_err(unavailable)? }));

        let mut version = 0;
        // SAFETY: the call stores one integer, and may precede `cuInit`.
        unsafe { call!(driver, cuDriverGetVersion(&mut version))? };
        info.version = Some(format!("{}.{}", version / 1000, version % 1000 / 10));

        // SAFETY: the flags must be zero, and are.
        match unsafe { (driver.api.cuInit)(0) } {
            sys::ERROR_NO_DEVICE => {
                bail!(Unavailable, "the driver reports no device; check CUDA_VISIBLE_DEVICES")
            }
            status => driver.check("cuInit", status).context("check the driver with nvidia-smi")?,
        }
        Ok(driver)
    }

    pub(super) fn device_count(&self) -> Result<usize> {
        let mut count = 0;
        // SAFETY: the call stores one integer.
        unsafe { call!(self, cuDeviceGetCount(&mut count))? };
        Ok(count.max(0) as usize)
    }

    #[inline]
    pub(super) fn check(&self, function: &str, status: Status) -> Result<()> {
        if status == sys::SUCCESS { Ok(()) } else { Err(self.describe(function, status)) }
    }

    /// Checks the status of a query: whether the work is done.
    pub(super) fn is_ready(&self, function: &str, status: Status) -> Result<bool> {
        if status == sys::ERROR_NOT_READY {
            return Ok(false);
        }
        self.check(function, status).map(|()| true)
    }

    #[cold]
    fn describe(&self, function: &str, status: Status) -> Error {
        let lookup = |get: unsafe extern "C" fn(Status, *mut *const c_char) -> Status| {
            let mut text = ptr::null();
            // SAFETY: on success the call stores a pointer to a static, NUL-terminated string.
            unsafe {
                let known = get(status, &mut text) == sys::SUCCESS && !text.is_null();
                known.then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
            }
        };
        let name = lookup(self.api.cuGetErrorName).unwrap_or_else(|| format!("error {status}"));
        let text = lookup(self.api.cuGetErrorString).unwrap_or_else(|| "unknown error".into());
        let kind = match status {
            sys::ERROR_OUT_OF_MEMORY => ErrorKind::OutOfMemory,
            _ => ErrorKind::System,
        };
        Error::new(kind, format!("{function}: {text} ({name})"))
    }
}
