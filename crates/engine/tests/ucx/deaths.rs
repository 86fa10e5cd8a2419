//! Peers that are killed in mid-transfer.

use lanebench_test_drivers::OtherProcess;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::*;

const DEATHS: usize = 8;

/// Descriptors, threads, and mappings of memory that processes share.
fn holdings() -> [usize; 3] {
    let count = |kind| fs::read_dir(format!("/proc/self/{kind}")).unwrap().count();
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    [count("fd"), count("task"), maps.matches(" rw-s ").count()]
}

/// The first death may leave what an agent sets up once.
fn assert_nothing_grows(mut death: impl FnMut(usize)) {
    death(0);
    let before = holdings();
    (1..=DEATHS).for_each(death);
    let is_back = || holdings().into_iter().zip(before).all(|(now, before)| now <= before);
    eventually(&format!("{:?} fall back to {before:?}", holdings()), is_back);
}

#[test]
fn lanes_to_killed_targets_fail_and_close_without_a_time_out_or_a_trace() {
    each_version_and_transport(|_| {
        let mut options = options();
        options.timeout = 2 * PATIENCE;
        let agent = Agent::with_options("survivor", &options).unwrap();
        assert_nothing_grows(|round| {
            let mut victim = OtherProcess::start(|| {
                let target = target(Location::Host);
                (target.0.metadata(), target)
            });
            let mut initiator = Initiator::of(&agent, &victim.metadata, Location::Host).unwrap();
            let [is_read, is_frozen, is_awaited] = [1, 2, 4].map(|bit| round & bit != 0);
            let transfer = initiator.prepare(if is_read { Op::Read } else { Op::Write }, &[WHOLE]);
            let lane = &mut initiator.lane;
            let _first = lane.notify(b"first").unwrap();
            if is_frozen {
                kill_process(Pid::from_child(&victim.child), Signal::STOP).unwrap();
                waitpid(Some(Pid::from_child(&victim.child)), WaitOptions::UNTRACED).unwrap();
            }
            let [.., last] = [(); 8].map(|()| lane.post_and_notify(&transfer, b"sent").unwrap());
            // It stays a zombie, which UCX takes for alive.
            victim.child.kill().unwrap();

            let killed = Instant::now();
            if is_awaited {
                let failure = lane.wait(last, PATIENCE).err().map(|failure| failure.kind());
                assert!(failure == Some(ErrorKind::PeerLost) || !is_frozen && failure.is_none());
            }
            drop((transfer, initiator));
            assert!(killed.elapsed() < options.timeout, "round {round} ran into the time-out");
        });
    });
}

#[test]
fn a_target_outlives_its_initiators_and_keeps_nothing_of_them() {
    each_version_and_transport(|transport| {
        if let Ok(metadata) = env::var(TARGET) {
            let mut initiator = Initiator::to(metadata.as_bytes());
            let transfers = [Op::Read, Op::Write].map(|op| initiator.prepare(op, &[WHOLE]));
            let lane = &mut initiator.lane;
            lane.notify(b"last words").and_then(|post| lane.wait(post, PATIENCE)).unwrap();
            // Over TCP, a death in mid-transfer is what the target has agreed to risk.
            let is_busy = transport != "tcp";
            let mut step = || {
                transfers
                    .iter()
                    .try_for_each(|it| lane.post(it).and_then(|it| lane.poll(it)).map(drop))
            };
            if is_busy {
                step().unwrap();
            }
            writeln!(std::io::stdout(), "\nready").unwrap();
            while is_busy && step().is_ok() {}
            return std::io::stdin().lines().for_each(drop);
        }
        let (target, region) = target(Location::Host);
        drop(region);
        let register =
            || target.register(&Buffer::allocate(Location::Host, SIZE).unwrap()).unwrap();
        assert_nothing_grows(|_| {
            let (region, mut child) = (register(), this_test());
            child.env(TARGET, String::from_utf8(target.metadata()).unwrap());
            let mut child = child.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
            assert!(lines.any(|line| line.unwrap() == "ready"));
            child.kill().and(child.wait()).unwrap();
            drop(region);
            eventually("the dead peer's thread ends", || responders().is_empty());
            let count = target.receive(PATIENCE, |last| assert_eq!(last.payload, b"last words"));
            assert_eq!(count.unwrap(), 1);
        });
        let region = register();
        Initiator::to(&target.metadata()).exchange(&region);
    });
}
