//! A shared library that stays loaded for the life of the process.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::fmt::{self, Display};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libloading::os::unix;

use crate::cpp_runtime::{self, settle_cpp_runtime};

/// Why a library or one of its functions is not there.
#[derive(Debug)]
pub struct Missing(String);

impl Display for Missing {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Missing {}

/// An open library. It is never unloaded: vendor libraries start threads and register exit
/// handlers that would outlive their code.
pub struct Library {
    handle: ManuallyDrop<unix::Library>,
    /// The address of the same handle.
    raw: usize,
    path: PathBuf,
}

impl Library {
    /// Opens the first of `candidates` (sonames or paths) that loads. The error gives the dynamic
    /// linker's reason for each.
    pub fn open(candidates: &[impl AsRef<OsStr>]) -> Result<Self, Missing> {
        Self::search(candidates, &mut Vec::new())
    }

    /// As [`Library::open`], and adds to `log` what became of each candidate that was tried.
    pub fn search(
        candidates: &[impl AsRef<OsStr>],
        log: &mut Vec<String>,
    ) -> Result<Self, Missing> {
        let earlier = log.len();
        let candidates = || candidates.iter().map(AsRef::as_ref);
        settle_cpp_runtime(candidates().filter_map(|name| Some(Path::new(name).parent()?.into())));
        for candidate in candidates() {
            match Self::load(candidate) {
                Ok(library) => {
                    log.push(format!("{}: loaded", candidate.display()));
                    return Ok(library);
                }
                Err(reason) => log.push(format!("{reason}{}", cpp_runtime::remedy(&reason))),
            }
        }
        Err(Missing(log[earlier..].join("; ")))
    }

    pub(crate) fn load(name: &OsStr) -> Result<Self, String> {
        // SAFETY: callers name vendor libraries, whose initialisers have no preconditions.
        match unsafe { unix::Library::open(Some(name), unix::RTLD_NOW | unix::RTLD_LOCAL) } {
            Ok(library) => Ok(Self::keep(library, name)),
            Err(failure) => {
                Err(std::error::Error::source(&failure).unwrap_or(&failure).to_string())
            }
        }
    }

    /// The library of that soname or path, if the process has loaded it.
    pub fn already_open(name: impl AsRef<OsStr>) -> Option<Self> {
        let flags = unix::RTLD_NOW | unix::RTLD_LOCAL | libc::RTLD_NOLOAD;
        // SAFETY: nothing is loaded, so no initialiser runs.
        let library = unsafe { unix::Library::open(Some(name.as_ref()), flags) }.ok()?;
        Some(Self::keep(library, name.as_ref()))
    }

    /// The loaded library that holds `address`.
    pub fn containing(address: usize) -> Option<Self> {
        // SAFETY: all zeroes is a valid `Dl_info`. The call only looks the address up, and the name
        // that it stores is NUL-terminated and lives as long as the library.
        let name = unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            (libc::dladdr(std::ptr::without_provenance(address), &mut info) != 0)
                .then(|| CStr::from_ptr(info.dli_fname))?
        };
        Self::already_open(OsStr::from_bytes(name.to_bytes()))
    }

    fn keep(library: unix::Library, asked_for: &OsStr) -> Self {
        let raw = library.into_raw();
        let path = loaded_path(raw).unwrap_or_else(|| asked_for.into());
        // SAFETY: `raw` came from `into_raw` just above.
        let handle = ManuallyDrop::new(unsafe { unix::Library::from_raw(raw) });
        Self { handle, raw: raw.expose_provenance(), path }
    }

    /// The file that the dynamic linker chose.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Looks up a function.
    ///
    /// # Safety
    /// `F` must be the function pointer type that the library's header gives `name`.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F, Missing> {
        // SAFETY: the caller vouches for the type, and the library is never unloaded.
        let symbol = unsafe { self.handle.get::<F>(name) };
        symbol.map(|symbol| *symbol).map_err(|_| {
            Missing(format!("{} lacks {name}; install a newer version", self.path.display()))
        })
    }

    /// Looks up one version of a function, or else its default.
    ///
    /// # Safety
    /// As for [`Self::function`].
    pub unsafe fn versioned_function<F: Copy>(
        &self,
        name: &str,
        version: &CStr,
    ) -> Result<F, Missing> {
        const { assert!(size_of::<F>() == size_of::<*mut c_void>()) };
        let (handle, symbol) =
            (std::ptr::with_exposed_provenance_mut(self.raw), format!("{name}\0"));
        // SAFETY: the handle is open, both strings end in NUL, and the caller vouches for the type.
        unsafe {
            match libc::dlvsym(handle, symbol.as_ptr().cast(), version.as_ptr()) {
                found if found.is_null() => self.function(name),
                found => Ok(std::mem::transmute_copy(&found)),
            }
        }
    }
}

fn loaded_path(handle: *mut c_void) -> Option<PathBuf> {
    /// The start of `struct link_map` in `<link.h>`.
    #[repr(C)]
    struct LinkMap {
        base: usize,
        name: *const c_char,
    }
    let mut map: *const LinkMap = std::ptr::null();
    // SAFETY: `handle` is open, this request stores one pointer, and a loaded object's link map
    // and its NUL-terminated name live as long as the object.
    let name = unsafe {
        if libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) != 0 {
            return None;
        }
        CStr::from_ptr((*map).name)
    };
    Some(OsStr::from_bytes(name.to_bytes()).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn falls_through_to_a_later_candidate_and_reports_its_path() {
        let library = Library::open(&["libabsent.so.1", "libm.so.6"]).unwrap();
        assert!(library.path().is_absolute() && library.path().ends_with("libm.so.6"));
    }

    #[test]
    fn a_missing_library_or_function_is_an_error_that_names_it() {
        let missing = Library::open(&["libabsent.so.1"]).err().unwrap();
        assert!(missing.to_string().contains("libabsent.so.1: cannot open"), "{missing}");

        let library = Library::open(&["libm.so.6"]).unwrap();
        // SAFETY: the function does not exist, so its type cannot be wrong.
        let missing = unsafe { library.function::<extern "C" fn()>("absent") }.unwrap_err();
        assert!(missing.to_string().contains("lacks absent"), "{missing}");
    }
}
