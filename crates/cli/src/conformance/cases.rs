//! The cases, as data. Each runs on two threads at once, and is posted again with new bytes.

use lanebench_engine::{Descriptor, Op};
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use crate::measure::Job;
use crate::settings::{Layout, Randomize, Shape, WorkerType, Workload, name_of};
use crate::worker::Fault;
use crate::workload::{Requests, Walk, Zone};

/// The bytes that a thread's requests may use on either side.
pub(super) const SPAN: usize = 3 << 20;

pub(crate) struct Case {
    pub(crate) name: String,
    pub(super) job: Job,
    /// By each thread.
    pub(super) posts: u64,
    /// The complaint that an injected fault must draw.
    pub(super) must_find: Option<&'static str>,
}

impl Case {
    /// NVSHMEM has neither notifications nor registration, and storage has nobody to notify.
    fn suits(&self, workload: &Workload) -> bool {
        match workload.transport.worker_type {
            WorkerType::Nvshmem => !(self.job.notify || self.job.reregister),
            _ => !(self.job.notify && workload.medium().is_some()),
        }
    }
}

/// A path with many regions gets only the cases in which those make a difference.
pub(crate) fn cases(workload: &Workload) -> Vec<Case> {
    let mut cases = if workload.regions() > 1 { over_regions(workload) } else { in_one_region() };
    cases.retain(|case| case.suits(workload));
    cases
}

fn walk(layout: Layout, block: usize, batch: usize, count: usize) -> Walk {
    let (shape, randomize) = (Shape::new(block, batch), (Randomize::None, 0));
    Walk { shape, zones: Vec::new(), layout, count, seed: 1, randomize }
}

/// Listed blocks lead from any region to any other, and are cut where they leave one.
fn over_regions(workload: &Workload) -> Vec<Case> {
    let mut all = Vec::new();
    for op in [Op::Write, Op::Read] {
        let pages = |block, batch, count| {
            let walk = walk(Layout::Scattered, block, batch, count);
            let zones = Zone::of_row(workload, walk.shape, SPAN);
            Job::plain(op, Requests::Walk(Walk { zones, ..walk }))
        };
        let parts = Job::plain(op, Requests::Listed(mixed_lengths(12_000)));
        let anew = Job { recreate: true, reregister: true, depth: 2, ..pages(1000, 7, 4) };
        let notify = Job { notify: true, inspect_on_notify: op == Op::Write, ..pages(1000, 9, 4) };
        // Storage has no guard, so the stray byte must stay within it.
        let end = SPAN - usize::from(workload.medium().is_some());
        let overrun = vec![vec![block(SPAN - 9, end - 9, 9)]];
        let overrun = Job::plain(op, Requests::Listed(overrun));
        let overrun = Job { fault: Some(Fault::OverrunsByOneByte), ..overrun };
        let cases = [
            ("pages of many regions", 2, pages(16 << 10, 32, 2), None),
            ("parts of many regions", 3, parts, None),
            ("pages registered again", 6, anew, None),
            ("a notification follows all regions", 4, notify, None),
            ("catches an overrun of a region", 1, overrun, Some("no descriptor names it")),
        ];
        all.extend(cases.map(|(name, posts, job, must_find)| Case {
            name: format!("{}, {name}", name_of(op)),
            job,
            posts,
            must_find,
        }));
    }
    all
}

fn in_one_region() -> Vec<Case> {
    let mut all = Vec::new();
    for op in [Op::Write, Op::Read] {
        let listed = |requests: Vec<Vec<Descriptor>>| {
            (requests.len() as u64, Job::plain(op, Requests::Listed(requests)))
        };
        let walk = |layout, block, batch, count| {
            Job::plain(op, Requests::Walk(walk(layout, block, batch, count)))
        };
        let small = || walk(Layout::Scattered, 1000, 4, 16);
        let notifying =
            Job { notify: true, inspect_on_notify: op == Op::Write, depth: 4, ..small() };
        let sound = [
            (
                "single bytes at both ends",
                listed(vec![vec![block(0, SPAN - 1, 1)], vec![block(SPAN - 1, 0, 1)]]),
            ),
            ("one large block at odd offsets", listed(vec![vec![block(1, 17, SPAN - 20)]])),
            ("every alignment", listed(vec![alignments()])),
            ("pages, then an odd block", listed(vec![pages_then_odd_block()])),
            ("mixed lengths", listed(mixed_lengths(40))),
            (
                "empty requests and blocks",
                listed(vec![vec![], vec![block(5, 9, 0), block(7, 30, 2), block(0, 0, 0)]]),
            ),
            ("adjacent blocks", (2, walk(Layout::Contiguous, 4096, 96, 2))),
            ("scattered pages", (2, walk(Layout::Scattered, 16 << 10, 32, 2))),
            ("thousands of blocks", (1, walk(Layout::Scattered, 72, 5000, 1))),
            ("part of the ring", (5, small())),
            ("a deep pipeline", (700, Job { depth: 300, ..walk(Layout::Scattered, 256, 2, 300) })),
            ("rebuilt requests", (40, Job { recreate: true, depth: 3, ..small() })),
            (
                "memory registered again",
                (20, Job { recreate: true, reregister: true, depth: 2, ..small() }),
            ),
            ("notifications follow their data", (16, notifying.clone())),
            (
                "a notification follows a large block",
                (
                    1,
                    Job {
                        depth: 1,
                        requests: walk(Layout::Contiguous, SPAN, 1, 1).requests,
                        ..notifying
                    },
                ),
            ),
        ];
        let mut add = |name, (posts, job), must_find| {
            all.push(Case { name: format!("{}, {name}", name_of(op)), job, posts, must_find });
        };
        for (name, case) in sound {
            add(name, case, None);
        }
        for (name, fault, complaint) in [
            ("catches skipped reposts", Fault::SkipsReposts, "never written"),
            ("catches swapped blocks", Fault::SwapsBlocks, "wrong data"),
            ("catches an overrun", Fault::OverrunsByOneByte, "no descriptor names it"),
            ("catches lost notifications", Fault::LosesNotifications, "came when 0 was due"),
        ] {
            let job = Job {
                fault: Some(fault),
                notify: matches!(fault, Fault::LosesNotifications),
                ..small()
            };
            add(name, (2, job), Some(complaint));
        }
        if op == Op::Write {
            let fault = Some(Fault::NotifiesEarly);
            let job = Job { fault, notify: true, inspect_on_notify: true, ..small() };
            add("catches early notifications", (2, job), Some("came before its data"));
        }
    }
    all
}

fn block(local: usize, remote: usize, len: usize) -> Descriptor {
    Descriptor { local, remote, len }
}

/// Each pair of offsets within a 16-byte word, with lengths around the word's size.
fn alignments() -> Vec<Descriptor> {
    const LENGTHS: [usize; 7] = [1, 3, 15, 16, 17, 47, 200];
    let nth = |index: usize| {
        block(index * 256 + index % 16, index * 256 + index / 16 % 16, LENGTHS[index / 256])
    };
    (0..256 * LENGTHS.len()).map(nth).collect()
}

/// Misleads a backend that judges a request by its first blocks.
fn pages_then_odd_block() -> Vec<Descriptor> {
    let page = |index: usize| block(index * 8192, (40 - index) * 4096, 4096);
    (0..40).map(page).chain([block(SPAN - 4001, SPAN - 4003, 3999)]).collect()
}

/// Requests whose blocks differ in length by up to five orders of magnitude, with gaps of less
/// than `gap` bytes.
fn mixed_lengths(gap: usize) -> Vec<Vec<Descriptor>> {
    let mut random = SmallRng::seed_from_u64(1);
    let lengths = (0..180).map(|index| random.random_range(1..=1usize << (index % 16 + 1)));
    let mut blocks: Vec<_> = lengths.chain([300_001]).map(|len| block(0, 0, len)).collect();
    let mut lay_out = |offset: fn(&mut Descriptor) -> &mut usize| {
        blocks.shuffle(&mut random);
        let mut end = 0;
        for block in &mut blocks {
            *offset(block) = end + random.random_range(0..gap);
            end = *offset(block) + block.len;
        }
    };
    lay_out(|block| &mut block.local);
    lay_out(|block| &mut block.remote);
    blocks.chunks(61).map(<[_]>::to_vec).collect()
}
