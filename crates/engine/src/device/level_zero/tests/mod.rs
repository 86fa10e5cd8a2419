//! The provider, over an emulated driver behind both real loaders.

mod devices;
mod discovery;
mod framework;
mod layout;
mod memory;
mod queue;
mod routes;
mod sharing;

use std::fs::File;
use std::os::unix::fs::FileExt;

use lanebench_test_drivers::level_zero::{Card, LevelZero, Loader};
use lanebench_test_drivers::{Emulation, Installed};

use crate::device::tests::{buffer_of, contents, pattern};
use crate::device::{Buffer, Device, Export, PlainCopy, ProviderInfo, device_at};
use crate::memory::{Descriptor, DeviceId, ErrorKind, Location, MemoryInfo, Op, Vendor};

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

fn through_dma_buf(buffer: &Buffer) -> Vec<u8> {
    let (fd, offset) = buffer.dma_buf().unwrap();
    let mut bytes = vec![0; buffer.size()];
    File::from(fd).read_exact_at(&mut bytes, offset as u64).unwrap();
    bytes
}

fn import(into: DeviceId, export: Export, theirs: &MemoryInfo) -> crate::Result<Buffer> {
    Buffer::import(device(into.index), (export, &|_| unreachable!()), theirs, Box::new(()))
}

fn copy_all(from: &Buffer, to: &Buffer) -> Vec<u8> {
    let all = Descriptor { local: 0, remote: 0, len: from.size() };
    PlainCopy::between(from, to).unwrap().copy(Op::Write, &[all]).unwrap();
    contents(to)
}

#[track_caller]
fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} lacks one of {parts:?}");
}
