//! Finds the fewest parts that explain the ailing paths.

use std::collections::{BTreeMap, BTreeSet};

use super::judge::{Ailment, Family};
use super::path::{Kind, Path, Spot};

/// A part is at fault if this share of its paths ail.
const MOST: f64 = 0.75;

/// From the widest to the narrowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    /// All paths between hosts, or all within them.
    Everything {
        between_hosts: bool,
    },
    Inside(usize),
    Host(usize),
    Gpu(Spot),
    /// The lower comes first.
    Hosts(usize, usize),
    Link(Spot, Spot),
}

/// Seen from the part, or from the first of its two ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Way {
    Out,
    In,
}

pub(super) struct Charge<'a> {
    pub(super) part: Part,
    pub(super) kind: Kind,
    pub(super) ways: BTreeSet<Way>,
    /// Those that it is blamed for. There is at least one.
    pub(super) ailing: Vec<(&'a Path, &'a Ailment)>,
    /// How many of later kinds ail through it too.
    pub(super) victims: usize,
}

pub(super) type Judged<'a> = (&'a Path, Option<Ailment>);

pub(super) fn charges<'a>(judged: &'a [Judged<'a>]) -> Vec<Charge<'a>> {
    let families = judged.iter().filter_map(|(_, ailment)| Some(ailment.as_ref()?.family()));
    BTreeSet::from_iter(families).into_iter().flat_map(|it| of_family(judged, it)).collect()
}

fn of_family<'a>(judged: &'a [Judged<'a>], family: Family) -> Vec<Charge<'a>> {
    let ailment = |index: usize| judged[index].1.as_ref().filter(|it| it.family() == family);
    let mut unexplained =
        BTreeSet::from_iter((0..judged.len()).filter(|&it| ailment(it).is_some()));
    let (mut charges, mut guilty) = (Vec::<Charge>::new(), BTreeMap::<_, usize>::new());
    for kind in BTreeSet::from_iter(judged.iter().map(|(path, _)| path.kind())) {
        let mut paths_of = BTreeMap::<_, Vec<_>>::new();
        for (index, (path, _)) in judged.iter().enumerate().filter(|(_, it)| it.0.kind() == kind) {
            let parts = parts_of(path);
            let cause = parts.iter().find_map(|part| guilty.get(part));
            if let Some(&charge) = cause.filter(|_| unexplained.remove(&index)) {
                charges[charge].victims += 1;
            }
            parts.into_iter().for_each(|part| paths_of.entry(part).or_default().push(index));
        }

        let mut suspects = Vec::new();
        for ((part, way), paths) in paths_of {
            let ailing = Vec::from_iter(paths.iter().copied().filter(|&it| ailment(it).is_some()));
            let share = ailing.len() as f64 / paths.len() as f64;
            if part.is_shown_by(kind, share, &Vec::from_iter(ailing.iter().map(|&it| judged[it].0)))
            {
                suspects.push((part, way, share, ailing));
            }
        }
        // A host beside many bad ones has many bad links, but not as many as they have.
        suspects.sort_by(|a, b| a.0.width().cmp(&b.0.width()).then(b.2.total_cmp(&a.2)));
        for (part, way, _, ailing) in suspects {
            let own = Vec::from_iter(ailing.into_iter().filter(|it| unexplained.remove(it)));
            if own.is_empty() {
                continue;
            }
            let known = charges.iter().position(|it| (it.part, it.kind) == (part, kind));
            let at = known.unwrap_or_else(|| {
                charges.push(Charge {
                    part,
                    kind,
                    ways: BTreeSet::new(),
                    ailing: Vec::new(),
                    victims: 0,
                });
                charges.len() - 1
            });
            charges[at].ways.insert(way);
            charges[at]
                .ailing
                .extend(own.iter().filter_map(|&it| Some((judged[it].0, ailment(it)?))));
            guilty.insert((part, way), at);
            // All that a GPU sends to other hosts crosses its bus too.
            let through =
                own.iter().filter(|_| kind == Kind::Bus).flat_map(|&it| parts_of(judged[it].0));
            guilty.extend(through.filter(|it| matches!(it.0, Part::Gpu(_))).map(|it| (it, at)));
        }
    }
    charges
}

/// All that a path depends on.
fn parts_of(path: &Path) -> Vec<(Part, Way)> {
    let (from, to, between_hosts) = (path.from, path.to, path.kind().leaves_the_host());
    let (low, high, way) = if from <= to { (from, to, Way::Out) } else { (to, from, Way::In) };
    let mut parts =
        vec![(Part::Everything { between_hosts }, Way::Out), (Part::Link(low, high), way)];
    if between_hosts {
        parts.extend([(Part::Host(from.host), Way::Out), (Part::Host(to.host), Way::In)]);
        parts.push((Part::Hosts(low.host, high.host), way));
    } else {
        parts.push((Part::Inside(from.host), Way::Out));
    }
    let gpus = [(from, Way::Out), (to, Way::In)].into_iter().filter(|(spot, _)| spot.gpu.is_some());
    parts.extend(gpus.map(|(spot, way)| (Part::Gpu(spot), way)));
    parts
}

impl Part {
    fn width(self) -> u8 {
        match self {
            Self::Everything { .. } => 0,
            Self::Inside(_) | Self::Host(_) => 1,
            Self::Gpu(_) => 2,
            Self::Hosts(..) => 3,
            Self::Link(..) => 4,
        }
    }

    /// Whether its `ailing` paths, which are that `share` of all, rule out a narrower part.
    fn is_shown_by(self, kind: Kind, share: f64, ailing: &[&Path]) -> bool {
        let hosts = BTreeSet::from_iter(ailing.iter().flat_map(|it| [it.from.host, it.to.host]));
        share >= MOST
            && match self {
                Self::Everything { between_hosts } => {
                    share == 1.0 && hosts.len() > if between_hosts { 2 } else { 1 }
                }
                Self::Inside(_) => ailing.len() > 2,
                Self::Host(_) => hosts.len() > 2,
                Self::Gpu(_) if kind == Kind::GpuNetwork => hosts.len() > 2,
                Self::Gpu(_) => kind == Kind::Bus || ailing.len() > 1,
                Self::Hosts(..) => kind == Kind::Network || ailing.len() > 1,
                Self::Link(..) => true,
            }
    }
}
