//! Connected ranks, and the steps that they take together.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, bail};
use lanebench_engine::{DeviceInfo, Op};

use super::clocks::Clocks;
use super::{hosts, tallies};
use crate::group::{Group, Venue};
use crate::measure::{Job, Tally, now};
use crate::plan::{End, Plan, Stream};
use crate::rank::{Card, Command, Host, Phase, Reply, Started, Steps};
use crate::result::{FileIo, Route};
use crate::settings::{Settings, Workload};
use crate::storage::ObjectRemoval;
use crate::worker::Described;

/// The longest that ranks wait for each other to hear of a start.
pub(super) const MAX_HEAD_START: Duration = Duration::from_millis(100);

pub(crate) struct Bench {
    pub(super) group: Group,
    /// Dropped after the group.
    _objects: Option<ObjectRemoval>,
    pub(super) clocks: Clocks,
    pub(super) plan: Plan,
    /// By rank.
    pub(super) started: Vec<Started>,
    /// By rank.
    pub(super) hosts: Vec<Host>,
    /// Those that have a part in the loaded job.
    pub(super) streams: Vec<Stream>,
    /// Those of the loaded job, by the first stream of each pair.
    pub(super) routes: BTreeMap<usize, Route>,
}

/// What the streams did in one phase.
pub(crate) struct Driven {
    pub(crate) tallies: Vec<Tally>,
    /// What was wrong with the notifications, if anything.
    pub(crate) fault: Option<String>,
}

/// Takes apart replies that must all be of one kind.
macro_rules! expect {
    ($replies:expr, $kind:path) => {
        $replies
            .into_iter()
            .map(|reply| match reply {
                $kind(value) => Ok(value),
                other => bail!("a rank answered out of turn with {other:?}"),
            })
            .collect::<Result<Vec<_>>>()?
    };
}

impl Bench {
    /// Starts the ranks on this host, has them allocate, and connects them.
    pub(crate) fn start(settings: &Settings, plan: Plan) -> Result<Self> {
        Self::start_at(Venue::Here, settings, plan)
    }

    /// The same with ranks that may be on other hosts.
    pub(crate) fn start_at(venue: Venue, settings: &Settings, plan: Plan) -> Result<Self> {
        let mut bench = Self {
            group: Group::new(settings.workload().timeout),
            _objects: None,
            clocks: Clocks::default(),
            plan,
            started: Vec::new(),
            hosts: Vec::new(),
            streams: Vec::new(),
            routes: BTreeMap::new(),
        };
        let filled = venue.fill(&mut bench.group, settings, &bench.plan);
        filled
            .and_then(|()| bench.connect(settings.workload()))
            .inspect_err(|failure| bench.abandon(failure))?;
        let objects = bench.started[0].objects.clone();
        bench._objects = objects.map(|names| ObjectRemoval::new(settings, names));
        Ok(bench)
    }

    fn connect(&mut self, workload: &Workload) -> Result<()> {
        let Self { group, plan, .. } = self;
        let replies = group.ask(|rank| Command::Start {
            rank: plan.ranks[rank].clone(),
            streams: plan.streams_of(rank).collect(),
        })?;
        let mut greeted = expect!(replies, Reply::Greeted);
        let (greeting, nodes) =
            (std::mem::take(&mut greeted[0].greeting), hosts::nodes(plan, &greeted));
        let hosts: Vec<_> = greeted.into_iter().map(|rank| rank.host).collect();
        hosts::check_memory(workload, plan, &hosts)?;
        let replies = group.ask(|rank| Command::Allocate {
            greeting: greeting.clone(),
            ranks: plan.ranks.len(),
            nodes: nodes[rank].clone(),
        })?;
        let started = expect!(replies, Reply::Started);
        group.ask(|rank| {
            let own = plan.streams_of(rank).filter(|stream| stream.initiator.rank == rank);
            let peers: BTreeSet<_> = own.map(|stream| stream.target.rank).collect();
            Command::Connect(
                peers.into_iter().map(|peer| (peer, started[peer].metadata.clone())).collect(),
            )
        })?;
        (self.started, self.hosts) = (started, hosts);
        Ok(())
    }

    /// The names of all hosts but rank 0's.
    pub(crate) fn other_hosts(&self) -> Vec<String> {
        let names = self.hosts.iter().map(|host| &host.name);
        let others: BTreeSet<_> = names.filter(|name| **name != self.hosts[0].name).collect();
        others.into_iter().cloned().collect()
    }

    /// The name of a rank's NIC, of which a backend may tell only the address.
    pub(crate) fn nic_name(&self, rank: usize, known_as: &str) -> String {
        let nic = self.started[rank].network.find(known_as);
        nic.and_then(|nic| nic.names.first()).map_or(known_as, String::as_str).into()
    }

    pub(super) fn is_remote(&self, rank: usize) -> bool {
        self.group.is_remote(rank)
    }

    /// A warning, if some host has more spinning threads than cores.
    pub(crate) fn crowding(&self, workload: &Workload) -> Option<String> {
        hosts::crowding(workload, &self.plan, &self.hosts)
    }

    pub(crate) fn devices(&self) -> impl Iterator<Item = &DeviceInfo> {
        self.started.iter().flat_map(|started| &started.devices)
    }

    /// Prepares a job's requests, and describes the first.
    pub(crate) fn load(&mut self, job: &Job) -> Result<Described> {
        self.streams = self.streams_in(job);
        let jobs = self.parts_of(job);
        let described =
            expect!(self.group.ask(|rank| Command::Load(jobs[rank].clone()))?, Reply::Loaded);
        let described: BTreeMap<_, _> = described.into_iter().flatten().collect();
        self.routes = described.iter().map(|(&id, first)| (id, first.route.clone())).collect();
        described.into_values().next().context("no rank posts requests")
    }

    pub(super) fn streams_in(&self, job: &Job) -> Vec<Stream> {
        self.plan.streams.iter().filter_map(|stream| job.requests.narrow(stream)).collect()
    }

    /// What each rank needs to know of a job.
    pub(super) fn parts_of(&self, job: &Job) -> Vec<Job> {
        let mut own = vec![Vec::new(); self.plan.ranks.len()];
        for stream in self.streams_in(job) {
            own[stream.initiator.rank].push(stream);
            own[stream.target.rank].push(stream);
        }
        own.iter().map(|own| Job { requests: job.requests.among(own), ..*job }).collect()
    }

    /// Gives the sources new bytes, and poisons the destinations.
    pub(crate) fn paint(&mut self, seed: u64) -> Result<()> {
        self.group.ask(|_| Command::Paint(seed)).map(drop)
    }

    /// Runs a phase that has no ticks.
    pub(crate) fn drive(&mut self, phase: Phase) -> Result<Driven> {
        let tallies = self.drive_in_parts(phase, &mut |_, _| Ok(()))?;
        Ok(Driven { fault: self.settle(&tallies)?, tallies })
    }

    /// Passes on what each stream did up to each of its ticks, and returns the rest.
    pub(super) fn drive_in_parts(
        &mut self,
        phase: Phase,
        progress: &mut dyn FnMut(&Self, Tally) -> Result<()>,
    ) -> Result<Vec<Tally>> {
        self.clocks.refresh(&mut self.group, &self.plan)?;
        let began = Instant::now();
        self.group.ask(|_| Command::Arm(phase))?;
        // The next command should reach every rank in less time than that one took there and back.
        let start = now() + began.elapsed().min(MAX_HEAD_START).as_nanos() as u64;
        let mut replies = self.group.tell(|rank| Command::Drive(self.clocks.at_rank(rank, start)));
        while let Some((rank, part)) = self.group.next_tick(&mut replies)? {
            tallies::check_owner(&self.plan, rank, &part)?;
            progress(self, self.clocks.in_our_time(rank, part))?;
        }
        let (by_rank, mut tallies) = (expect!(replies.into_values(), Reply::Tallies), Vec::new());
        tallies::check(&self.plan, &self.streams, &by_rank, phase.yardstick)?;
        for (rank, own) in by_rank.into_iter().enumerate() {
            tallies.extend(own.into_iter().map(|tally| self.clocks.in_our_time(rank, tally)));
        }
        Ok(tallies)
    }

    /// Ends a phase. Returns what was wrong with its notifications, if anything.
    pub(super) fn settle(&mut self, tallies: &[Tally]) -> Result<Option<String>> {
        self.check(tallies, |stream| stream.target, Command::Settle)
    }

    /// What is wrong with the destinations, if anything, after the one phase since the painting.
    pub(crate) fn verify(&mut self, op: Op, tallies: &[Tally]) -> Result<Option<String>> {
        let destination =
            |stream: &Stream| op.source_and_destination(stream.initiator, stream.target).1;
        self.check(tallies, destination, Command::Verify)
    }

    /// Starts a decode-like load on the GPUs that are listed for each rank.
    pub(super) fn compute(&mut self, gpus: &[Vec<Card>]) -> Result<()> {
        self.clocks.refresh(&mut self.group, &self.plan)?;
        self.group.ask(|rank| Command::Compute(gpus[rank].clone())).map(drop)
    }

    /// Stops the loads, and returns what each did between two times.
    pub(super) fn rest(&mut self, from: u64, to: u64) -> Result<Vec<Steps>> {
        let at = |rank, time| self.clocks.at_rank(rank, time);
        let replies = self.group.ask(|rank| Command::Rest(at(rank, from), at(rank, to)))?;
        Ok(expect!(replies, Reply::Steps).concat())
    }

    /// How the files took the latest phase, which read `bytes`.
    pub(super) fn file_io(&mut self, bytes: u64) -> Result<FileIo> {
        Ok(expect!(self.group.ask(|_| Command::FileIo(bytes))?, Reply::FileIo).remove(0))
    }

    /// Tells the rank at one end of each stream how many requests it had, and returns the first
    /// complaint.
    fn check(
        &mut self,
        tallies: &[Tally],
        checker: impl Fn(&Stream) -> End,
        command: fn(Vec<(usize, u64)>) -> Command,
    ) -> Result<Option<String>> {
        let mut sent = vec![Vec::new(); self.plan.ranks.len()];
        for tally in tallies {
            let stream = &self.plan.streams[tally.stream];
            sent[checker(stream).rank].push((tally.stream, tally.requests));
        }
        let verdicts = expect!(self.group.ask(|rank| command(sent[rank].clone()))?, Reply::Verdict);
        let mut named = verdicts.into_iter().enumerate();
        Ok(named.find_map(|(rank, wrong)| Some(format!("{}: {}", self.group.name(rank), wrong?))))
    }

    /// Ends the ranks in good order. Dropping a bench kills them instead.
    pub(crate) fn finish(self) -> Result<()> {
        self.conclude(Ok(()))
    }

    /// The same, after which the supervisors of all ranks share the `verdict` on the run.
    pub(crate) fn conclude(mut self, verdict: Result<()>) -> Result<()> {
        self.group.ask(|_| Command::Disconnect).inspect_err(|failure| self.abandon(failure))?;
        self.group.finish(verdict.as_ref().err());
        verdict
    }

    /// Tells the supervisors of other ranks why this bench is about to be dropped.
    pub(crate) fn abandon(&self, failure: &Error) {
        self.group.announce(Some(failure));
    }
}
