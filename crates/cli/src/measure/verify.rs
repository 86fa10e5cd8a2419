//! Checks every byte of a destination: what was sent must be there, and all else must be poison.

use std::ops::Range;

use anyhow::Result;
use lanebench_engine::{Buffer, Descriptor, Op};

use super::pattern::{POISON, WINDOW, windows};
use super::{Pattern, Watch};

pub(crate) fn poison(buffer: &Buffer, range: Range<usize>, watch: &Watch) -> Result<()> {
    const STEP: usize = 64 << 20;
    for start in range.clone().step_by(STEP) {
        buffer.fill(start, STEP.min(range.end - start), POISON)?;
        watch.pulse();
    }
    Ok(())
}

/// Describes the first wrong byte in `range` of the destination, after the `moved` blocks, which lie
/// within it and do not overlap, should have arrived.
pub(crate) fn verify(
    destination: &Buffer,
    range: Range<usize>,
    op: Op,
    moved: &[Descriptor],
    pattern: Pattern,
    watch: &Watch,
) -> Result<Option<String>> {
    let mut blocks: Vec<_> = moved.iter().map(|block| Block::new(op, block)).collect();
    blocks.sort_unstable_by_key(|block| (block.to, block.len));
    let mut ahead = blocks.as_slice();
    let mut scratch = vec![0; 2 * WINDOW.min(range.len())];
    for window in windows(range) {
        let (expected, found) = scratch[..2 * window.len()].split_at_mut(window.len());
        ahead = &ahead[ahead.partition_point(|block| block.to + block.len <= window.start)..];
        expected.fill(POISON);
        for block in ahead.iter().take_while(|block| block.to < window.end) {
            let (start, end) = (block.to.max(window.start), window.end.min(block.to + block.len));
            let part = &mut expected[start - window.start..end - window.start];
            pattern.fill(block.from + (start - block.to), part);
        }
        destination.read(window.start, found)?;
        if expected != found {
            return Ok(describe(window.start, expected, found));
        }
        watch.pulse();
    }
    Ok(None)
}

/// Like [`verify`], but looks only at the blocks, since other requests may be arriving around them.
pub(crate) fn first_wrong_byte(
    destination: &Buffer,
    op: Op,
    moved: &[Descriptor],
    pattern: Pattern,
    watch: &Watch,
) -> Result<Option<String>> {
    // The last block is the likeliest to be late.
    for descriptor in moved.iter().rev() {
        let Block { to, len, .. } = Block::new(op, descriptor);
        if let Some(wrong) = verify(destination, to..to + len, op, &[*descriptor], pattern, watch)?
        {
            return Ok(Some(wrong));
        }
    }
    Ok(None)
}

struct Block {
    from: usize,
    to: usize,
    len: usize,
}

impl Block {
    fn new(op: Op, descriptor: &Descriptor) -> Self {
        let (from, to) = op.source_and_destination(descriptor.local, descriptor.remote);
        Self { from, to, len: descriptor.len }
    }
}

fn describe(start: usize, expected: &[u8], found: &[u8]) -> Option<String> {
    let index = expected.iter().zip(found).position(|(expected, found)| expected != found)?;
    let (offset, expected, found) = (start + index, expected[index], found[index]);
    let why = match (expected, found) {
        (POISON, _) => "no descriptor names it, but it was overwritten",
        (_, POISON) => "it was never written",
        _ => "it holds the wrong data",
    };
    Some(format!("offset {offset} has {found:#04x} instead of {expected:#04x}: {why}"))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use lanebench_engine::{Location, PlainCopy};
    use proptest::prelude::*;

    use super::*;
    use crate::measure::Watchdog;
    use crate::plan::Plan;
    use crate::settings::Settings;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, ..crate::plan::seeded() })]

        #[test]
        fn a_true_copy_passes_and_any_one_wrong_byte_is_found(wrong in 0..WINDOW + 9000, flip in 1..=255u8) {
            const SIZE: usize = WINDOW + 9000;
            let watch = Watchdog::default().watch("the test", Duration::MAX);
            let pattern = Pattern::new(7, &Plan::new(Settings::from_flags("").workload(), None).streams[0]);
            let [source, destination] = [(); 2].map(|()| Buffer::allocate(Location::Host, SIZE).unwrap());
            pattern.paint(0, &source, 0..SIZE, &watch).unwrap();
            poison(&destination, 0..SIZE, &watch).unwrap();
            let moved = [
                Descriptor { local: 3, remote: WINDOW / 2 + 1, len: WINDOW / 2 + 77 },
                Descriptor { local: WINDOW - 5, remote: 10, len: 4001 },
            ];
            PlainCopy::between(&source, &destination).unwrap().copy(Op::Write, &moved).unwrap();
            let check = || verify(&destination, 0..SIZE, Op::Write, &moved, pattern, &watch).unwrap();
            prop_assert_eq!(check(), None);

            let mut byte = [0];
            destination.read(wrong, &mut byte).unwrap();
            destination.write(wrong, &[byte[0] ^ flip]).unwrap();
            let expected = format!("offset {wrong} has {:#04x} instead of {:#04x}", byte[0] ^ flip, byte[0]);
            prop_assert!(check().unwrap().starts_with(&expected));
        }
    }
}
