//! Which paths there are, and which are measured at the same time.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::repeat_n;

use lanebench_engine::{DeviceInfo, Placement, Vendor};

use super::path::{Build, Kind, Path, Spot};
use crate::group::Profile;

/// Paths that one set of processes measures, one after the other.
pub(super) type Trial = Vec<usize>;
/// Trials that have no host in common.
pub(super) type Round = Vec<Trial>;

type Gpu = (DeviceInfo, Placement);
/// A rank, with what its host has.
pub(super) type Host<'a> = (usize, &'a Profile);

#[derive(Default)]
pub(super) struct Schedule {
    pub(super) paths: Vec<Path>,
    pub(super) rounds: Vec<Round>,
}

impl Schedule {
    pub(super) fn of(hosts: &[Host]) -> Self {
        let mut all = Self::default();
        all.add_insides(hosts);
        let rounds = tournament(hosts.len());
        for couples in &rounds {
            let trials =
                couples.iter().map(|couple| all.add_among(&couple.map(|it| (hosts[it].0, None))));
            let round = trials.collect();
            all.rounds.push(round);
        }
        all.add_rails(hosts);
        if let ([], [(host, _)]) = (&all.paths[..], hosts) {
            let memory = Spot { host: *host, gpu: None };
            all.paths.push(Path::new(memory, memory));
            all.rounds.push(vec![vec![0]]);
        }
        all.rounds.iter_mut().for_each(|round| round.retain(|trial| !trial.is_empty()));
        all.rounds.retain(|round| !round.is_empty());
        all
    }

    /// All hosts at once, but within each one path at a time, since its paths share buses.
    fn add_insides(&mut self, hosts: &[Host]) {
        for at in 0..hosts.iter().map(|(_, it)| it.gpus.len()).max().unwrap_or(0) {
            let owners = hosts.iter().filter_map(|(host, it)| Some((*host, it.gpus.get(at)?)));
            let round =
                owners.map(|(host, gpu)| self.add_among(&[(host, Some(gpu)), (host, None)]));
            let round = round.collect();
            self.rounds.push(round);
        }
        let peers = hosts.iter().map(|(host, profile)| {
            // Neuron's runtime gives each process cores of its own, so two cannot agree on a pair.
            let gpus = cards(profile).filter(|(gpu, _)| gpu.id.vendor != Vendor::Neuron);
            self.add_among(&Vec::from_iter(gpus.map(|gpu| (*host, Some(gpu)))))
        });
        let round = peers.collect();
        self.rounds.push(round);
    }

    /// Each two hosts meet with GPUs of one number, which moves on from round to round. Every GPU
    /// meets at least two hosts, which tells it apart from its partners.
    fn add_rails(&mut self, hosts: &[Host]) {
        let owners = hosts.iter().map(|(host, profile)| (*host, Vec::from_iter(cards(profile))));
        let owners = Vec::from_iter(owners.filter(|(_, gpus)| !gpus.is_empty()));
        let (rounds, mut seen) = (tournament(owners.len()), BTreeSet::new());
        let rails = owners.iter().map(|(_, gpus)| gpus.len()).max().unwrap_or(0);
        // Of an odd number, one sits out in each round.
        let rounds_per_rail = rounds.len().min(2 + owners.len() % 2);
        let count = rounds.len().max(rounds_per_rail * rails);
        let turns = (0..rails).flat_map(|rail| repeat_n(rail, rounds_per_rail)).cycle();
        for (couples, rail) in rounds.iter().cycle().zip(turns).take(count) {
            let end = |owner: usize| {
                let (host, gpus) = &owners[owner];
                (*host, Some(gpus[rail % gpus.len()]))
            };
            let ends = couples.iter().map(|couple| couple.map(end));
            let new = ends.filter(|ends| seen.insert(ends.map(spot)));
            let round = new.map(|ends| self.add_among(&ends)).collect();
            self.rounds.push(round);
        }
    }

    /// A path from each end to every other.
    fn add_among(&mut self, ends: &[(usize, Option<&Gpu>)]) -> Trial {
        let first = self.paths.len();
        for &from in ends {
            for &to in ends.iter().filter(|&&to| spot(to) != spot(from)) {
                let mut path = Path::new(spot(from), spot(to));
                let models = [from, to].map(|(_, gpu)| gpu.map(|(info, _)| info.name.clone()));
                let [one, other] = [from, to].map(|(_, gpu)| gpu.map(|(_, at)| &at.root));
                path.build =
                    Build { models, shares_a_root: path.kind() == Kind::Peer && one == other };
                let card =
                    from.1.or(to.1).filter(|(it, _)| path.kind() == Kind::Bus && !it.integrated);
                path.bus_gb_s = card.and_then(|(_, at)| Some(at.max_link?.gb_s()));
                self.paths.push(path);
            }
        }
        (first..self.paths.len()).collect()
    }
}

fn spot((host, gpu): (usize, Option<&Gpu>)) -> Spot {
    Spot { host, gpu: gpu.map(|(info, _)| info.id) }
}

/// The GPUs that have memory of their own.
pub(super) fn cards(profile: &Profile) -> impl Iterator<Item = &Gpu> {
    profile.gpus.iter().filter(|(gpu, _)| !gpu.integrated)
}

/// Rounds in which each of `count` meets every other once, by the circle method.
fn tournament(count: usize) -> Vec<Vec<[usize; 2]>> {
    if count < 2 {
        return Vec::new();
    }
    let circle = count.next_multiple_of(2) - 1;
    let round = |turn: usize| {
        let facing =
            (1..=circle / 2).map(|it| [(turn + it) % circle, (turn + circle - it) % circle]);
        let couples = facing.chain([[turn, circle]]).map(|[a, b]| [a.min(b), a.max(b)]);
        couples.filter(|couple| couple[1] < count).collect()
    };
    (0..circle).map(round).collect()
}

/// Rounds for the `suspects`. Each path has a trial to itself, so that it takes no other down with
/// it, except for the two between a GPU and its host, which are also measured together.
pub(super) fn again(paths: &[Path], suspects: &[usize]) -> Vec<Round> {
    let buses = paths.iter().enumerate().filter(|(_, path)| path.kind() == Kind::Bus);
    let buses = BTreeMap::from_iter(buses.map(|(index, path)| ((path.from, path.to), index)));
    let mut trials = BTreeMap::new();
    for &index in suspects {
        let Path { from, to, .. } = paths[index];
        let mut trial =
            Trial::from_iter(buses.get(&(to, from)).copied().into_iter().chain([index]));
        trial.sort_unstable();
        trials.insert(trial, [from.host, to.host]);
    }
    let mut rounds: Vec<(BTreeSet<usize>, Round)> = Vec::new();
    for (trial, hosts) in trials {
        match rounds.iter_mut().find(|(busy, _)| hosts.iter().all(|host| !busy.contains(host))) {
            Some((busy, round)) => {
                busy.extend(hosts);
                round.push(trial);
            }
            None => rounds.push((hosts.into(), vec![trial])),
        }
    }
    rounds.into_iter().map(|(_, round)| round).collect()
}
