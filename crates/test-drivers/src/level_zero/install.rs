//! The test's side: the real loaders, and installing the driver behind one.

use std::path::{Path, PathBuf};

use super::LevelZero;
use crate::{Emulation, prerequisite};

pub const GPU_DRIVER: &str = "libze_intel_gpu.so.1";
pub const LEGACY_DRIVER: &str = "libze_intel_gpu_legacy1.so.1";
pub const NPU_DRIVER: &str = "libze_intel_npu.so.1";

/// A real `libze_loader.so.1`.
#[derive(Clone, Debug)]
pub struct Loader {
    /// It holds the loader's layers too.
    pub directory: PathBuf,
}

impl Loader {
    /// Debian's, which is old and opens drivers by their bare names.
    pub fn debian() -> Option<Self> {
        Self::within(&debian_directory())
    }

    /// conda-forge's, which is current and first checks for drivers in its own list of places.
    pub fn conda_forge() -> Option<Self> {
        Self::within("level-zero/lib")
    }

    /// Those of the two that are installed.
    pub fn all() -> Vec<Self> {
        [Self::debian(), Self::conda_forge()].into_iter().flatten().collect()
    }

    /// As [`Loader::all`], for tests of the search itself, which a real driver would disturb.
    pub fn all_without_drivers() -> Vec<Self> {
        if real_drivers().next().is_some() {
            prerequisite::skip("a machine without Intel's own drivers");
            return Vec::new();
        }
        Self::all()
    }

    fn within(directory: &str) -> Option<Self> {
        let file = prerequisite::file(&format!("{directory}/libze_loader.so.1"))?;
        file.parent().map(Path::to_owned).map(|directory| Self { directory })
    }
}

fn debian_directory() -> String {
    format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH)
}

/// The names under which this machine has drivers of its own.
fn real_drivers() -> impl Iterator<Item = &'static str> {
    let directories = [debian_directory(), "/usr/lib64".into(), "/usr/local/lib".into()];
    [GPU_DRIVER, LEGACY_DRIVER, NPU_DRIVER, "libze_intel_vpu.so.1"]
        .into_iter()
        .filter(move |name| directories.iter().any(|within| Path::new(within).join(name).exists()))
}

impl Emulation {
    /// Adds Intel's GPU driver behind `loader`. Add more drivers afterwards, with
    /// [`Emulation::driver`]. The machine's own are hidden behind ones that have no device.
    pub fn level_zero(self, loader: &Loader, config: &LevelZero) -> Self {
        let hide = |emulation: Self, name| emulation.driver(name, &LevelZero::default());
        real_drivers().fold(self, hide).level_zero_loader(loader).driver(GPU_DRIVER, config)
    }

    /// Adds `loader` with its validation layer on, and no driver.
    pub fn level_zero_loader(self, loader: &Loader) -> Self {
        self.env("LD_LIBRARY_PATH", &loader.directory)
            .env("ZE_ENABLE_VALIDATION_LAYER", "1")
            .env("ZE_ENABLE_PARAMETER_VALIDATION", "1")
            .env("ZE_ENABLE_HANDLE_LIFETIME", "1")
    }
}
