//! Says each thing once, with all the pairs that it is true of.

use std::collections::{BTreeMap, BTreeSet};

use crate::report::indented;
use crate::result::reach::{Pair, Reach};

/// Positions of devices.
type Set = BTreeSet<usize>;

/// A paragraph for each distinct remark, in the order of the matrix.
pub(super) fn grouped(reach: &Reach, remark: fn(&Pair) -> Option<&str>) -> String {
    let mut groups: Vec<(&str, BTreeMap<usize, Set>)> = Vec::new();
    for (index, pair) in reach.pairs.iter().enumerate() {
        let Some(text) = remark(pair) else { continue };
        let group = groups.iter().position(|(known, _)| *known == text).unwrap_or_else(|| {
            groups.push((text, BTreeMap::new()));
            groups.len() - 1
        });
        let (from, to) = (index / reach.devices.len(), index % reach.devices.len());
        groups[group].1.entry(from).or_default().insert(to);
    }
    let paragraph =
        |(text, pairs): &(&str, _)| indented("  - ", &format!("{}: {text}", name(pairs)));
    groups.iter().map(paragraph).collect()
}

/// Names pairs, given as the targets of each source: `among 0-3; 4,6 to 7`.
fn name(pairs: &BTreeMap<usize, Set>) -> String {
    let with_itself = |from: &usize| Some(pairs.get(from)? | &Set::from([*from]));
    let mut blocks: Vec<(Set, Set)> = Vec::new();
    for (from, targets) in pairs {
        let is_clique =
            |all: &Set| all.iter().all(|other| with_itself(other).as_ref() == Some(all));
        let targets = with_itself(from).filter(is_clique).unwrap_or_else(|| targets.clone());
        match blocks.iter_mut().find(|(_, known)| *known == targets) {
            Some((sources, _)) => sources.extend([from]),
            None => blocks.push((Set::from([*from]), targets)),
        }
    }
    let block = |(sources, targets): &(Set, Set)| match sources == targets && sources.len() > 1 {
        true => format!("among {}", ranges(sources)),
        false => format!("{} to {}", ranges(sources), ranges(targets)),
    };
    blocks.iter().map(block).collect::<Vec<_>>().join("; ")
}

fn ranges(set: &Set) -> String {
    let sorted = Vec::from_iter(set.iter().copied());
    let runs = sorted.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pairs_are_named_in_blocks() {
        let named = |includes: fn(usize, usize) -> bool| {
            let targets = |from| (0..8).filter(|&to| includes(from, to)).collect::<Set>();
            name(&(0..8).map(|from| (from, targets(from))).filter(|it| !it.1.is_empty()).collect())
        };
        assert_eq!(named(|from, to| from != to), "among 0-7");
        assert_eq!(named(|from, to| from != to && from / 4 == to / 4), "among 0-3; among 4-7");
        assert_eq!(named(|from, to| from / 4 != to / 4), "0-3 to 4-7; 4-7 to 0-3");
        assert_eq!(named(|from, to| from == 2 && to != 2 && to != 6), "2 to 0-1,3-5,7");
        assert_eq!(named(|from, to| from == to && to < 2), "0 to 0; 1 to 1");
    }
}
