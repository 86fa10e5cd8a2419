//! The bytes that a phase moved between each pair of network addresses.

use std::collections::BTreeMap;

use crate::result::Link;

/// What `after` has more than `before`. Both list the same connections.
pub(crate) fn traffic_since(before: &[Link], mut after: Vec<Link>) -> Vec<Link> {
    after.iter_mut().zip(before).for_each(|(after, before)| after.bytes -= before.bytes);
    after
}

/// Adds up the connections that join the same two addresses.
pub(crate) fn links<'a>(connections: impl Iterator<Item = &'a Link>) -> Vec<Link> {
    let mut sums = BTreeMap::new();
    for link in connections {
        let ends = (&link.initiator, &link.target);
        let sum = sums.entry(ends).or_insert_with(|| Link { bytes: 0, ..link.clone() });
        sum.bytes = sum.bytes.saturating_add(link.bytes);
    }
    sums.into_values().collect()
}
