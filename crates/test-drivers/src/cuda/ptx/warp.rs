//! Runs a kernel, 32 threads at a time.
//!
//! Each warp runs as far as it can before the next one starts, so a missing barrier shows.

use std::array;
use std::sync::atomic::{Ordering, fence};

use super::bus::Bus;
use super::{Action, Address, Instruction, Kernel, Operator, Slot, Transfer};
use crate::gpu::{Gpu, Halt};

const LANES: usize = 32;

/// One bit for each thread of a warp.
type Threads = u32;

pub(in crate::cuda) struct Launch {
    pub(in crate::cuda) kernel: &'static Kernel,
    pub(in crate::cuda) blocks: u32,
    pub(in crate::cuda) threads: u32,
    pub(in crate::cuda) arguments: Vec<u64>,
    /// The words of the parameter that is an array, if there is one.
    pub(in crate::cuda) array: Vec<u64>,
}

impl Launch {
    pub(in crate::cuda) fn argument(&self, name: &str) -> Option<u64> {
        let index = self.kernel.parameters.iter().position(|parameter| parameter.name == name)?;
        Some(self.arguments[index])
    }

    pub(in crate::cuda) fn run(&self, gpu: &Gpu, card: usize) -> Result<(), Halt> {
        let mut bus = Bus::new(gpu, card);
        let mut warps: Vec<_> =
            (0..self.threads).step_by(LANES).map(|first| self.warp(first)).collect();
        // Backwards, since a kernel may not count on any order.
        for block in (0..self.blocks).rev() {
            for warp in &mut warps {
                warp.slots[2] = [block.into(); LANES];
                warp.paths.push((0, warp.threads));
            }
            // Each pass takes every warp to the next barrier.
            while warps.iter().any(|warp| !warp.paths.is_empty()) {
                warps.iter_mut().try_for_each(|warp| warp.run(&self.kernel.code, &mut bus))?;
            }
        }
        Ok(())
    }

    fn warp(&self, first_thread: u32) -> Warp {
        let mut slots = vec![[0xbad_u64; LANES]; self.kernel.slots];
        slots[0] = array::from_fn(|lane| u64::from(first_thread) + lane as u64);
        slots[1] = [self.threads.into(); LANES];
        slots[3] = [self.blocks.into(); LANES];
        let parameters = self.kernel.parameters.iter().map(|parameter| parameter.slot);
        let arguments = parameters.zip(self.arguments.iter().copied());
        for (slot, value) in arguments.chain(self.kernel.literals.iter().copied()) {
            slots[slot] = [value; LANES];
        }
        let absent = (first_thread + Threads::BITS).saturating_sub(self.threads);
        Warp {
            slots,
            array: self.array.clone(),
            threads: Threads::MAX >> absent,
            paths: Vec::new(),
        }
    }
}

struct Warp {
    slots: Vec<[u64; LANES]>,
    array: Vec<u64>,
    threads: Threads,
    /// Groups of threads that have not returned, each with its next instruction.
    paths: Vec<(usize, Threads)>,
}

fn lanes(threads: Threads) -> impl Iterator<Item = usize> {
    (0..LANES).filter(move |lane| threads >> lane & 1 == 1)
}

impl Warp {
    /// Runs until every thread has returned or waits at a barrier.
    fn run(&mut self, code: &[Instruction], bus: &mut Bus<'_>) -> Result<(), Halt> {
        let mut at_barrier = Vec::new();
        while let Some((at, threads)) = self.take_earliest_path() {
            let Instruction { guard, action } = &code[at];
            let active =
                guard.map_or(threads, |(slot, wanted)| threads & self.having(slot, wanted));
            let mut going_on = threads & !active;
            match *action {
                _ if active == 0 => {}
                Action::Branch(target) => self.paths.push((target, active)),
                Action::Barrier => at_barrier.push((at + 1, active)),
                Action::Return => {}
                _ => {
                    self.execute(action, active, bus)?;
                    going_on = threads;
                }
            }
            if going_on != 0 {
                self.paths.push((at + 1, going_on));
            }
        }
        self.paths.append(&mut at_barrier);
        Ok(())
    }

    /// Running the earliest first lets threads that branched apart meet again.
    fn take_earliest_path(&mut self) -> Option<(usize, Threads)> {
        let earliest = self.paths.iter().map(|path| path.0).min()?;
        let paths = self.paths.extract_if(.., |path| path.0 == earliest);
        Some((earliest, paths.fold(0, |threads, path| threads | path.1)))
    }

    fn having(&self, predicate: Slot, wanted: bool) -> Threads {
        let values = self.slots[predicate].iter().rev();
        let set = values.fold(0, |threads, &value| threads << 1 | value as Threads & 1);
        if wanted { set } else { !set }
    }

    fn execute(&mut self, action: &Action, active: Threads, bus: &mut Bus<'_>) -> Result<(), Halt> {
        match *action {
            Action::Compute { operator, mask, to, from } => {
                let result = self.compute(operator, from).map(|value| value & mask);
                if active == Threads::MAX {
                    self.slots[to] = result;
                } else {
                    lanes(active).for_each(|lane| self.slots[to][lane] = result[lane]);
                }
            }
            Action::Load(ref transfer) => self.transfer::<false>(transfer, active, bus)?,
            Action::LoadFromArray { to, address } => {
                for lane in lanes(active) {
                    let at = self.address(address, lane) as usize;
                    let word = self.array.get(at / 8).filter(|_| at.is_multiple_of(8));
                    self.slots[to][lane] =
                        *word.ok_or(format!("a kernel's parameter has no word at {at}"))?;
                }
            }
            Action::Store(ref transfer) => self.transfer::<true>(transfer, active, bus)?,
            Action::Publish(ref transfer) => {
                self.transfer::<true>(transfer, active, bus)?;
                bus.publish();
            }
            Action::Increment { old, address, limit } => {
                for lane in lanes(active) {
                    let (counter, _) = bus.locate(self.address(address, lane), 4, true)?;
                    // SAFETY: the bus checked the range and its alignment.
                    let counter = unsafe { &mut *counter.cast::<u32>() };
                    let (value, limit) = (*counter, self.slots[limit][lane] as u32);
                    *counter = if value >= limit { 0 } else { value + 1 };
                    self.slots[old][lane] = value.into();
                }
            }
            Action::Fence => fence(Ordering::SeqCst),
            Action::Branch(_) | Action::Barrier | Action::Return => unreachable!("moves threads"),
        }
        Ok(())
    }

    fn compute(&self, operator: Operator, from: [Slot; 3]) -> [u64; LANES] {
        let [a, b, c] = from.map(|slot| &self.slots[slot]);
        // One loop for each operator, so that the compiler vectorises it.
        macro_rules! each {
            ($operation:expr) => {
                array::from_fn(|lane| $operation(a[lane], b[lane]).into())
            };
        }
        match operator {
            Operator::Move => *a,
            Operator::Add => each!(u64::wrapping_add),
            Operator::Subtract => each!(u64::wrapping_sub),
            Operator::Multiply => each!(u64::wrapping_mul),
            Operator::Divide => each!(|a: u64, b| a.checked_div(b).unwrap_or(u64::MAX)),
            Operator::Minimum => each!(u64::min),
            Operator::And => each!(|a, b| a & b),
            Operator::Or => each!(|a, b| a | b),
            Operator::Xor => each!(|a, b| a ^ b),
            Operator::ShiftLeft => each!(|a: u64, b| a.unbounded_shl(b as u32)),
            Operator::ShiftRight => each!(|a: u64, b| a.unbounded_shr(b as u32)),
            Operator::Equal => each!(|a, b| a == b),
            Operator::NotEqual => each!(|a, b| a != b),
            Operator::Less => each!(|a, b| a < b),
            Operator::GreaterOrEqual => each!(|a, b| a >= b),
            Operator::Select => array::from_fn(|lane| if c[lane] != 0 { a[lane] } else { b[lane] }),
        }
    }

    fn address(&self, address: Address, lane: usize) -> u64 {
        self.slots[address.base][lane].wrapping_add(address.offset)
    }

    fn transfer<const STORE: bool>(
        &mut self,
        Transfer { address, word_bytes, words }: &Transfer,
        active: Threads,
        bus: &mut Bus<'_>,
    ) -> Result<(), Halt> {
        for lane in lanes(active) {
            let len = word_bytes * words.len();
            let (bytes, mut flip) = bus.locate(self.address(*address, lane), len, STORE)?;
            for (index, &slot) in words.iter().enumerate() {
                let (value, flip) = (&mut self.slots[slot][lane], std::mem::take(&mut flip));
                // SAFETY: the bus checked the range of all the words, and its alignment.
                unsafe {
                    let word = bytes.add(index * word_bytes);
                    match (STORE, word_bytes) {
                        (true, 1) => word.write((*value ^ flip) as u8),
                        (true, 4) => word.cast::<u32>().write((*value ^ flip) as u32),
                        (true, _) => word.cast::<u64>().write(*value ^ flip),
                        (false, 1) => *value = u64::from(word.read()) ^ flip,
                        (false, 4) => *value = u64::from(word.cast::<u32>().read()) ^ flip,
                        (false, _) => *value = word.cast::<u64>().read() ^ flip,
                    }
                }
            }
        }
        Ok(())
    }
}
