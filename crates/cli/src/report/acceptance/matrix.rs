//! The links of a check as matrices, for the terminal and the page alike.

use std::collections::{BTreeMap, BTreeSet};

use crate::result::acceptance::{Acceptance, Edge, Member, Terminal};

/// Of several hosts, only the first so many that have a fault get a matrix of their own.
const MAX_INSIDES: usize = 8;

pub(in crate::report) struct Matrix<'a> {
    pub(crate) title: String,
    /// Of the rows, which send, and likewise of the columns.
    pub(crate) labels: Vec<String>,
    /// The worst of the links between each two.
    cells: BTreeMap<[usize; 2], &'a Edge>,
}

impl<'a> Matrix<'a> {
    pub(crate) fn all(result: &'a Acceptance) -> Vec<Self> {
        let (names, order) = (short_names(&result.hosts), Member::order(&result.hosts));
        let labels = Vec::from_iter(order.iter().map(|&rank| names[rank].clone()));
        let places = BTreeMap::from_iter(order.iter().copied().zip(0..));
        let between = |title: &str, is_gpu: bool| {
            let own = result
                .links
                .iter()
                .filter(|it| it.from.rank != it.to.rank && it.from.is_gpu() == is_gpu);
            Self::of(
                title.into(),
                labels.clone(),
                own.map(|it| ([it.from.rank, it.to.rank].map(|rank| places[&rank]), it)),
            )
        };
        let mut all =
            vec![between("Between hosts", false), between("Between hosts, GPU to GPU", true)];
        let is_shown =
            |links: &Vec<&Edge>| names.len() == 1 || links.iter().any(|link| !link.passed);
        for (rank, links) in
            insides(result).into_iter().filter(|(_, it)| is_shown(it)).take(MAX_INSIDES)
        {
            let gpus = result.hosts[rank].devices.iter().map(|gpu| gpu.id.to_string());
            let labels = Vec::from_iter(gpus.chain([Terminal::HOST_MEMORY.into()]));
            let place = |end: &Terminal| labels.iter().position(|label| *label == end.device);
            let cells =
                links.iter().filter_map(|&it| Some(([place(&it.from)?, place(&it.to)?], it)));
            all.push(Self::of(format!("Within {}", names[rank]), labels.clone(), cells));
        }
        all.retain(|matrix| !matrix.cells.is_empty());
        all
    }

    fn of(
        title: String,
        labels: Vec<String>,
        links: impl Iterator<Item = ([usize; 2], &'a Edge)>,
    ) -> Self {
        let (mut cells, merit) =
            (BTreeMap::new(), |link: &Edge| (link.passed, link.bandwidth_gb_s));
        for (place, link) in links {
            let worst = cells.entry(place).or_insert(link);
            *worst = if merit(link) < merit(worst) { link } else { *worst };
        }
        Self { title, labels, cells }
    }

    pub(crate) fn at(&self, from: usize, to: usize) -> Option<&'a Edge> {
        self.cells.get(&[from, to]).copied()
    }

    pub(crate) fn links(&self) -> impl Iterator<Item = &'a Edge> {
        self.cells.values().copied()
    }
}

/// By rank, and without a domain that all hosts share.
pub(super) fn short_names(hosts: &[Member]) -> Vec<String> {
    let names = hosts.iter().filter_map(|host| host.host.as_deref());
    let domains = BTreeSet::from_iter(names.map(|name| name.find('.').map(|dot| &name[dot..])));
    match Vec::from_iter(domains)[..] {
        [Some(domain)] => {
            Member::names(hosts).iter().map(|it| it.replacen(domain, "", 1)).collect()
        }
        _ => Member::names(hosts),
    }
}

/// The rank of each host that has links within it, and those links.
pub(super) fn insides(result: &Acceptance) -> Vec<(usize, Vec<&Edge>)> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for link in result.links.iter().filter(|link| link.from.rank == link.to.rank) {
        all.entry(link.from.rank).or_default().push(link);
    }
    Member::order(&result.hosts).iter().filter_map(|rank| all.remove_entry(rank)).collect()
}

pub(in crate::report) fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}
