//! The bytes that a phase moved between each pair of network addresses or NICs.

use std::collections::BTreeMap;

use crate::result::Link;

/// What `after` has more than `before`, which may lack connections that were opened since.
pub(crate) fn traffic_since(before: &[Link], after: &[Link]) -> Vec<Link> {
    let mut since = links(after.iter());
    for link in &mut since {
        let ends = (link.initiator.clone(), link.target.clone());
        for earlier in before.iter().filter(|it| (&it.initiator, &it.target) == (&ends.0, &ends.1))
        {
            link.bytes -= earlier.bytes;
            link.busy_seconds = (link.busy_seconds - earlier.busy_seconds).max(0.0);
        }
    }
    since
}

/// Adds up the connections that join the same two ends.
pub(crate) fn links<'a>(connections: impl Iterator<Item = &'a Link>) -> Vec<Link> {
    let mut sums = BTreeMap::new();
    for link in connections {
        let empty = || Link { bytes: 0, busy_seconds: 0.0, ..link.clone() };
        let sum = sums.entry((&link.initiator, &link.target)).or_insert_with(empty);
        sum.bytes = sum.bytes.saturating_add(link.bytes);
        sum.busy_seconds += link.busy_seconds;
    }
    sums.into_values().collect()
}
