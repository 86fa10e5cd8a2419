//! Verifies a tier at a cost that follows what was moved, and not the tier's size. The files are
//! filled once, and the chunks that are read keep those bytes for the whole run.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use anyhow::{Context, Result, anyhow};
use lanebench_engine::{Descriptor, Location, Op};

use super::Tour;
use crate::measure::{Pattern, Watch, poison, verify};
use crate::plan::mix;
use crate::storage::Shelf;
use crate::workload::{Ring, Visit};

/// A device needs several requests at a time to come near its speed.
const THREADS: u64 = 8;
/// So much is written before it is synced, which must not take as long as a time-out.
const PIECE: usize = 8 << 20;
/// Sources are painted from a part of the pattern beyond any storage, which differs every time.
const BEYOND: usize = 1 << 61;

/// Calls `work` with each number below `count`, until one call has a complaint.
fn in_parallel(
    count: u64,
    work: impl Fn(u64) -> Result<Option<String>> + Sync,
) -> Result<Option<String>> {
    let next = AtomicU64::new(0);
    let share = || {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let found = numbers.take_while(|&it| it < count).find_map(|it| work(it).transpose());
        next.store(count, Ordering::Relaxed);
        found
    };
    thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, share);
        let threads = Vec::from_iter((0..THREADS.min(count)).map(spawn));
        threads.into_iter().try_fold(None, |first, thread| {
            let found = thread.context("cannot start a thread")?.join();
            Ok(first.or(found.map_err(|_| anyhow!("a thread panicked"))?.transpose()?))
        })
    })
}

/// Gives every byte of the files its value. Space that was only reserved is read without a device.
pub(crate) fn fill(shelf: &Shelf, watch: &Watch) -> Result<()> {
    let size = shelf.area.file_bytes;
    let pieces = size.div_ceil(PIECE);
    let piece = |number: u64| {
        let (index, start) = (number as usize / pieces, number as usize % pieces * PIECE);
        shelf.with(index, |file| {
            let range = start..size.min(start + PIECE);
            let painted = Pattern::STORED.paint(index * size + start, &file.buffer, range, watch);
            painted.with_context(|| format!("cannot fill {}", file.name))?;
            file.settle(shelf.is_direct()).map(|()| None)
        })
    };
    in_parallel((shelf.area.files * pieces) as u64, piece).map(drop)
}

impl Tour {
    /// Gives the sources new bytes, and poisons all other memory.
    pub(crate) fn paint(&mut self, seed: u64, is_checked: bool, watch: &Watch) -> Result<()> {
        let origin = BEYOND + mix(seed, self.stream.id as u64) as usize % BEYOND;
        for (piece, region) in self.slices.local.pieces.iter().zip(&self.local) {
            poison(region, piece.guarded(), watch)?;
        }
        for block in &self.sources {
            let (piece, at, _) = self.slices.local.locate(block.local);
            Pattern::STORED.paint(
                origin + block.local,
                &self.local[piece],
                at..at + block.len,
                watch,
            )?;
        }
        self.slots.iter_mut().for_each(|slot| slot.last_read = None);
        self.painted = is_checked.then_some((origin, self.cursor));
        Ok(())
    }

    /// Looks at the end of each block of a read, which a later one is going to overwrite. On a GPU
    /// that would take a call to the driver.
    pub(super) fn glance(&mut self, ring: &Ring, slot: usize, visit: Visit) -> Result<()> {
        let is_at_hand = self.local[0].location() == Location::Host;
        if self.painted.is_none() || self.wrong.is_some() || !is_at_hand {
            return Ok(());
        }
        for block in ring.request(slot) {
            let (mut expected, mut found, len) = ([0; 8], [0; 8], block.len.min(8));
            let (piece, at, _) = self.slices.local.locate(block.local + block.len - len);
            self.local[piece].read(at, &mut found[..len])?;
            Pattern::STORED
                .fill(self.position(visit) + block.remote + block.len - len, &mut expected[..len]);
            if found != expected {
                let (offset, file) = (visit.offset + block.remote, visit.file);
                self.wrong =
                    Some(format!("the block read at offset {offset} of file {file} is wrong"));
                break;
            }
        }
        Ok(())
    }

    /// Describes the first wrong byte of what has been moved since the painting.
    pub(crate) fn verify(&mut self, ring: &Ring, watch: &Watch) -> Result<Option<String>> {
        let (origin, start) = self.painted.context("nothing was painted")?;
        let mut wrong = self.wrong.take().or(self.verify_memory(ring, origin, watch)?);
        let (id, end) = (self.stream.id, self.cursor);
        for (op, first, last) in
            [(Op::Write, start.writes, end.writes), (Op::Read, start.reads, end.reads)]
        {
            let chunk =
                |count| self.verify_chunk(self.tier.visit(id, op, first + count), origin, watch);
            if wrong.is_none() {
                wrong = in_parallel((last - first).min(self.tier.chunks(id, op)), chunk)?;
            }
        }
        Ok(wrong)
    }

    /// Each place holds the last chunk that was read into it, and all else is as it was painted.
    fn verify_memory(&self, ring: &Ring, origin: usize, watch: &Watch) -> Result<Option<String>> {
        let mut by_piece = vec![Vec::new(); self.local.len()];
        let mut expect = |block: &Descriptor, from| {
            let (piece, local, _) = self.slices.local.locate(block.local);
            by_piece[piece].push(Descriptor { local, remote: from, len: block.len });
        };
        self.sources.iter().for_each(|block| expect(block, origin + block.local));
        for (slot, visit) in
            self.slots.iter().enumerate().filter_map(|(at, it)| Some((at, it.last_read?)))
        {
            ring.request(slot).iter().for_each(|it| expect(it, self.position(visit) + it.remote));
        }
        for ((piece, region), moved) in
            self.slices.local.pieces.iter().zip(&self.local).zip(by_piece)
        {
            if let Some(wrong) =
                verify(region, piece.guarded(), Op::Read, &moved, Pattern::STORED, watch)?
            {
                return Ok(Some(format!("in its buffer on {}, {wrong}", region.location())));
            }
        }
        Ok(None)
    }

    /// A chunk that was read is checked too, since a stray write may have hit it.
    fn verify_chunk(&self, visit: Visit, origin: usize, watch: &Watch) -> Result<Option<String>> {
        let (Visit { op, file: index, offset }, len) = (visit, self.tier.bytes);
        let written = |it: &Descriptor| Descriptor {
            local: origin + it.local,
            remote: offset + it.remote,
            len: it.len,
        };
        let moved = match op {
            Op::Read => vec![Descriptor { local: self.position(visit), remote: offset, len }],
            Op::Write => self.sources[self.source_of(visit)].iter().map(written).collect(),
        };
        let wrong = self.shelf.with(index, |file| {
            verify(&file.buffer, offset..offset + len, Op::Write, &moved, Pattern::STORED, watch)
        })?;
        Ok(wrong.map(|wrong| format!("in file {index} of its storage, {wrong}")))
    }
}
