//! Plays a sequence as a serving cluster would: each rank sends its patterns in order, and a pattern
//! starts when all its senders are free. Those with other senders overlap.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use anyhow::{Result, bail};

use super::bench::MAX_HEAD_START;
use super::{Bench, tallies};
use crate::measure::{Job, Tally, now};
use crate::plan::Stream;
use crate::rank::{Command, Phase, Reply};

/// A pattern with its job.
pub(super) struct Act {
    pub(super) job: Job,
    /// Of its senders, before and after it.
    pub(super) sleeps: [Duration; 2],
}

/// An act that has its senders.
struct Playing {
    step: Step,
    /// How many of them have yet to finish that step.
    busy: usize,
    due: u64,
    /// By rank.
    tallies: Vec<Vec<Tally>>,
}

#[derive(Clone, Copy)]
enum Step {
    Loading,
    /// Since this time.
    Arming(u64),
    /// With how long the senders took to answer.
    Sleeping(u64),
    Driving,
}

struct Stage<'a> {
    bench: &'a mut Bench,
    acts: &'a [Act],
    phase: Phase,
    /// By act.
    streams: Vec<Vec<Stream>>,
    senders: Vec<BTreeSet<usize>>,
    /// By rank: the acts that it has yet to finish, and when it has slept after the last.
    queues: Vec<VecDeque<usize>>,
    free_at: Vec<u64>,
    playing: BTreeMap<usize, Playing>,
    finished: Vec<Vec<Tally>>,
}

/// Returns the tallies of each act. Afterwards the ranks hold different jobs.
pub(super) fn play(bench: &mut Bench, acts: &[Act], phase: Phase) -> Result<Vec<Vec<Tally>>> {
    let streams = Vec::from_iter(acts.iter().map(|act| bench.streams_in(&act.job)));
    let senders_of = |all: &Vec<Stream>| all.iter().map(|stream| stream.initiator.rank).collect();
    let senders: Vec<BTreeSet<_>> = streams.iter().map(senders_of).collect();
    let mut queues = vec![VecDeque::new(); bench.plan.ranks.len()];
    for (act, senders) in senders.iter().enumerate() {
        senders.iter().for_each(|&rank| queues[rank].push_back(act));
    }
    let (free_at, finished) = (vec![now(); queues.len()], vec![Vec::new(); acts.len()]);
    let playing = BTreeMap::new();
    let mut stage =
        Stage { bench, acts, phase, streams, senders, queues, free_at, playing, finished };
    (0..stage.queues.len()).for_each(|rank| stage.start_next_of(rank));
    while !stage.playing.is_empty() {
        if stage.playing.values().all(|it| it.busy == 0) {
            stage.bench.clocks.refresh(&mut stage.bench.group, &stage.bench.plan)?;
        }
        if let Some((rank, reply)) = stage.bench.group.listen()? {
            stage.take(rank, reply)?;
        }
        let idle = stage.playing.iter().filter(|(_, it)| it.busy == 0).map(|(&act, _)| act);
        Vec::from_iter(idle).into_iter().try_for_each(|act| stage.advance(act))?;
    }
    Ok(stage.finished)
}

impl Stage<'_> {
    fn start_next_of(&mut self, rank: usize) {
        let Some(&act) = self.queues[rank].front() else { return };
        let senders = &self.senders[act];
        let is_next = |&rank: &usize| self.queues[rank].front() == Some(&act);
        if self.playing.contains_key(&act) || !senders.iter().all(is_next) {
            return;
        }
        let free_at = senders.iter().map(|&rank| self.free_at[rank]).max().unwrap_or_default();
        let due = free_at + self.acts[act].sleeps[0].as_nanos() as u64;
        let jobs = self.bench.parts_of(&self.acts[act].job);
        for &rank in senders {
            self.bench.group.tell_one(rank, Command::Load(jobs[rank].clone()));
        }
        let (busy, tallies) = (senders.len(), vec![Vec::new(); self.queues.len()]);
        self.playing.insert(act, Playing { step: Step::Loading, busy, due, tallies });
    }

    fn take(&mut self, rank: usize, reply: Reply) -> Result<()> {
        let playing = self.queues[rank].front().and_then(|act| self.playing.get_mut(act));
        let Some(playing) = playing.filter(|it| it.busy > 0) else {
            bail!("{} answered out of turn", self.bench.group.name(rank));
        };
        playing.busy -= 1;
        if let Reply::Tallies(own) = reply {
            let ours = own.into_iter().map(|tally| self.bench.clocks.in_our_time(rank, tally));
            playing.tallies[rank] = ours.collect();
        }
        Ok(())
    }

    /// Takes an act whose senders have all answered to its next step.
    fn advance(&mut self, act: usize) -> Result<()> {
        let Some(playing) = self.playing.get_mut(&act) else { return Ok(()) };
        let (Bench { group, clocks, .. }, senders) = (&*self.bench, &self.senders[act]);
        let lead = MAX_HEAD_START.as_nanos() as u64;
        match playing.step {
            Step::Loading => {
                (playing.step, playing.busy) = (Step::Arming(now()), senders.len());
                senders.iter().for_each(|&rank| group.tell_one(rank, Command::Arm(self.phase)));
            }
            Step::Arming(since) => {
                playing.step = Step::Sleeping(lead.min(now() - since));
                return self.advance(act);
            }
            Step::Sleeping(_) if playing.due > now() + lead => {}
            Step::Sleeping(head_start) => {
                let start = playing.due.max(now() + head_start);
                (playing.step, playing.busy) = (Step::Driving, senders.len());
                for &rank in senders {
                    group.tell_one(rank, Command::Drive(clocks.at_rank(rank, start)));
                }
            }
            Step::Driving => return self.finish(act),
        }
        Ok(())
    }

    fn finish(&mut self, act: usize) -> Result<()> {
        let by_rank = self.playing.remove(&act).map(|it| it.tallies).unwrap_or_default();
        tallies::check(&self.bench.plan, &self.streams[act], &by_rank, false)?;
        self.finished[act] = by_rank.concat();
        let senders = std::mem::take(&mut self.senders[act]);
        for &rank in &senders {
            self.queues[rank].pop_front();
            self.free_at[rank] = now() + self.acts[act].sleeps[1].as_nanos() as u64;
        }
        senders.into_iter().for_each(|rank| self.start_next_of(rank));
        Ok(())
    }
}
