//! Finds a library that pip or conda installed, where the dynamic linker does not look.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use lanebench_loader::Library;

/// Opens `soname` from the library path, or else from the active Python environment.
/// `in_wheel` lists the directories that may hold it, below one that holds Python packages.
pub(super) fn open(soname: &str, in_wheel: &[&str]) -> Result<Library> {
    let lib = environments_lib();
    let python_path = env::var_os("PYTHONPATH").unwrap_or_default();
    let packages = env::split_paths(&python_path).chain(lib.iter().flat_map(site_packages));
    let wheels = packages.flat_map(|root| in_wheel.iter().map(move |below| root.join(below)));
    // An empty or relative entry would load code from wherever the user happens to be.
    let directories = wheels.chain(lib.clone()).filter(|directory| directory.is_absolute());
    let files = directories.map(|directory| directory.join(soname)).filter(|file| file.exists());
    Library::open(&Vec::from_iter([soname.into()].into_iter().chain(files)))
        .map_err(|cause| anyhow!("{cause} (also searched: VIRTUAL_ENV, CONDA_PREFIX, PYTHONPATH)"))
}

/// The `lib` of each active Python environment.
pub(super) fn environments_lib() -> Vec<PathBuf> {
    let prefixes = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(env::var_os);
    prefixes.map(|prefix| Path::new(&prefix).join("lib")).collect()
}

fn site_packages(lib: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = lib.as_ref().read_dir().into_iter().flatten().flatten();
    let pythons = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("python"));
    let mut found: Vec<_> = pythons.map(|entry| entry.path().join("site-packages")).collect();
    found.sort();
    found
}
