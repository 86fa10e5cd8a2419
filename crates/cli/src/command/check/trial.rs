//! Measures some paths in processes of their own, so that a hang or a crash spoils no others.

use anyhow::{Error, Result};
use lanebench_engine::BackendKind;

use super::path::{Figures, Kind, Outcome, Spot};
use crate::group::{Crew, Interrupted, Venue};
use crate::method::{Bench, glance, measure_among};
use crate::plan::{Plan, Side};
use crate::result::acceptance::Strand;
use crate::result::{Link, Row};
use crate::settings::{Cell, CheckFlags, SegType, Settings, Workload};

const BLOCK_WITHIN_A_HOST: usize = 32 << 20;
const BLOCK_BETWEEN_HOSTS: usize = 8 << 20;
/// What a path is first tried with.
const FIRST_BLOCK: usize = 64 << 10;
/// A smaller request is not spread over all NICs.
const BLOCK_PER_NIC: usize = 256 << 10;
const SMALL_BLOCK: usize = 64;
/// A slow path gets blocks so small that this many fit into its time.
const BLOCKS_PER_ROW: f64 = 16.0;
/// The second request keeps the path busy while the first is acknowledged.
const DEPTH: usize = 2;
/// What a thread is sure to send over TCP, in GB/s.
const THREAD_GB_S: f64 = 2.0;
const MAX_THREADS: usize = 8;

pub(super) struct Trials<'a> {
    pub(super) flags: &'a CheckFlags,
    /// Of a trial between hosts.
    pub(super) settings: &'a Settings,
    pub(super) crew: &'a Crew,
    /// Of the hosts.
    pub(super) names: Vec<String>,
}

/// The ranks of one trial.
pub(super) struct Rig {
    bench: Bench,
    pub(super) workload: Workload,
    largest: usize,
    rows: usize,
}

impl Trials<'_> {
    /// An outcome for each of `paths`, which are of one kind. The only error is an interruption.
    pub(super) fn run(&self, paths: &[[Spot; 2]]) -> Result<Vec<Outcome>> {
        let (mut spots, kind) = (paths.concat(), Kind::of(paths[0][0], paths[0][1]));
        spots.sort_by_key(|spot| (spot.gpu.is_none(), *spot));
        if kind != Kind::Memory {
            spots.dedup();
        }
        let ranks = |[from, to]: &[Spot; 2]| {
            let ends =
                [spots.iter().position(|it| it == from), spots.iter().rposition(|it| it == to)];
            ends.map(Option::unwrap_or_default)
        };
        let pairs = Vec::from_iter(paths.iter().map(ranks));
        let mut outcomes = Vec::new();
        if let Err(error) = self.measure(kind, &spots, &pairs, &mut outcomes) {
            outcomes.resize(paths.len(), Outcome::Failed(self.describe(error, &spots)?));
        }
        Ok(outcomes)
    }

    fn measure(
        &self,
        kind: Kind,
        spots: &[Spot],
        pairs: &[[usize; 2]],
        outcomes: &mut Vec<Outcome>,
    ) -> Result<()> {
        let mut rig = self.start(spots, pairs, 1)?;
        if kind == Kind::Bus {
            let mut both = vec![rig.one_way(pairs[0])?, rig.one_way(pairs[1])?];
            if let [Outcome::Measured(one), Outcome::Measured(other)] = &mut both[..] {
                let row = rig.fill(&[[0, 1], [1, 0]])?;
                (one.both_ways_gb_s, other.both_ways_gb_s) =
                    (row.bandwidth_gb_s, row.bandwidth_gb_s);
                row.failure.inspect(|wrong| {
                    both.fill(Outcome::Wrong(format!("both ways at once, {wrong}")))
                });
            }
            outcomes.extend(both);
        } else {
            for &pair in pairs {
                outcomes.push(rig.one_way(pair)?);
            }
        }
        rig.finish()
    }

    /// A rank on each spot. Each posts to up to `fan_out` others at once.
    pub(super) fn start(
        &self,
        spots: &[Spot],
        pairs: &[[usize; 2]],
        fan_out: usize,
    ) -> Result<Rig> {
        let (first, last) = (spots[0], spots[spots.len() - 1]);
        let mut workload = self.settings.workload().clone();
        let usual = if first.host == last.host {
            workload = workload.within_a_host();
            BLOCK_WITHIN_A_HOST
        } else {
            workload.num_threads = self.threads().div_ceil(fan_out);
            BLOCK_BETWEEN_HOSTS
        };
        let largest = self.flags.block_size.unwrap_or(usual).div_ceil(fan_out);
        let mut cells = Vec::from_iter(pairs.iter().map(|&[from, to]| Cell {
            from,
            to,
            bytes: DEPTH * largest,
        }));
        cells.sort_by_key(|cell| (cell.from, cell.to));
        workload.join(spots.len(), cells);
        let memory = |spot: Spot| spot.gpu.map_or(SegType::Dram, |_| SegType::Vram);
        (workload.initiator_seg_type, workload.target_seg_type) = (memory(first), memory(last));
        workload.pipeline_depth = DEPTH;

        let seats = spots.iter().map(|it| self.crew.seat(it.host, it.gpu, it.name(&self.names)));
        let venue = Venue::Seats(seats.collect::<Result<_>>()?);
        let settings = Settings::of_seat(workload.clone(), self.settings.local(), None)?;
        let bench = Bench::start_at(venue, &settings, Plan::new(&workload, None))?;
        Ok(Rig { bench, workload, largest, rows: 0 })
    }

    /// The failure of a trial among `spots`. An interruption says nothing of them, and is passed on.
    pub(super) fn describe(&self, error: Error, spots: &[Spot]) -> Result<String> {
        if error.is::<Interrupted>() {
            return Err(error);
        }
        // The engine knows a peer by its rank in the trial, which a reader would take for a host's.
        let mut text = format!("{error:#}");
        for (rank, spot) in spots.iter().enumerate() {
            for side in [Side::Initiator, Side::Target] {
                let peer = format!("peer {:?}", side.name_of(rank));
                text = text.replace(&peer, &spot.name(&self.names));
            }
        }
        Ok(text)
    }

    fn threads(&self) -> usize {
        let told = self.crew.hands.iter().filter_map(|hand| hand.profile.nic_gb_s).reduce(f64::max);
        let nics = self.settings.local().nics.names().len().max(1);
        let rate = self.flags.link_rate.or(told).unwrap_or(0.0) * nics as f64;
        self.flags
            .num_threads
            .unwrap_or(((rate / THREAD_GB_S).ceil() as usize).clamp(1, MAX_THREADS))
    }
}

impl Rig {
    fn one_way(&mut self, pair @ [from, to]: [usize; 2]) -> Result<Outcome> {
        let large = self.fill(&[pair])?;
        let duration = self.workload.duration / 4;
        let single =
            Workload { num_threads: 1, pipeline_depth: 1, duration, ..self.workload.clone() };
        let small = self.row(&single, &[pair], SMALL_BLOCK.min(self.largest))?;
        if let Some(wrong) = large.failure.as_ref().or(small.failure.as_ref()) {
            return Ok(Outcome::Wrong(wrong.clone()));
        }
        let strand = |link: &Link| Strand {
            from: self.bench.nic_name(from, &link.initiator),
            to: self.bench.nic_name(to, &link.target),
            bandwidth_gb_s: link.gb_s(),
        };
        let is_spread =
            large.links.len() > 1 && large.block_size >= large.links.len() * BLOCK_PER_NIC;
        Ok(Outcome::Measured(Figures {
            gb_s: large.bandwidth_gb_s.unwrap_or(0.0),
            spread: large.spread,
            both_ways_gb_s: None,
            nics_gb_s: large.limit_gb_s.filter(|_| large.backend != BackendKind::Ipc.name()),
            quickest_us: small.service.quickest_us.unwrap_or(small.latency_us.p50),
            median_us: small.latency_us.p50,
            tail_us: if small.has_few_samples() {
                small.latency_us.max
            } else {
                small.latency_us.p99
            },
            strands: large.links.iter().filter(|_| is_spread).map(strand).collect(),
            route: large.route,
        }))
    }

    /// A row of these pairs at once, with blocks that suit their speed.
    pub(super) fn fill(&mut self, pairs: &[[usize; 2]]) -> Result<Row> {
        let (workload, first) = (self.workload.clone(), FIRST_BLOCK.min(self.largest));
        let (speed, nics) = glance(&mut self.bench, &workload, (pairs, first))?;
        let fitting = (speed * workload.duration.as_secs_f64() / BLOCKS_PER_ROW) as usize;
        let least = if nics > 1 { nics * BLOCK_PER_NIC } else { first };
        let block = fitting.min(self.largest).next_power_of_two().max(least).min(self.largest);
        self.row(&workload, pairs, block)
    }

    fn row(&mut self, workload: &Workload, pairs: &[[usize; 2]], block: usize) -> Result<Row> {
        self.rows += 1;
        measure_among(&mut self.bench, workload, (pairs, block), self.rows)
    }

    pub(super) fn finish(self) -> Result<()> {
        self.bench.finish()
    }
}
