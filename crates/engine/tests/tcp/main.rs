//! The TCP backend and the control channel over TCP, through the library's API.

mod hosts;
mod loopback;

use std::time::Duration;

use lanebench_engine::{
    Agent, AgentOptions, BackendKind, Buffer, Descriptor, Lane, LaneOptions, Location, Op, Peer,
    Region, RemoteRegion, Result, Route, Transfer,
};

/// More than a socket's buffers or a staging pool hold.
const SIZE: usize = 12 << 20;
const WHOLE: Descriptor = Descriptor { local: 0, remote: 0, len: SIZE };
const PATIENCE: Duration = Duration::from_secs(60);

fn options(listen: Option<&str>, nics: &[&str]) -> AgentOptions {
    let mut options = AgentOptions::default();
    options.timeout = PATIENCE;
    options.listen = listen.map(|ip| ip.parse().unwrap());
    options.nics = nics.iter().map(|nic| nic.to_string()).collect();
    options
}

struct Side {
    region: Region,
    agent: Agent,
}

impl Side {
    fn with(name: &str, options: &AgentOptions, buffer: &Buffer) -> Self {
        let agent = Agent::with_options(name, options).unwrap();
        Self { region: agent.register(buffer).unwrap(), agent }
    }

    fn new(name: &str, options: &AgentOptions) -> Self {
        Self::with(name, options, &Buffer::allocate(Location::Host, SIZE).unwrap())
    }

    /// Fills the region with bytes whose period fits no block.
    fn paint(&self, period: usize) -> Vec<u8> {
        let mut bytes =
            (1..=period).map(|byte| byte as u8).collect::<Vec<_>>().repeat(SIZE / period + 1);
        bytes.truncate(SIZE);
        self.region.buffer().write(0, &bytes).unwrap();
        bytes
    }

    fn contents(&self) -> Vec<u8> {
        let mut bytes = vec![0; SIZE];
        self.region.buffer().read(0, &mut bytes).unwrap();
        bytes
    }
}

/// A lane from one side to another.
struct Pair<'a> {
    lane: Lane,
    remote: RemoteRegion,
    peer: Peer,
    initiator: &'a Side,
    target: &'a Side,
}

fn by(backend: Option<BackendKind>) -> LaneOptions {
    let mut options = LaneOptions::default();
    options.backend = backend;
    options
}

impl<'a> Pair<'a> {
    fn open(initiator: &'a Side, target: &'a Side, backend: Option<BackendKind>) -> Result<Self> {
        let peer = initiator.agent.connect(&target.agent.metadata())?;
        let (lane, remote) = (peer.lane_with(&by(backend))?, peer.region(target.region.id())?);
        Ok(Self { lane, remote, peer, initiator, target })
    }

    fn tcp(initiator: &'a Side, target: &'a Side) -> Self {
        Self::open(initiator, target, Some(BackendKind::Tcp)).unwrap()
    }

    fn prepare(&mut self, op: Op, blocks: &[Descriptor]) -> Transfer {
        self.lane.prepare(op, &self.initiator.region, &self.remote, blocks).unwrap()
    }

    /// Moves the blocks each way, and checks every byte of the destination.
    fn check(&mut self, blocks: &[Descriptor]) -> Route {
        let [_, route] = [Op::Read, Op::Write].map(|op| {
            let (from, to) = op.source_and_destination(self.initiator, self.target);
            let (source, mut expected) = (from.paint(251), to.paint(241));
            for block in blocks {
                let (from, to) = op.source_and_destination(block.local, block.remote);
                expected[to..][..block.len].copy_from_slice(&source[from..][..block.len]);
            }
            let transfer = self.prepare(op, blocks);
            let ticket = self.lane.post(&transfer).unwrap();
            self.lane.wait(ticket, PATIENCE).unwrap();
            assert!(to.contents() == expected, "{op:?} of {} blocks", blocks.len());
            transfer.route()
        });
        route
    }

    fn traffic(&self) -> Vec<String> {
        let traffic = self.lane.traffic().into_iter();
        traffic.map(|link| format!("{} {} {}", link.local, link.remote, link.bytes)).collect()
    }
}

/// More blocks than a frame holds, of many lengths, in another order on each side.
fn scattered() -> Vec<Descriptor> {
    const COUNT: usize = 2503;
    let block = |index| Descriptor {
        local: index * 7 % COUNT * 5000,
        remote: index * 11 % COUNT * 5000 + 1,
        len: 1 + index * 37 % 4999,
    };
    (0..COUNT).map(block).collect()
}
