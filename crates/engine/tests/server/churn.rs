//! Random orders of all that happens to a server.
//!
//! Every byte that is meant to move is `DATA`. Pages that were declared safe are overwritten with
//! `REUSED`, which a late read would spoil, and a late write would spread to the peer.

use lanebench_engine::Ticket;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::holdings::Holdings;
use super::*;

const LEN: usize = 1 << 20;
const THEIR_REGIONS: usize = 4;
const DATA: u8 = 0xab;
const REUSED: u8 = 0x11;

/// Numbers pick among what there is.
#[derive(Clone, Copy, Debug)]
enum Step {
    RegisterAndPost(Op, usize),
    Wait(usize),
    Cancel(usize),
    Deregister(usize),
    PeerDeregisters(usize),
    Freeze,
    Thaw,
    Kill,
    Reconnect,
}

fn step() -> impl Strategy<Value = Step> {
    let pick = || 0..64usize;
    prop_oneof![
        5 => pick().prop_map(|it| Step::RegisterAndPost(Op::Read, it)),
        5 => pick().prop_map(|it| Step::RegisterAndPost(Op::Write, it)),
        2 => pick().prop_map(Step::Wait),
        5 => pick().prop_map(Step::Cancel),
        1 => pick().prop_map(Step::Deregister),
        1 => pick().prop_map(Step::PeerDeregisters),
        2 => Just(Step::Freeze),
        2 => Just(Step::Thaw),
        1 => Just(Step::Kill),
        2 => Just(Step::Reconnect),
    ]
}

/// Deregisters the region that a notification names. The first stays.
fn start_peer(Way(backend, at): Way) -> OtherProcess {
    OtherProcess::start(|| {
        let agent = Arc::new(Side::with_thread(HOST, 1, 0).agent);
        let buffer = || match backend {
            BackendKind::Posix => {
                let mut file = tempfile::tempfile().unwrap();
                std::io::Write::write_all(&mut file, &vec![DATA; LEN]).unwrap();
                Buffer::from_file(file, LEN).unwrap()
            }
            _ => filled(at, LEN, DATA),
        };
        let mut regions = [(); THEIR_REGIONS].map(|()| agent.register(&buffer()).ok());
        let metadata = agent.metadata();
        std::thread::spawn(move || {
            loop {
                let _ = agent.receive(PATIENCE, |it| regions[usize::from(it.payload[0])] = None);
            }
        });
        (metadata, ())
    })
}

struct Post {
    ticket: Ticket,
    op: Op,
    buffer: Buffer,
    region: Option<Region>,
}

struct Link {
    lane: Lane,
    orders: Lane,
    remote: Vec<RemoteRegion>,
    posts: Vec<Post>,
}

struct Server<'a> {
    agent: &'a Agent,
    way: Way,
    peer: Option<OtherProcess>,
    is_frozen: bool,
    link: Option<Link>,
    reused: Vec<Buffer>,
}

impl Server<'_> {
    fn take(&mut self, step: Step) {
        let (is_awake, is_alive) = (!self.is_frozen && self.peer.is_some(), self.peer.is_some());
        let patience = if self.is_frozen { Duration::from_millis(5) } else { PATIENCE };
        match (step, &mut self.link) {
            (Step::RegisterAndPost(op, pick), Some(Link { lane, remote, posts, .. })) => {
                let buffer = filled(self.way.1, LEN, if op == Op::Write { DATA } else { 0 });
                let region = self.agent.register(&buffer).unwrap();
                // A new route of these kinds needs the peer's answer.
                let is_asked = matches!(
                    self.way,
                    Way(BackendKind::Libfabric, _) | Way(BackendKind::Tcp, Location::Device(_))
                );
                let sleeper = self.peer.as_ref().filter(|_| self.is_frozen && is_asked);
                sleeper.into_iter().for_each(thaw);
                let transfer = whole(lane, op, &region, &remote[pick % remote.len()]);
                sleeper.into_iter().for_each(freeze);
                match transfer.and_then(|transfer| lane.post(&transfer)) {
                    Ok(ticket) => posts.push(Post { ticket, op, buffer, region: Some(region) }),
                    Err(refusal) => {
                        assert!(!is_alive || refusal.kind() == ErrorKind::Revoked, "{refusal}")
                    }
                }
            }
            (Step::Wait(pick) | Step::Cancel(pick), Some(Link { lane, posts, .. }))
                if !posts.is_empty() =>
            {
                let index = pick % posts.len();
                let ending = match step {
                    Step::Wait(_) => {
                        lane.wait(posts[index].ticket, patience).map(|()| Ending::Arrived)
                    }
                    _ => lane.cancel(posts[index].ticket, patience),
                };
                match ending {
                    Ok(ending) => {
                        let Post { op, buffer, .. } = posts.remove(index);
                        assert!(ending == Ending::Cancelled || holds(&buffer, DATA), "{op:?}");
                        self.reuse(buffer);
                    }
                    Err(failure) => assert!(!is_awake, "{failure}"),
                }
            }
            (Step::Deregister(pick), Some(Link { posts, .. })) if !posts.is_empty() => {
                let index = pick % posts.len();
                posts[index].region = None;
            }
            (Step::PeerDeregisters(pick), Some(Link { orders, .. })) if is_awake => {
                let ticket = orders.notify(&[1 + (pick % (THEIR_REGIONS - 1)) as u8]).unwrap();
                orders.wait(ticket, PATIENCE).unwrap();
            }
            (Step::Freeze, _) if is_awake => {
                self.peer.iter().for_each(freeze);
                self.is_frozen = true;
            }
            (Step::Thaw, _) => {
                self.peer.iter().for_each(thaw);
                self.is_frozen = false;
            }
            (Step::Kill, _) => {
                self.peer.take().into_iter().for_each(kill);
                self.is_frozen = false;
            }
            (Step::Reconnect, _) => {
                self.disconnect(patience);
                self.connect();
            }
            _ => {}
        }
    }

    fn reuse(&mut self, buffer: Buffer) {
        buffer.fill(0, LEN, REUSED).unwrap();
        self.reused.push(buffer);
    }

    fn disconnect(&mut self, patience: Duration) {
        let Some(mut link) = self.link.take() else { return };
        if let Err(failure) = link.lane.close(patience) {
            assert!(self.is_frozen, "{failure}");
            self.take(Step::Thaw);
            link.lane.close(PATIENCE).unwrap();
        }
        link.posts.drain(..).for_each(|post| self.reuse(post.buffer));
        self.take(Step::Thaw);
    }

    /// Reads and checks all of the peer's regions, which also maps them while it is awake.
    fn connect(&mut self) {
        let metadata = &self.peer.get_or_insert_with(|| start_peer(self.way)).metadata;
        let peer = self.agent.connect(metadata).unwrap();
        let (mut lane, orders) = (lane_to(&peer, self.way.0), lane_to(&peer, BackendKind::Ipc));
        let mut remote = Vec::from_iter(peer.region_ids().iter().flat_map(|&id| peer.region(id)));
        remote.retain(|remote| {
            let local = self.agent.register(&filled(self.way.1, LEN, 0)).unwrap();
            let read = whole(&mut lane, Op::Read, &local, remote).and_then(|it| lane.post(&it));
            let is_read = read.and_then(|ticket| lane.wait(ticket, PATIENCE)).is_ok();
            assert!(!is_read || holds(local.buffer(), DATA), "a write came from reused pages");
            is_read
        });
        assert!(!remote.is_empty());
        self.link = Some(Link { lane, orders, remote, posts: Vec::new() });
    }
}

/// Also after a failure, so that no frozen process is waited for.
impl Drop for Server<'_> {
    fn drop(&mut self) {
        self.take(Step::Kill);
    }
}

fn live_through(agent: &Agent, way: Way, steps: &[Step]) {
    let (peer, link, reused) = (None, None, Vec::new());
    let mut server = Server { agent, way, peer, is_frozen: false, link, reused };
    server.connect();
    steps.iter().for_each(|&step| server.take(step));
    server.take(Step::Reconnect);
    assert!(server.reused.iter().all(|buffer| holds(buffer, REUSED)), "a byte landed late");
    server.disconnect(PATIENCE);
}

fn churn(way: Way) {
    for progress_thread in [false, true] {
        let Side { agent, .. } =
            Side::with(filled(HOST, 1, 0), |it| it.progress_thread = progress_thread);
        let mut runner = TestRunner::new(Config {
            rng_seed: RngSeed::Fixed(progress_thread.into()),
            cases: 3,
            max_shrink_iters: 0,
            failure_persistence: None,
            ..Config::default()
        });
        live_through(&agent, way, &[Step::RegisterAndPost(Op::Write, 0), Step::Wait(0)]);
        let before = Holdings::now();
        let lives = prop::collection::vec(step(), 60);
        let live = |steps: Vec<Step>| {
            live_through(&agent, way, &steps);
            Ok(())
        };
        runner.run(&lives, live).unwrap();
        let deadline = std::time::Instant::now() + PATIENCE;
        while !Holdings::now().are_within(&before) {
            assert!(
                std::time::Instant::now() < deadline,
                "{before:?} grew to {:?}",
                Holdings::now()
            );
            std::thread::sleep(MOMENT);
        }
    }
}

#[test]
fn no_byte_moves_after_an_ending_and_nothing_is_left() {
    each_way(churn);
    Emulation::new().run(|_| churn(Way(BackendKind::Posix, HOST)));
}
