//! The owner against a peer that holds the key, and sends anything.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use proptest::prelude::*;

use super::*;
use crate::backend::target::Threads;
use crate::backend::target::tests::Peer;
use crate::backend::{BackendKind, LoanId, LocalMemory};
use crate::device::Buffer;

const SIZE: usize = 64;

/// Lends the middle third of a buffer of ones. Returns the answers to `stream`, and that third.
fn respond_to(stream: &[u8]) -> (Vec<u8>, Vec<u8>) {
    let whole = Buffer::allocate(Location::Host, 3 * SIZE).unwrap();
    whole.fill(0, 3 * SIZE, 1).unwrap();
    // SAFETY: the range lies in the owner, which gives out no reference.
    let lent = unsafe {
        Buffer::from_raw(Location::Host, whole.address() + SIZE, SIZE, false, whole.clone())
    };
    let (mut near, far) = UnixStream::pair().unwrap();
    near.write_all(stream).unwrap();
    near.shutdown(Shutdown::Write).unwrap();
    let memory = Some(LocalMemory::new(lent.unwrap()));
    let peer: Arc<dyn Borrower> = Arc::new(Peer { memory, ..Peer::default() });
    let (threads, served) = (Threads::new(BackendKind::Tcp, Duration::MAX), peer.clone());
    threads
        .start(&peer, || {}, move |duty| run(std::os::fd::AsFd::as_fd(&far), &*served, duty))
        .unwrap();

    let (mut answers, mut after) = (Vec::new(), [[0; SIZE]; 3]);
    // It ends with a reset if the owner left bytes unread.
    let _ = near.read_to_end(&mut answers);
    whole.read(0, after.as_flattened_mut()).unwrap();
    assert_eq!([after[0], after[2]], [[1; SIZE]; 2], "bytes outside the region changed");
    (answers, after[1].into())
}

fn encode(op: Op, loan: LoanId, ranges: &[Range<usize>]) -> Vec<u8> {
    // Only the last range names `loan`, so that a bad one comes after good ones.
    let lent = |(index, range): (usize, &Range<usize>)| {
        (if index + 1 == ranges.len() { loan } else { 1 }, range.clone())
    };
    frame::encode(op, &ranges.iter().enumerate().map(lent).collect::<Vec<_>>())
}

fn write(loan: LoanId, ranges: &[Range<usize>]) -> Vec<u8> {
    let payload = vec![2; ranges.iter().map(Range::len).sum()];
    [encode(Op::Write, loan, ranges), payload].concat()
}

fn write_then_read() -> Vec<u8> {
    [write(1, &[0..2, 62..64]), encode(Op::Read, 1, &[1..3, 61..63])].concat()
}

#[test]
fn frames_are_answered_in_order() {
    assert_eq!(respond_to(&write_then_read()).0, [ACKNOWLEDGEMENT, 2, 1, 1, 2]);
}

#[test]
fn one_bad_range_or_loan_moves_no_byte_and_ends_the_connection() {
    let too_many = vec![Range { start: 0, end: 1 }; MAX_RANGES + 1];
    let bad: [(_, &[_]); 5] =
        [(2, &[0..1, 1..2]), (1, &[0..1, 63..65]), (1, &[0..1, 5..5]), (1, &[]), (1, &too_many)];
    for (loan, ranges) in bad {
        for frame in [write(loan, ranges), encode(Op::Read, loan, ranges)] {
            let stream = [frame, write_then_read()].concat();
            assert_eq!(respond_to(&stream), (Vec::new(), vec![1; SIZE]));
        }
    }
}

#[test]
fn a_truncated_write_is_never_acknowledged() {
    let stream = write(1, &[0..2, 62..64]);
    for cut in 0..stream.len() {
        assert_eq!(respond_to(&stream[..cut]).0, [0u8; 0]);
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_damage_to_a_stream_reaches_outside_the_region(
        damage in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![0..70u8, any::<u8>()]), 1..4),
    ) {
        let mut stream = write_then_read().repeat(2);
        for (at, byte) in damage {
            *at.get_mut(&mut stream) = byte;
        }
        respond_to(&stream);
    }
}
