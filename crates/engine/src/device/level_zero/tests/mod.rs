//! The provider, over an emulated driver behind both real loaders.

mod devices;
mod discovery;
mod engines;
mod framework;
mod kernel;
mod layout;
mod memory;
mod queue;
mod real_driver;
mod routes;
mod sharing;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use lanebench_test_drivers::level_zero::{Card, LevelZero, Loader};
use lanebench_test_drivers::{Emulation, Installed};

use crate::device::tests::{buffer_of, contents, pattern};
use crate::device::{Buffer, Device, Export, GpuCopy, PlainCopy, ProviderInfo, device_at};
use crate::memory::{Descriptor, DeviceId, ErrorKind, Location, MemoryInfo, Op, Vendor};
use crate::{Agent, Lane, LaneOptions, Peer, Region, RemoteRegion, Route};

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

/// Two agents, with a buffer each.
struct Pair {
    near: Region,
    far: RemoteRegion,
    target: Buffer,
    peer: Peer,
    _rest: (Region, Agent),
    owner: Agent,
}

impl Pair {
    fn of(from: Location, to: Location, len: usize) -> Self {
        Self::new(buffer_of(from, &pattern(len, 1)), Buffer::allocate(to, len).unwrap())
    }

    fn new(source: Buffer, target: Buffer) -> Self {
        let (ours, theirs) = (Agent::new("initiator").unwrap(), Agent::new("target").unwrap());
        let (near, lent) = (ours.register(&source).unwrap(), theirs.register(&target).unwrap());
        let peer = ours.connect(&theirs.metadata()).unwrap();
        Self {
            near,
            far: peer.region(lent.id()).unwrap(),
            target,
            peer,
            _rest: (lent, ours),
            owner: theirs,
        }
    }

    fn lane(&self, options: &LaneOptions) -> Lane {
        self.peer.lane_with(options).unwrap()
    }

    /// Writes the whole buffer in about `count` blocks, and checks what has arrived.
    fn write(&self, lane: &mut Lane, count: usize) -> crate::Result<Route> {
        let (size, len) = (self.target.size(), self.target.size().div_ceil(count));
        let block = |at| Descriptor { local: at, remote: at, len: len.min(size - at) };
        // Backwards, so that they are not merged.
        let blocks = Vec::from_iter((0..size).step_by(len).rev().map(block));
        self.target.fill(0, size, 0xa5)?;
        let transfer = lane.prepare(Op::Write, &self.near, &self.far, &blocks)?;
        let ticket = lane.post(&transfer)?;
        lane.wait(ticket, Duration::from_secs(60))?;
        assert!(contents(&self.target) == contents(self.near.buffer()));
        Ok(transfer.route().clone())
    }
}

#[track_caller]
fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} lacks one of {parts:?}");
}
