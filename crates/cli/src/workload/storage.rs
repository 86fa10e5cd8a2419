//! Where a ring's blocks lie in storage.

use std::ops::Range;

use lanebench_engine::Descriptor;
use rand::Rng;
use rand::rngs::SmallRng;

use crate::settings::{Medium, Randomize, Workload};

/// Each block of a ring is an object, which takes a request to fill, to check and to remove.
const OBJECTS_PER_THREAD: usize = 64;

/// How many of the `fitting` requests of `batch` blocks a ring may have.
pub(super) fn ring_len(workload: &Workload, fitting: usize, batch: usize) -> usize {
    match (workload.medium(), workload.storage.randomize_location_mode) {
        (Some(Medium::Objects), _) => fitting.min(OBJECTS_PER_THREAD / batch),
        // Blocks need room between them to be unaligned and yet not overlap.
        (_, Randomize::ByteAligned) => fitting / 2,
        _ => fitting,
    }
}

/// Moves the blocks to random places in a `zone` of the storage. No two overlap.
pub(super) fn randomize(
    blocks: &mut [Descriptor],
    zone: &Range<usize>,
    mode: Randomize,
    random: &mut SmallRng,
) {
    let pitch = match mode {
        Randomize::None => return,
        Randomize::BlockAligned => blocks[0].len,
        Randomize::ByteAligned => zone.len() / blocks.len(),
    };
    let places = rand::seq::index::sample(random, zone.len() / pitch, blocks.len());
    for (block, place) in blocks.iter_mut().zip(places) {
        block.remote = zone.start + place * pitch + random.random_range(0..=pitch - block.len);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Plan;
    use crate::settings::Settings;
    use crate::workload::{Requests, Ring, Walk};

    const GIB: usize = 1 << 30;

    /// The size of each file, and its blocks in the order of their posts.
    fn files(flags: &str) -> Vec<(usize, Vec<Descriptor>)> {
        let flags = format!("--backend POSIX --total_buffer_size 1G --block_size 1M {flags}");
        let workload = Settings::from_flags(&flags).workload().clone();
        let plan = Plan::new(&workload, None);
        let walk = Requests::Walk(Walk::of_row(&workload, workload.sweep.largest(), plan.span));
        let mut files = Vec::from_iter(plan.ranks[0].stores.iter().map(|&size| (size, Vec::new())));
        for stream in &plan.streams {
            let ring = Ring::new(&walk, stream);
            files[plan.device_at(stream.target)].1.extend(ring.reached_by(u64::MAX));
        }
        files
    }

    #[test]
    fn the_threads_cover_every_file_exactly_once() {
        for flags in [
            "",
            "--num_threads 2 --layout scattered --batch_size 4",
            "--num_threads 8 --randomize_location_mode blockaligned",
            "--num_threads 2 --num_initiator_dev 4 --num_files 4",
        ] {
            let files = files(flags);
            assert_eq!(files.iter().map(|(size, _)| size).sum::<usize>(), GIB);
            for (size, mut blocks) in files {
                let in_order = blocks.is_sorted_by_key(|block| block.remote);
                assert_eq!(in_order, !flags.contains("scattered") && !flags.contains("random"));
                blocks.sort_by_key(|block| block.remote);
                assert!(blocks.iter().map(|block| block.remote).eq((0..size).step_by(1 << 20)));
            }
        }
    }

    #[test]
    fn unaligned_blocks_spread_over_the_file_without_overlapping() {
        let flags = "--randomize_location_mode bytealigned --randomize_location_mode_seed 3";
        let (_, mut blocks) = files(flags).remove(0);
        assert_eq!(files(flags)[0].1, blocks);
        blocks.sort_by_key(|block| block.remote);
        assert!(blocks.windows(2).all(|pair| pair[0].remote + pair[0].len <= pair[1].remote));
        assert!(blocks.iter().any(|block| block.remote % 2 == 1));
        assert!((GIB - (2 << 20)..=GIB - (1 << 20)).contains(&blocks[blocks.len() - 1].remote));
    }
}
