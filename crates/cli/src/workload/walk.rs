//! Requests of one shape, which walk through a stream's slices.

use lanebench_engine::Descriptor;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use serde::{Deserialize, Serialize};

use super::storage;
use crate::plan::{MAX_REQUESTS, Stream, mix};
use crate::settings::{Addresses, Layout, Randomize, Shape, Workload};

/// Keeps the lists of a ring of tiny blocks to some hundred megabytes.
const MAX_DESCRIPTORS: usize = 1 << 22;

/// Requests of one shape, which use each slot for a block at most once.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Walk {
    pub(crate) shape: Shape,
    pub(crate) layout: Layout,
    pub(crate) count: usize,
    pub(crate) seed: u64,
    /// Where in storage the blocks go instead, and the seed of that.
    pub(crate) randomize: (Randomize, u64),
}

impl Walk {
    /// The ring of one row. `span` holds a request for each place in the pipeline.
    pub(crate) fn of_row(workload: &Workload, shape: Shape, span: usize) -> Self {
        let fitting = storage::ring_len(workload, span / (shape.block * shape.batch), shape.batch);
        let storage = &workload.storage;
        let count = match workload.addresses {
            Addresses::Fixed => 0,
            Addresses::Rotating => {
                let streams = workload.num_threads * workload.sides.pairs_in_a_process();
                fitting.min(MAX_REQUESTS).min(MAX_DESCRIPTORS / streams / shape.batch)
            }
        };
        Self {
            shape,
            layout: workload.layout,
            count: count.max(workload.pipeline_depth),
            seed: workload.seed,
            randomize: (storage.randomize_location_mode, storage.randomize_location_mode_seed),
        }
    }

    /// The same number of bytes in each request, as one block.
    pub(crate) fn as_single_blocks(self) -> Self {
        let shape = Shape { block: self.shape.block * self.shape.batch, batch: 1 };
        Self { shape, layout: Layout::Contiguous, ..self }
    }

    pub(super) fn descriptors(self, stream: &Stream) -> Vec<Descriptor> {
        let (len, blocks) = (self.shape.block, self.count * self.shape.batch);
        let block = |(local, remote)| Descriptor { local: local * len, remote: remote * len, len };
        let mut descriptors: Vec<_> = match self.layout {
            Layout::Contiguous => (0..blocks).map(|slot| block((slot, slot))).collect(),
            Layout::Scattered => {
                let mut random = SmallRng::seed_from_u64(mix(self.seed, stream.id as u64));
                let mut shuffle =
                    || rand::seq::index::sample(&mut random, stream.span / len, blocks);
                shuffle().into_iter().zip(shuffle()).map(block).collect()
            }
        };
        let (mode, seed) = self.randomize;
        storage::randomize(&mut descriptors, stream, mode, seed);
        descriptors
    }
}

/// The most blocks that a thread's ring has in any row.
pub(crate) fn objects_per_stream(workload: &Workload, span: usize) -> usize {
    let blocks = |shape| Walk::of_row(workload, shape, span).count * shape.batch;
    workload.sweep.shapes().map(blocks).max().unwrap_or(0)
}
