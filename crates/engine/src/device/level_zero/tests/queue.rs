use std::time::Duration;

use lanebench_test_drivers::{Faults, PeerFault};

use super::*;
use crate::device::level_zero::stream::MAX_SLOTS;
use crate::device::{Batch, Bridge, GpuCopy, Queue, Submitted};
use crate::memory::{Backoff, Descriptor, Op, Result};

const LEN: usize = 4096;

/// A patterned local buffer, a zeroed remote one, and the queue that copies between them.
struct Rig {
    queue: Box<dyn Queue>,
    bridge: Bridge,
    local: Buffer,
    remote: Buffer,
}

impl Rig {
    fn new(local: Location, remote: Location) -> Self {
        Self::between(buffer_of(local, &pattern(LEN, 1)), buffer_of(remote, &[0; LEN]))
    }

    fn between(local: Buffer, remote: Buffer) -> Self {
        let bridge = Bridge::between(&local, &remote).unwrap();
        Self { queue: bridge.device.queue(GpuCopy::Auto.into()).unwrap(), bridge, local, remote }
    }

    /// Each block is its local offset, remote offset and length.
    fn prepare(&mut self, op: Op, blocks: &[(usize, usize, usize)]) -> Box<dyn Batch> {
        let descriptor = |&(local, remote, len)| Descriptor { local, remote, len };
        let descriptors: Vec<_> = blocks.iter().map(descriptor).collect();
        let spans = [self.bridge.span(crate::memory::Blocks::Listed(&descriptors))];
        self.queue.prepare(self.bridge.copies(op, &spans)).unwrap()
    }

    fn submit(&mut self, batch: &dyn Batch) -> Submitted {
        // SAFETY: the batch names only this value's buffers, which are dropped after its queue.
        unsafe { self.queue.submit(batch) }.unwrap()
    }

    /// The emulated driver finishes work at the second poll.
    fn reap(&mut self) -> Result<usize> {
        Ok(self.queue.reap()? + self.queue.reap()?)
    }

    fn run(&mut self, op: Op, blocks: &[(usize, usize, usize)]) -> Result<usize> {
        let batch = self.prepare(op, blocks);
        assert_eq!(self.submit(&*batch), Submitted::Queued);
        self.reap()
    }
}

#[test]
fn a_batch_is_one_submission_to_a_copy_engine_in_every_direction() {
    emulate(&LevelZero::with_cards(2), |installed| {
        let host = Location::Host;
        for (local, remote) in [(gpu(0), gpu(0)), (gpu(0), gpu(1)), (gpu(1), host), (host, gpu(1))]
        {
            let (mut rig, source) = (Rig::new(local, remote), pattern(LEN, 1));
            assert_eq!(rig.run(Op::Write, &[(0, 4000, 96), (96, 0, 4000)]).unwrap(), 1);
            assert_eq!(contents(&rig.remote), [&source[96..], &source[..96]].concat());
            assert_eq!(rig.run(Op::Read, &[(0, 0, 1), (1, 1, LEN - 1)]).unwrap(), 1);
            assert_eq!(contents(&rig.local), contents(&rig.remote));
        }
        assert_eq!(installed.count("zeCommandQueueExecuteCommandLists"), 8);
        assert_eq!(installed.count("copy on a compute engine"), 0);
        assert_eq!(installed.count("unpinned host copy"), 0);
    });
}

#[test]
fn bytes_arrive_when_the_batch_is_reaped_and_the_method_names_the_engine() {
    emulate(&LevelZero::of([Card::discrete(1), Card::integrated()]), |_| {
        for (index, method) in [(0, "level-zero-copy-engine"), (1, "level-zero-compute-engine")] {
            let mut rig = Rig::new(gpu(index), Location::Host);
            let batch = rig.prepare(Op::Write, &[(0, 0, LEN)]);
            assert_eq!((batch.method(), rig.submit(&*batch)), (method, Submitted::Queued));
            assert_eq!((rig.queue.reap().unwrap(), contents(&rig.remote)), (0, vec![0; LEN]));
            assert_eq!((rig.queue.reap().unwrap(), contents(&rig.remote)), (1, pattern(LEN, 1)));
            assert_eq!(rig.run(Op::Write, &[]).unwrap(), 1);
        }
    });
}

#[test]
fn a_batch_is_recorded_once_and_may_be_submitted_while_it_runs() {
    emulate(&LevelZero::with_cards(1), |installed| {
        let mut rig = Rig::new(gpu(0), gpu(0));
        let batch = rig.prepare(Op::Write, &[(0, 0, LEN)]);
        for _ in 0..3 {
            assert_eq!(
                [rig.submit(&*batch), rig.submit(&*batch)],
                [Submitted::Queued, Submitted::Full]
            );
            assert_eq!(rig.reap().unwrap(), 1);
        }
        assert_eq!(installed.count("zeCommandListClose"), 1);

        rig.prepare(Op::Read, &[(0, 1, 1)]);
        assert_eq!([rig.submit(&*batch), rig.submit(&*batch)], [Submitted::Queued; 2]);
        assert_eq!((rig.reap().unwrap(), contents(&rig.local)), (2, pattern(LEN, 1)));
    });
}

#[test]
fn many_batches_share_a_bounded_number_of_lists_and_finish_in_order() {
    emulate(&LevelZero::with_cards(1), |installed| {
        let mut rig = Rig::new(gpu(0), gpu(0));
        // Each batch also overwrites the last byte, so that only the last one's value may stay.
        let blocks = |index| [(index % LEN, index % LEN, 1), (index % LEN, LEN - 1, 1)];
        let batches: Vec<_> =
            (0..65_536).map(|index| rig.prepare(Op::Write, &blocks(index))).collect();
        assert_eq!(installed.count("zeCommandListCreate"), MAX_SLOTS as u64);
        let mut finished = 0;
        for batch in &batches[batches.len() - LEN..] {
            while rig.submit(&**batch) == Submitted::Full {
                finished += rig.queue.reap().unwrap();
            }
        }
        assert_eq!(finished + rig.reap().unwrap(), LEN);
        assert_eq!(contents(&rig.remote), pattern(LEN, 1));
    });
}

#[test]
fn a_queue_that_is_dropped_finishes_its_work() {
    emulate(&LevelZero::with_cards(1), |_| {
        let mut rig = Rig::new(Location::Host, gpu(0));
        let batch = rig.prepare(Op::Write, &[(0, 0, LEN)]);
        rig.submit(&*batch);
        drop(rig.queue);
        assert_eq!(contents(&rig.remote), pattern(LEN, 1));
    });
}

#[test]
fn devices_and_overlapping_buffers_share_one_pin_until_the_last_is_gone() {
    emulate(&LevelZero::with_cards(2), |installed| {
        let mut heap = pattern(2 * LEN, 1);
        let start = heap.as_mut_ptr().expose_provenance();
        // SAFETY: the heap outlives both buffers, and is not touched until then.
        let adopt =
            |at, len| unsafe { Buffer::from_raw(Location::Host, start + at, len, true, ()) };
        let (whole, half) = (adopt(0, 2 * LEN).unwrap(), adopt(LEN, LEN).unwrap());
        for index in [0, 1] {
            whole.address_for(device(index)).unwrap();
        }
        let mut rig = Rig::between(half, buffer_of(gpu(1), &[0; LEN]));
        drop(whole);
        rig.run(Op::Write, &[(0, 0, LEN)]).unwrap();
        assert_eq!(contents(&rig.remote), pattern(2 * LEN, 1)[LEN..]);
        assert_eq!(installed.count("zexDriverImportExternalPointer"), 1);
        assert_eq!(installed.count("unpinned host copy"), 0);
    });
}

#[test]
fn a_pin_stays_for_an_earlier_buffer_that_could_not_have_its_own() {
    emulate(&LevelZero::with_cards(1), |installed| {
        let mut heap = pattern(2 * LEN, 1);
        let start = heap.as_mut_ptr().expose_provenance();
        let [first, whole, second] = [(0, LEN), (0, 2 * LEN), (LEN, LEN)].map(|(at, len)| {
            // SAFETY: the heap outlives the buffers, and is not touched until then.
            let buffer = unsafe { Buffer::from_raw(Location::Host, start + at, len, true, ()) };
            buffer.inspect(|buffer| _ = buffer.address_for(device(0)).unwrap()).unwrap()
        });
        let mut rig = Rig::between(whole, buffer_of(gpu(0), &[0; LEN]));
        let through_second_pin = rig.prepare(Op::Write, &[(LEN, 0, LEN)]);
        let released = installed.count("zexDriverReleaseImportedPointer");
        drop((first, second));
        assert_eq!(installed.count("zexDriverReleaseImportedPointer"), released);
        rig.submit(&*through_second_pin);
        assert_eq!(rig.reap().unwrap(), 1);
        assert_eq!(contents(&rig.remote), pattern(2 * LEN, 1)[LEN..]);
    });
}

fn with_peer_fault(fault: PeerFault) -> LevelZero {
    let faults = Faults { peer_copies: vec![(0, 1, fault)], ..Faults::default() };
    LevelZero { faults, ..LevelZero::with_cards(2) }
}

#[test]
fn emulated_corruption_affects_one_byte_in_one_direction() {
    emulate(&with_peer_fault(PeerFault::Corrupt), |_| {
        for (from, to, expected) in [(0, 1, 1), (1, 0, 0)] {
            let mut rig = Rig::new(gpu(from), gpu(to));
            rig.run(Op::Write, &[(0, 0, LEN)]).unwrap();
            let pairs = contents(&rig.remote).into_iter().zip(pattern(LEN, 1));
            assert_eq!(pairs.filter(|(got, sent)| got != sent).count(), expected);
        }
    });
}

#[test]
fn a_lost_device_is_an_error_after_the_work_that_finished() {
    emulate(&with_peer_fault(PeerFault::LoseDevice), |_| {
        let mut rig = Rig::new(gpu(0), gpu(1));
        let batches = [Op::Read, Op::Write].map(|op| rig.prepare(op, &[(0, 0, LEN)]));
        for batch in &batches {
            rig.submit(&**batch);
        }
        assert_eq!(rig.reap().unwrap(), 1);
        let mut backoff = Backoff::new(Duration::from_secs(60));
        while rig.reap().is_ok() {
            assert!(backoff.pause(), "polling never finds the loss");
        }
        assert_mentions(rig.reap().unwrap_err(), &["the device was lost"]);
        assert!(rig.local.fill(0, 1, 0).is_err() && rig.remote.fill(0, 1, 0).is_ok());
    });
}

#[test]
fn a_hung_copy_blocks_neither_polling_nor_dropping() {
    emulate(&with_peer_fault(PeerFault::Hang), |installed| {
        let mut rig = Rig::new(gpu(0), gpu(1));
        assert_eq!((rig.run(Op::Write, &[(0, 0, LEN)]).unwrap(), rig.reap().unwrap()), (0, 0));
        drop(rig.queue);
        assert_eq!(installed.count("zeCommandListDestroy"), 0);
        std::mem::forget((rig.local, rig.remote));
    });
}
