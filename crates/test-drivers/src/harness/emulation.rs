//! Installs emulated drivers in a temporary directory.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Serialize;
use tempfile::TempDir;

use crate::driver::record::{self, VIOLATIONS};
use crate::driver::settings::{self, Settings};

/// A set of drivers to install. Each vendor's module adds a method for its own.
#[derive(Default)]
#[must_use]
pub struct Emulation {
    drivers: Vec<(PathBuf, serde_json::Value)>,
    environment: Vec<(OsString, OsString)>,
}

impl Emulation {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a library named `soname`, which gets `config` from [`config`](crate::driver::config).
    pub fn driver(mut self, soname: impl Into<PathBuf>, config: &impl Serialize) -> Self {
        self.drivers.push((soname.into(), serde_json::to_value(config).unwrap()));
        self
    }

    /// Sets a variable for the processes that use the drivers. `LD_LIBRARY_PATH` is appended to
    /// the drivers' directory.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    pub fn install(self) -> Installed {
        // Beside the build's own files, because /tmp may forbid executing.
        let owned = TempDir::with_prefix_in("emulation", build_directory()).unwrap();
        let directory = owned.path().to_owned();
        let installed = Installed { directory, environment: self.environment, owned: Some(owned) };
        for (soname, config) in &self.drivers {
            installed.add_driver(&installed.directory.join(soname), config);
        }
        installed
    }
}

/// Cargo puts this crate's shared library beside the executables of the tests that depend on it.
fn build_directory() -> PathBuf {
    std::env::current_exe().unwrap().parent().unwrap().to_owned()
}

/// Installed drivers. Dropping it removes them, and fails the test if one recorded a violation.
pub struct Installed {
    directory: PathBuf,
    environment: Vec<(OsString, OsString)>,
    owned: Option<TempDir>,
}

impl Installed {
    /// A view of what another process installed.
    pub(super) fn at(directory: PathBuf) -> Self {
        Self { directory, environment: Vec::new(), owned: None }
    }

    /// Where the drivers are.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Installs one more driver, at any path. It may be moved, together with its directory.
    pub fn add_driver(&self, path: &Path, config: &impl Serialize) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        // A link would not do: the dynamic linker loads a file once, whatever its names.
        let built = build_directory().join("liblanebench_test_drivers.so");
        fs::copy(&built, path).unwrap_or_else(|e| panic!("{}: {e}", built.display()));
        let config = serde_json::to_value(config).unwrap();
        let settings = Settings { records: self.directory.clone(), config };
        fs::write(settings::beside(path), serde_json::to_vec(&settings).unwrap()).unwrap();
    }

    /// Makes `command` and its children find the drivers.
    pub fn apply<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let mut search = self.directory.clone().into_os_string();
        for (name, value) in &self.environment {
            if name == "LD_LIBRARY_PATH" {
                search.extend([":".as_ref(), value.as_os_str()]);
            } else {
                command.env(name, value);
            }
        }
        command.env("LD_LIBRARY_PATH", search)
    }

    /// How often all processes together have called the C function `name`, or met the event of
    /// that name that a driver documents.
    pub fn count(&self, name: &str) -> u64 {
        record::total(&self.directory, name)
    }

    /// Returns the violations so far, one a line, and forgets them.
    pub fn take_violations(&self) -> String {
        let log = self.directory.join(VIOLATIONS);
        let violations = fs::read_to_string(&log).unwrap_or_default();
        let _ = fs::remove_file(log);
        violations
    }
}

impl Drop for Installed {
    fn drop(&mut self) {
        if self.owned.is_none() {
            return;
        }
        let violations = self.take_violations();
        if !violations.is_empty() {
            eprintln!("{violations}");
            assert!(std::thread::panicking(), "an emulated driver was misused");
        }
    }
}
