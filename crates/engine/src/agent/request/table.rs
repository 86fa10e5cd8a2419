//! Numbers the pages of strided rows without listing them. Pure arithmetic.

use crate::memory::{Paged, Picked, Result, bail, check_range, vectorised};

/// Of a cache, and of a transfer.
const MAX_PAGES: usize = u32::MAX as usize;

/// Equally long pages at equal distances within one region, such as one layer of a KV cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageRow {
    /// Where in the region the first page starts, in bytes.
    pub offset: usize,
    /// The bytes of each page.
    pub len: usize,
    /// The bytes from the start of one page to the start of the next: at least `len`.
    pub stride: usize,
    /// The number of pages.
    pub count: usize,
}

#[derive(Default)]
pub(super) struct Table {
    /// None is empty.
    rows: Vec<Row>,
    pub(super) pages: u32,
}

#[derive(Clone, Copy)]
struct Row {
    first: u32,
    count: u32,
    region: usize,
    origin: usize,
    stride: usize,
    len: usize,
}

impl Table {
    /// `size` is that of the region.
    pub(super) fn add(&mut self, region: usize, size: usize, row: PageRow) -> Result<()> {
        let PageRow { offset, len, stride, count } = row;
        if len == 0 {
            bail!(InvalidInput, "a page has no bytes");
        }
        let stride = if count > 1 { stride } else { len };
        if stride < len {
            bail!(InvalidInput, "pages of {len} bytes overlap at a stride of {stride}");
        }
        let Some(last) = count.checked_sub(1) else { return Ok(()) };
        check_range(offset, last.saturating_mul(stride).saturating_add(len), size)?;
        let first = self.pages;
        let Ok(pages) = u32::try_from(first as usize + count) else {
            bail!(InvalidInput, "there can be at most {MAX_PAGES} pages");
        };
        let origin = offset.wrapping_sub((first as usize).wrapping_mul(stride));
        self.rows.push(Row { first, count: pages - first, region, origin, stride, len });
        self.pages = pages;
        Ok(())
    }

    /// Requests mostly go from row to row, so the one after `*last` is tried before a search.
    #[inline(always)]
    fn row_of(&self, index: u32, last: &mut usize) -> Option<&Row> {
        *last = last.wrapping_add(1);
        if !self.rows.get(*last).is_some_and(|row| row.holds(index)) {
            *last = self.rows.partition_point(|row| row.first + row.count <= index);
        }
        self.rows.get(*last)
    }

    #[cold]
    fn refuse<T>(&self, side: &str, position: usize, index: u32) -> Result<T> {
        let pages = self.pages;
        bail!(
            InvalidInput,
            "{side} index {index}, at position {position}, is beyond the {pages} pages"
        )
    }
}

impl Row {
    #[inline(always)]
    fn holds(&self, index: u32) -> bool {
        index.wrapping_sub(self.first) < self.count
    }

    #[inline(always)]
    fn holds_all(&self, indices: &[u32]) -> bool {
        indices.iter().fold(0, |most, index| index.wrapping_sub(self.first).max(most)) < self.count
    }

    #[inline(always)]
    fn picked<'a>(&self, indices: &'a [u32]) -> Picked<'a> {
        Picked { origin: self.origin, stride: self.stride, indices }
    }
}

/// Checks a request, and passes on each run of pages that stay within one row on either side, with
/// the numbers of their two regions.
pub(super) fn split<'a>(
    (local, local_indices): (&Table, &'a [u32]),
    (remote, remote_indices): (&Table, &'a [u32]),
    mut take: impl FnMut(usize, usize, Paged<'a>),
) -> Result<()> {
    let (count, other) = (local_indices.len(), remote_indices.len());
    if count != other || count == 0 {
        bail!(
            InvalidInput,
            "a transfer needs as many local as remote pages, and at least one, not {count} and {other}"
        );
    }
    if count > MAX_PAGES {
        bail!(InvalidInput, "a transfer has at most {MAX_PAGES} pages, not {count}");
    }
    vectorised(
        #[inline(always)]
        || {
            let (mut at, mut run, mut last_rows) = (0, 0, (usize::MAX, usize::MAX));
            let has_steps = steps(local_indices, remote_indices) > 0;
            while at < count {
                let (ours, theirs) = (&local_indices[at..], &remote_indices[at..]);
                let Some(near) = local.row_of(ours[0], &mut last_rows.0) else {
                    return local.refuse("local", at, ours[0]);
                };
                let Some(far) = remote.row_of(theirs[0], &mut last_rows.1) else {
                    return remote.refuse("remote", at, theirs[0]);
                };
                let len = near.len;
                if len != far.len {
                    let far = far.len;
                    bail!(
                        InvalidInput,
                        "at position {at} the local page has {len} bytes, and the remote one {far}"
                    );
                }
                // Layers mostly have as many pages each, and the first is found by bisection.
                let guess =
                    if at > 0 { run } else { ours.partition_point(|&index| near.holds(index)) };
                run = run_within((near, ours), (far, theirs), guess);
                let may_join = has_steps && near.stride == len && far.stride == len;
                let joins = if may_join { steps(&ours[..run], &theirs[..run]) } else { 0 };
                let (local, remote) = (near.picked(&ours[..run]), far.picked(&theirs[..run]));
                take(near.region, far.region, Paged { len, local, remote, joins });
                at += run;
            }
            Ok(())
        },
    )
}

/// How many pairs of indices stay within the rows, as the first does. If that is `guess` or more,
/// so many are looked at without a branch.
#[inline(always)]
fn run_within((near, ours): (&Row, &[u32]), (far, theirs): (&Row, &[u32]), guess: usize) -> usize {
    let guess = guess.min(ours.len());
    let known =
        if near.holds_all(&ours[..guess]) && far.holds_all(&theirs[..guess]) { guess } else { 0 };
    let rest = ours[known..].iter().zip(&theirs[known..]);
    known + rest.take_while(|&(&local, &remote)| near.holds(local) && far.holds(remote)).count()
}

/// How often both indices rise by one.
#[inline(always)]
fn steps(ours: &[u32], theirs: &[u32]) -> usize {
    let rises = |(before, index): (&u32, &u32)| before.wrapping_add(1) == *index;
    let pairs = ours.iter().zip(&ours[1..]).zip(theirs.iter().zip(&theirs[1..]));
    // A narrow sum makes the vectors twice as long.
    pairs.map(|(ours, theirs)| u32::from(rises(ours) & rises(theirs))).sum::<u32>() as usize
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::memory::{Blocks, Descriptor};

    const LEN: usize = 3;

    /// A region for each row, and every page's region and offset.
    fn table(rows: &[(usize, usize, usize)]) -> (Table, Vec<(usize, usize)>) {
        let (mut table, mut pages) = (Table::default(), Vec::new());
        for (region, &(offset, stride, count)) in rows.iter().enumerate() {
            table.add(region, 1000, PageRow { offset, len: LEN, stride, count }).unwrap();
            pages.extend((0..count).map(|page| (region, offset + page * stride)));
        }
        (table, pages)
    }

    fn refusal(local: (&Table, &[u32]), remote: (&Table, &[u32])) -> String {
        split(local, remote, |_, _, _| {}).unwrap_err().to_string()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn runs_name_the_pages_that_expanded_rows_would(
            rows in [(); 2].map(|()| prop::collection::vec((0..9usize, LEN..LEN + 2, 1..150usize), 1..5)),
            hops in prop::collection::vec([(); 2].map(|()| prop_oneof![60 => Just(1), 6 => 0..4usize, 1 => 0..600usize]), 1..300),
        ) {
            let [(local, ours), (remote, theirs)] = rows.map(|rows| table(&rows));
            let walk = |side: usize, pages: usize| hops.iter().scan(0, move |at, hop| {
                *at = (*at + hop[side]) % pages;
                Some(*at as u32)
            }).collect::<Vec<_>>();
            let (near, far) = (walk(0, ours.len()), walk(1, theirs.len()));
            let mut named = Vec::new();
            split((&local, &near), (&remote, &far), |local, remote, paged| {
                let blocks: Vec<Descriptor> = Blocks::Paged(&paged).iter().collect();
                assert_eq!(blocks.len(), Blocks::Paged(&paged).count());
                assert!(blocks.windows(2).all(|pair| !pair[0].is_followed_by(&pair[1])));
                for block in blocks {
                    let page = |at| ((local, block.local + at), (remote, block.remote + at));
                    named.extend((0..block.len).step_by(LEN).map(page));
                }
            }).unwrap();
            let expected = near.iter().zip(&far).map(|(&near, &far)| (ours[near as usize], theirs[far as usize]));
            prop_assert_eq!(named, expected.collect::<Vec<_>>());
        }

        #[test]
        fn a_bad_index_is_found_wherever_it_stands(position in 0..100usize, bad in prop_oneof![Just(100), Just(u32::MAX), 100..u32::MAX]) {
            let ((table, _), good) = (table(&[(0, LEN, 100)]), Vec::from_iter(0..100));
            let mut indices = good.clone();
            indices[position] = bad;
            let expected = |side| format!("{side} index {bad}, at position {position}, is beyond the 100 pages");
            prop_assert_eq!(refusal((&table, &indices), (&table, &good)), expected("local"));
            prop_assert_eq!(refusal((&table, &good), (&table, &indices)), expected("remote"));
        }
    }

    #[test]
    fn a_row_must_fit_its_region_without_overlap() {
        let good = PageRow { offset: 10, len: 10, stride: 20, count: 5 };
        let add = |size, row| Table::default().add(0, size, row);
        assert!(add(100, good).is_ok() && add(20, PageRow { stride: 0, count: 1, ..good }).is_ok());
        for (size, bad, why) in [
            (99, good, "do not fit"),
            (100, PageRow { stride: 9, ..good }, "overlap"),
            (100, PageRow { len: 0, ..good }, "no bytes"),
            (100, PageRow { stride: 1 << 62, ..good }, "do not fit"),
            (100, PageRow { count: usize::MAX, ..good }, "do not fit"),
            (100, PageRow { offset: usize::MAX, ..good }, "do not fit"),
            (1 << 40, PageRow { count: 1 << 32, ..good }, "at most 4294967295 pages"),
        ] {
            assert!(add(size, bad).unwrap_err().to_string().contains(why), "{bad:?}");
        }
    }

    #[test]
    fn the_sides_must_agree_in_count_and_length() {
        let ((short, _), mut long) = (table(&[(0, LEN, 2)]), Table::default());
        long.add(0, 8, PageRow { offset: 0, len: 4, stride: 4, count: 2 }).unwrap();
        assert!(refusal((&short, &[0]), (&short, &[0, 1])).ends_with("not 1 and 2"));
        assert!(refusal((&short, &[]), (&short, &[])).ends_with("not 0 and 0"));
        assert!(refusal((&short, &[0]), (&long, &[1])).ends_with("3 bytes, and the remote one 4"));
    }
}
