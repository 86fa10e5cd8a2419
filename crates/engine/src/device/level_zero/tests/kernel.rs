use lanebench_test_drivers::level_zero::KernelFault;

use super::framework::Framework;
use super::*;
use crate::device::scatter::check_kernel;

const KERNEL: &str = "ipc/level-zero-kernel";
const ENGINE: &str = "ipc/level-zero-copy-engine";

fn on_kernel() -> LaneOptions {
    LaneOptions { gpu_copy: GpuCopy::Kernel, ..LaneOptions::default() }
}

/// A copy of many blocks takes the engines a quarter of a second.
fn with_slow_engines(cards: u8, kernel_fault: Option<KernelFault>, body: impl Fn(&Installed)) {
    let copy_delay = Duration::from_millis(2);
    let config = LevelZero { copy_delay, kernel_fault, ..LevelZero::with_cards(cards) };
    let Some(loader) = Loader::debian() else { return };
    Emulation::new().level_zero(&loader, &config).run(|installed| {
        prepare();
        body(installed);
    });
}

#[test]
fn the_kernel_copies_any_blocks_within_a_card_and_to_a_peer() {
    emulate(&LevelZero::with_cards(2), |installed| {
        check_kernel(gpu(0), gpu(0), "level-zero-kernel");
        check_kernel(gpu(0), gpu(1), "level-zero-kernel");
        assert_eq!(installed.count("zeModuleCreate"), 1);
    });
}

#[test]
fn the_kernel_reaches_a_frameworks_memory_and_opened_memory_but_not_the_hosts() {
    emulate(&LevelZero::with_cards(2), |_| {
        let theirs = buffer_of(gpu(1), &[0; 9000]);
        let opened = import(id(0), theirs.export().unwrap(), theirs.info()).unwrap();
        let pair = Pair::new(Framework::start().tensor(&pattern(9000, 1)), opened);
        assert_eq!(pair.write(&mut pair.lane(&on_kernel()), 7).unwrap().name, KERNEL);
        assert_eq!(contents(&theirs), pattern(9000, 1));

        let pair = Pair::of(gpu(0), Location::Host, 9000);
        assert_mentions(pair.write(&mut pair.lane(&on_kernel()), 7).unwrap_err(), &["host memory"]);
    });
}

#[test]
fn a_trial_gives_the_kernel_what_it_is_faster_at_and_is_held_once() {
    with_slow_engines(1, None, |installed| {
        let pair = Pair::of(gpu(0), gpu(0), 4096);
        let route = pair.write(&mut pair.lane(&LaneOptions::default()), 512).unwrap();
        assert_eq!(route.name, KERNEL);
        assert_mentions(route.reason, &["a trial found faster"]);

        let launches = installed.count("kernel");
        pair.write(&mut pair.lane(&LaneOptions::default()), 512).unwrap();
        assert_eq!(installed.count("kernel"), launches + 1);
    });
}

#[test]
fn a_trial_crosses_a_link_only_to_read() {
    with_slow_engines(2, None, |installed| {
        let (pair, bytes) = (Pair::of(gpu(0), gpu(1), 1 << 20), pattern(1 << 20, 2));
        let (mut lane, block) =
            (pair.lane(&LaneOptions::default()), [Descriptor { local: 0, remote: 0, len: 1 }]);
        pair.target.write(0, &bytes).unwrap();
        for (op, crosses) in [(Op::Write, false), (Op::Read, true)] {
            lane.prepare(op, &pair.near, &pair.far, &block).unwrap();
            assert_eq!(installed.count("peer copy") > 0, crosses);
        }
        assert!(
            contents(&pair.target) == bytes && contents(pair.near.buffer()) == pattern(1 << 20, 1)
        );
    });
}

#[test]
fn the_engines_take_over_from_a_kernel_that_fails_its_trial() {
    for (fault, why) in
        [(KernelFault::NoCompiler, "libigc"), (KernelFault::MovesNothing, "wrong bytes")]
    {
        emulate(&LevelZero { kernel_fault: Some(fault), ..LevelZero::with_cards(2) }, |_| {
            for pair in [0, 1].map(|index| Pair::of(gpu(0), gpu(index), 4096)) {
                let route = pair.write(&mut pair.lane(&LaneOptions::default()), 512).unwrap();
                assert_eq!(route.name, ENGINE);
                assert_mentions(route.reason, &["the engines copy, because the kernel", why]);
            }
        });
    }
}

#[test]
fn the_engines_take_over_from_a_kernel_that_fails_only_at_long_copies() {
    with_slow_engines(1, Some(KernelFault::RefusesLongCopies), |_| {
        let pair = Pair::of(gpu(0), gpu(0), 4096);
        let route = pair.write(&mut pair.lane(&LaneOptions::default()), 2).unwrap();
        assert_eq!(route.name, ENGINE);
        assert_mentions(route.reason, &["the engines copy, because the kernel failed"]);
    });
}

#[test]
fn each_link_has_its_own_trial_whose_verdict_binds_writes_too() {
    with_slow_engines(3, Some(KernelFault::CorruptsAcrossTo(2)), |_| {
        let block = |at: usize| Descriptor { local: 2 * at, remote: 3 * at, len: 1 };
        let blocks = Vec::from_iter((0..512).map(block));
        for (peer, name) in [(1, KERNEL), (2, ENGINE)] {
            let pair = Pair::of(gpu(0), gpu(peer), 1 << 20);
            let mut lane = pair.lane(&LaneOptions::default());
            for op in [Op::Read, Op::Write] {
                let route = lane.prepare(op, &pair.near, &pair.far, &blocks).unwrap().route();
                assert_eq!(route.name, name, "{op:?} with card {peer}");
                let why = "across this link the engines copy, because the kernel delivered wrong";
                assert_eq!(route.reason.contains(why), name == ENGINE, "{}", route.reason);
            }
        }
    });
}

#[test]
fn a_lane_to_several_cards_tries_each_link_and_a_later_lane_heeds_the_verdict() {
    with_slow_engines(3, Some(KernelFault::CorruptsAcrossTo(2)), |_| {
        let pair = Pair::of(gpu(0), gpu(1), 1 << 20);
        let lend = |len| pair.owner.register(&Buffer::allocate(gpu(2), len).unwrap()).unwrap();
        let lent = [1 << 20, 4096].map(lend);
        let [large, small] = lent.each_ref().map(|it| pair.peer.region(it.id()).unwrap());
        let block = |at: usize| Descriptor { local: 2 * at, remote: 3 * at, len: 1 };
        let blocks = Vec::from_iter((0..512).map(block));
        let method = |lane: &mut Lane, op, far| {
            lane.prepare(op, &pair.near, far, &blocks).unwrap().route().name
        };

        let mut lane = pair.lane(&LaneOptions::default());
        assert_eq!(method(&mut lane, Op::Read, &pair.far), KERNEL);
        // The last region is too small for a trial.
        lane.ready([(&pair.near, &large), (&pair.near, &small)]).unwrap();
        assert_eq!(method(&mut lane, Op::Read, &small), ENGINE);
        assert_eq!(method(&mut lane, Op::Read, &pair.far), KERNEL);
        assert_eq!(method(&mut pair.lane(&LaneOptions::default()), Op::Write, &large), ENGINE);
    });
}
