//! The loaded library, its status codes and its objects.

use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use lanebench_loader::Library;

use super::sys::{self, Api, Raw, Status};
use crate::worker::installed;

const SONAME: &str = "libnixl_capi.so";
/// The build for CUDA 12 comes first, since it runs on newer drivers too.
const IN_WHEEL: [&str; 3] =
    [".nixl_cu12.mesonpy.libs", ".nixl_cu13.mesonpy.libs", ".nixl.mesonpy.libs"];

pub(super) struct Nixl {
    pub(super) api: Api,
    pub(super) path: PathBuf,
}

impl Nixl {
    pub(super) fn open(named: Option<&Path>) -> Result<&'static Self> {
        let library = match named {
            // Without a slash, the dynamic linker would search for it.
            Some(file) => Library::open(&[path::absolute(file)?])
                .with_context(|| format!("--nixl_library must name {SONAME}"))?,
            None => installed::open(SONAME, &IN_WHEEL).map_err(|cause| {
                anyhow!(
                    "NIXL was not found: {cause}; run `pip install --no-deps nixl-cu12` in the \
                     active virtual or conda environment, or name the file with --nixl_library"
                )
            })?,
        };
        Ok(Box::leak(Box::new(Self { api: Api::load(&library)?, path: library.path().into() })))
    }

    #[inline]
    pub(super) fn check(&self, function: &str, status: Status) -> Result<()> {
        if status == sys::SUCCESS { Ok(()) } else { Err(describe(function, status)) }
    }

    /// Checks the status of a request: whether it is complete.
    #[inline]
    pub(super) fn is_done(&self, function: &str, status: Status) -> Result<bool> {
        if status == sys::IN_PROGRESS {
            return Ok(false);
        }
        self.check(function, status).map(|()| true)
    }
}

#[cold]
fn describe(function: &str, status: Status) -> anyhow::Error {
    let meaning = match status {
        -1 => "a parameter is invalid",
        -2 => "the plugin failed",
        -3 => "the state is invalid",
        -4 => "an exception was thrown",
        -6 => "something was not found",
        _ => "it failed",
    };
    anyhow!("{function}: {meaning} (status {status}; NIXL logs more with NIXL_LOG_LEVEL=INFO)")
}

/// An object of the library, which is destroyed when this is dropped.
pub(super) struct Owned {
    pub(super) raw: Raw,
    destroy: unsafe extern "C" fn(Raw) -> Status,
}

impl Owned {
    /// An empty place for a call to store an object in.
    ///
    /// # Safety
    /// `raw` may only be set to an object that `destroy` takes, and that nothing else owns.
    pub(super) unsafe fn empty(destroy: unsafe extern "C" fn(Raw) -> Status) -> Self {
        Self { raw: sys::NULL, destroy }
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        if self.raw != sys::NULL {
            // SAFETY: `empty` has that promise.
            unsafe { (self.destroy)(self.raw) };
        }
    }
}
