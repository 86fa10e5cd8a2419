//! Requests of one shape, which walk through a stream's slices.

use std::ops::Range;

use lanebench_engine::Descriptor;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use serde::{Deserialize, Serialize};

use super::{Tensor, storage};
use crate::plan::{MAX_REQUESTS, Stream, mix, tensors};
use crate::settings::{Addresses, Layout, Randomize, Shape, Workload};

/// Keeps the lists of a ring of tiny blocks to some hundred megabytes.
const MAX_DESCRIPTORS: usize = 1 << 22;

/// Requests of one shape, which use each slot for a block at most once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Walk {
    pub(crate) shape: Shape,
    /// One for each tensor of a model, or each region. Without any, all blocks are alike and lie anywhere.
    pub(crate) zones: Vec<Zone>,
    pub(crate) layout: Layout,
    pub(crate) count: usize,
    pub(crate) seed: u64,
    /// Where in storage the blocks go instead, and the seed of that.
    pub(crate) randomize: (Randomize, u64),
}

/// A part of a slice, in which each request has `batch` blocks of one size.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Zone {
    block: usize,
    batch: usize,
    bytes: Range<usize>,
}

impl Zone {
    /// They lie in the same places for every row.
    pub(crate) fn of_row(workload: &Workload, shape: Shape, span: usize) -> Vec<Self> {
        let blocks: Vec<_> = match (workload.paging.as_ref().zip(shape.prompt), workload.regions())
        {
            (Some((paging, prompt)), _) => {
                let pages = paging.prompts[prompt].pages.iter().copied();
                paging.page_bytes.iter().copied().zip(pages).collect()
            }
            (None, 1) => return Vec::new(),
            (None, regions) => shape.shares(regions).map(|batch| (shape.block, batch)).collect(),
        };
        let zone = |((block, batch), bytes)| Self { block, batch, bytes };
        blocks.into_iter().zip(tensors(&workload.rooms(), span)).map(zone).collect()
    }

    /// How many requests it has room for.
    fn fitting(&self) -> usize {
        self.bytes.len().checked_div(self.block.saturating_mul(self.batch)).unwrap_or(0)
    }
}

impl Walk {
    /// The ring of one row. `span` holds a request for each place in the pipeline.
    pub(crate) fn of_row(workload: &Workload, shape: Shape, span: usize) -> Self {
        let storage = &workload.storage;
        let mut walk = Self {
            shape,
            zones: Zone::of_row(workload, shape, span),
            layout: workload.layout,
            count: workload.pipeline_depth,
            seed: workload.seed,
            randomize: (storage.randomize_location_mode, storage.randomize_location_mode_seed),
        };
        if workload.addresses == Addresses::Rotating {
            let fitting = walk.zones_in(span).iter().map(Zone::fitting).min().unwrap_or(0);
            let streams = workload.num_threads * workload.sides.pairs_in_a_process();
            let most = MAX_REQUESTS.min(MAX_DESCRIPTORS / streams / shape.batch);
            walk.count =
                walk.count.max(storage::ring_len(workload, fitting, shape.batch).min(most));
        }
        walk
    }

    /// `None` if its blocks lie anywhere.
    pub(super) fn tensors(&self) -> Option<Vec<Tensor>> {
        let tensor = |zone: &Zone| Tensor { page: zone.block, bytes: zone.bytes.clone() };
        (!self.zones.is_empty()).then(|| self.zones.iter().map(tensor).collect())
    }

    fn zones_in(&self, span: usize) -> Vec<Zone> {
        let Shape { block, batch, .. } = self.shape;
        if self.zones.is_empty() {
            vec![Zone { block, batch, bytes: 0..span }]
        } else {
            self.zones.clone()
        }
    }

    /// Whether all its blocks have places of their own in a slice of `span` bytes.
    pub(crate) fn fits(&self, span: usize) -> bool {
        let zones = self.zones_in(span);
        zones
            .iter()
            .all(|zone| zone.bytes.end <= span && (1..=zone.fitting()).contains(&self.count))
            && zones.is_sorted_by(|one, next| one.bytes.end <= next.bytes.start)
            && zones.iter().map(|zone| zone.batch).sum::<usize>() == self.shape.batch
    }

    /// Of one request.
    pub(crate) fn bytes(&self) -> usize {
        self.zones_in(0).iter().map(|zone| zone.block * zone.batch).sum()
    }

    /// The same number of bytes in each request, as one block.
    pub(crate) fn as_single_blocks(&self) -> Self {
        let shape = Shape::new(self.bytes(), 1);
        Self { shape, zones: Vec::new(), layout: Layout::Contiguous, ..*self }
    }

    /// For a copy within one slice of `span` bytes, takes the offset of each block to the place of
    /// another of its size, half way round. `None` if there is only one place.
    pub(crate) fn opposite(&self, span: usize) -> Option<impl Fn(usize) -> usize + use<>> {
        let zones = self.zones_in(span);
        let mut alike = std::collections::BTreeMap::<usize, Vec<usize>>::new();
        zones
            .iter()
            .enumerate()
            .for_each(|(at, zone)| alike.entry(zone.block).or_default().push(at));
        // A zone with one slot, as for a recurrent state, turns to the next one that is like it.
        let mut partners = vec![0; zones.len()];
        for group in alike.values() {
            group
                .iter()
                .zip(group.iter().cycle().skip(1))
                .for_each(|(&at, &next)| partners[at] = next);
        }
        let slots = |zone: &Zone| zone.bytes.len() / zone.block;
        (zones.iter().map(slots).sum::<usize>() > 1).then_some(move |offset: usize| {
            let at = zones.partition_point(|zone| zone.bytes.end <= offset);
            let (zone, count) = (&zones[at], slots(&zones[at]));
            if count == 1 {
                return zones[partners[at]].bytes.start;
            }
            zone.bytes.start
                + ((offset - zone.bytes.start) / zone.block + count / 2) % count * zone.block
        })
    }

    pub(super) fn descriptors(&self, stream: &Stream) -> Vec<Descriptor> {
        let random = |seed| SmallRng::seed_from_u64(mix(seed, stream.id as u64));
        let (mut scattering, mut randomizing) = (random(self.seed), random(self.randomize.1));
        let zones = self.zones_in(stream.span);
        let mut by_zone = Vec::from_iter(zones.iter().map(|zone| {
            let mut blocks = self.blocks_in(zone, &mut scattering);
            storage::randomize(&mut blocks, &zone.bytes, self.randomize.0, &mut randomizing);
            blocks
        }));
        if by_zone.len() == 1 {
            return by_zone.remove(0);
        }
        let mut descriptors = Vec::with_capacity(self.count * self.shape.batch);
        for request in 0..self.count {
            for (zone, blocks) in zones.iter().zip(&by_zone) {
                descriptors.extend(&blocks[request * zone.batch..][..zone.batch]);
            }
        }
        descriptors
    }

    /// Of all requests.
    fn blocks_in(&self, zone: &Zone, random: &mut SmallRng) -> Vec<Descriptor> {
        let (len, blocks) = (zone.block, self.count * zone.batch);
        let at = |slot| zone.bytes.start + slot * len;
        let block = |(local, remote)| Descriptor { local: at(local), remote: at(remote), len };
        match self.layout {
            Layout::Contiguous => (0..blocks).map(|slot| block((slot, slot))).collect(),
            Layout::Scattered => {
                let mut shuffle =
                    || rand::seq::index::sample(random, zone.bytes.len() / len, blocks);
                shuffle().into_iter().zip(shuffle()).map(block).collect()
            }
        }
    }
}

/// The most blocks that a thread's ring has in any row.
pub(crate) fn objects_per_stream(workload: &Workload, span: usize) -> usize {
    let blocks = |shape| Walk::of_row(workload, shape, span).count * shape.batch;
    workload.shapes().map(blocks).max().unwrap_or(0)
}
