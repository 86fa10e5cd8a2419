use lanebench_test_drivers::level_zero::LEGACY_DRIVER;

use super::*;

#[test]
fn describes_each_device() {
    emulate(&LevelZero::of([Card::discrete(0x3b), Card::integrated()]), |_| {
        let [card, integrated] = &probe().devices[..] else { panic!("{:?}", probe()) };
        assert_eq!((card.id, &*card.name, card.parent), (id(0), "Emulated Intel GPU", None));
        assert_eq!(card.generation.as_deref(), Some("20.1"));
        assert_eq!(card.pci_address.as_deref(), Some("0000:3b:00.0"));
        assert_eq!((card.memory_bytes, card.cache_bytes), (Some(16 << 30), Some(1 << 20)));
        assert!(card.dma_buf && !card.integrated && integrated.integrated);
        assert_ne!(card.uuid, integrated.uuid);
    });
}

#[test]
fn what_a_driver_cannot_tell_is_unknown() {
    let plain = LevelZero { no_extensions: true, ..LevelZero::with_cards(2) };
    // With a second driver the loader wraps handles, and reports a missing call differently.
    for second in [None, Some(LevelZero { cards: vec![Card::integrated()], ..plain.clone() })] {
        let install = |emulation: Emulation, loader: &Loader| match &second {
            Some(second) => emulation.level_zero(loader, &plain).driver(LEGACY_DRIVER, second),
            None => emulation.level_zero(loader, &plain),
        };
        emulate_with(install, |_| {
            let info = id(0).info().unwrap();
            assert_eq!((&info.generation, &info.pci_address), (&None, &None));
            let answer = id(0).ask_peer(id(1)).unwrap().unwrap();
            assert_eq!((answer.access, answer.fabric), (true, None));
            assert_eq!(copy_pattern(Location::Host, gpu(0)), pattern(100, 1));
        });
    }
}

fn copy_pattern(from: Location, to: Location) -> Vec<u8> {
    copy_all(&buffer_of(from, &pattern(100, 1)), &buffer_of(to, &[0; 100]))
}

#[test]
fn tiles_keep_their_identity_under_each_hierarchy_and_mask() {
    // Each device as its card, its tile counted from one, and the index of its parent.
    type Seen = (u8, u8, Option<usize>);
    let tiles: &[Seen] = &[(1, 1, None), (1, 2, None), (2, 1, None), (2, 2, None)];
    let cases: [(_, _, &[Seen]); _] = [
        ("FLAT", "", tiles),
        ("COMBINED", "", tiles),
        ("FLAT", "3,0,9", &[(1, 1, None), (2, 2, None)]),
        ("COMBINED", "2", &[(2, 1, None)]),
        ("COMPOSITE", "1", &[(2, 0, None), (2, 1, Some(0)), (2, 2, Some(0))]),
        ("COMPOSITE", "0.1,1", &[(1, 2, None), (2, 0, None), (2, 1, Some(1)), (2, 2, Some(1))]),
    ];
    let config = LevelZero::of([Card::two_tiles(1), Card::two_tiles(2)]);
    for (hierarchy, mask, expected) in cases {
        let install = |emulation: Emulation, loader: &Loader| {
            let emulation = emulation.level_zero(loader, &config).env("ZE_AFFINITY_MASK", mask);
            emulation.env("ZE_FLAT_DEVICE_HIERARCHY", hierarchy)
        };
        emulate_with(install, |_| {
            let devices = probe().devices.iter();
            let seen = devices.map(|it| (it.uuid[9], it.uuid[15], it.parent.map(|id| id.index)));
            assert_eq!(seen.collect::<Vec<_>>(), expected);
            assert_eq!(copy_pattern(gpu(expected.len() - 1), gpu(0)), pattern(100, 1));
        });
    }
}

#[test]
fn a_mask_that_hides_everything_is_pointed_out() {
    let install = |emulation: Emulation, loader: &Loader| {
        emulation.level_zero(loader, &LevelZero::with_cards(1)).env("ZE_AFFINITY_MASK", "4")
    };
    emulate_with(install, |_| assert_mentions(id(0).info().unwrap_err(), &["ZE_AFFINITY_MASK"]));
}

#[test]
fn peer_answers_are_the_drivers_for_each_ordered_pair() {
    let config =
        LevelZero { denied: vec![(0, 2)], fabric: vec![(0, 1)], ..LevelZero::with_cards(3) };
    emulate(&config, |_| {
        let ask = |from, to| {
            let answer = id(from).ask_peer(id(to)).unwrap().unwrap();
            (answer.access, answer.atomics, answer.fabric)
        };
        assert_eq!(ask(1, 0), (true, Some(true), Some(true)));
        assert_eq!(ask(2, 0), (true, Some(false), Some(false)));
        assert_eq!(ask(0, 2), (false, Some(false), Some(false)));
    });
}

#[test]
fn two_drivers_work_side_by_side_and_never_meet() {
    let install = |emulation: Emulation, loader: &Loader| {
        let emulation = emulation.level_zero(loader, &LevelZero::with_cards(2));
        emulation.driver(LEGACY_DRIVER, &LevelZero::of([Card::integrated()]))
    };
    emulate_with(install, |installed| {
        let drivers: Vec<_> = probe().devices.iter().map(|device| device.driver).collect();
        assert_eq!(drivers, [0, 0, 1]);
        for (from, to) in [(gpu(0), gpu(1)), (gpu(1), Location::Host), (Location::Host, gpu(2))] {
            assert_eq!(copy_pattern(from, to), pattern(100, 1));
        }
        assert_eq!(installed.count("unpinned host copy"), 0);
        assert_mentions(device(0).ask_peer(2).unwrap_err(), &["different drivers"]);
        let foreign = Buffer::allocate(gpu(2), 1).unwrap();
        assert_mentions(foreign.address_for(device(0)).unwrap_err(), &["different drivers"]);
    });
}

#[test]
fn threads_ask_about_peers_in_turn_and_once_for_each_pair() {
    emulate(&LevelZero::with_cards(2), |installed| {
        std::thread::scope(|scope| {
            for from in [0, 1, 0, 1] {
                scope.spawn(move || {
                    assert!(id(from).ask_peer(id(1 - from)).unwrap().unwrap().access)
                });
            }
        });
        assert_eq!(installed.count("zeDeviceCanAccessPeer"), 2);
    });
}
