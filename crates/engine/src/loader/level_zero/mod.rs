//! Finds the Level Zero loader and drivers, and makes the loader use the files that were found.
//!
//! The stock loader misses a driver in a relocatable prefix. It also checks for a file in one list
//! of directories and then opens the bare name, for which the dynamic linker may pick another.

mod library_file;
mod search;
#[cfg(test)]
mod tests;

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use lanebench_loader::SearchPath;

use self::library_file::LibraryFile;
use self::search::{DRIVER_LIST, GPU_DRIVERS, LOADER, NPU_DRIVERS, Search};
use super::Library;
use crate::memory::{Error, Result, bail, error};

/// Where the loader takes its layers from. It fails to start with those of an older version.
const LAYER_DIRECTORY: &str = "ZEL_LIBRARY_PATH";

static INSTALLATION: OnceLock<Installation> = OnceLock::new();

/// Finds Intel's Level Zero drivers, and names them in `ZE_ENABLE_ALT_DRIVERS` so that the loader
/// uses exactly those files. Call it first thing in `main`. It also sets `ZEL_LIBRARY_PATH` where
/// the loader might otherwise pick up the layers of another installation.
///
/// It reads a few files and loads no library, so it is cheap and a broken driver cannot affect it.
/// Without it the loader searches by itself, and misses a driver in a relocatable prefix. Calling
/// it again, or after Level Zero was first used, does nothing.
///
/// # Safety
/// It changes the environment, so the process must have no other thread yet.
pub unsafe fn prepare_process() {
    INSTALLATION.get_or_init(|| {
        let installation = Installation::find(true);
        let list = installation.search.driver_list();
        if list.is_empty() {
            return installation;
        }
        // SAFETY: the caller promises that no other thread uses the environment.
        let set = |name, value: &OsStr| unsafe { env::set_var(name, value) };
        set(DRIVER_LIST, &list);
        if let Some(directory) = &installation.search.layer_directory
            && env::var_os(LAYER_DIRECTORY).is_none()
        {
            set(LAYER_DIRECTORY, directory.as_os_str());
        }
        installation
    });
}

/// The Level Zero files on this machine.
pub(crate) struct Installation {
    search: Search,
    /// Whether the loader is told which drivers to use. If not, it searches by itself.
    prepared: bool,
    conda_hint: Option<String>,
}

impl Installation {
    pub(crate) fn get() -> &'static Self {
        INSTALLATION.get_or_init(|| Self::find(false))
    }

    fn find(prepared: bool) -> Self {
        let list = env::var_os(DRIVER_LIST).unwrap_or_default();
        let search = Search::run(&SearchPath::of_this_process(), &list);
        let conda = env::var_os("CONDA_PREFIX").map(PathBuf::from).filter(|at| at.is_absolute());
        let conda_hint = conda.and_then(|prefix| search.conda_hint(&prefix));
        Self { search, prepared, conda_hint }
    }

    /// Each place searched, with what was there.
    pub(crate) fn searched(&self) -> Vec<String> {
        self.search.log.clone()
    }

    /// What the user should know of the search, whether or not it leads to a GPU.
    pub(crate) fn notes(&self) -> Vec<String> {
        let npus = self.search.drivers.iter().filter(|file| is_npu_driver(file)).map(|file| {
            format!("{} drives NPUs, which are never used as device memory", file.path.display())
        });
        npus.chain(self.search.rejected.clone()).chain(self.conda_hint.clone()).collect()
    }

    /// An application that has a loader already shares it, and with it the drivers and their memory.
    pub(crate) fn open_loader(&self) -> Result<Library> {
        Library::already_open(LOADER).map_or_else(|| self.open_found_loader(), Ok)
    }

    fn open_found_loader(&self) -> Result<Library> {
        let Some(file) = &self.search.loader else {
            return Err(self.missing(format!(
                "the Level Zero loader ({LOADER}) was not found; install the package libze1 or \
                 level-zero, or add its directory to LD_LIBRARY_PATH"
            )));
        };
        check_unchanged(file)?;
        load("loader", file)
    }

    /// Runs `start`, the loader's first call, and says which driver files the loader then had.
    pub(crate) fn with_drivers<T>(&self, start: impl FnOnce() -> T) -> Result<(T, Drivers)> {
        if !self.prepared {
            let started = start();
            let names = self.search.driver_names.iter();
            let loaded = names.filter_map(Library::already_open).map(|open| open.path().into());
            return Ok((started, Drivers { loaded: loaded.collect(), failures: Vec::new() }));
        }
        // Left without a list, the loader would search by itself, the working directory included.
        if self.search.drivers.is_empty() {
            return Err(self.no_driver());
        }
        // The dynamic linker gives the loader what is loaded here, whatever becomes of the paths.
        let mut drivers = Drivers { loaded: Vec::new(), failures: Vec::new() };
        for file in &self.search.drivers {
            check_unchanged(file)?;
            match load("driver", file) {
                Ok(_) => drivers.loaded.push(file.path.clone()),
                Err(failure) => drivers.failures.push(failure.to_string()),
            }
            check_unchanged(file)?;
        }
        Ok((start(), drivers))
    }

    /// Explains why the loader, given `drivers`, offers no GPU.
    pub(crate) fn no_gpu(&self, drivers: &Drivers) -> Error {
        let found: Vec<_> =
            self.search.drivers.iter().filter(|file| !is_npu_driver(file)).collect();
        if let Some(failure) = found.iter().find_map(|file| load("driver", file).err()) {
            return failure;
        }
        let Some(first) = found.first() else { return self.no_driver() };
        let used = found.iter().find(|file| drivers.loaded.iter().any(|path| file.is_at(path)));
        let mut remedies = vec!["check that /dev/dri/renderD* exists and this user may open it"];
        if env::var_os("ZE_AFFINITY_MASK").is_some() {
            remedies.push("check ZE_AFFINITY_MASK, which is set");
        }
        if used.is_none() {
            remedies.push("call lanebench_engine::prepare_process, or the loader may not see it");
        }
        let path = used.unwrap_or(first).path.display();
        error!(Unavailable, "the driver {path} reports no GPU; {}", remedies.join("; "))
    }

    fn no_driver(&self) -> Error {
        self.missing(if self.search.listed {
            let names = self.search.driver_names.join(", ".as_ref());
            format!(
                "{DRIVER_LIST} names no usable GPU driver ({}); correct or unset it",
                names.display()
            )
        } else {
            format!(
                "no Level Zero GPU driver ({}) was found; install the package libze-intel-gpu1 or \
                 intel-compute-runtime, or add its directory to LD_LIBRARY_PATH",
                GPU_DRIVERS[0]
            )
        })
    }

    /// Adds the near misses to `problem`.
    fn missing(&self, problem: String) -> Error {
        let near_misses = self.search.rejected.iter().chain(&self.conda_hint);
        error!(Unavailable, "{}", near_misses.fold(problem, |text, miss| text + "; " + miss))
    }
}

/// What became of the driver files.
pub(crate) struct Drivers {
    pub(crate) loaded: Vec<PathBuf>,
    /// Why each of the others could not be loaded.
    pub(crate) failures: Vec<String>,
}

fn is_npu_driver(file: &LibraryFile) -> bool {
    NPU_DRIVERS.iter().any(|name| file.path.ends_with(Path::new(name)))
}

fn check_unchanged(file: &LibraryFile) -> Result<()> {
    if !file.is_at(&file.path) {
        let path = file.path.display();
        bail!(Unavailable, "{path} was replaced or removed after it was found; start again");
    }
    Ok(())
}

fn load(role: &str, file: &LibraryFile) -> Result<Library> {
    Library::open(&[&file.path]).map_err(|cause| {
        let path = file.path.display();
        error!(
            Unavailable,
            "the {role} {path} cannot be loaded ({cause}); `ldd` shows what it needs"
        )
    })
}
