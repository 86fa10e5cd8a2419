//! Holds each path against its like, its link's rate and the user's budget.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::path::{Build, Figures, Kind, Path, Spot};
use crate::result::acceptance::Strand;
use crate::settings::Budget;

/// Of the speed of its like. A link at half its width or rate stays well below this.
const LIKE_SHARE: f64 = 0.7;
/// Of the rate of its NICs.
const NIC_SHARE: f64 = 0.6;
/// Of that of its PCIe link, where headers take more.
const BUS_SHARE: f64 = 0.5;
/// Of the speed of the best NIC of the same path.
const STRAND_SHARE: f64 = 0.6;
/// A path is late if even its quickest write takes this many times the median of its like, since a
/// busy host delays most writes, but a long way all.
const LATE_FACTOR: f64 = 4.0;
/// It must also take this much longer.
const LATE_US: f64 = 1000.0;

#[derive(Clone, Debug)]
pub(super) enum Ailment {
    WrongBytes(String),
    Broken(String),
    /// With the reason why it is not direct.
    Staged(String),
    /// With the speed of the best.
    SlowNic(Strand, f64),
    /// Its speed, and that of the yardstick.
    Slow(Yardstick, f64, f64),
    /// Its latency, and that of its like.
    Late(f64, f64),
    OverLatency(f64, Duration),
}

/// One fault explains only ailments of one family. The gravest comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Family {
    WrongBytes,
    Broken,
    Staged,
    Slow,
    Late,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Yardstick {
    Like,
    LikeBothWays,
    Link,
    Budget,
}

/// What paths of one build show.
#[derive(Clone, Copy, Default)]
pub(super) struct Norm {
    pub(super) gb_s: Option<f64>,
    both_ways_gb_s: Option<f64>,
    median_us: Option<f64>,
    count: usize,
}

pub(super) struct Judge<'a> {
    /// Also by whether they are staged.
    norms: BTreeMap<(Kind, &'a Build, bool), Norm>,
    /// The GPUs that have a direct path, and whether it is one that starts there.
    direct: BTreeSet<(Kind, Spot, bool)>,
    budget: Budget,
}

impl<'a> Judge<'a> {
    pub(super) fn new(paths: &'a [Path], budget: Budget) -> Self {
        let (mut groups, mut direct) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        for (path, first) in paths.iter().filter_map(|path| Some((path, path.first.as_ref()?))) {
            groups.entry((path.kind(), &path.build, first.route.staged)).or_default().push(first);
            if !first.route.staged {
                direct.extend([(path.kind(), path.from, true), (path.kind(), path.to, false)]);
            }
        }
        let norms = groups.into_iter().map(|(key, all)| (key, Norm::of(key.0, &all))).collect();
        Self { norms, direct, budget }
    }

    fn norm(&self, path: &Path, staged: bool) -> Norm {
        self.norms.get(&(path.kind(), &path.build, staged)).copied().unwrap_or_default()
    }

    pub(super) fn like(&self, path: &Path) -> Norm {
        path.best.as_ref().map(|best| self.norm(path, best.route.staged)).unwrap_or_default()
    }

    /// The gravest, if it has any. One that was never tried has none.
    pub(super) fn ailment(&self, path: &Path) -> Option<Ailment> {
        let failure = path.wrong.clone().map(Ailment::WrongBytes);
        failure.or(path.error.clone().map(Ailment::Broken)).or_else(|| {
            let best = path.best.as_ref()?;
            let strand =
                best.weakest_strand().filter(|(it, most)| it.bandwidth_gb_s < STRAND_SHARE * most);
            (self.staging(path, best))
                .or(strand.map(|(strand, most)| Ailment::SlowNic(strand.clone(), most)))
                .or(self.slowness(path, best))
                .or(self.lateness(path, best))
        })
    }

    /// Where GPUs form islands by design, as under two sockets, most paths are staged, but each GPU
    /// has some that are not.
    fn staging(&self, path: &Path, best: &Figures) -> Option<Ailment> {
        let [direct, staged] = [false, true].map(|staged| self.norm(path, staged).count);
        let ends = [(path.kind(), path.from, true), (path.kind(), path.to, false)];
        let is_cut_off = ends.iter().any(|end| !self.direct.contains(end));
        (best.route.staged && direct > 0 && (direct > staged || is_cut_off))
            .then(|| Ailment::Staged(best.route.reason.clone()))
    }

    fn slowness(&self, path: &Path, best: &Figures) -> Option<Ailment> {
        let (like, speed) = (self.like(path), Some(best.gb_s));
        let of_link = if path.kind() == Kind::Bus { BUS_SHARE } else { NIC_SHARE };
        let tests = [
            (Yardstick::Like, speed, like.gb_s, LIKE_SHARE),
            (Yardstick::Link, speed, path.limit_gb_s(), of_link),
            (Yardstick::Budget, speed, self.budget.min_bandwidth, 1.0),
            (Yardstick::LikeBothWays, best.both_ways_gb_s, like.both_ways_gb_s, LIKE_SHARE),
        ];
        tests.into_iter().find_map(|(yardstick, speed, mark, share)| {
            let (speed, mark) = speed.zip(mark)?;
            (speed < share * mark).then_some(Ailment::Slow(yardstick, speed, mark))
        })
    }

    fn lateness(&self, path: &Path, best: &Figures) -> Option<Ailment> {
        let like = self.like(path).median_us;
        let like =
            like.filter(|like| best.quickest_us > f64::max(LATE_FACTOR * like, like + LATE_US));
        let most = self.budget.max_latency.filter(|most| best.tail_us > most.as_secs_f64() * 1e6);
        (most.map(|most| Ailment::OverLatency(best.tail_us, most)))
            .or(like.map(|like| Ailment::Late(best.median_us, like)))
    }
}

impl Norm {
    /// Among few hosts, a bad one has a part in most links, so the norm is near the best. Within a
    /// host it is the median, since a few pairs may have bridges of their own.
    fn of(kind: Kind, all: &[&Figures]) -> Self {
        let better = |count: usize| (count - 1) / if kind.leaves_the_host() { 8 } else { 2 };
        // The sign is that of a worse figure.
        let norm = |figure: fn(&Figures) -> Option<f64>, sign: f64| {
            let mut values = Vec::from_iter(all.iter().filter_map(|it| figure(it)));
            values.sort_by(|a, b| (sign * a).total_cmp(&(sign * b)));
            (values.len() > 1).then(|| values[better(values.len())])
        };
        Self {
            gb_s: norm(|it| Some(it.gb_s), -1.0),
            both_ways_gb_s: norm(|it| it.both_ways_gb_s, -1.0),
            median_us: norm(|it| Some(it.median_us), 1.0),
            count: all.len(),
        }
    }
}

impl Ailment {
    pub(super) fn family(&self) -> Family {
        match self {
            Self::WrongBytes(_) => Family::WrongBytes,
            Self::Broken(_) => Family::Broken,
            Self::Staged(_) => Family::Staged,
            Self::SlowNic(..) | Self::Slow(..) => Family::Slow,
            Self::Late(..) | Self::OverLatency(..) => Family::Late,
        }
    }

    /// Its figure over the one that it was held against.
    pub(super) fn ratio(&self) -> f64 {
        match self {
            Self::SlowNic(strand, best) => strand.bandwidth_gb_s / best,
            Self::Slow(_, own, mark) | Self::Late(own, mark) => own / mark,
            Self::OverLatency(own, most) => own / (most.as_secs_f64() * 1e6),
            _ => 1.0,
        }
    }
}
