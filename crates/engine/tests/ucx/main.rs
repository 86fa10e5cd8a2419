//! The UCX backend against the oldest and the newest real library, over shared memory and TCP.

mod deaths;
mod hosts;

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use lanebench_engine::{
    Agent, AgentOptions, BackendKind, Buffer, Descriptor, Error, ErrorKind, Lane, LaneOptions,
    Location, Op, Region, RemoteRegion, Transfer,
};
use lanebench_test_drivers::{Emulation, GpuConfig, this_test};

const SIZE: usize = 4 << 20;
const WHOLE: Descriptor = Descriptor { local: 0, remote: 0, len: SIZE };
const PATIENCE: Duration = Duration::from_secs(30);
/// Holds a target's metadata in a process that is to be its initiator.
const TARGET: &str = "LANEBENCH_TEST_TARGET";
const OVER_TCP: &str = "ucx_over_tcp";

/// Runs `body` in a process of its own for each version.
fn each_version(body: impl Fn()) {
    Emulation::each_ucx().for_each(|ucx| ucx.run(|_| body()));
}

fn each_version_and_transport(body: impl Fn(&str)) {
    for transport in ["sysv", "tcp"] {
        Emulation::each_ucx()
            .for_each(|ucx| ucx.env("UCX_TLS", transport).run(|_| body(transport)));
    }
}

fn options() -> AgentOptions {
    let mut options = AgentOptions::default();
    options.backend_parameters.insert(OVER_TCP.into(), "allow".into());
    options
}

fn target(location: Location) -> (Agent, Region) {
    target_with(location, &options())
}

fn target_with(location: Location, options: &AgentOptions) -> (Agent, Region) {
    let agent = Agent::with_options("target", options).unwrap();
    let region = agent.register(&Buffer::allocate(location, SIZE).unwrap()).unwrap();
    (agent, region)
}

struct Initiator {
    lane: Lane,
    remote: RemoteRegion,
    local: Region,
}

impl Initiator {
    fn open(metadata: &[u8], location: Location, options: &AgentOptions) -> Result<Self, Error> {
        Self::of(&Agent::with_options("initiator", options)?, metadata, location)
    }

    fn of(agent: &Agent, metadata: &[u8], location: Location) -> Result<Self, Error> {
        let local = agent.register(&Buffer::allocate(location, SIZE)?)?;
        let peer = agent.connect(metadata)?;
        let mut options = LaneOptions::default();
        options.backend = Some(BackendKind::Ucx);
        let remote = peer.region(peer.region_ids()[0])?;
        Ok(Self { lane: peer.lane_with(&options)?, remote, local })
    }

    fn to(metadata: &[u8]) -> Self {
        Self::open(metadata, Location::Host, &AgentOptions::default()).unwrap()
    }

    fn prepare(&mut self, op: Op, descriptors: &[Descriptor]) -> Transfer {
        self.lane.prepare(op, &self.local, &self.remote, descriptors).unwrap()
    }

    /// Moves blocks of many sizes both ways, and checks them as soon as the post is complete.
    fn exchange(&mut self, theirs: &Region) -> Transfer {
        let blocks: Vec<_> = (0..21)
            .map(|bits| Descriptor { local: 1 << bits, remote: SIZE - (2 << bits), len: 1 << bits })
            .collect();
        let [_, write] = [(Op::Read, 251), (Op::Write, 241)].map(|(op, period)| {
            let (from, to) = op.source_and_destination(self.local.buffer(), theirs.buffer());
            let source: Vec<_> = (0..SIZE).map(|offset| (offset % period) as u8).collect();
            let (mut expected, mut found) = (vec![0xff; SIZE], vec![0; SIZE]);
            from.write(0, &source).and(to.write(0, &expected)).unwrap();
            for block in &blocks {
                let (from, to) = op.source_and_destination(block.local, block.remote);
                expected[to..][..block.len].copy_from_slice(&source[from..][..block.len]);
            }
            let to = to.clone();
            let transfer = self.prepare(op, &blocks);
            let ticket = self.lane.post(&transfer).unwrap();
            self.lane.wait(ticket, PATIENCE).unwrap();
            to.read(0, &mut found).unwrap();
            assert!(found == expected, "{op:?} moved the wrong bytes");
            transfer
        });
        write
    }
}

fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "it never came true that {what}");
        thread::sleep(Duration::from_millis(100));
    }
}

/// The scheduler's account of each of the target's UCX threads.
fn responders() -> Vec<String> {
    let tasks = fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
    let status = tasks.filter_map(|task| fs::read_to_string(task.join("status")).ok());
    status.filter(|status| status.starts_with("Name:\tlane-ucx\n")).collect()
}

#[test]
fn bytes_arrive_over_the_transport_that_the_route_names_and_an_idle_target_sleeps() {
    each_version_and_transport(|transport| {
        let (target, region) = target(Location::Host);
        let mut initiator = Initiator::to(&target.metadata());
        let route = initiator.exchange(&region).route();
        assert_eq!((route.name, route.staged), (format!("ucx/{transport}"), false));

        let mut last = Vec::new();
        eventually("the thread sleeps", || {
            let before = std::mem::replace(&mut last, responders());
            before == last && last[0].contains("(sleeping)")
        });
        initiator.exchange(&region);
        drop(initiator);
        eventually("the thread ends with its lane", || responders().is_empty());
    });
}

#[test]
fn shared_memory_is_the_default_on_one_host_and_no_signal_is_taken_over() {
    let handlers = || {
        [libc::SIGHUP, libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGALRM].map(
            // SAFETY: zeroes are a valid `sigaction`, and without a new action the call only reads.
            |signal| unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                libc::sigaction(signal, std::ptr::null(), &mut action);
                action.sa_sigaction
            },
        )
    };
    each_version(|| {
        let before = handlers();
        let (target, region) = target(Location::Host);
        let route = Initiator::to(&target.metadata()).exchange(&region).route();
        assert!(route.reason.contains("chose sysv/memory"), "{}", route.reason);
        assert_eq!(handlers(), before);
    });
}

#[test]
fn a_slow_receiver_holds_back_notifications_and_gets_all_in_order_after_their_sender_has_gone() {
    const COUNT: usize = 500;
    let payload = |index: usize| vec![index as u8; index * 997 % 4096];
    each_version_and_transport(|_| {
        let (target, _region) = target(Location::Host);
        let mut initiator = Initiator::to(&target.metadata());
        let transfer = initiator.prepare(Op::Write, &[Descriptor { len: 100, ..WHOLE }]);
        let lane = &mut initiator.lane;
        let tickets = (0..COUNT).map(|index| lane.post_and_notify(&transfer, &payload(index)));
        let last = tickets.map(Result::unwrap).last().unwrap();
        eventually("the sender is held back", || {
            let stall = lane.wait(last, Duration::from_millis(200)).unwrap_err();
            stall.to_string().contains("room for a notification")
        });

        let mut received = Vec::new();
        let mut receive =
            || target.receive(Duration::ZERO, |got| received.push(got.payload.to_vec()));
        let started = Instant::now();
        while lane.wait(last, Duration::from_millis(1)).is_err() {
            assert!(started.elapsed() < PATIENCE);
            receive().unwrap();
        }
        drop((transfer, initiator));
        receive().unwrap();
        assert!(received.into_iter().eq((0..COUNT).map(payload)));
    });
}

#[test]
fn a_complete_notification_arrives_although_its_lane_is_not_polled_again() {
    each_version_and_transport(|_| {
        let (target, _region) = target(Location::Host);
        let mut initiator = Initiator::to(&target.metadata());
        let [small, large] =
            [1, SIZE].map(|len| initiator.prepare(Op::Write, &[Descriptor { len, ..WHOLE }]));
        let lane = &mut initiator.lane;
        let first = lane.post_and_notify(&small, &[7; 4095]).unwrap();
        // More than a socket holds, for the message to queue behind.
        let _later = [(); 20].map(|()| lane.post(&large).unwrap());
        lane.wait(first, PATIENCE).unwrap();
        assert_eq!(target.receive(PATIENCE, |_| {}).unwrap(), 1);
    });
}

#[test]
fn device_memory_that_ucx_cannot_reach_is_staged_and_the_route_says_why() {
    let body = || {
        let gpu = Location::Device("cuda:0".parse().unwrap());
        for (local, remote) in [(gpu, gpu), (gpu, Location::Host), (Location::Host, gpu)] {
            let (target, region) = target(remote);
            let initiator = Initiator::open(&target.metadata(), local, &AgentOptions::default());
            let route = initiator.unwrap().exchange(&region).route();
            let why = "UCX cannot reach device memory directly over tcp/lo";
            assert!(route.staged && route.reason.contains(why), "{route:?}");
        }
    };
    for ucx in Emulation::each_ucx() {
        ucx.cuda(GpuConfig::default()).env("UCX_TLS", "tcp").run(|_| body());
    }
}

#[test]
fn options_reach_ucx_and_wrong_ones_are_named() {
    each_version(|| {
        let (target, region) = target(Location::Host);
        let open = |nic: &str, transports: &str, threshold: &str| {
            let mut options = AgentOptions::default();
            options.nics = vec![nic.into()];
            options.backend_parameters.insert("UCX_TLS".into(), transports.into());
            options.backend_parameters.insert("UCX_ZCOPY_THRESH".into(), threshold.into());
            Initiator::open(&target.metadata(), Location::Host, &options)
        };
        assert_eq!(open("lo", "tcp", "1K").unwrap().exchange(&region).route().name, "ucx/tcp");
        for (refusal, kind, text) in [
            (open("absent0", "tcp", "1K"), ErrorKind::Unavailable, "no device \"absent0\""),
            (open("absent_0:1", "tcp", "1K"), ErrorKind::Unavailable, "no device \"absent_0:1\""),
            (open("lo", "tcp", "lots"), ErrorKind::InvalidInput, "UCX_ZCOPY_THRESH=lots"),
            (open("lo", "pigeon", "1K"), ErrorKind::Unavailable, "transports and devices"),
        ] {
            let refusal = refusal.err().unwrap();
            assert!(refusal.kind() == kind && refusal.to_string().contains(text), "{refusal}");
        }
    });
}

#[test]
fn a_target_refuses_tcp_unless_it_accepts_that_ucx_may_abort_it() {
    each_version(|| {
        let limited_to = |transports: &str| {
            let mut options = AgentOptions::default();
            options.backend_parameters.insert("UCX_TLS".into(), transports.into());
            options
        };
        let (target, region) = target_with(Location::Host, &AgentOptions::default());
        let (tcp_target, _region) = target_with(Location::Host, &limited_to("tcp"));
        // The initiator cannot accept the risk for it.
        let mut tcp = limited_to("tcp");
        tcp.backend_parameters.extend(options().backend_parameters);
        for (target, options) in [(&target, &tcp), (&tcp_target, &options())] {
            let refusal =
                Initiator::open(&target.metadata(), Location::Host, options).err().unwrap();
            let names_the_remedy = refusal.to_string().contains("ucx_over_tcp to allow");
            assert!(refusal.kind() == ErrorKind::Unavailable && names_the_remedy, "{refusal}");
        }
        eventually("the refused lanes leave no thread", || responders().is_empty());
        Initiator::to(&target.metadata()).exchange(&region);
    });
}
