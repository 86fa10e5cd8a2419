//! The figures of a check that belong to a host and not to a link.

use std::collections::BTreeMap;

use super::matrix::{insides, short_names};
use crate::report::figure;
use crate::result::acceptance::{Acceptance, Edge, Member};

pub(in crate::report) struct Table {
    pub(crate) title: &'static str,
    /// The first has the headings, and each starts with a name.
    pub(crate) lines: Vec<Vec<String>>,
}

impl Table {
    pub(crate) fn all(result: &Acceptance) -> Vec<Self> {
        let names = short_names(&result.hosts);
        let mut all = vec![gpus(result, &names), all_at_once(result, &names)];
        all.retain(|table| table.lines.len() > 1);
        all
    }

    fn new(title: &'static str, headings: &[&str]) -> Self {
        Self { title, lines: vec![headings.iter().map(|&it| it.into()).collect()] }
    }
}

/// A line for each GPU of one host, or for each of several hosts.
fn gpus(result: &Acceptance, names: &[String]) -> Table {
    let (title, first) = match names.len() {
        1 => ("Each GPU, in GB/s", "GPU"),
        _ => ("The slowest GPU of each host, in GB/s", "Host"),
    };
    let mut table = Table::new(title, &[first, "To host", "From host", "Both ways", "To a peer"]);
    let mut add = |name: String, links: &[&Edge]| {
        let slowest = |ends: [bool; 2], speed: fn(&Edge) -> Option<f64>| {
            let own = links.iter().filter(|it| [it.from.is_gpu(), it.to.is_gpu()] == ends);
            figure(own.filter_map(|link| speed(link)).reduce(f64::min))
        };
        table.lines.push(vec![
            name,
            slowest([true, false], |link| link.bandwidth_gb_s),
            slowest([false, true], |link| link.bandwidth_gb_s),
            slowest([true, false], |link| link.both_ways_gb_s),
            slowest([true, true], |link| link.bandwidth_gb_s),
        ]);
    };
    for (rank, links) in insides(result) {
        let devices = &result.hosts[rank].devices;
        if names.len() > 1 && !devices.is_empty() {
            add(names[rank].clone(), &links);
            continue;
        }
        for gpu in devices {
            let id = gpu.id.to_string();
            let is_its =
                |it: &&Edge| it.from.device == id || (!it.from.is_gpu() && it.to.device == id);
            add(
                format!("{id} {}", gpu.name),
                &Vec::from_iter(links.iter().copied().filter(is_its)),
            );
        }
    }
    table
}

fn all_at_once(result: &Acceptance, names: &[String]) -> Table {
    let memories = 1 + usize::from(result.all_at_once.iter().any(|share| share.at.is_gpu()));
    let headings = ["Host", "Sent", "Received", "GPU sent", "GPU received"];
    let mut hosts = BTreeMap::<_, [[Option<f64>; 2]; 2]>::new();
    for share in &result.all_at_once {
        hosts.entry(share.at.rank).or_default()[usize::from(share.at.is_gpu())] =
            [share.sent_gb_s, share.received_gb_s].map(Some);
    }
    let title = match hosts.len() == names.len() {
        true => "All links at once, in GB/s for each host",
        false => "All links at once, in GB/s for each host, among those whose links passed",
    };
    let mut table = Table::new(title, &headings[..1 + 2 * memories]);
    for (rank, speeds) in
        Member::order(&result.hosts).iter().filter_map(|it| hosts.remove_entry(it))
    {
        let cells = speeds[..memories].iter().flatten().map(|&speed| figure(speed));
        table.lines.push([names[rank].clone()].into_iter().chain(cells).collect());
    }
    table
}
