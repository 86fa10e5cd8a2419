//! Which ranks there are, what they allocate, and who moves data to whom.

use serde::{Deserialize, Serialize};

use super::span::{default_span, span_of};
use crate::settings::{
    Addresses, Gpu, Layout, Local, Mode, Randomize, SegType, Settings, Sides, Workload,
};

/// Follows each slice. No descriptor names it, so it shows a write past the last block.
pub(super) const GUARD_BYTES: usize = 4096;

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    /// Initiators come first.
    pub(crate) ranks: Vec<RankPlan>,
    /// In the order of their ids.
    pub(crate) streams: Vec<Stream>,
    /// The bytes that each stream has to itself on either side.
    pub(crate) span: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RankPlan {
    pub(crate) index: usize,
    pub(crate) side: Side,
    pub(crate) buffers: Vec<BufferPlan>,
    /// The size of each file, volume or set of objects. They are numbered on from the buffers.
    pub(crate) stores: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Side {
    Initiator,
    Target,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct BufferPlan {
    /// Which of its side's devices holds it.
    pub(crate) device: usize,
    pub(crate) size: usize,
}

/// What one thread does: it moves data between a slice of its own rank's memory and one of a peer's.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Stream {
    pub(crate) id: usize,
    /// Among the threads of its pair of buffers.
    pub(crate) thread: usize,
    pub(crate) initiator: End,
    pub(crate) target: End,
    pub(crate) span: usize,
}

/// Where a slice starts.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct End {
    pub(crate) rank: usize,
    pub(crate) buffer: usize,
    pub(crate) offset: usize,
    pub(crate) in_storage: bool,
}

impl Plan {
    pub(crate) fn for_this_host(workload: &Workload) -> Self {
        Self::new(workload, lanebench_engine::host_cache_bytes(workload.num_threads))
    }

    pub(crate) fn new(workload: &Workload, host_cache_bytes: Option<u64>) -> Self {
        let (threads, sides) = (workload.num_threads, &workload.sides);
        let span = span_of(workload, host_cache_bytes);
        if workload.medium().is_some() {
            return Self::on_storage(workload, span);
        }
        if sides.is_mesh() {
            return Self::of_mesh(workload, span);
        }
        let stride = stride_of(span);
        let mut ranks = Vec::new();
        let [initiators, targets] = [Side::Initiator, Side::Target]
            .map(|side| add_side(&mut ranks, side, sides, stride.saturating_mul(threads)));
        let streams = (0..sides.couples() * threads).map(|id| {
            let (pair, thread) = (id / threads, id % threads);
            let end = |first: End| End {
                offset: first.offset.saturating_add(stride.saturating_mul(thread)),
                ..first
            };
            Stream {
                id,
                thread,
                initiator: end(initiators[pair]),
                target: end(targets[pair]),
                span,
            }
        });
        let plan = Self { ranks, streams: streams.collect(), span };
        if sides.bidirectional { plan.both_ways() } else { plan }
    }

    /// The same buffers, with slices that end where the requests do. What lies beyond is neither
    /// painted nor checked, which for gigabytes would take longer than the rows.
    pub(crate) fn narrowed(mut self, workload: &Workload) -> Self {
        if workload.addresses == Addresses::Fixed
            && workload.layout == Layout::Contiguous
            && workload.storage.randomize_location_mode == Randomize::None
        {
            self.span = self.span.min(default_span(workload, None));
            self.streams.iter_mut().for_each(|stream| stream.span = self.span);
        }
        self
    }

    /// Adds for each stream one that runs the opposite way at the same time, in slices of its own.
    fn both_ways(mut self) -> Self {
        let mirror = |end: End| End {
            offset: end.offset.saturating_add(self.ranks[end.rank].buffers[end.buffer].size),
            ..end
        };
        let opposites = self.streams.iter().map(|stream| Stream {
            id: self.streams.len() + stream.id,
            initiator: mirror(stream.target),
            target: mirror(stream.initiator),
            ..*stream
        });
        self.streams.extend(opposites.collect::<Vec<_>>());
        self.ranks
            .iter_mut()
            .flat_map(|rank| &mut rank.buffers)
            .for_each(|buffer| buffer.size = buffer.size.saturating_mul(2));
        self
    }

    /// The streams in which a rank takes part, at either end.
    pub(crate) fn streams_of(&self, rank: usize) -> impl Iterator<Item = Stream> {
        let takes_part =
            move |stream: &Stream| [stream.initiator.rank, stream.target.rank].contains(&rank);
        self.streams.iter().copied().filter(takes_part)
    }

    /// Whether it is posted from the targets' side to the initiators'.
    pub(crate) fn is_reversed(&self, stream: &Stream) -> bool {
        self.ranks[stream.initiator.rank].side > self.ranks[stream.target.rank].side
    }

    /// Which of its side's devices a slice is on, or which of the stores.
    pub(crate) fn device_at(&self, end: End) -> usize {
        let buffers = &self.ranks[end.rank].buffers;
        if end.in_storage { end.buffer - buffers.len() } else { buffers[end.buffer].device }
    }
}

impl Side {
    /// What messages call a rank of this side.
    pub(crate) fn name_of(self, rank: usize) -> String {
        let side = if self == Self::Initiator { "initiator" } else { "target" };
        format!("rank {rank} ({side})")
    }
}

impl RankPlan {
    /// What messages call it.
    pub(crate) fn name(&self) -> String {
        self.side.name_of(self.index)
    }

    pub(crate) fn name_on(&self, host: &str) -> String {
        format!("{} on {host}", self.name())
    }

    /// The size of all its buffers.
    pub(crate) fn bytes(&self) -> u64 {
        self.buffers.iter().map(|buffer| buffer.size as u64).fold(0, u64::saturating_add)
    }

    /// The device of each buffer, or none if the rank's memory is DRAM.
    pub(crate) fn gpus(&self, settings: &Settings) -> impl Iterator<Item = Gpu> {
        let Local { initiator_gpus, target_gpus, .. } = settings.local();
        let list = if self.side == Side::Initiator { initiator_gpus } else { target_gpus };
        let on_gpus = self.seg_type(settings.workload()) == SegType::Vram;
        let in_turn = self.takes_a_gpu_in_turn(settings).then_some(Gpu::Index(self.index));
        let gpu = move |buffer: &BufferPlan| in_turn.unwrap_or(Gpu::at(list, buffer.device));
        self.buffers.iter().filter(move |_| on_gpus).map(gpu)
    }

    /// Whether its GPU is its index, counted round and round those of its host.
    pub(crate) fn takes_a_gpu_in_turn(&self, settings: &Settings) -> bool {
        let Local { initiator_gpus, target_gpus, .. } = settings.local();
        settings.workload().sides.is_mesh() && initiator_gpus.is_empty() && target_gpus.is_empty()
    }

    pub(crate) fn seg_type(&self, workload: &Workload) -> SegType {
        match self.side {
            Side::Initiator => workload.initiator_seg_type,
            Side::Target => workload.target_seg_type,
        }
    }
}

/// From one slice of memory to the next. An absurd size is refused later, by what cannot hold it.
pub(super) fn stride_of(span: usize) -> usize {
    span.div_ceil(GUARD_BYTES).saturating_add(1).saturating_mul(GUARD_BYTES)
}

/// Adds the ranks of one side, and returns the first slice of each pair there. Consecutive pairs
/// share a device, and each takes `pair_bytes` of its buffer.
fn add_side(ranks: &mut Vec<RankPlan>, side: Side, sides: &Sides, pair_bytes: usize) -> Vec<End> {
    let devices =
        if side == Side::Initiator { sides.num_initiator_dev } else { sides.num_target_dev };
    let (partners, mut ends) = (sides.couples() / devices, Vec::new());
    for device in 0..devices {
        if device == 0 || sides.mode == Mode::Sg {
            ranks.push(RankPlan {
                index: ranks.len(),
                side,
                buffers: Vec::new(),
                stores: Vec::new(),
            });
        }
        let rank = ranks.len() - 1;
        let buffer = ranks[rank].buffers.len();
        ranks[rank].buffers.push(BufferPlan { device, size: pair_bytes.saturating_mul(partners) });
        let end = |partner| End {
            rank,
            buffer,
            offset: pair_bytes.saturating_mul(partner),
            in_storage: false,
        };
        ends.extend((0..partners).map(end));
    }
    ends
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(flags: &str) -> Plan {
        Plan::new(Settings::from_flags(flags).workload(), None)
    }

    #[test]
    fn schemes_pair_devices_in_both_modes_and_no_slices_overlap() {
        for (scheme, initiators, targets, pairs) in [
            ("pairwise", 2, 2, vec![(0, 0), (1, 1)]),
            ("manytoone", 3, 1, vec![(0, 0), (1, 0), (2, 0)]),
            ("onetomany", 1, 3, vec![(0, 0), (0, 1), (0, 2)]),
            ("tp", 2, 4, vec![(0, 0), (0, 1), (1, 2), (1, 3)]),
            ("tp", 4, 2, vec![(0, 0), (1, 0), (2, 1), (3, 1)]),
        ] {
            for (mode, ranks) in [("SG", initiators + targets), ("MG", 2)] {
                let flags = format!(
                    "--scheme {scheme} --mode {mode} --num_initiator_dev {initiators} \
                     --num_target_dev {targets} --num_threads 2 --block_size 1000"
                );
                let plan = plan(&flags);
                let devices = |stream: &Stream| {
                    (plan.device_at(stream.initiator), plan.device_at(stream.target))
                };
                let found: Vec<_> = plan.streams.iter().step_by(2).map(devices).collect();
                assert_eq!((plan.ranks.len(), &found), (ranks, &pairs), "{flags}");

                let mut taken = std::collections::HashMap::new();
                for stream in &plan.streams {
                    for end in [stream.initiator, stream.target] {
                        let slice = end.offset..end.offset + stream.span + GUARD_BYTES;
                        assert!(slice.end <= plan.ranks[end.rank].buffers[end.buffer].size);
                        let free_from = taken.insert((end.rank, end.buffer), slice.end);
                        assert!(free_from.unwrap_or(0) <= slice.start, "{flags}");
                    }
                }
            }
        }
    }

    #[test]
    fn each_thread_has_an_aligned_slice_and_a_guard_to_itself() {
        let plan = plan("--num_threads 3 --block_size 1000 --total_buffer_size 15000");
        let offsets: Vec<_> = plan.streams.iter().map(|stream| stream.target.offset).collect();
        assert_eq!((plan.span, offsets), (5000, vec![0, 12288, 24576]));
        assert_eq!(plan.ranks[1].buffers[0].size, 36864);
    }
}
