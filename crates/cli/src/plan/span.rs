//! How many bytes each stream has to itself on either side.

use crate::settings::{Addresses, Randomize, SegType, Workload};

/// In the ring that a stream posts.
pub(crate) const MAX_REQUESTS: usize = 65_536;
const CACHES_PER_BUFFER: usize = 4;
/// Also stands in for an unknown cache, and for that of a GPU, which only ranks can ask about.
const MIN_GPU_BUFFER: usize = 256 << 20;
/// An initiator maps its target's buffer beside its own, and with one thread stays below 1 GiB.
const MAX_DEFAULT_SPAN: usize = 384 << 20;
/// In all, beside `--storage_size`.
const MAX_TIER_BUFFER: usize = 256 << 20;

pub(super) fn span_of(workload: &Workload, host_cache_bytes: Option<u64>) -> usize {
    match workload.total_buffer_size {
        Some(total) => total / workload.num_threads / workload.sides.pairs_in_a_process(),
        None => default_span(workload, host_cache_bytes),
    }
}

/// Enough for each pair to defeat the caches, and no more than the run can reach.
pub(super) fn default_span(workload: &Workload, host_cache_bytes: Option<u64>) -> usize {
    let (request, threads) = (workload.request_room(), workload.num_threads);
    let unaligned = workload.storage.randomize_location_mode == Randomize::ByteAligned;
    let request = if unaligned { 2 * request } else { request };
    let in_flight = request.saturating_mul(workload.pipeline_depth * workload.storage.directions());
    if workload.addresses == Addresses::Fixed {
        return in_flight;
    }
    let mut total =
        host_cache_bytes.map_or(MIN_GPU_BUFFER, |cache| cache as usize * CACHES_PER_BUFFER);
    if workload.uses(SegType::Vram) {
        total = total.max(MIN_GPU_BUFFER);
    }
    if workload.sides.is_mesh() {
        total /= workload.sides.pairs_in_a_process();
    }
    if let Some(storage) = workload.storage.storage_size {
        total = total.min(MAX_TIER_BUFFER).min(storage) / workload.sides.pairs();
    }
    let reachable =
        workload.num_iter.map_or(MAX_REQUESTS, |count| (count as usize).div_ceil(threads));
    let wanted = (total / threads).min(MAX_DEFAULT_SPAN);
    wanted.min(request.saturating_mul(reachable.min(MAX_REQUESTS))).max(in_flight)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Settings;

    #[test]
    fn the_default_buffer_defeats_the_cache_but_is_no_larger_than_the_run_needs() {
        for (flags, cache_mib, span) in [
            ("", 32, 128 << 20),
            ("", 1024, 384 << 20),
            ("", 1, 64 << 20),
            ("--num_threads 4 --block_size 1M", 32, 32 << 20),
            ("--block_size 1G --pipeline_depth 2", 32, 2 << 30),
            ("--block_size 64", 32, 4 << 20),
            ("--block_size 4K --num_iter 10", 32, 40 << 10),
            ("--block_size 4K --addresses fixed --pipeline_depth 3", 32, 12 << 10),
            ("--target_seg_type VRAM", 8, 256 << 20),
            ("--total_buffer_size 1G --num_threads 2", 32, 512 << 20),
            ("--total_buffer_size 1G --num_initiator_dev 4 --num_target_dev 4", 32, 1 << 30),
            ("--total_buffer_size 1G --num_initiator_dev 4 --scheme manytoone", 32, 256 << 20),
        ] {
            let settings = Settings::from_flags(flags);
            assert_eq!(span_of(settings.workload(), Some(cache_mib << 20)), span, "{flags}");
        }
    }
}
