//! A card with a main copy engine, numbered 1, and the link engines 2 to 9.

use super::*;
use crate::GpuEngine;

const MIB: usize = 1 << 20;

fn emulate_tiles(body: impl Fn(&Installed)) {
    emulate(&LevelZero::of([Card::two_tiles(1)]), body);
}

/// The engines that ran a list during `work`.
fn engines_used(installed: &Installed, work: impl FnOnce()) -> Vec<usize> {
    let counts =
        || Vec::from_iter((0..10).map(|at| installed.count(&format!("list on engine {at}"))));
    let before = counts();
    work();
    counts()
        .iter()
        .zip(before)
        .enumerate()
        .filter(|(_, (now, then))| *now > then)
        .map(|it| it.0)
        .collect()
}

fn on_engines(gpu_engines: &[u8]) -> LaneOptions {
    LaneOptions {
        gpu_copy: GpuCopy::Engine,
        gpu_engines: gpu_engines.into(),
        ..LaneOptions::default()
    }
}

#[test]
fn a_large_transfer_and_its_limit_spread_over_the_engines_that_suit_the_path() {
    emulate_tiles(|installed| {
        let kinds = &id(0).info().unwrap().engines;
        assert_eq!(
            kinds[..],
            [&[GpuEngine::Compute, GpuEngine::Copy][..], &[GpuEngine::Link; 8]].concat()
        );
        let bytes = pattern(4099, 1).repeat(18 * MIB / 4096);
        for (from, to, engines) in [
            (gpu(0), gpu(0), Vec::from_iter(1..=9)),
            (gpu(0), gpu(1), Vec::from_iter(2..=9)),
            (Location::Host, gpu(0), vec![2, 4]),
            (gpu(0), Location::Host, vec![6, 8]),
        ] {
            let pair =
                Pair::new(buffer_of(from, &bytes), Buffer::allocate(to, bytes.len()).unwrap());
            let mut lane = pair.lane(&on_engines(&[]));
            assert_eq!(engines_used(installed, || _ = pair.write(&mut lane, 3).unwrap()), engines);
            let plainly = || assert!(copy_all(pair.near.buffer(), &pair.target) == bytes);
            assert_eq!(engines_used(installed, plainly), engines);
        }
    });
}

#[test]
fn each_lane_has_an_engine_of_its_own_for_small_transfers() {
    emulate_tiles(|installed| {
        let pair = Pair::of(gpu(0), gpu(0), MIB);
        let mut lanes = Vec::from_iter((0..3).map(|_| pair.lane(&on_engines(&[]))));
        let used = |lane: &mut _| engines_used(installed, || _ = pair.write(lane, 1).unwrap());
        assert_eq!(Vec::from_iter(lanes.iter_mut().map(used)), [[1], [2], [3]]);
        lanes[0] = pair.lane(&on_engines(&[]));
        assert_eq!(used(&mut lanes[0]), [1]);
    });
}

#[test]
fn chosen_engines_are_the_only_ones_and_must_exist() {
    emulate_tiles(|installed| {
        let pair = Pair::of(gpu(0), gpu(0), 8 * MIB);
        for (chosen, method) in
            [([7, 3], "ipc/level-zero-copy-engine"), ([1, 0], "ipc/level-zero-compute-engine")]
        {
            let mut lane =
                pair.lane(&LaneOptions { gpu_copy: GpuCopy::Auto, ..on_engines(&chosen) });
            let write = || assert_eq!(pair.write(&mut lane, 1).unwrap().name, method);
            assert_eq!(engines_used(installed, write), [chosen[1], chosen[0]].map(usize::from));
        }
        let refusal = pair.write(&mut pair.lane(&on_engines(&[2, 200])), 1).unwrap_err();
        assert_mentions(refusal, &["level-zero:0 has no engine 200", "0 to 9"]);
    });
}
