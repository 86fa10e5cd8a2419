//! The course of a check: every path once, the suspects again, and then all at once.

use std::collections::BTreeMap;
use std::thread;

use anyhow::{Result, anyhow};

use super::blame::{self, Judged};
use super::crowd::Crowd;
use super::judge::{Ailment, Judge};
use super::path::{Kind, Path, Spot};
use super::schedule::{self, Round, Schedule, Trial};
use super::trial::Trials;
use super::{roll, wording};
use crate::group::{Crew, Hand, check_interrupt};
use crate::report::Progress;
use crate::result::acceptance::{Acceptance, Edge, Member};
use crate::settings::{CheckFlags, Settings};

/// A suspect is measured this often before it is blamed. The last time, nothing else runs.
const ATTEMPTS: u32 = 3;
/// Each failure may take a time-out.
const ATTEMPTS_IF_BROKEN: u32 = 2;
/// Once this many for each host have failed alone too, the rest go in rounds, or the time would grow
/// with the square of the hosts.
const ALONE_PER_HOST: usize = 4;

pub(super) struct Inspector<'a> {
    trials: Trials<'a>,
    paths: Vec<Path>,
    first_rounds: Vec<Round>,
    crowds: Vec<Crowd>,
}

impl<'a> Inspector<'a> {
    pub(super) fn new(flags: &'a CheckFlags, settings: &'a Settings, crew: &'a Crew) -> Self {
        let present = crew.hands.iter().enumerate().filter(|(_, hand)| hand.problem().is_none());
        let mut hosts = Vec::from_iter(present.map(|(rank, hand)| (rank, &hand.profile)));
        // Ranks may go by arrival, and two checks should pair the same GPUs to be comparable.
        hosts.sort_by_key(|&(rank, _)| &crew.hands[rank].name);
        let Schedule { paths, rounds } = Schedule::of(&hosts);
        let trials = Trials { flags, settings, crew, names: Member::names(&members(crew)) };
        Self { trials, paths, first_rounds: rounds, crowds: Vec::new() }
    }

    /// Calls `save` after each stage.
    pub(super) fn inspect(&mut self, save: &mut dyn FnMut(&Self) -> Result<()>) -> Result<()> {
        let rounds = std::mem::take(&mut self.first_rounds);
        self.play_all(&rounds, "measuring each link")?;
        save(self)?;
        // Paths that a failure kept from their first measurement may shift the norm.
        let mut patience = ALONE_PER_HOST * self.trials.crew.hands.len();
        while let Some(least) = self.suspects().iter().map(|&it| self.paths[it].attempts).min() {
            let mut due = self.suspects();
            due.retain(|&it| self.paths[it].attempts == least);
            let mut rounds = schedule::again(&self.paths, &due);
            if least + 1 == ATTEMPTS {
                self.play_alone(&mut rounds, &mut patience)?;
            }
            self.play_all(&rounds, "measuring suspects again")?;
        }
        save(self)?;
        [Kind::Network, Kind::GpuNetwork].into_iter().try_for_each(|kind| self.crowd(kind))
    }

    fn is_lost(&self, path: &Path) -> bool {
        [path.from, path.to].iter().any(|end| self.trials.crew.hands[end.host].problem().is_some())
    }

    fn attempts_for(ailment: &Ailment) -> u32 {
        match ailment {
            Ailment::WrongBytes(_) | Ailment::Staged(_) => 1,
            Ailment::Broken(_) => ATTEMPTS_IF_BROKEN,
            _ => ATTEMPTS,
        }
    }

    /// The paths that ail, but might pass another time.
    fn suspects(&self) -> Vec<usize> {
        let judge = Judge::new(&self.paths, self.trials.flags.budget);
        let is_suspect = |path: &Path| {
            !self.is_lost(path)
                && judge.ailment(path).is_some_and(|it| path.attempts < Self::attempts_for(&it))
        };
        (0..self.paths.len()).filter(|&index| is_suspect(&self.paths[index])).collect()
    }

    fn play_all(&mut self, rounds: &[Round], what: &str) -> Result<()> {
        let progress = Progress::new(rounds.len())?;
        progress.announce(what.into());
        rounds.iter().try_for_each(|round| self.play(round).and(progress.advance(|| Ok(()))))
    }

    /// Takes trials out of `rounds` while there is `patience`, which each that fails uses up.
    fn play_alone(&mut self, rounds: &mut [Round], patience: &mut usize) -> Result<()> {
        let progress = Progress::new(rounds.iter().map(Vec::len).sum())?;
        progress.announce("measuring suspects alone".into());
        for round in rounds {
            while let Some(trial) = round.pop_if(|_| *patience > 0) {
                self.play(std::slice::from_ref(&trial))?;
                let judge = Judge::new(&self.paths, self.trials.flags.budget);
                *patience -=
                    usize::from(trial.iter().any(|&it| judge.ailment(&self.paths[it]).is_some()));
                progress.advance(|| Ok(()))?;
            }
        }
        Ok(())
    }

    fn play(&mut self, round: &[Trial]) -> Result<()> {
        let outcomes = thread::scope(|scope| {
            let start = |trial: &Trial| {
                let ends = Vec::from_iter(
                    trial.iter().map(|&it| [self.paths[it].from, self.paths[it].to]),
                );
                let trials = &self.trials;
                thread::Builder::new()
                    .name("trial".into())
                    .spawn_scoped(scope, move || trials.run(&ends))
            };
            let threads = Vec::from_iter(round.iter().map(start));
            let ended = threads
                .into_iter()
                .map(|it| it?.join().map_err(|_| anyhow!("a thread panicked"))?);
            ended.collect::<Result<Vec<_>>>()
        })?;
        // Ctrl-C also kills this host's ranks, through no fault of their paths.
        check_interrupt()?;
        for (&index, outcome) in round.iter().flatten().zip(outcomes.into_iter().flatten()) {
            self.paths[index].note(outcome);
        }
        Ok(())
    }

    /// Without the hosts that are known to be at fault, which would only slow their partners.
    fn crowd(&mut self, kind: Kind) -> Result<()> {
        let progress = Progress::new(1)?;
        progress.announce("measuring all links at once".into());
        while let spots @ [_, _, ..] = &self.sound_spots(kind)[..] {
            let mut crowd = Crowd::of(spots.into());
            if crowd.measure(&self.trials)? {
                self.crowds.push(crowd);
                break;
            }
        }
        Ok(())
    }

    /// One for each of some hosts, among which all links have passed.
    fn sound_spots(&self, kind: Kind) -> Vec<Spot> {
        let judge = Judge::new(&self.paths, self.trials.flags.budget);
        let (mut spots, mut ailing) = (BTreeMap::new(), Vec::new());
        for path in self.paths.iter().filter(|path| path.kind() == kind && !self.is_lost(path)) {
            spots
                .entry(path.from.host)
                .and_modify(|it: &mut Spot| *it = path.from.min(*it))
                .or_insert(path.from);
            ailing.extend(judge.ailment(path).map(|_| [path.from.host, path.to.host]));
        }
        loop {
            let mut counts = BTreeMap::new();
            ailing.iter().flatten().for_each(|&host| *counts.entry(host).or_insert(0) += 1);
            let Some((worst, _)) = counts.into_iter().max_by_key(|&(_, count)| count) else {
                return spots.into_values().collect();
            };
            spots.remove(&worst);
            ailing.retain(|hosts| !hosts.contains(&worst));
        }
    }

    /// Puts into `result` what is known so far. A suspect is no finding yet.
    pub(super) fn record(&self, result: &mut Acceptance) {
        let (judge, names) =
            (Judge::new(&self.paths, self.trials.flags.budget), &self.trials.names);
        let hosts = members(self.trials.crew);
        let host_of = |spot: Spot| hosts[spot.host].host.clone().unwrap_or_default();
        let lost_end = |path: &Path| {
            [path.from, path.to].into_iter().find(|it| hosts[it.host].problem.is_some())
        };
        let mut judged = Vec::<Judged>::new();
        result.links.clear();
        for path in self.paths.iter().filter(|path| path.attempts > 0) {
            let ailment = judge.ailment(path);
            let is_settled =
                ailment.as_ref().is_none_or(|it| path.attempts >= Self::attempts_for(it));
            let failure = match (&ailment, lost_end(path)) {
                (Some(Ailment::Broken(_)), Some(end)) => {
                    Some(format!("{} dropped out", names[end.host]))
                }
                _ => {
                    judged.extend(is_settled.then(|| (path, ailment.clone())));
                    ailment.as_ref().map(wording::symptom)
                }
            };
            let (from, to) =
                (path.from.terminal(&host_of(path.from)), path.to.terminal(&host_of(path.to)));
            result.links.push(Edge {
                from,
                to,
                passed: failure.is_none(),
                failure,
                like_gb_s: judge.like(path).gb_s,
                ..figures_of(path)
            });
        }
        result.links.sort_by_key(|link| (link.from.rank, link.to.rank));
        result.all_at_once = self.crowds.iter().flat_map(|crowd| crowd.shares(&host_of)).collect();
        result.findings = roll::findings(&hosts);
        result
            .findings
            .extend(blame::charges(&judged).iter().map(|it| wording::finding(it, names)));
        result.findings.extend(self.crowds.iter().flat_map(|crowd| crowd.findings(names)));
        result.hosts = hosts;
    }
}

fn figures_of(path: &Path) -> Edge {
    let best = path.best.as_ref().filter(|_| path.wrong.is_none() && path.error.is_none());
    Edge {
        bandwidth_gb_s: best.map(|it| it.gb_s),
        latency_us: best.map(|it| it.median_us),
        verified: if path.wrong.is_some() { Some(false) } else { best.map(|_| true) },
        limit_gb_s: path.limit_gb_s(),
        both_ways_gb_s: best.and_then(|it| it.both_ways_gb_s),
        tail_latency_us: best.map(|it| it.tail_us),
        spread: best.and_then(|it| it.spread),
        route: best.map(|it| it.route.name.clone() + if it.route.staged { ", staged" } else { "" }),
        measurements: path.attempts,
        nics: best.map(|it| it.strands.clone()).unwrap_or_default(),
        ..Edge::default()
    }
}

fn members(crew: &Crew) -> Vec<Member> {
    let member = |(rank, hand): (usize, &Hand)| Member {
        rank,
        host: hand.name.clone(),
        shares_host_with: hand.shares_host_with,
        devices: hand.profile.gpus.iter().map(|(gpu, _)| gpu.clone()).collect(),
        remarks: hand.profile.remarks.clone(),
        driver_failures: hand.profile.driver_failures.clone(),
        problem: hand.problem().cloned(),
    };
    crew.hands.iter().enumerate().map(member).collect()
}
