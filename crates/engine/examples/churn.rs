//! A server with 128 regions, whose 64 peers freeze, die and come back. `scripts/soak.py` watches it.
//!
//! `cargo run --release -p lanebench-engine --example churn -- SECONDS [BACKEND]`
//!
//! Each peer owns one page of every region. It is checked after a request, and again before the
//! next, so that a byte that lands after a cancellation is found.

use std::error::Error;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use lanebench_engine::{
    Agent, AgentOptions, Buffer, Descriptor, Ending, Lane, LaneOptions, Location, Op, Part, Region,
    RemoteRegion, Ticket,
};
use rustix::process::{Pid, Signal, kill_process};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

const PEERS: usize = 64;
const REGIONS: usize = 128;
const PAGE: usize = 4096;
const DATA: u8 = 0xab;
const REUSED: u8 = 0x11;
const PATIENCE: Duration = Duration::from_secs(30);
const GLANCE: Duration = Duration::from_millis(2);

fn main() -> Outcome {
    let mut arguments = std::env::args().skip(1);
    let seconds = match arguments.next().ok_or("usage: churn SECONDS [BACKEND]")?.as_str() {
        "peer" => return be_a_peer(),
        seconds => Duration::from_secs(seconds.parse()?),
    };
    let mut options = LaneOptions::default();
    options.backend = arguments.next().map(|name| name.parse()).transpose()?;
    let agent = start_agent("server")?;
    let regions = (0..REGIONS).map(|_| region(&agent, PEERS, REUSED)).collect::<Outcome<_>>()?;
    let mut server = Server { regions, agent, options };
    let peers = (0..PEERS).map(|page| server.connect(page, Process::start()?));
    let mut peers = peers.collect::<Outcome<Vec<_>>>()?;

    let (started, mut random) = (Instant::now(), fastrand::Rng::with_seed(1));
    let [mut requests, mut cancelled, mut frozen, mut killed] = [0u64; 4];
    while started.elapsed() < seconds {
        let mut peer = peers.swap_remove(random.usize(..PEERS));
        match (random.u32(..1000), peer.ticket) {
            (..2, _) => {
                peer.process.signal(Signal::KILL)?;
                peer.lane.close(PATIENCE)?;
                peer = server.connect(peer.page, Process::start()?)?;
                killed += 1;
            }
            (..6, None) => {
                peer = server.give_up_on(peer)?;
                frozen += 1;
            }
            (..30, _) => server.register_anew(random.usize(..REGIONS))?,
            (..300, None) => {
                let ticket = server.post(&mut peer)?;
                if peer.lane.cancel(ticket, PATIENCE)? == Ending::Arrived {
                    server.check(peer.page, DATA)?;
                    requests += 1;
                } else {
                    cancelled += 1;
                }
                server.reuse(peer.page)?;
            }
            (_, None) => peer.ticket = Some(server.post(&mut peer)?),
            (_, Some(ticket)) => {
                peer.lane.wait(ticket, PATIENCE)?;
                server.check(peer.page, DATA)?;
                server.reuse(peer.page)?;
                peer.ticket = None;
                requests += 1;
            }
        }
        peers.push(peer);
    }
    println!(
        "{requests} requests verified, {cancelled} cancelled, {frozen} freezes, {killed} deaths"
    );
    Ok(())
}

fn start_agent(name: &str) -> Outcome<Agent> {
    let mut options = AgentOptions::default();
    options.progress_thread = true;
    Ok(Agent::with_options(name, &options)?)
}

fn region(agent: &Agent, pages: usize, byte: u8) -> Outcome<Region> {
    let buffer = Buffer::allocate(Location::Host, pages * PAGE)?;
    buffer.fill(0, buffer.size(), byte)?;
    Ok(agent.register(&buffer)?)
}

/// Serves until its input ends.
fn be_a_peer() -> Outcome {
    let agent = start_agent("peer")?;
    let _region = region(&agent, REGIONS, DATA)?;
    println!("{}", String::from_utf8(agent.metadata())?);
    std::thread::spawn(move || while agent.receive(PATIENCE, |_| {}).is_ok() {});
    Ok(std::io::stdin().read_to_end(&mut Vec::new()).map(drop)?)
}

struct Process {
    child: Child,
    metadata: String,
}

impl Process {
    fn start() -> Outcome<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        let mut child = command.arg("peer").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(child.stdout.as_mut().ok_or("the peer has no output")?);
        let metadata = output.lines().next().ok_or("the peer did not start")??;
        Ok(Self { child, metadata })
    }

    fn signal(&self, signal: Signal) -> Outcome {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

struct Link {
    page: usize,
    lane: Lane,
    remote: RemoteRegion,
    ticket: Option<Ticket>,
    process: Process,
}

struct Server {
    regions: Vec<Region>,
    agent: Agent,
    options: LaneOptions,
}

impl Server {
    /// The page's last lane must have been closed.
    fn connect(&self, page: usize, process: Process) -> Outcome<Link> {
        self.reuse(page)?;
        let peer = self.agent.connect(process.metadata.as_bytes())?;
        let (mut lane, remote) =
            (peer.lane_with(&self.options)?, peer.region(peer.region_ids()[0])?);
        lane.ready(self.regions.iter().map(|local| (local, &remote)))?;
        Ok(Link { page, lane, remote, ticket: None, process })
    }

    /// Freezes a peer, posts to it, closes its lane, and lets it wake.
    fn give_up_on(&self, mut peer: Link) -> Outcome<Link> {
        // The route of a new region may need the peer's answer.
        peer.lane.ready(self.regions.iter().map(|local| (local, &peer.remote)))?;
        peer.process.signal(Signal::STOP)?;
        let _ = self.post(&mut peer)?;
        let closed = peer.lane.close(GLANCE);
        peer.process.signal(Signal::CONT)?;
        closed.or_else(|_| peer.lane.close(PATIENCE))?;
        self.connect(peer.page, peer.process)
    }

    fn register_anew(&mut self, index: usize) -> Outcome {
        self.regions[index] = self.agent.register(self.regions[index].buffer())?;
        Ok(())
    }

    fn post(&self, peer: &mut Link) -> Outcome<Ticket> {
        self.check(peer.page, REUSED)?;
        let block =
            |index| [Descriptor { local: peer.page * PAGE, remote: index * PAGE, len: PAGE }];
        let (blocks, remote) = (Vec::from_iter((0..REGIONS).map(block)), &peer.remote);
        let pairs = self.regions.iter().zip(&blocks);
        let parts =
            Vec::from_iter(pairs.map(|(local, descriptors)| Part { local, remote, descriptors }));
        let transfer = peer.lane.prepare_parts(Op::Read, &parts)?;
        Ok(peer.lane.post_and_notify(&transfer, b"read")?)
    }

    fn reuse(&self, page: usize) -> Outcome {
        Ok(self.regions.iter().try_for_each(|it| it.buffer().fill(page * PAGE, PAGE, REUSED))?)
    }

    fn check(&self, page: usize, byte: u8) -> Outcome {
        let mut found = [0; PAGE];
        for region in &self.regions {
            region.buffer().read(page * PAGE, &mut found)?;
            if found != [byte; PAGE] {
                return Err(format!("page {page} of {region:?} is not all {byte:#x}").into());
            }
        }
        Ok(())
    }
}
