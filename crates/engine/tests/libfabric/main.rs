//! The libfabric backend: against real libraries on tcp and shm, and against a stand-in that has the
//! rules of verbs, efa and cxi.

mod devices;
mod hosts;
mod lanes;
mod quirks;
mod selection;
mod striping;

use std::sync::Arc;
use std::time::Duration;

use lanebench_engine::{
    Agent, AgentOptions, BackendKind, Buffer, Descriptor, Lane, LaneOptions, Location, Op, Region,
    RemoteRegion, Result, Route, Transfer,
};
use lanebench_test_drivers::until;

const SIZE: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(60);

/// An agent with one region.
struct Side {
    region: Region,
    agent: Agent,
}

impl Side {
    fn at(location: Location) -> Self {
        Self::with(&Buffer::allocate(location, SIZE).unwrap(), |_| {})
    }

    fn with(buffer: &Buffer, choose: impl FnOnce(&mut AgentOptions)) -> Self {
        let mut options = AgentOptions::default();
        choose(&mut options);
        let agent = Agent::with_options("a side", &options).unwrap();
        Self { region: agent.register(buffer).unwrap(), agent }
    }

    fn link(&self, metadata: &[u8]) -> Result<Link<'_>> {
        let peer = self.agent.connect(metadata)?;
        let remote = peer.region(peer.region_ids()[0])?;
        Ok(Link { lane: peer.lane_with(&by_name())?, remote, local: &self.region })
    }

    fn link_to(&self, target: &Self) -> Link<'_> {
        self.link(&target.agent.metadata()).unwrap()
    }
}

struct Link<'a> {
    lane: Lane,
    remote: RemoteRegion,
    local: &'a Region,
}

impl Link<'_> {
    fn prepare(&mut self, op: Op, blocks: &[Descriptor]) -> Transfer {
        self.lane.prepare(op, self.local, &self.remote, blocks).unwrap()
    }

    fn route(&mut self) -> Route {
        self.prepare(Op::Write, &[prefix(1)]).route()
    }

    fn run(&mut self, transfer: &Transfer) -> Result<()> {
        let ticket = self.lane.post(transfer)?;
        self.lane.wait(ticket, PATIENCE)
    }

    /// Writes and reads many short blocks, and a long one, and checks every byte.
    fn check_against(&mut self, target: &Side) -> Route {
        let small = (0..600).map(|n| Descriptor {
            local: n * 200,
            remote: SIZE - 300 * (n + 1),
            len: n % 199 + 1,
        });
        let long = Descriptor { local: 400_001, remote: 3, len: 450_000 };
        let blocks: Vec<_> = small.chain([long]).collect();
        for (op, seed) in [(Op::Write, 1), (Op::Read, 2)] {
            let (from, to) = op.source_and_destination(self.local.buffer(), target.region.buffer());
            let (sent, mut wanted) = (pattern(seed), pattern(seed + 100));
            from.write(0, &sent).unwrap();
            to.write(0, &wanted).unwrap();
            for &Descriptor { local, remote, len } in &blocks {
                let (from, to) = op.source_and_destination(local, remote);
                wanted[to..to + len].copy_from_slice(&sent[from..from + len]);
            }
            let transfer = self.prepare(op, &blocks);
            self.run(&transfer).unwrap();
            assert!(contents(to) == wanted, "{op:?} left the wrong bytes");
        }
        self.route()
    }
}

fn by_name() -> LaneOptions {
    let mut options = LaneOptions::default();
    options.backend = Some(BackendKind::Libfabric);
    options
}

fn prefix(len: usize) -> Descriptor {
    Descriptor { local: 0, remote: 0, len }
}

fn pattern(seed: usize) -> Vec<u8> {
    (0..SIZE).map(|offset| (offset + offset / 253 + seed) as u8).collect()
}

fn contents(buffer: &Buffer) -> Vec<u8> {
    let mut bytes = vec![0; buffer.size()];
    buffer.read(0, &mut bytes).map(|()| bytes).unwrap()
}

/// Host memory, and a test of whether the library has let go of it.
fn watched() -> (Buffer, impl Fn() -> bool) {
    let owner = Arc::new(Buffer::allocate(Location::Host, SIZE).unwrap());
    let watch = Arc::downgrade(&owner);
    // SAFETY: the owner holds the memory, and gives out no reference.
    let buffer = unsafe { Buffer::from_raw(Location::Host, owner.address(), SIZE, false, owner) };
    (buffer.unwrap(), move || watch.strong_count() == 0)
}

fn gpu(id: &str) -> Location {
    Location::Device(id.parse().unwrap())
}

#[track_caller]
fn assert_says(text: impl ToString, part: &str) {
    assert!(text.to_string().contains(part), "{:?} lacks {part:?}", text.to_string());
}

/// The same test in another process, as a target that serves until its input ends.
mod remote {
    use std::io::{BufRead, BufReader, Read, Write, stdin, stdout};
    use std::process::{Child, Stdio};

    use super::*;

    const ROLE: &str = "LANEBENCH_TEST_IS_TARGET";

    /// Returns the process and its metadata, or `None` in that process. Its region holds `pattern(0)`.
    pub(crate) fn target(location: Location) -> Option<(Child, Vec<u8>)> {
        if std::env::var_os(ROLE).is_some() {
            let target = Side::at(location);
            target.region.buffer().write(0, &pattern(0)).unwrap();
            stdout().write_all(&[b"\n", &target.agent.metadata()[..], b"\n"].concat()).unwrap();
            stdin().read_to_end(&mut Vec::new()).unwrap();
            return None;
        }
        let mut command = lanebench_test_drivers::this_test();
        command.env(ROLE, "1").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut lines =
            BufReader::new(child.stdout.as_mut().unwrap()).lines().map(|it| it.unwrap());
        let metadata = lines.find(|line| line.starts_with('{')).unwrap();
        Some((child, metadata.into()))
    }
}
