//! Turns settings into ranks, buffers and streams. Pure: every rank derives the same from them.

mod area;
mod layout;
mod mesh;
mod outline;
mod regions;
mod span;
mod storage;

pub(crate) use area::Area;
pub(crate) use layout::{End, Plan, RankPlan, Side, Stream};
pub(crate) use outline::outline;
pub(crate) use regions::{Piece, Regions, Run, Slice, Slices, tensors};
pub(crate) use span::MAX_REQUESTS;

/// Derives a seed for one of many uses.
pub(crate) fn mix(seed: u64, salt: u64) -> u64 {
    // The finaliser of SplitMix64.
    let mut value = seed.wrapping_add(salt.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

/// Makes a property test repeatable.
#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
