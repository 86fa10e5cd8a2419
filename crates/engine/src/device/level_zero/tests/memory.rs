use std::os::unix::process::ExitStatusExt;

use lanebench_test_drivers::Faults;

use super::*;
use crate::device::AllocOptions;

#[test]
fn writes_fills_and_reads_with_or_without_a_copy_engine() {
    emulate(&LevelZero::of([Card::discrete(1), Card::integrated()]), |_| {
        for index in [0, 1] {
            let mut expected = pattern(70_001, index);
            let buffer = buffer_of(gpu(index), &expected);
            buffer.fill(3, 1001, 0xa5).unwrap();
            expected[3..1004].fill(0xa5);
            assert_eq!(contents(&buffer), expected);
        }
    });
}

#[test]
fn threads_share_a_device() {
    emulate(&LevelZero::with_cards(1), |_| {
        std::thread::scope(|scope| {
            for seed in 0..4 {
                let bytes = pattern(1 << 16, seed);
                let round_trip = move || assert_eq!(contents(&buffer_of(gpu(0), &bytes)), bytes);
                scope.spawn(move || (0..50).for_each(|_| round_trip()));
            }
        });
    });
}

#[test]
fn an_allocation_may_exceed_the_usual_maximum_but_not_the_device() {
    let faults = Faults { memory_limit: Some(6 << 30), ..Faults::default() };
    emulate(&LevelZero { faults, ..LevelZero::with_cards(1) }, |_| {
        let (large, mut last) = (Buffer::allocate(gpu(0), 5 << 30).unwrap(), [0]);
        large.fill((5 << 30) - 1, 1, 7).unwrap();
        large.read((5 << 30) - 1, &mut last).unwrap();
        assert_eq!(last, [7]);
        for too_much in [2 << 30, 17 << 30] {
            assert_eq!(
                Buffer::allocate(gpu(0), too_much).unwrap_err().kind(),
                ErrorKind::OutOfMemory
            );
        }
    });
}

#[test]
fn virtual_memory_management_is_refused() {
    emulate(&LevelZero::with_cards(1), |_| {
        let options = AllocOptions { vmm: true, ..AllocOptions::default() };
        assert_mentions(
            Buffer::allocate_with(gpu(0), 1, &options).unwrap_err(),
            &["for cuda, not level-zero"],
        );
    });
}

#[test]
fn a_small_allocation_is_neither_pooled_nor_compressed() {
    emulate(&LevelZero::with_cards(1), |_| {
        let buffer = Buffer::allocate(gpu(0), 4096).unwrap();
        buffer.fill(0, 4096, 0xa5).unwrap();
        assert_eq!(through_dma_buf(&buffer), [0xa5; 4096]);
    });
}

#[test]
fn dropping_an_export_leaves_the_drivers_descriptor_alone() {
    emulate(&LevelZero::with_cards(1), |_| {
        let buffer = buffer_of(gpu(0), &pattern(4096, 1));
        for _ in 0..2 {
            drop(buffer.export().unwrap());
            assert_eq!(through_dma_buf(&buffer), pattern(4096, 1));
        }
    });
}

#[test]
fn the_applications_memory_is_checked_and_left_to_it() {
    emulate(&LevelZero::with_cards(1), |_| {
        let whole = buffer_of(gpu(0), &pattern(4096, 1));
        // SAFETY: `whole` owns the range that is accepted. The others are refused unread.
        let adopt =
            |address, len| unsafe { Buffer::from_raw(gpu(0), address, len, true, whole.clone()) };
        let part = adopt(whole.address() + 96, 4000).unwrap();
        assert_eq!(contents(&part), pattern(4096, 1)[96..]);
        assert_eq!(through_dma_buf(&part), pattern(4096, 1)[96..]);
        assert_mentions(adopt(whole.address() + 96, 4001).unwrap_err(), &["past the end"]);
        assert_mentions(
            adopt([0u8].as_ptr().addr(), 1).unwrap_err(),
            &["not Level Zero device memory"],
        );
    });
}

#[test]
fn emulated_device_memory_faults_on_the_host() {
    let Some(loader) = Loader::debian() else { return };
    let outcome = Emulation::new().level_zero(&loader, &LevelZero::with_cards(1)).output(|_| {
        prepare();
        rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)
            .unwrap();
        let buffer = Buffer::allocate(gpu(0), 1).unwrap();
        // SAFETY: the read ends this process, which exists for that.
        unsafe { std::ptr::with_exposed_provenance::<u8>(buffer.address()).read_volatile() };
    });
    let Some((output, _)) = outcome else { return };
    assert_eq!(output.status.signal(), Some(libc::SIGSEGV));
}
