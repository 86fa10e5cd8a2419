//! The engine in a process that lives for weeks, while its peers come and go.

mod churn;
mod cycles;
mod ending;
mod forks;
mod holdings;
mod peers;
mod progress;
mod streams;

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use lanebench_engine::{
    Agent, AgentOptions, BackendKind, Buffer, Descriptor, Ending, ErrorKind, Lane, LaneOptions,
    Location, Op, Peer, Region, RemoteRegion, Transfer,
};
use lanebench_test_drivers::{Emulation, GpuConfig, OtherProcess, libfabric, until};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

const PATIENCE: Duration = Duration::from_secs(20);
/// Long enough to see that something does not happen.
const MOMENT: Duration = Duration::from_millis(50);
/// More than a socket or a staging pool holds.
const LARGE: usize = 40 << 20;
const HOST: Location = Location::Host;

fn gpu() -> Location {
    Location::Device("cuda:0".parse().unwrap())
}

/// A backend, and where the memory is on both sides.
#[derive(Clone, Copy, Debug)]
struct Way(BackendKind, Location);

/// Runs `body` in a process of its own for each way to another agent's memory, staged ones included.
fn each_way(body: impl Fn(Way)) {
    let run = |emulation: Emulation, way| {
        if let Some((output, _installed)) = emulation.output(|_| body(way)) {
            assert!(
                output.status.success(),
                "{way:?}: {}",
                String::from_utf8_lossy(&output.stderr)
            );
        }
    };
    for backend in [BackendKind::Ipc, BackendKind::Tcp] {
        run(Emulation::new(), Way(backend, HOST));
        run(Emulation::new().cuda(GpuConfig::default()), Way(backend, gpu()));
    }
    if let Some(newest) = Emulation::each_ucx().last() {
        run(newest, Way(BackendKind::Ucx, HOST));
    }
    if let Some(newest) = libfabric::packaged().last() {
        run(Emulation::new().real_libfabric(newest, "tcp"), Way(BackendKind::Libfabric, HOST));
    }
}

/// An agent with one region.
struct Side {
    region: Region,
    agent: Agent,
}

impl Side {
    fn new(location: Location, len: usize, byte: u8) -> Self {
        Self::with(filled(location, len, byte), |_| {})
    }

    fn with_thread(location: Location, len: usize, byte: u8) -> Self {
        Self::with(filled(location, len, byte), |options| options.progress_thread = true)
    }

    fn with(buffer: Buffer, choose: impl FnOnce(&mut AgentOptions)) -> Self {
        let mut options = AgentOptions::default();
        options.timeout = PATIENCE;
        choose(&mut options);
        let agent = Agent::with_options("a side", &options).unwrap();
        Self { region: agent.register(&buffer).unwrap(), agent }
    }

    fn offer(self) -> (Vec<u8>, Self) {
        (self.agent.metadata(), self)
    }

    /// A lane, and a transfer of the whole region.
    fn link(&self, metadata: &[u8], backend: BackendKind, op: Op) -> (Lane, Transfer) {
        let peer = self.agent.connect(metadata).unwrap();
        let (mut lane, remote) = (lane_to(&peer, backend), peer.region(peer.region_ids()[0]));
        let transfer = whole(&mut lane, op, &self.region, &remote.unwrap()).unwrap();
        (lane, transfer)
    }

    fn fill(&self, byte: u8) {
        self.region.buffer().fill(0, self.region.buffer().size(), byte).unwrap();
    }

    fn holds(&self, byte: u8) -> bool {
        holds(self.region.buffer(), byte)
    }

    fn receive(&self, timeout: Duration) -> Vec<Vec<u8>> {
        let mut payloads = Vec::new();
        self.agent.receive(timeout, |it| payloads.push(it.payload.to_vec())).unwrap();
        payloads
    }
}

fn lane_to(peer: &Peer, backend: BackendKind) -> Lane {
    let mut options = LaneOptions::default();
    options.backend = Some(backend);
    peer.lane_with(&options).unwrap()
}

fn whole(
    lane: &mut Lane,
    op: Op,
    local: &Region,
    remote: &RemoteRegion,
) -> lanebench_engine::Result<Transfer> {
    lane.prepare(op, local, remote, &[Descriptor { local: 0, remote: 0, len: remote.size() }])
}

fn filled(location: Location, len: usize, byte: u8) -> Buffer {
    let buffer = Buffer::allocate(location, len).unwrap();
    buffer.fill(0, len, byte).map(|()| buffer).unwrap()
}

fn holds(buffer: &Buffer, byte: u8) -> bool {
    let mut bytes = vec![!byte; buffer.size()];
    buffer.read(0, &mut bytes).unwrap();
    bytes == vec![byte; buffer.size()]
}

/// Host memory, and a test of whether the engine has let go of it.
fn watched(len: usize) -> (Buffer, impl Fn() -> bool) {
    let owner = Arc::new(filled(HOST, len, 0));
    let watch = Arc::downgrade(&owner);
    // SAFETY: the owner holds the memory, and gives out no reference.
    let buffer = unsafe { Buffer::from_raw(HOST, owner.address(), len, false, owner) };
    (buffer.unwrap(), move || watch.strong_count() == 0)
}

fn is_readable(fd: impl AsFd, within: Duration) -> bool {
    let within = Timespec::try_from(within).unwrap();
    poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&within)).unwrap() == 1
}

fn freeze(process: &OtherProcess) {
    let pid = Pid::from_child(&process.child);
    kill_process(pid, Signal::STOP).unwrap();
    waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
}

fn thaw(process: &OtherProcess) {
    kill_process(Pid::from_child(&process.child), Signal::CONT).unwrap();
}

fn kill(mut process: OtherProcess) {
    process.child.kill().unwrap();
}
