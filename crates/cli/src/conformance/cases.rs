//! The cases, as data. Each runs on two threads at once, and is posted again with new bytes.

use lanebench_engine::{Descriptor, Op};
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use crate::measure::Job;
use crate::settings::{Layout, Randomize, Shape, WorkerType, Workload, name_of};
use crate::worker::Fault;
use crate::workload::{Requests, Walk};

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
    pub(crate) fn suits(&self, workload: &Workload) -> bool {
        match workload.transport.worker_type {
            WorkerType::Nvshmem => !(self.job.notify || self.job.reregister),
            _ => !(self.job.notify && workload.medium().is_some()),
        }
    }
}

pub(crate) fn cases() -> Vec<Case> {
    let mut all = Vec::new();
    for op in [Op::Write, Op::Read] {
        let listed = |requests: Vec<Vec<Descriptor>>| {
            (requests.len() as u64, Job::plain(op, Requests::Listed(requests)))
        };
        let walk = |layout, block, batch, count| {
            Job::plain(
                op,
                Requests::Walk(Walk {
                    shape: Shape::new(block, batch),
                    zones: Vec::new(),
                    layout,
                    count,
                    seed: 1,
                    randomize: (Randomize::None, 0),
                }),
            )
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
            ("mixed lengths", listed(mixed_lengths())),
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

/// Requests whose blocks differ in length by up to five orders of magnitude.
fn mixed_lengths() -> Vec<Vec<Descriptor>> {
    let mut random = SmallRng::seed_from_u64(1);
    let lengths = (0..180).map(|index| random.random_range(1..=1usize << (index % 16 + 1)));
    let mut blocks: Vec<_> = lengths.chain([300_001]).map(|len| block(0, 0, len)).collect();
    let mut lay_out = |offset: fn(&mut Descriptor) -> &mut usize| {
        blocks.shuffle(&mut random);
        let mut end = 0;
        for block in &mut blocks {
            *offset(block) = end + random.random_range(0..40);
            end = *offset(block) + block.len;
        }
    };
    lay_out(|block| &mut block.local);
    lay_out(|block| &mut block.remote);
    blocks.chunks(61).map(<[_]>::to_vec).collect()
}
