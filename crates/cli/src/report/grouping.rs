//! Gathers what belongs together.

use std::collections::HashMap;
use std::hash::Hash;

/// The items that share a key, in the order of their first appearance. No group is empty.
pub(super) fn grouped<T, K: Hash + Eq>(
    items: impl Iterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let (mut groups, mut positions) = (Vec::<Vec<T>>::new(), HashMap::new());
    for item in items {
        let position = *positions.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(positions.len(), Vec::new);
        groups[position].push(item);
    }
    groups
}
