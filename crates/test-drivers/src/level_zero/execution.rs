//! What a copy or a fill may name, and what it does.

use std::ptr::slice_from_raw_parts_mut;

use super::abi::{self, Handle, Outcome};
use super::kernels::Launch;
use super::queues::Engine;
use super::state::{CONFIG, State, misuse, require};
use crate::PeerFault;
use crate::driver::count;

/// One side of a command.
#[derive(Clone, Copy)]
pub(super) struct End {
    address: usize,
    /// The id of the allocation. `None` for host memory.
    pub(super) allocation: Option<Handle>,
}

#[derive(Clone)]
pub(super) enum Source {
    Memory(End),
    Pattern(Vec<u8>),
}

#[derive(Clone)]
pub(super) enum Work {
    Command(Command),
    Launch(Launch),
}

impl Work {
    /// What a kernel touches shows only when it runs.
    pub(super) fn command(&self) -> Option<&Command> {
        if let Self::Command(command) = self { Some(command) } else { None }
    }
}

#[derive(Clone)]
pub(super) struct Command {
    pub(super) from: Source,
    pub(super) to: End,
    pub(super) size: usize,
}

impl Command {
    fn ends(&self) -> impl Iterator<Item = End> {
        let from = if let Source::Memory(end) = self.from { Some(end) } else { None };
        from.into_iter().chain([self.to])
    }

    pub(super) fn touches(&self, start: usize, size: usize) -> bool {
        self.ends().any(|end| end.address < start + size && start < end.address + self.size)
    }
}

/// Where an end's bytes really are.
struct Bytes {
    pointer: *mut u8,
    scramble: u8,
    card: Option<usize>,
}

impl State {
    /// Checks that `engine` may access the range.
    pub(super) fn end(&self, engine: Engine, address: usize, size: usize) -> Outcome<End> {
        require(size > 0, "a command is empty")?;
        let Some((_, _, allocation)) = self.allocations.find(address, size) else {
            require(!self.allocations.overlaps(address, size), "a command overruns an allocation")?;
            return Ok(End { address, allocation: None });
        };
        let reachable = CONFIG.can_access(engine.card, allocation.card);
        require(reachable, "a command names the memory of a device that is not a peer")?;
        allocation.check_mappable_by(engine.card)?;
        Ok(End { address, allocation: Some(allocation.id) })
    }

    fn bytes(&self, end: End, size: usize) -> Outcome<Bytes> {
        let Some(id) = end.allocation else {
            let slack = end.address % rustix::param::page_size();
            // SAFETY: an asynchronous flush changes nothing, and fails if a page is not mapped.
            let status =
                unsafe { libc::msync((end.address - slack) as _, slack + size, libc::MS_ASYNC) };
            require(status == 0, "a command names host memory that is not mapped")?;
            return Ok(Bytes { pointer: end.address as _, scramble: 0, card: None });
        };
        let found = self.allocations.find(end.address, size).filter(|found| found.2.id == id);
        let (base, _, allocation) = found.ok_or_else(|| misuse("a command names freed memory"))?;
        let contents = &allocation.contents;
        let pointer = contents.at(end.address - base);
        Ok(Bytes { pointer, scramble: contents.scramble, card: Some(allocation.card) })
    }

    pub(super) fn count_unpinned(&self, command: &Command) {
        let pinned = |end: End| self.pins.find(end.address, command.size).is_some();
        if command.ends().any(|end| end.allocation.is_none() && !pinned(end)) {
            count("unpinned host copy");
        }
    }

    /// `NOT_READY` means that it will never finish.
    pub(super) fn run(&mut self, engine: Engine, work: &Work) -> Outcome {
        self.check_not_lost(engine)?;
        match work {
            Work::Command(command) => self.run_command(engine, command),
            Work::Launch(launch) => self.launch(engine, launch),
        }
    }

    fn run_command(&mut self, engine: Engine, command: &Command) -> Outcome {
        let (to, size) = (self.bytes(command.to, command.size)?, command.size);
        let target = slice_from_raw_parts_mut(to.pointer, size);
        let (scramble, fault) = match &command.from {
            Source::Pattern(pattern) => {
                // SAFETY: the range lies within the allocation's pages.
                let target = unsafe { &mut *target };
                match pattern[..] {
                    [byte] => target.fill(byte),
                    _ => {
                        target.chunks_mut(pattern.len()).for_each(|it| it.copy_from_slice(pattern))
                    }
                }
                (to.scramble, None)
            }
            &Source::Memory(from) => {
                let from = self.bytes(from, size)?;
                let fault = self.fault_of_copy(engine, from.card.zip(to.card))?;
                // SAFETY: both ranges were seen to be mapped, and the call allows an overlap.
                unsafe { to.pointer.copy_from(from.pointer, size) };
                (from.scramble ^ to.scramble, fault)
            }
        };
        // SAFETY: the range was just written.
        let target = unsafe { &mut *target };
        if scramble != 0 {
            target.iter_mut().for_each(|byte| *byte ^= scramble);
        }
        if fault == Some(PeerFault::Corrupt) {
            target[size / 2] ^= 0x10;
        }
        Ok(())
    }

    /// Counts a copy between `cards`, and fails if it is not to happen.
    fn fault_of_copy(
        &mut self,
        engine: Engine,
        cards: Option<(usize, usize)>,
    ) -> Outcome<Option<PeerFault>> {
        count(if engine.ordinal == 0 {
            "copy on a compute engine"
        } else {
            "copy on a copy engine"
        });
        cards
            .filter(|(from, to)| from != to)
            .map_or(Ok(None), |cards| self.fault_between(engine, cards))
    }

    pub(super) fn fault_between(
        &mut self,
        engine: Engine,
        (from, to): (usize, usize),
    ) -> Outcome<Option<PeerFault>> {
        count("peer copy");
        match CONFIG.faults.of_peer_copy(from, to) {
            Some(PeerFault::Hang) => Err(abi::NOT_READY),
            Some(PeerFault::LoseDevice) => {
                self.lost_cards.insert(engine.card);
                Err(abi::DEVICE_LOST)
            }
            fault => Ok(fault),
        }
    }

    pub(super) fn check_not_lost(&self, engine: Engine) -> Outcome {
        if self.lost_cards.contains(&engine.card) { Err(abi::DEVICE_LOST) } else { Ok(()) }
    }
}
