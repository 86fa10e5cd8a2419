//! The requests that a stream posts, over and over.

use lanebench_engine::{Descriptor, Op};
use serde::{Deserialize, Serialize};

use super::pages::Numbered;
use super::{Cells, Tensor, Tier, Walk};
use crate::plan::Stream;
use crate::settings::{Shape, Workload};

/// Describes a ring, with offsets that count from the start of a stream's slices.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Requests {
    Walk(Walk),
    Tier(Tier),
    Cells(Cells),
    Listed(Vec<Vec<Descriptor>>),
}

impl Requests {
    pub(crate) fn of_row(workload: &Workload, shape: Shape, span: usize) -> Self {
        let walk = || Self::Walk(Walk::of_row(workload, shape, span));
        Tier::of_row(workload, shape, span).map_or_else(walk, Self::Tier)
    }

    /// The stream with a span that ends where these do, unless it has no part in them.
    pub(crate) fn narrow(&self, stream: &Stream) -> Option<Stream> {
        let Self::Cells(cells) = self else { return Some(*stream) };
        Some(Stream { span: cells.bytes.get(&stream.id)? * cells.count, ..*stream })
    }

    /// Without what concerns other streams than these.
    pub(crate) fn among(&self, streams: &[Stream]) -> Self {
        let Self::Cells(cells) = self else { return self.clone() };
        let own = streams.iter().filter_map(|it| Some((it.id, *cells.bytes.get(&it.id)?)));
        Self::Cells(Cells { bytes: own.collect(), ..*cells })
    }

    /// The memory that one stream's ring takes.
    pub(crate) fn ring_bytes(&self) -> u64 {
        let (requests, descriptors) = match self {
            Self::Walk(walk) | Self::Tier(Tier { walk, .. }) => {
                (walk.count, walk.count.saturating_mul(walk.shape.batch))
            }
            Self::Cells(cells) => (cells.count, cells.count.saturating_mul(cells.shards)),
            Self::Listed(lists) => (lists.len(), lists.iter().map(Vec::len).sum()),
        };
        let bounds = requests.saturating_mul(size_of::<usize>() + size_of::<u64>());
        descriptors.saturating_mul(size_of::<Descriptor>()).saturating_add(bounds) as u64
    }
}

/// One stream's requests, with offsets that count from the start of its buffers.
pub(crate) struct Ring {
    descriptors: Vec<Descriptor>,
    /// Where each request starts, and where the last one ends.
    bounds: Vec<usize>,
    /// The bytes of each request.
    sizes: Vec<u64>,
    pages: Option<Numbered>,
}

impl Ring {
    pub(crate) fn new(requests: &Requests, stream: &Stream) -> Self {
        let even = |count, walk: &Walk| (0..=count).map(|index| index * walk.shape.batch).collect();
        let (mut descriptors, bounds): (_, Vec<_>) = match requests {
            Requests::Walk(walk) => (walk.descriptors(stream), even(walk.count, walk)),
            Requests::Tier(tier) => {
                (tier.descriptors(stream, Op::Read), even(tier.slots(), &tier.walk))
            }
            Requests::Cells(cells) => joined(&cells.lists(stream)),
            Requests::Listed(lists) => joined(lists),
        };
        let pages = match requests {
            Requests::Walk(walk) => walk.tensors().and_then(|it| Numbered::new(it, &descriptors)),
            _ => None,
        };
        for descriptor in &mut descriptors {
            descriptor.local += stream.initiator.offset;
            descriptor.remote += stream.target.offset;
        }
        let size =
            |ends: &[usize]| descriptors[ends[0]..ends[1]].iter().map(|it| it.len as u64).sum();
        Self { sizes: bounds.windows(2).map(size).collect(), descriptors, bounds, pages }
    }

    pub(crate) fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    #[inline]
    pub(crate) fn request(&self, slot: usize) -> &[Descriptor] {
        &self.descriptors[self.bounds[slot]..self.bounds[slot + 1]]
    }

    /// The local and remote numbers of a request's blocks, if all are pages of tensors.
    #[inline]
    pub(crate) fn pages(&self, slot: usize) -> Option<[&[u32]; 2]> {
        let Numbered { local, remote, .. } = self.pages.as_ref()?;
        Some([local, remote].map(|all| &all[self.bounds[slot]..self.bounds[slot + 1]]))
    }

    /// What those numbers stand for.
    pub(crate) fn tensors(&self) -> &[Tensor] {
        self.pages.as_ref().map_or(&[], |pages| &pages.tensors)
    }

    #[inline]
    pub(crate) fn bytes_of(&self, slot: usize) -> u64 {
        self.sizes[slot]
    }

    /// Of all its requests.
    pub(crate) fn bytes(&self) -> u64 {
        self.sizes.iter().sum()
    }

    /// Derives each block's remote offset from its local one.
    pub(crate) fn redirect(&mut self, remote: impl Fn(usize) -> usize) {
        self.pages = None;
        for descriptor in &mut self.descriptors {
            descriptor.remote = remote(descriptor.local);
        }
    }

    /// All that `posts` requests have moved, starting from the first.
    pub(crate) fn reached_by(&self, posts: u64) -> &[Descriptor] {
        &self.descriptors[..self.bounds[posts.min(self.len() as u64) as usize]]
    }
}

/// The lists as one, and their bounds in it.
fn joined(lists: &[Vec<Descriptor>]) -> (Vec<Descriptor>, Vec<usize>) {
    let ends = lists.iter().scan(0, |end, list| {
        *end += list.len();
        Some(*end)
    });
    (lists.concat(), [0].into_iter().chain(ends).collect())
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;

    use super::*;
    use crate::plan::{MAX_REQUESTS, Plan};
    use crate::settings::Settings;

    fn rings(flags: &str) -> (Plan, Vec<Ring>) {
        let settings = Settings::from_flags(flags);
        let workload = settings.workload();
        let plan = Plan::new(workload, None);
        let requests = Requests::Walk(Walk::of_row(workload, workload.sweep.largest(), plan.span));
        let rings = plan.streams.iter().map(|stream| Ring::new(&requests, stream)).collect();
        (plan, rings)
    }

    proptest! {
        #![proptest_config(crate::plan::seeded())]

        #[test]
        fn blocks_are_disjoint_stay_in_their_slice_and_cover_it(
            (block, batch, depth, threads) in (1..200usize, 1..9usize, 1..4usize, 1..4usize),
            spare in 0..5000usize,
            layout in prop::sample::select(&["contiguous", "scattered"]),
            seed: u64,
        ) {
            let total = block * batch * depth * threads + spare;
            let (plan, rings) = rings(&format!(
                "--block_size {block} --batch_size {batch} --pipeline_depth {depth} --seed {seed} \
                 --num_threads {threads} --total_buffer_size {total} --layout {layout}"
            ));
            for (stream, ring) in plan.streams.iter().zip(&rings) {
                prop_assert!(ring.len() >= depth && (ring.len() + 1) * block * batch > plan.span);
                prop_assert!((0..ring.len()).all(|slot| ring.request(slot).len() == batch));
                let (mut local, mut remote) = (HashSet::new(), HashSet::new());
                for descriptor in ring.reached_by(u64::MAX) {
                    prop_assert_eq!(descriptor.len, block);
                    for (seen, offset) in [
                        (&mut local, descriptor.local - stream.initiator.offset),
                        (&mut remote, descriptor.remote - stream.target.offset),
                    ] {
                        prop_assert!(offset % block == 0 && offset + block <= plan.span);
                        prop_assert!(seen.insert(offset));
                    }
                }
            }
        }
    }

    #[test]
    fn scattering_depends_on_the_seed_and_differs_between_the_sides() {
        let scattered = |seed: u64| {
            let flags =
                format!("--layout scattered --block_size 1K --total_buffer_size 1M --seed {seed}");
            rings(&flags).1[0].reached_by(u64::MAX).to_vec()
        };
        assert_eq!(scattered(1), scattered(1));
        assert_ne!(scattered(1), scattered(2));
        assert!(scattered(1).iter().filter(|block| block.local == block.remote).count() < 10);
    }

    #[test]
    fn a_ring_is_capped_and_a_fixed_one_has_a_request_for_each_place_in_the_pipeline() {
        assert_eq!(rings("--block_size 1 --total_buffer_size 1M").1[0].len(), MAX_REQUESTS);
        let fixed = "--block_size 1K --total_buffer_size 1M --addresses fixed --pipeline_depth 3";
        assert_eq!(rings(fixed).1[0].len(), 3);
    }
}
