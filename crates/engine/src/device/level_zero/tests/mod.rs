//! The provider, over an emulated driver behind both real loaders.

mod devices;
mod discovery;
mod layout;
mod memory;
mod queue;
mod routes;
mod sharing;

use lanebench_test_drivers::level_zero::{Card, LevelZero, Loader};
use lanebench_test_drivers::{Emulation, Installed};

use crate::device::tests::{buffer_of, contents, pattern};
use crate::device::{Buffer, Device, ProviderInfo, device_at};
use crate::memory::{DeviceId, ErrorKind, Location, Vendor};

/// Runs `body` in a prepared process, once for each loader.
fn emulate(config: &LevelZero, body: impl Fn(&Installed)) {
    emulate_with(|emulation, loader| emulation.level_zero(loader, config), body);
}

fn emulate_with(install: impl Fn(Emulation, &Loader) -> Emulation, body: impl Fn(&Installed)) {
    for loader in Loader::all() {
        install(Emulation::new(), &loader).run(|installed| {
            prepare();
            body(installed);
        });
    }
}

fn prepare() {
    // SAFETY: the process runs one test, and its only other thread waits for that.
    unsafe { crate::prepare_process() };
}

fn probe() -> &'static ProviderInfo {
    Vendor::LevelZero.probe()
}

fn id(index: usize) -> DeviceId {
    DeviceId { vendor: Vendor::LevelZero, index }
}

fn gpu(index: usize) -> Location {
    Location::Device(id(index))
}

fn device(index: usize) -> &'static dyn Device {
    device_at(gpu(index)).unwrap()
}

#[track_caller]
fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} lacks one of {parts:?}");
}
