//! The loaded library, with its status codes turned into errors.

use std::ffi::CStr;

use super::sys::{self, Api, Ordinal, Status};
use crate::device::ProviderInfo;
use crate::loader::{Library, call, unavailable};
use crate::memory::{Error, ErrorKind, Result, bail, error};

const SONAMES: [&str; 3] = ["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"];
const INSTALL_DIRECTORY: &str = "/opt/rocm/lib";

pub(super) struct Driver {
    pub(super) api: Api,
}

impl Driver {
    pub(super) fn open(info: &mut ProviderInfo) -> Result<&'static Self> {
        // A second version beside the application's would know nothing of its memory.
        let library = match SONAMES.iter().find_map(Library::already_open) {
            Some(applications) => applications,
            None => search(&mut info.searched)?,
        };
        info.library = Some(library.path().into());
        let driver: &Self =
            Box::leak(Box::new(Self { api: Api::load(&library).map_err(unavailable)? }));

        let mut version = 0;
        // SAFETY: the call stores one integer.
        if unsafe { call!(driver, hipRuntimeGetVersion(&mut version)) }.is_ok() {
            info.version = Some(format!("{}.{}", version / 10_000_000, version / 100_000 % 100));
        }
        Ok(driver)
    }

    /// Also starts the runtime. `hipInit` would call a machine without a GPU an invalid device.
    pub(super) fn device_count(&self) -> Result<Ordinal> {
        let mut count = 0;
        // SAFETY: the call stores one integer.
        let status = unsafe { (self.api.hipGetDeviceCount)(&mut count) };
        if !self.check_unless("hipGetDeviceCount", status, sys::ERROR_NO_DEVICE)? {
            bail!(
                Unavailable,
                "the driver reports no device; check access to /dev/kfd, and HIP_VISIBLE_DEVICES"
            );
        }
        Ok(count)
    }

    #[inline]
    pub(super) fn check(&self, function: &str, status: Status) -> Result<()> {
        self.check_unless(function, status, sys::SUCCESS).map(drop)
    }

    /// Whether the call succeeded. Any failure but `expected` is an error.
    #[inline]
    pub(super) fn check_unless(
        &self,
        function: &str,
        status: Status,
        expected: Status,
    ) -> Result<bool> {
        if status == sys::SUCCESS {
            return Ok(true);
        }
        // HIP keeps a thread's last failure, and the application would take it for its own.
        // SAFETY: the call has no precondition.
        unsafe { (self.api.hipGetLastError)() };
        if status == expected { Ok(false) } else { Err(self.describe(function, status)) }
    }

    #[cold]
    fn describe(&self, function: &str, status: Status) -> Error {
        // SAFETY: for any status, the call returns a static, NUL-terminated string.
        let text = unsafe { CStr::from_ptr((self.api.hipGetErrorString)(status)) };
        let out_of_memory = status == sys::ERROR_OUT_OF_MEMORY;
        let kind = if out_of_memory { ErrorKind::OutOfMemory } else { ErrorKind::System };
        Error::new(kind, format!("{function}: {} (HIP error {status})", text.to_string_lossy()))
    }
}

fn search(log: &mut Vec<String>) -> Result<Library> {
    let installed = SONAMES.map(|soname| format!("{INSTALL_DIRECTORY}/{soname}"));
    let candidates = [SONAMES.map(String::from), installed].concat();
    Library::search(&candidates, log).map_err(|_| not_loaded(&candidates, log))
}

/// `reasons` has the dynamic linker's word on each candidate. That of one which exists matters most.
fn not_loaded(candidates: &[String], reasons: &[String]) -> Error {
    let is_absent = |name: &str, reason: &str| reason.starts_with(&format!("{name}: cannot open"));
    match candidates.iter().zip(reasons).find(|(name, reason)| !is_absent(name, reason)) {
        Some((name, reason)) => {
            error!(Unavailable, "{name} cannot be loaded ({reason}); `ldd` shows what it needs")
        }
        None => error!(
            Unavailable,
            "libamdhip64.so.5 to .7 cannot be loaded from the library path or \
             {INSTALL_DIRECTORY}; it comes with ROCm"
        ),
    }
}
