//! What rank 0 may ask of a rank on another host. It chooses sizes and requests, but neither files,
//! threads nor peers, which follow from the workload.

use anyhow::{Result, bail, ensure};

use crate::plan::{End, Plan, RankPlan, Stream};
use crate::rank::Command;
use crate::settings::Workload;

pub(super) struct Script {
    rank: RankPlan,
    streams: Vec<Stream>,
    /// How many of `Start`, `Allocate` and `Connect` have passed. Each repeat would take more memory.
    steps: usize,
}

impl Script {
    pub(super) fn new(workload: &Workload, rank: RankPlan) -> Self {
        let streams = Plan::new(workload, None).streams_of(rank.index).collect();
        Self { rank, streams, steps: 0 }
    }

    pub(super) fn check(&mut self, command: &Command) -> Result<()> {
        let (step, is_planned) = match command {
            Command::Configure { .. } | Command::Probe(_) => {
                bail!("only its own host chooses its paths and libraries")
            }
            Command::Start { rank, streams } => (0, self.is_own_part(rank, streams)),
            Command::Allocate { .. } => (1, true),
            Command::Connect(peers) => (2, peers.iter().all(|(peer, _)| self.leads_to(*peer))),
            _ => return Ok(()),
        };
        ensure!(is_planned, "it was given a plan that does not follow from the workload");
        ensure!(step == self.steps, "it was given a command out of turn");
        self.steps += 1;
        Ok(())
    }

    fn is_own_part(&self, rank: &RankPlan, streams: &[Stream]) -> bool {
        let role = |rank: &RankPlan| (rank.index, rank.side, rank.buffers.len(), rank.stores.len());
        let course = |stream: &Stream| {
            let place = |end: End| (end.rank, end.buffer, end.in_storage);
            (stream.id, place(stream.initiator), place(stream.target))
        };
        let fits = |stream: &Stream| {
            let mut own = [stream.initiator, stream.target].into_iter();
            own.all(|end| {
                end.rank != rank.index
                    || end.offset.saturating_add(stream.span) <= rank.buffers[end.buffer].size
            })
        };
        role(rank) == role(&self.rank)
            && streams.iter().map(course).eq(self.streams.iter().map(course))
            && streams.iter().all(fits)
    }

    fn leads_to(&self, peer: usize) -> bool {
        peer != self.rank.index && self.streams.iter().any(|stream| stream.target.rank == peer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Settings;

    /// The script of a target, and how its true `Start` fares after `change`.
    fn started(change: fn(&mut RankPlan, &mut Vec<Stream>)) -> (Script, Result<()>) {
        let settings = Settings::from_flags("--block_size 4K");
        let Plan { ranks, mut streams, .. } = Plan::new(settings.workload(), Some(1 << 20));
        let (mut script, mut rank) =
            (Script::new(settings.workload(), ranks[1].clone()), ranks[1].clone());
        change(&mut rank, &mut streams);
        let verdict = script.check(&Command::Start { rank, streams });
        (script, verdict)
    }

    #[test]
    fn rank_0_cannot_add_files_threads_or_memory_to_a_plan() {
        let changes: [fn(&mut RankPlan, &mut Vec<Stream>); 6] = [
            |rank, _| rank.stores.push(1 << 40),
            |rank, _| rank.buffers.clear(),
            |_, streams| streams.push(streams[0]),
            |_, streams| streams[0].id = 1 << 40,
            |_, streams| streams[0].initiator.rank = 1,
            |_, streams| streams[0].span = usize::MAX,
        ];
        for change in changes {
            assert!(started(change).1.unwrap_err().to_string().contains("does not follow"));
        }
    }

    #[test]
    fn a_target_allocates_once_and_connects_to_nobody() {
        let (mut script, verdict) = started(|_, _| {});
        verdict.unwrap();
        let allocate = || Command::Allocate { greeting: Vec::new(), ranks: 2, nodes: vec![None] };
        let connect = |peer| Command::Connect(vec![(peer, Vec::new())]);
        let commands = [allocate(), allocate(), connect(0), connect(1), Command::Connect(vec![])];
        let passed = commands.map(|command| script.check(&command).is_ok());
        assert_eq!(passed, [true, false, false, false, true]);
    }
}
