use proptest::prelude::*;

use super::super::TILE_BYTES;
use super::*;
use crate::device::Link;

fn scatter(op: Op, spans: &[Span<'_>]) -> Scatter<Vec<u64>> {
    Scatter::new(Copies { op, link: Link::Within, spans }, |words| Ok(vec![0; words])).unwrap()
}

/// Reads the list as a kernel does, and joins what was cut or left apart.
fn moved(scatter: &Scatter<Vec<u64>>) -> Vec<BlockCopy> {
    let &Scatter { from, to, unit, len, .. } = scatter;
    let entries: Vec<[usize; 3]> = match &scatter.list {
        None => vec![[0, 0, len]],
        Some(list) if unit == 0 => {
            list.as_chunks().0.iter().map(|it| it.map(|word| word as usize)).collect()
        }
        Some(list) => list
            .iter()
            .map(|&word| [word as u32 as usize * unit, (word >> 32) as usize * unit, len])
            .collect(),
    };
    assert_eq!(entries.len() * scatter.tiles_per_entry as usize, scatter.tiles as usize);
    assert!(entries.iter().all(|entry| entry[2] <= scatter.tiles_per_entry as usize * TILE_BYTES));
    joined(entries.iter().map(|entry| BlockCopy {
        from: from + entry[0],
        to: to + entry[1],
        len: entry[2],
    }))
}

fn joined(blocks: impl Iterator<Item = BlockCopy>) -> Vec<BlockCopy> {
    let mut all = Vec::<BlockCopy>::new();
    for block in blocks {
        match all.last_mut() {
            Some(last) if (last.from + last.len, last.to + last.len) == (block.from, block.to) => {
                last.len += block.len;
            }
            _ => all.push(block),
        }
    }
    all
}

fn region() -> impl Strategy<Value = Range<usize>> {
    let start = (0..1usize << 20, prop::sample::select(&[0, 9, 21, 27]));
    start.prop_map(|(start, shift)| start << shift..(start << shift) + (1 << 31))
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_list_holds_its_descriptors_and_cutting_at_most_doubles_it(
        parts in prop::collection::vec((region(), region(), prop::collection::vec((0..999usize, 0..999usize), 1..6)), 1..4),
        lengths in prop::collection::vec(prop_oneof![1..100usize, 1..900_000usize], 1..3),
        unit in prop::sample::select(&[1, 512, 1usize << 20]),
        op in prop::sample::select(&[Op::Read, Op::Write]),
    ) {
        let block = |(&(local, remote), &len)| Descriptor { local: local * unit, remote: remote * unit, len };
        let lists: Vec<Vec<_>> =
            parts.iter().map(|part| part.2.iter().zip(lengths.iter().cycle()).map(block).collect()).collect();
        let spans: Vec<_> = parts.iter().zip(&lists).map(|((local, remote, _), list)| {
            Span { local: local.clone(), remote: remote.clone(), blocks: Blocks::Listed(list) }
        }).collect();
        let (copies, scatter) = (Copies { op, link: Link::Within, spans: &spans }, scatter(op, &spans));
        prop_assert_eq!(moved(&scatter), joined(copies.iter()));
        prop_assert!((scatter.tiles / scatter.tiles_per_entry) as usize <= 2 * copies.count());
    }

    #[test]
    fn a_list_holds_its_pages(
        rows in prop::collection::vec((region(), region(), 0..4_000_000_000u32, 1..3usize), 1..4),
        picks in prop::collection::vec(0..999u32, 1..40),
        page in prop::sample::select(&[3, 9216, 32usize << 10]),
        op in prop::sample::select(&[Op::Read, Op::Write]),
    ) {
        let indices: Vec<Vec<_>> = rows.iter().map(|row| picks.iter().map(|pick| row.2 + pick).collect()).collect();
        let paged: Vec<_> = rows.iter().zip(&indices).map(|((_, _, first, pages), indices)| {
            let stride = 3 * page;
            let origin = page.wrapping_sub(*first as usize * stride);
            Paged {
                len: pages * page,
                local: Picked { origin, stride, indices },
                remote: Picked { origin: 0, stride: 5 * page, indices: &picks },
                joins: 0,
            }
        }).collect();
        let spans: Vec<_> = rows.iter().zip(&paged).map(|((local, remote, ..), paged)| {
            Span { local: local.clone(), remote: remote.clone(), blocks: Blocks::Paged(paged) }
        }).collect();
        prop_assert_eq!(moved(&scatter(op, &spans)), joined(Copies { op, link: Link::Within, spans: &spans }.iter()));
    }
}

#[test]
fn the_pages_of_tensors_a_terabyte_apart_take_one_word_each() {
    for len in [16 << 10, 576 * 2 * 16] {
        let blocks = [Descriptor { local: len, remote: (2 << 30) / len * len, len }];
        let tensor = |start: usize| start..start + (3 << 30);
        let span = |start| Span {
            local: tensor(start),
            remote: tensor(512),
            blocks: Blocks::Listed(&blocks),
        };
        let scatter = scatter(Op::Write, &[span(512), span(1 << 40)]);
        assert_eq!((scatter.unit, scatter.list.unwrap().len()), (512, 2));
    }
}
