//! Checks descriptors and joins neighbours.

use std::borrow::Cow;

use crate::memory::{Context, Descriptor, Result, check_range, vectorised};

/// `descriptors` as [`merged`] gives them, if all lie within the regions.
pub(in crate::agent) fn checked(
    descriptors: &[Descriptor],
    local_size: usize,
    remote_size: usize,
) -> Result<Cow<'_, [Descriptor]>> {
    if is_final(descriptors, local_size, remote_size) {
        return Ok(descriptors.into());
    }
    for (index, &Descriptor { local, remote, len }) in descriptors.iter().enumerate() {
        check_range(local, len, local_size)
            .context(format_args!("descriptor {index} is outside the local region"))?;
        check_range(remote, len, remote_size)
            .context(format_args!("descriptor {index} is outside the remote region"))?;
    }
    Ok(merged(descriptors.iter().copied()).into())
}

/// Whether every block is in range, not empty, and apart from the one before. This is half the cost
/// of a request that is built anew, so it uses vector instructions where it can.
fn is_final(descriptors: &[Descriptor], local_size: usize, remote_size: usize) -> bool {
    vectorised(
        #[inline(always)]
        || scan(descriptors, local_size, remote_size),
    )
}

/// Has no branch. Each term is below 2^62 for a good block, and one is not for a bad block: a
/// subtraction wraps, or an operand is large enough to make a sum wrap.
#[inline(always)]
fn scan(descriptors: &[Descriptor], local_size: usize, remote_size: usize) -> bool {
    let (mut terms, mut end) = (0, (1 << 61, 0));
    for &Descriptor { local, remote, len } in descriptors {
        let gap = (local ^ end.0) | (remote ^ end.1);
        end = (local.wrapping_add(len), remote.wrapping_add(len));
        let room = local_size.wrapping_sub(end.0) | remote_size.wrapping_sub(end.1);
        terms |= local | remote | room | len.wrapping_sub(1) | gap.wrapping_sub(1);
    }
    terms >> 62 == 0
}

/// `descriptors` less the empty ones, and with each run that is contiguous on both sides as one.
pub(in crate::agent) fn merged(descriptors: impl Iterator<Item = Descriptor>) -> Vec<Descriptor> {
    let mut blocks = descriptors.filter(|block| block.len > 0);
    let Some(mut run) = blocks.next() else { return Vec::new() };
    let mut merged = Vec::new();
    for next in blocks {
        if run.is_followed_by(&next) {
            run.len += next.len;
        } else {
            merged.push(std::mem::replace(&mut run, next));
        }
    }
    merged.push(run);
    merged
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn byte_pairs(descriptors: &[Descriptor]) -> Vec<(usize, usize)> {
        let bytes = |block: &Descriptor| (block.local..).zip(block.remote..).take(block.len);
        descriptors.iter().flat_map(bytes).collect()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn merging_moves_the_same_bytes_and_leaves_no_neighbours(
            blocks in prop::collection::vec((0..5usize, 0..5usize, 0..3usize), 0..12),
        ) {
            let descriptors: Vec<_> =
                blocks.into_iter().map(|(local, remote, len)| Descriptor { local, remote, len }).collect();
            let merged = checked(&descriptors, 6, 6).unwrap();
            prop_assert_eq!(byte_pairs(&merged), byte_pairs(&descriptors));
            prop_assert!(merged.iter().all(|block| block.len > 0));
            for pair in merged.windows(2) {
                let end = (pair[0].local + pair[0].len, pair[0].remote + pair[0].len);
                prop_assert_ne!(end, (pair[1].local, pair[1].remote));
            }
        }
    }

    #[test]
    fn the_short_way_accepts_no_block_that_is_out_of_range() {
        let edges = [0, 1, 9, 10, 11, (1 << 62) - 1, 1 << 62, 1 << 63, usize::MAX - 1, usize::MAX];
        for local in edges {
            for (remote, len) in edges.iter().flat_map(|&remote| edges.map(|len| (remote, len))) {
                let fits =
                    len > 0 && local.max(remote).checked_add(len).is_some_and(|end| end <= 10);
                assert_eq!(is_final(&[Descriptor { local, remote, len }], 10, 10), fits);
            }
        }
    }

    #[test]
    fn a_range_outside_a_region_is_refused_by_index_and_side() {
        let good = Descriptor { local: 0, remote: 0, len: 10 };
        for (bad, side) in [
            (Descriptor { local: 1, ..good }, "local"),
            (Descriptor { remote: 11, ..good }, "remote"),
            (Descriptor { remote: usize::MAX, ..good }, "remote"),
            (Descriptor { local: 2, len: usize::MAX, ..good }, "local"),
            (Descriptor { local: 11, len: 0, ..good }, "local"),
        ] {
            let refusal = checked(&[good, bad], 10, 20).unwrap_err();
            let expected = format!("descriptor 1 is outside the {side} region");
            assert!(refusal.to_string().starts_with(&expected), "{refusal}");
        }
    }
}
