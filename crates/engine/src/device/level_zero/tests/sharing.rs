use std::fs::File;
use std::os::fd::{AsFd, RawFd};

use lanebench_test_drivers::level_zero::ImportedFd;
use lanebench_test_drivers::{Faults, this_test};

use super::*;
use crate::device::device_with_uuid;

fn open_descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

#[test]
fn another_process_gets_the_bytes_although_it_uses_the_exporters_number() {
    const PARCEL: &str = "LANEBENCH_TEST_PARCEL";
    emulate(&LevelZero::with_cards(2), |_| {
        let Ok(parcel) = std::env::var(PARCEL) else {
            let buffer = buffer_of(gpu(1), &pattern(4096, 1));
            let Export { handle, fd, .. } = buffer.export().unwrap();
            let parcel = serde_json::to_string(&(handle, buffer.info())).unwrap();
            let mut importer = this_test();
            importer.env(PARCEL, parcel).env("ZE_AFFINITY_MASK", "1").stdin(fd.unwrap());
            assert!(importer.status().unwrap().success());
            return assert_eq!(contents(&buffer), pattern(4096, 2));
        };
        let (handle, theirs): (Vec<u8>, MemoryInfo) = serde_json::from_str(&parcel).unwrap();
        let exporters_number = RawFd::from_ne_bytes(*handle.first_chunk().unwrap());
        let _others: Vec<_> = (0..exporters_number).map(|_| File::open("/dev/null")).collect();
        let fd = std::io::stdin().as_fd().try_clone_to_owned().ok();
        let ours = device_with_uuid(Vendor::LevelZero, theirs.uuid).unwrap();
        assert_eq!(ours, id(0));
        let buffer = import(ours, Export { handle, offset: 0, fd }, &theirs).unwrap();
        assert_eq!(contents(&buffer), pattern(4096, 1));
        buffer.write(0, &pattern(4096, 2)).unwrap();
    });
}

#[test]
fn each_descriptor_is_closed_once_whichever_the_driver_closes() {
    use ImportedFd::{ClosedOnOpen, ClosedWithTheMemory, NeverClosed};
    for imported_fd in [NeverClosed, ClosedOnOpen, ClosedWithTheMemory] {
        emulate(&LevelZero { imported_fd, ..LevelZero::with_cards(2) }, |_| {
            let buffer = buffer_of(gpu(0), &pattern(4096, 1));
            drop(buffer.export().unwrap());
            let before = open_descriptors();
            let open = |index| import(id(index), buffer.export().unwrap(), buffer.info()).unwrap();
            let (first, second) = (open(0), open(1));
            drop(first);
            assert_eq!(contents(&second), pattern(4096, 1));
            drop(second);
            assert_eq!(open_descriptors(), before);
        });
    }
}

#[test]
fn part_of_an_allocation_is_imported_at_its_offset() {
    emulate(&LevelZero::with_cards(1), |_| {
        let whole = buffer_of(gpu(0), &pattern(4096, 1));
        // SAFETY: `whole` holds the range.
        let part =
            unsafe { Buffer::from_raw(gpu(0), whole.address() + 96, 4000, true, whole) }.unwrap();
        let imported = import(id(0), part.export().unwrap(), part.info()).unwrap();
        assert_eq!(contents(&imported), pattern(4096, 1)[96..]);
    });
}

#[test]
fn a_bad_export_is_refused_and_leaves_nothing_open() {
    emulate(&LevelZero { denied: vec![(1, 0)], ..LevelZero::with_cards(2) }, |_| {
        let buffer = Buffer::allocate(gpu(0), 4096).unwrap();
        let good = || buffer.export().unwrap();
        drop(good());
        let before = open_descriptors();
        for (index, export, reason) in [
            (0, Export { fd: None, ..good() }, "without a whole handle"),
            (0, Export { handle: vec![0; 63], ..good() }, "without a whole handle"),
            (0, Export { offset: 1, ..good() }, "do not hold 4096 at 1"),
            (0, Export { offset: usize::MAX, ..good() }, "do not hold"),
            (0, Export { handle: vec![0; 128], ..good() }, "without a whole handle"),
            (0, Export { handle: vec![], ..good() }, "without a whole handle"),
            (1, good(), "zeMemOpenIpcHandle failed"),
        ] {
            assert_mentions(import(id(index), export, buffer.info()).unwrap_err(), &[reason]);
        }
        assert_eq!(open_descriptors(), before);
    });
}

#[test]
fn a_driver_that_cannot_share_memory_says_so() {
    let faults = Faults { no_ipc: true, ..Faults::default() };
    emulate(&LevelZero { faults, ..LevelZero::with_cards(1) }, |_| {
        let refusal = Buffer::allocate(gpu(0), 1).unwrap().export().err().unwrap();
        assert_eq!(refusal.kind(), ErrorKind::Unavailable);
    });
}

#[test]
fn a_windows_handle_is_never_taken_for_a_descriptor() {
    emulate(&LevelZero { windows_handles: true, ..LevelZero::with_cards(1) }, |_| {
        let buffer = Buffer::allocate(gpu(0), 1).unwrap();
        for refusal in [buffer.export().err().unwrap(), buffer.dma_buf().unwrap_err()] {
            assert_mentions(refusal, &["exports no dma-buf"]);
        }
    });
}

fn emulate_whole_cards(config: LevelZero, body: impl Fn(&Installed)) {
    let config = LevelZero { cards: vec![Card::two_tiles(1), Card::two_tiles(2)], ..config };
    let install = |emulation: Emulation, loader: &Loader| {
        emulation.level_zero(loader, &config).env("ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE")
    };
    emulate_with(install, body);
}

#[test]
fn a_whole_card_is_shared_tile_by_tile_but_is_no_dma_buf() {
    emulate_whole_cards(LevelZero::default(), |_| {
        let [card, tile] = [0, 2].map(|index| buffer_of(gpu(index), &pattern(1 << 20, 1)));
        drop(card.export().unwrap());
        let before = open_descriptors();
        for index in [0, 1, 4] {
            let imported = import(id(index), card.export().unwrap(), card.info()).unwrap();
            assert_eq!(contents(&imported), pattern(1 << 20, 1));
        }
        assert_eq!(open_descriptors(), before);

        assert!(tile.dma_buf().is_ok() && tile.check_exportable_by_address().is_ok());
        for refusal in
            [card.dma_buf().unwrap_err(), card.check_exportable_by_address().unwrap_err()]
        {
            assert_eq!(refusal.kind(), ErrorKind::Unavailable);
            assert_mentions(refusal, &["ZE_FLAT_DEVICE_HIERARCHY=FLAT"]);
        }
        assert_eq!([0, 2].map(|index| id(index).info().unwrap().dma_buf), [false, true]);
    });
}

#[test]
fn a_whole_card_is_not_shared_by_a_driver_without_the_extension() {
    emulate_whole_cards(LevelZero { no_extensions: true, ..LevelZero::default() }, |_| {
        let refusal = Buffer::allocate(gpu(0), 1).unwrap().export().err().unwrap();
        assert_mentions(refusal, &["level-zero:0", "ZE_FLAT_DEVICE_HIERARCHY=FLAT"]);
    });
}

#[test]
fn another_card_copies_exported_memory_and_no_descriptor_is_closed_twice() {
    emulate_whole_cards(LevelZero::default(), |_| {
        for (ours, theirs) in [(0, 1), (2, 4)] {
            let (from, to) = (buffer_of(gpu(ours), &[7; 100]), buffer_of(gpu(theirs), &[0; 100]));
            drop((to.export().unwrap(), to.dma_buf()));
            assert_eq!(copy_all(&from, &to), [7; 100]);
        }
    });
}
