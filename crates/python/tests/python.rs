//! Runs python/tests on the module that Cargo has built, in network namespaces and on emulated GPUs.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::Command;
use std::{env, process};

use lanebench_test_drivers::level_zero::{LevelZero, Loader};
use lanebench_test_drivers::{Emulation, GpuConfig, Network, prerequisite};

/// Runs Python in the repository, with the package and its compiled module on the path.
fn python(arguments: &[&str], set_up: impl FnOnce(&mut Command)) {
    let Some(environment) = prerequisite::file("python") else { return };
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let built = env::current_exe().unwrap().with_file_name("liblanebench_python.so");
    let site = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut copy = Command::new("cp");
    assert!(
        copy.arg("-r")
            .arg(root.join("python/lanebench"))
            .arg(site.path())
            .status()
            .unwrap()
            .success()
    );
    std::os::unix::fs::symlink(built, site.path().join("lanebench/_core.abi3.so")).unwrap();

    let mut command = Command::new(environment.join("bin/python"));
    command.args(arguments).current_dir(root).env("PYTHONPATH", site.path());
    set_up(&mut command);
    let output = command.output().unwrap();
    let printed = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&printed));
}

const PYTEST: [&str; 4] = ["-m", "pytest", "-p", "no:cacheprovider"];

#[test]
fn python_on_the_host() {
    Network::run(|network| {
        let Some(nixl) = prerequisite::file("nixl") else { return };
        network.far.enter();
        let far = File::open("/proc/thread-self/ns/net").unwrap();
        network.near.enter();
        python(&PYTEST, |command| {
            command.env("TEST_FAR_HOST", format!("/proc/{}/fd/{}", process::id(), far.as_raw_fd()));
            command.env("TEST_REAL_NIXL", nixl).arg("--ignore=python/tests/test_devices.py");
        });
    });
}

fn on_devices(vendor: &str, emulation: Emulation) {
    let installed = emulation.install();
    python(&PYTEST, |command| {
        installed.apply(command).env("TEST_VENDOR", vendor).arg("python/tests/test_devices.py");
    });
}

#[test]
fn python_on_nvidia() {
    on_devices("cuda", Emulation::new().cuda(GpuConfig::default()));
}

#[test]
fn python_on_amd() {
    on_devices("rocm", Emulation::new().rocm(GpuConfig::default()));
}

/// The host also has a card of a vendor that ranks higher.
#[test]
fn python_on_intel() {
    let Some(loader) = Loader::debian() else { return };
    let emulation = Emulation::new().cuda(GpuConfig::default());
    on_devices("level-zero", emulation.level_zero(&loader, &LevelZero::with_cards(2)));
}

#[test]
fn python_stubs_match_the_module() {
    python(&["-m", "mypy.stubtest", "--concise", "lanebench._core"], |_| {});
}
