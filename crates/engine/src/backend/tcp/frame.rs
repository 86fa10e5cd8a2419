//! What travels on a data connection. All numbers are little-endian.
//!
//! | Bytes | Field |
//! |---|---|
//! | 4 | `READ` or `WRIT` |
//! | 4 | number of ranges |
//! | 24 each | ranges of lent regions: loan, offset and length |
//!
//! A write is followed by the ranges' bytes, and answered with one byte once they are in place. A
//! read is answered with the ranges' bytes. Answers come in order. The initiator has checked all that
//! the owner will, so the owner needs no way to refuse but to close the connection.

use std::ops::Range;

use crate::backend::LoanId;
use crate::memory::{Op, Result, bail, check_range};

pub(super) const HEADER_LEN: usize = 8;
pub(super) const RANGE_LEN: usize = 24;
/// The owner moves a whole frame with one system call.
pub(super) const MAX_RANGES: usize = 1000;
pub(super) const ACKNOWLEDGEMENT: u8 = 0x06;

const READ: [u8; 4] = *b"READ";
const WRITE: [u8; 4] = *b"WRIT";

pub(super) type LentRange = (LoanId, Range<usize>);

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Header {
    pub(super) op: Op,
    pub(super) ranges: usize,
}

pub(super) fn encode(op: Op, ranges: &[LentRange]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(HEADER_LEN + RANGE_LEN * ranges.len());
    bytes.extend(if op == Op::Read { READ } else { WRITE });
    bytes.extend((ranges.len() as u32).to_le_bytes());
    for (loan, range) in ranges {
        bytes.extend(loan.to_le_bytes());
        bytes.extend((range.start as u64).to_le_bytes());
        bytes.extend((range.len() as u64).to_le_bytes());
    }
    bytes
}

impl Header {
    pub(super) fn parse(bytes: [u8; HEADER_LEN]) -> Result<Self> {
        let first = u64::from_le_bytes(bytes);
        let op = match (first as u32).to_le_bytes() {
            READ => Op::Read,
            WRITE => Op::Write,
            other => bail!(PeerLost, "{other:?} does not start a frame"),
        };
        match (first >> 32) as usize {
            ranges @ 1..=MAX_RANGES => Ok(Self { op, ranges }),
            ranges => bail!(PeerLost, "a frame has 1 to {MAX_RANGES} ranges, not {ranges}"),
        }
    }
}

pub(super) fn loan_of(range: &[u8; RANGE_LEN]) -> LoanId {
    word(range, 0)
}

/// Accepts only a non-empty range within `size` bytes.
pub(super) fn parse_range(range: &[u8; RANGE_LEN], size: usize) -> Result<Range<usize>> {
    let (offset, len) = (word(range, 1) as usize, word(range, 2) as usize);
    if len == 0 {
        bail!(PeerLost, "a range is empty");
    }
    check_range(offset, len, size).map(|()| offset..offset + len)
}

fn word(range: &[u8; RANGE_LEN], index: usize) -> u64 {
    u64::from_le_bytes(range.as_chunks().0[index])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn near_an_edge() -> impl Strategy<Value = u64> {
        prop_oneof![0..40u64, u64::MAX - 40.., any::<u64>()]
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_frame_reads_back(
            op in prop::sample::select(&[Op::Read, Op::Write]),
            ranges in prop::collection::vec((any::<u64>(), 0..1usize << 40, 1..1usize << 40), 1..20),
        ) {
            let ranges: Vec<_> = ranges.into_iter().map(|(loan, at, len)| (loan, at..at + len)).collect();
            let bytes = encode(op, &ranges);
            let (header, rest) = bytes.split_first_chunk().unwrap();
            prop_assert_eq!(Header::parse(*header).unwrap(), Header { op, ranges: ranges.len() });
            let read = rest.as_chunks().0.iter().map(|range| (loan_of(range), parse_range(range, 1 << 41).unwrap()));
            prop_assert_eq!(read.collect::<Vec<_>>(), ranges);
        }

        #[test]
        fn a_header_needs_a_known_word_and_a_bounded_count(
            word in prop_oneof![Just(READ), Just(WRITE), any::<[u8; 4]>()],
            count in prop_oneof![0..3u32, 998..1003u32, any::<u32>()],
        ) {
            let bytes = [word, count.to_le_bytes()].concat();
            let valid = [READ, WRITE].contains(&word) && (1..=1000).contains(&count);
            prop_assert_eq!(Header::parse(bytes.try_into().unwrap()).is_ok(), valid);
        }

        #[test]
        fn a_range_is_accepted_exactly_if_it_lies_in_the_region(
            offset in near_an_edge(), len in near_an_edge(), size in 1..60usize,
        ) {
            let bytes = [1, offset, len].map(u64::to_le_bytes).concat().try_into().unwrap();
            let inside = len > 0 && u128::from(offset) + u128::from(len) <= size as u128;
            prop_assert_eq!(parse_range(&bytes, size).is_ok(), inside);
        }
    }
}
