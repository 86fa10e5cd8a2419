//! One direction between two memories, and what its measurements have shown.

use lanebench_engine::DeviceId;

use crate::result::Route;
use crate::result::acceptance::{Strand, Terminal};

/// A host's own memory, or that of one of its GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Spot {
    pub(super) host: usize,
    pub(super) gpu: Option<DeviceId>,
}

/// A fault in one kind may show in later ones too, but not the other way round.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    /// Within a host that has nothing else to check.
    Memory,
    /// Between a GPU and its host.
    Bus,
    /// Between two GPUs of a host.
    Peer,
    Network,
    GpuNetwork,
}

/// The same for all paths of one kind that should be as fast.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Build {
    /// Of the GPUs at its ends.
    pub(super) models: [Option<String>; 2],
    /// Whether two GPUs of a host lie under one PCIe root.
    pub(super) shares_a_root: bool,
}

#[derive(Debug)]
pub(super) struct Path {
    pub(super) from: Spot,
    pub(super) to: Spot,
    pub(super) build: Build,
    /// Of the GPU's PCIe link, if that is all that it crosses.
    pub(super) bus_gb_s: Option<f64>,
    pub(super) attempts: u32,
    /// Others are held against these, since only suspects get to improve on them.
    pub(super) first: Option<Figures>,
    pub(super) best: Option<Figures>,
    /// Why the latest attempt gave no figures.
    pub(super) error: Option<String>,
    /// No later attempt makes up for wrong bytes.
    pub(super) wrong: Option<String>,
}

#[derive(Clone, Debug)]
pub(super) struct Figures {
    pub(super) gb_s: f64,
    pub(super) spread: Option<f64>,
    pub(super) both_ways_gb_s: Option<f64>,
    pub(super) nics_gb_s: Option<f64>,
    pub(super) quickest_us: f64,
    pub(super) median_us: f64,
    pub(super) tail_us: f64,
    pub(super) route: Route,
    pub(super) strands: Vec<Strand>,
}

#[derive(Clone, Debug)]
pub(super) enum Outcome {
    Measured(Figures),
    Wrong(String),
    Failed(String),
}

impl Spot {
    pub(super) fn terminal(self, host: &str) -> Terminal {
        let device = self.gpu.map_or(Terminal::HOST_MEMORY.into(), |id| id.to_string());
        Terminal { rank: self.host, host: host.into(), device }
    }

    /// `names` are those of the hosts.
    pub(super) fn name(self, names: &[String]) -> String {
        self.terminal("").name(names)
    }
}

impl Kind {
    pub(super) fn of(from: Spot, to: Spot) -> Self {
        match (from.host == to.host, from.gpu.is_some(), to.gpu.is_some()) {
            (true, false, false) => Self::Memory,
            (true, true, true) => Self::Peer,
            (true, ..) => Self::Bus,
            (false, false, false) => Self::Network,
            (false, ..) => Self::GpuNetwork,
        }
    }

    pub(super) fn leaves_the_host(self) -> bool {
        self >= Self::Network
    }
}

impl Path {
    pub(super) fn new(from: Spot, to: Spot) -> Self {
        Self {
            from,
            to,
            build: Build::default(),
            bus_gb_s: None,
            attempts: 0,
            first: None,
            best: None,
            error: None,
            wrong: None,
        }
    }

    pub(super) fn kind(&self) -> Kind {
        Kind::of(self.from, self.to)
    }

    pub(super) fn limit_gb_s(&self) -> Option<f64> {
        let figures = self.best.as_ref()?;
        self.bus_gb_s.filter(|_| !figures.route.staged).or(figures.nics_gb_s)
    }

    pub(super) fn note(&mut self, outcome: Outcome) {
        (self.attempts, self.error) = (self.attempts + 1, None);
        match outcome {
            Outcome::Measured(new) => {
                self.first.get_or_insert_with(|| new.clone());
                self.best = self.best.take().into_iter().chain([new]).reduce(Figures::best_of);
            }
            Outcome::Wrong(what) => drop(self.wrong.get_or_insert(what)),
            Outcome::Failed(why) => self.error = Some(why),
        }
    }
}

impl Figures {
    /// Noise only ever makes a figure worse.
    fn best_of(self, other: Self) -> Self {
        let evenness =
            |it: &Self| it.weakest_strand().map_or(1.0, |(it, best)| it.bandwidth_gb_s / best);
        let even = if evenness(&self) >= evenness(&other) { &self } else { &other };
        Self {
            strands: even.strands.clone(),
            both_ways_gb_s: self
                .both_ways_gb_s
                .into_iter()
                .chain(other.both_ways_gb_s)
                .reduce(f64::max),
            quickest_us: self.quickest_us.min(other.quickest_us),
            median_us: self.median_us.min(other.median_us),
            tail_us: self.tail_us.min(other.tail_us),
            ..if self.gb_s >= other.gb_s { self } else { other }
        }
    }

    /// With the speed of the strongest.
    pub(super) fn weakest_strand(&self) -> Option<(&Strand, f64)> {
        let best = self.strands.iter().map(|strand| strand.bandwidth_gb_s).reduce(f64::max)?;
        let weakest =
            self.strands.iter().min_by(|a, b| a.bandwidth_gb_s.total_cmp(&b.bandwidth_gb_s));
        weakest.zip(Some(best).filter(|&best| best > 0.0))
    }
}
