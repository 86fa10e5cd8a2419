//! What rank 0 may ask of a rank on another host. It chooses sizes and requests, but neither files,
//! threads nor peers, which follow from the workload.

use std::time::Duration;

use anyhow::{Result, bail, ensure};

use crate::measure::Job;
use crate::plan::{End, Plan, RankPlan, Stream};
use crate::rank::{Command, MAX_MESSAGE_LEN, Phase};
use crate::settings::{MIN_INTERVAL, RATES, Randomize, Workload};
use crate::workload::Requests;

/// Leaves room for the text of a failure.
const MESSAGE_BASE_LEN: u64 = 256 << 10;
/// Twice what a stream and its buffer take in `Start`.
const MESSAGE_LEN_PER_STREAM: u64 = 640;

pub(super) struct Script {
    /// This and the streams have rank 0's sizes once `Start` has passed.
    rank: RankPlan,
    streams: Vec<Stream>,
    ranks: usize,
    /// How many of `Start`, `Allocate` and `Connect` have passed. Each repeat would take more memory.
    steps: usize,
    /// No command passes until the last has its reply, so none piles up. One that is refused, here or
    /// later, never gets one.
    is_awaiting_reply: bool,
}

impl Script {
    pub(super) fn new(workload: &Workload, rank: RankPlan) -> Self {
        let plan = Plan::new(workload, None);
        let (streams, ranks) = (plan.streams_of(rank.index).collect(), plan.ranks.len());
        Self { rank, streams, ranks, steps: 0, is_awaiting_reply: false }
    }

    /// Only a rank that posts is sent something of unknown length: the metadata of its targets.
    pub(super) fn max_message_len(&self) -> u64 {
        let planned = MESSAGE_BASE_LEN + MESSAGE_LEN_PER_STREAM * self.streams.len() as u64;
        if self.posted().next().is_none() { planned.min(MAX_MESSAGE_LEN) } else { MAX_MESSAGE_LEN }
    }

    fn posted(&self) -> impl Iterator<Item = &Stream> {
        self.streams.iter().filter(|stream| stream.initiator.rank == self.rank.index)
    }

    pub(super) fn lanes(&self) -> usize {
        self.streams.len()
    }

    /// The rank's buffers and the rings of a job.
    pub(super) fn bytes_with(&self, job: &Job) -> u64 {
        let rings = job.requests.ring_bytes().saturating_mul(self.streams.len() as u64);
        self.rank.bytes().saturating_add(rings)
    }

    pub(super) fn answered(&mut self) {
        self.is_awaiting_reply = false;
    }

    pub(super) fn check(&mut self, command: &Command) -> Result<()> {
        const CONNECTED: usize = 3;
        let is_early = std::mem::replace(&mut self.is_awaiting_reply, true);
        let (step, is_planned) = match command {
            Command::Configure { .. } | Command::Probe(_) | Command::FileIo(_) => {
                bail!("only its own host deals with its paths and libraries")
            }
            Command::Start { rank, streams } => (0, self.is_own_part(rank, streams)),
            Command::Allocate { ranks, nodes, .. } => {
                (1, *ranks == self.ranks && nodes.len() == self.rank.buffers.len())
            }
            Command::Connect(peers) => (2, peers.iter().all(|(peer, _)| self.leads_to(*peer))),
            Command::Load(job) => (CONNECTED, self.has_room_for(job)),
            Command::Arm(phase) => (CONNECTED, is_feasible(phase)),
            _ => (CONNECTED, true),
        };
        ensure!(!is_early && step == self.steps, "it was given a command out of turn");
        ensure!(is_planned, "it was given a plan that does not follow from the workload");
        if let Command::Start { rank, streams } = command {
            (self.rank, self.streams) = (rank.clone(), streams.clone());
        }
        self.steps = CONNECTED.min(step + 1);
        Ok(())
    }

    fn is_own_part(&self, rank: &RankPlan, streams: &[Stream]) -> bool {
        let role = |rank: &RankPlan| {
            let devices = Vec::from_iter(rank.buffers.iter().map(|buffer| buffer.device));
            (rank.index, rank.side, devices, rank.stores.len())
        };
        let course = |stream: &Stream| {
            let place = |end: End| (end.rank, end.buffer, end.in_storage);
            (stream.id, stream.thread, place(stream.initiator), place(stream.target))
        };
        let fits = |stream: &Stream| {
            [stream.initiator, stream.target].into_iter().all(|end| {
                let size = (end.rank == rank.index).then(|| rank.buffers[end.buffer].size);
                let reach = end.offset.saturating_add(stream.span);
                reach <= isize::MAX as usize && size.is_none_or(|size| reach <= size)
            })
        };
        role(rank) == role(&self.rank)
            && streams.iter().map(course).eq(self.streams.iter().map(course))
            && streams.iter().all(fits)
    }

    fn leads_to(&self, peer: usize) -> bool {
        self.posted().any(|stream| stream.target.rank == peer)
    }

    /// Listed requests and faults are for the self-test, and random places for storage. Neither
    /// leaves its host.
    fn has_room_for(&self, job: &Job) -> bool {
        let (count, fits) = match &job.requests {
            Requests::Walk(walk) if walk.randomize.0 == Randomize::None => {
                (walk.count, self.streams.iter().all(|stream| walk.fits(stream.span)))
            }
            Requests::Cells(cells) => (cells.count, self.streams.iter().all(|it| cells.fits(it))),
            _ => return false,
        };
        fits && job.fault.is_none() && (1..=count).contains(&job.depth)
    }
}

/// Its end must be a time that the clock can show, and its ticks must leave time for requests.
fn is_feasible(phase: &Phase) -> bool {
    i64::try_from(phase.length.time.as_nanos()).is_ok()
        && phase.tick.is_none_or(|tick| (MIN_INTERVAL..=Duration::from_secs(3600)).contains(&tick))
        && phase.pace.is_none_or(|pace| RATES.contains(&pace.per_second))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::group::extremes::{Changes, changed, changes};
    use crate::settings::Settings;
    use crate::workload::{Ring, Walk};

    /// The script of a target, and the commands that take it as far as a loaded job.
    fn target(flags: &str) -> (Script, [Command; 4]) {
        let settings = Settings::from_flags(&format!("--block_size 4K {flags}"));
        let (workload, plan) = (settings.workload(), Plan::new(settings.workload(), Some(1 << 16)));
        let walk = Walk::of_row(workload, workload.sweep.largest(), plan.span);
        let rank = plan.ranks[1].clone();
        let nodes = vec![Some(u32::MAX); rank.buffers.len()];
        let commands = [
            Command::Start { rank: rank.clone(), streams: plan.streams },
            Command::Allocate { greeting: Vec::new(), ranks: 2, nodes },
            Command::Connect(Vec::new()),
            Command::Load(Job::of_workload(workload, Requests::Walk(walk))),
        ];
        (Script::new(workload, rank), commands)
    }

    impl Script {
        /// Whether the command passes. If so, the rank replies.
        fn passes(&mut self, command: &Command) -> bool {
            self.check(command).map(|()| self.answered()).is_ok()
        }
    }

    #[test]
    fn rank_0_cannot_add_files_gpus_threads_or_memory_to_a_plan() {
        let changes: [fn(&mut RankPlan, &mut Vec<Stream>); 7] = [
            |rank, _| rank.stores.push(1 << 40),
            |rank, _| rank.buffers.clear(),
            |rank, _| rank.buffers[0].device = 1,
            |_, streams| streams.push(streams[0]),
            |_, streams| streams[0].id = 1 << 40,
            |_, streams| streams[0].initiator.rank = 1,
            |_, streams| streams[0].span = usize::MAX,
        ];
        for change in changes {
            let (mut script, [mut start, ..]) = target("");
            let Command::Start { rank, streams } = &mut start else { unreachable!() };
            change(rank, streams);
            assert!(script.check(&start).unwrap_err().to_string().contains("does not follow"));
        }
    }

    #[test]
    fn a_target_takes_each_step_once_and_in_turn_and_connects_to_nobody() {
        let passed = |order: &[usize]| {
            let (mut script, commands) = target("");
            let to_initiator = Command::Connect(vec![(0, Vec::new())]);
            let command = |&index| commands.get::<usize>(index).unwrap_or(&to_initiator);
            order.iter().map(command).filter(|command| script.passes(command)).count()
        };
        assert_eq!(passed(&[0, 1, 2, 3, 3]), 5);
        assert_eq!([&[0, 1, 1, 2][..], &[0, 1, 3, 2], &[0, 1, 4, 2]].map(passed), [2; 3]);

        let (mut script, [start, allocate, ..]) = target("");
        script.check(&start).unwrap();
        assert!(script.check(&allocate).is_err(), "the start has had no reply");
    }

    #[test]
    fn the_limit_on_a_message_leaves_room_for_a_large_plan() {
        let (script, [start, ..]) = target(
            "--mode MG --num_initiator_dev 1024 --num_target_dev 1024 --num_threads 2 \
             --total_buffer_size 1000T",
        );
        let len = serde_json::to_vec(&start).unwrap().len() as u64;
        assert!(len > MESSAGE_BASE_LEN && 2 * len < script.max_message_len(), "{len}");
    }

    proptest! {
        #![proptest_config(crate::plan::seeded())]

        #[test]
        fn whatever_passes_makes_rings_that_stay_in_their_slices(
            layout in prop::sample::select(&["contiguous", "scattered"]),
            victim in prop::sample::select(&[0, 3]),
            changes in changes(),
        ) {
            let (mut script, commands) = target(&format!("--num_threads 2 --layout {layout}"));
            let change = |index| if index == victim { changes.clone() } else { Changes::new() };
            let passed = commands.iter().enumerate().map_while(|(index, command)| {
                changed(command, &change(index)).filter(|command| script.passes(command))
            });
            if let Some(Command::Load(job)) = passed.last() {
                for stream in &script.streams {
                    let ring = Ring::new(&job.requests, stream);
                    prop_assert!(ring.len() >= job.depth.max(1));
                    let size = script.rank.buffers[0].size;
                    let blocks = ring.reached_by(u64::MAX);
                    prop_assert!(blocks.iter().all(|block| block.remote + block.len <= size));
                }
            }
        }
    }
}
