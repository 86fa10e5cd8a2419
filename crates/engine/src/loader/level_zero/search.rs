//! Finds the files of the loader and the drivers, without loading any.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use lanebench_loader::{BUILT_IN, Place, SearchPath};

use super::library_file::LibraryFile;

/// The unversioned name comes only with development packages.
pub(super) const LOADER: &str = "libze_loader.so.1";
pub(super) const GPU_DRIVERS: [&str; 2] = ["libze_intel_gpu.so.1", "libze_intel_gpu_legacy1.so.1"];
pub(super) const NPU_DRIVERS: [&str; 2] = ["libze_intel_vpu.so.1", "libze_intel_npu.so.1"];
/// The loader's own variable: a comma-separated list that replaces its search for drivers.
pub(super) const DRIVER_LIST: &str = "ZE_ENABLE_ALT_DRIVERS";

/// Current loaders open this layer whether or not it is asked for.
const TRACING_LAYER: &str = "libze_tracing_layer.so.1";

#[derive(Default)]
pub(super) struct Search {
    /// The names that drivers were looked for under.
    pub(super) driver_names: Vec<OsString>,
    /// Whether they are the user's.
    pub(super) listed: bool,
    pub(super) loader: Option<LibraryFile>,
    /// The loader's directory, if the dynamic linker might take its layers from another.
    pub(super) layer_directory: Option<PathBuf>,
    /// Each file once, in the order of their names.
    pub(super) drivers: Vec<LibraryFile>,
    /// Files that have the right name and cannot be used, each with the reason.
    pub(super) rejected: Vec<String>,
    /// Each place, with what was there.
    pub(super) log: Vec<String>,
}

impl Search {
    /// `list` is the value of [`DRIVER_LIST`].
    pub(super) fn run(path: &SearchPath, list: &OsStr) -> Self {
        let places = path.places();
        let known = GPU_DRIVERS.iter().chain(&NPU_DRIVERS).map(OsString::from).collect();
        let search = Self::for_names(&places, known, false);
        let listed = list.as_bytes().split(|&byte| byte == b',').filter(|name| !name.is_empty());
        let listed: Vec<_> = listed.map(|name| OsStr::from_bytes(name).to_owned()).collect();
        // A list that equals the search's own was most likely inherited from a prepared process.
        if listed.is_empty() || list == search.driver_list() {
            return search;
        }
        Self::for_names(&places, listed, true)
    }

    fn for_names(places: &[Place], driver_names: Vec<OsString>, listed: bool) -> Self {
        let mut search = Self { listed, ..Self::default() };
        let mut wanted = vec![(OsStr::new(LOADER), None)];
        wanted.extend(driver_names.iter().map(|name| (name.as_os_str(), None)));
        for (name, found) in wanted.iter_mut().filter(|(name, _)| is_path(name)) {
            let seen = search.examine(name.as_ref(), found).unwrap_or("nothing".into());
            search.log.push(format!("{} ({DRIVER_LIST}): {seen}", name.display()));
        }
        for place in places {
            let seen = search.look_in(&place.directory, &mut wanted);
            let empty = place.directory.as_os_str().is_empty();
            let directory = if empty { Path::new("\"\"") } else { &place.directory };
            search.log.push(format!("{} ({}): {seen}", directory.display(), place.source));
        }
        let mut found = wanted.into_iter().map(|(_, found)| found);
        search.loader = found.next().flatten();
        let directory = search.loader.as_ref().and_then(|loader| loader.path.parent());
        search.layer_directory = (places.iter().find(|place| Some(&*place.directory) == directory))
            .filter(|place| {
                place.source == BUILT_IN || !place.directory.join(TRACING_LAYER).exists()
            })
            .map(|place| place.directory.clone());
        for driver in found.flatten() {
            if !search.drivers.iter().any(|earlier| earlier.is_at(&driver.path)) {
                search.drivers.push(driver);
            }
        }
        Self { driver_names, ..search }
    }

    fn look_in(
        &mut self,
        directory: &Path,
        wanted: &mut [(&OsStr, Option<LibraryFile>)],
    ) -> String {
        if !directory.is_absolute() {
            return "skipped, because it depends on the working directory".into();
        }
        let seen: Vec<_> = (wanted.iter_mut().filter(|(name, _)| !is_path(name)))
            .filter_map(|(name, found)| self.examine(&directory.join(name), found))
            .collect();
        if seen.is_empty() { "nothing".into() } else { seen.join(", ") }
    }

    /// Takes the file at `path` if it is the first usable one. Says what was there, if anything.
    fn examine(&mut self, path: &Path, found: &mut Option<LibraryFile>) -> Option<String> {
        let name = path.file_name().unwrap_or_default().display();
        Some(match LibraryFile::check(path) {
            Err(cause) if matches!(cause.kind(), NotFound | NotADirectory) => return None,
            Err(cause) => {
                self.rejected.push(format!("{} was passed over: {cause}", path.display()));
                format!("{name} ({cause})")
            }
            Ok(_) if found.is_some() => format!("{name} (found earlier)"),
            Ok(file) => {
                *found = Some(file);
                name.to_string()
            }
        })
    }

    /// The value of [`DRIVER_LIST`] that makes the loader use exactly the drivers found.
    pub(super) fn driver_list(&self) -> OsString {
        let names = self.drivers.iter().map(LibraryFile::name_without_comma);
        names.map(PathBuf::into_os_string).collect::<Vec<_>>().join(OsStr::new(","))
    }

    /// Points out a GPU driver in a conda environment that the search did not take.
    pub(super) fn conda_hint(&self, prefix: &Path) -> Option<String> {
        let in_lib = |lib| GPU_DRIVERS.map(|name| prefix.join(lib).join(name));
        let unused = ["lib", "lib64"].into_iter().flat_map(in_lib).find(|path| {
            LibraryFile::check(path).is_ok() && !self.drivers.iter().any(|used| used.is_at(path))
        })?;
        let (unused, directory) = (unused.display(), unused.parent()?.display());
        Some(format!(
            "the driver {unused} in $CONDA_PREFIX is not loaded; to use it, {}",
            match self.listed {
                true => format!("name it in {DRIVER_LIST}"),
                false => format!("put {directory} first on LD_LIBRARY_PATH"),
            }
        ))
    }
}

fn is_path(name: &OsStr) -> bool {
    name.as_bytes().contains(&b'/')
}
