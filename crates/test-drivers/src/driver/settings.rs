//! The file beside each installed library that tells it what to be.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(crate) struct Settings {
    /// The directory for violations and counters.
    pub(crate) records: PathBuf,
    pub(crate) config: serde_json::Value,
}

pub(crate) static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    let path = beside(&this_library());
    let text = std::fs::read(&path).unwrap_or_else(|e| panic!("{}: {e}", path.display()));
    serde_json::from_slice(&text).expect("the harness wrote these settings")
});

/// The configuration that this copy of the library was installed with.
pub fn config<T: DeserializeOwned>() -> T {
    T::deserialize(&SETTINGS.config).expect("this library was installed as another vendor's")
}

pub(crate) fn beside(library: &Path) -> PathBuf {
    library.with_added_extension("json")
}

fn this_library() -> PathBuf {
    // SAFETY: all zeroes is a valid `Dl_info`, and the name that `dladdr` stores in it on success is
    // NUL-terminated and lives as long as this library.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        assert_ne!(libc::dladdr(this_library as *const _, &mut info), 0);
        CStr::from_ptr(info.dli_fname)
    };
    // It may have been opened through a symbolic link or a descriptor.
    Path::new(OsStr::from_bytes(name.to_bytes())).canonicalize().expect("the library's own file")
}
