//! The provider under an agent.

use std::time::Duration;

use lanebench_test_drivers::level_zero::LEGACY_DRIVER;

use super::*;
use crate::{Agent, Descriptor, Op};

/// Writes and reads with several requests in flight. Returns whether the route was staged.
fn exchange(local: Location, remote: Location) -> bool {
    const HALF: usize = 1 << 20;
    let (ours, theirs) = (pattern(2 * HALF, 1), pattern(2 * HALF, 2));
    let (local, remote) = (buffer_of(local, &ours), buffer_of(remote, &theirs));
    let (initiator, target) = (Agent::new("initiator").unwrap(), Agent::new("target").unwrap());
    let (near, far) = (initiator.register(&local).unwrap(), target.register(&remote).unwrap());
    let peer = initiator.connect(&target.metadata()).unwrap();
    let (far, mut lane) = (peer.region(far.id()).unwrap(), peer.lane().unwrap());

    let transfers = [(Op::Write, 0), (Op::Read, HALF)].map(|(op, at)| {
        lane.prepare(op, &near, &far, &[Descriptor { local: at, remote: at, len: HALF }]).unwrap()
    });
    let tickets = [0, 0, 0, 1, 1].map(|index| lane.post(&transfers[index]).unwrap());
    for ticket in tickets {
        lane.wait(ticket, Duration::from_secs(60)).unwrap();
    }
    let expected = [&ours[..HALF], &theirs[HALF..]].concat();
    assert!(contents(&local) == expected && contents(&remote) == expected);
    transfers[0].route().staged
}

#[test]
fn peers_copy_directly_and_all_others_through_the_host() {
    let cards = LevelZero { denied: vec![(0, 2), (2, 0)], ..LevelZero::with_cards(3) };
    let install = |emulation: Emulation, loader: &Loader| {
        let emulation = emulation.level_zero(loader, &cards);
        emulation.driver(LEGACY_DRIVER, &LevelZero::of([Card::integrated()]))
    };
    emulate_with(install, |installed| {
        let (denied, of_another_driver) = (gpu(2), gpu(3));
        assert!(exchange(gpu(0), denied) && exchange(gpu(0), of_another_driver));
        assert_eq!(installed.count("peer copy"), 0);
        assert!(!exchange(gpu(0), gpu(1)));
        assert_eq!(installed.count("peer copy"), 5);
        assert!(!exchange(gpu(0), Location::Host) && !exchange(Location::Host, gpu(0)));
        assert_eq!(installed.count("unpinned host copy"), 0);
    });
}
