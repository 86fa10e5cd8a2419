//! What only Intel's own driver can show. `scripts/intel-driver` runs these, and so can a GPU.

use super::framework::Framework;
use super::*;
use crate::device::scatter::check_kernel;

fn cards() -> Vec<Location> {
    let cards = probe().devices.iter().filter(|device| device.parent.is_none());
    let cards = Vec::from_iter(cards.map(|device| Location::Device(device.id)));
    assert!(!cards.is_empty(), "{:?}", probe().problem);
    cards
}

#[test]
#[ignore = "needs Intel's driver"]
fn freeing_exported_memory_closes_no_file_of_the_applications() {
    let theirs = buffer_of(*cards().last().unwrap(), &[0; 1 << 20]);
    drop((theirs.export().unwrap(), theirs.dma_buf()));
    assert_eq!(copy_all(&buffer_of(gpu(0), &[7; 1 << 20]), &theirs), [7; 1 << 20]);
    let files = Vec::from_iter((0..32).map(|_| File::open("/dev/null").unwrap()));
    drop(theirs);
    assert!(files.iter().all(|file| file.metadata().is_ok()));
}

#[test]
#[ignore = "needs Intel's driver"]
fn memory_of_another_context_is_copied_opened_and_exported() {
    let framework = Framework::start();
    for len in [64 << 10, 4 << 20] {
        let [_neighbour, tensor] = [1, 2].map(|seed| framework.tensor(&pattern(len, seed)));
        match tensor.dma_buf() {
            Ok(_) => assert!(through_dma_buf(&tensor) == pattern(len, 2)),
            Err(refusal) => assert_mentions(
                refusal,
                &[if id(0).info().unwrap().dma_buf { "compresses" } else { "tiles" }],
            ),
        }
        let opened = import(id(0), tensor.export().unwrap(), tensor.info()).unwrap();
        for (source, card) in
            [tensor, opened].iter().flat_map(|it| cards().into_iter().map(move |card| (it, card)))
        {
            // A copy by the engines would map the memory for the kernel too.
            for gpu_copy in [GpuCopy::Kernel, GpuCopy::Engine] {
                let pair = Pair::new(source.clone(), Buffer::allocate(card, len).unwrap());
                pair.write(&mut pair.lane(&LaneOptions { gpu_copy, ..LaneOptions::default() }), 5)
                    .unwrap();
                assert!(contents(&pair.target) == pattern(len, 2));
            }
        }
    }
}

#[test]
#[ignore = "needs Intel's driver"]
fn read_only_bytes_are_written() {
    static BYTES: [u8; 1 << 20] = [7; _];
    assert!(contents(&buffer_of(gpu(0), &BYTES[1..])) == BYTES[1..]);
}

#[test]
#[ignore = "needs Intel's driver"]
fn the_kernel_finds_all_memory_mapped() {
    for card in cards() {
        check_kernel(gpu(0), card, "level-zero-kernel");
    }
}
