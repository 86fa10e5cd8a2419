//! An engine's command streamer. The layouts are those of Intel's `hw_cmds_generated_*.inl`, and a
//! command that is not known here is a fault.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::address_space::{AddressSpace, Fault};
use crate::{blitter, kernel, model};

// The clients, in a header's highest bits.
const MEMORY_INTERFACE: u64 = 0;
const BLITTER: u64 = 2;

// Opcodes of the memory interface. Those below `FIRST_WITH_LENGTH` are one word long.
const SET_PREDICATE: u64 = 0x01;
const BATCH_BUFFER_END: u64 = 0x0a;
const FIRST_WITH_LENGTH: u64 = 0x10;
const SEMAPHORE_WAIT: u64 = 0x1c;
const STORE_DATA_IMM: u64 = 0x20;
const LOAD_REGISTER_IMM: u64 = 0x22;
const STORE_REGISTER_MEM: u64 = 0x24;
const FLUSH_DW: u64 = 0x26;
const LOAD_REGISTER_MEM: u64 = 0x29;
const LOAD_REGISTER_REG: u64 = 0x2a;
const ATOMIC: u64 = 0x2f;
const BATCH_BUFFER_START: u64 = 0x31;

// The upper halves of the compute pipeline's headers.
const STATE_BASE_ADDRESS: u64 = 0x6101;
const PIPELINE_SELECT: u64 = 0x6904;
const COMPUTE_WALKER: u64 = 0x7208;
const PIPE_CONTROL: u64 = 0x7a00;

// Registers, counted from the engine's first. With these, each tile of a card runs the same commands
// and reports to a word of its own.
const PARTITION_ID: u64 = 0x21c;
const PARTITION_STRIDE: u64 = 0x3b4;

pub(crate) struct Command(Vec<u32>);

impl Command {
    pub(crate) fn word(&self, index: usize) -> u64 {
        self.0[index].into()
    }

    pub(crate) fn wide(&self, index: usize) -> u64 {
        self.word(index) | self.word(index + 1) << 32
    }

    pub(crate) fn bits(&self, index: usize, bits: RangeInclusive<u32>) -> u64 {
        (self.word(index) & ((2 << bits.end()) - 1)) >> bits.start()
    }

    pub(crate) fn flag(&self, index: usize, bit: u32) -> bool {
        self.bits(index, bit..=bit) != 0
    }

    pub(crate) fn unknown(&self) -> Fault {
        format!("unknown command {:08x?}", self.0)
    }

    /// Its lowest two bits are flags.
    fn address(&self, index: usize) -> u64 {
        self.wide(index) & !3
    }

    fn register(&self, index: usize) -> u64 {
        self.bits(index, 0..=11)
    }

    /// `None` unless it is for the memory interface.
    fn opcode(&self) -> Option<u64> {
        (self.bits(0, 29..=31) == MEMORY_INTERFACE).then(|| self.bits(0, 23..=28))
    }

    fn fetch(space: &AddressSpace, at: u64) -> Result<Self, Fault> {
        let header = Self(vec![space.load(at)?]);
        let len = match header.opcode() {
            Some(..FIRST_WITH_LENGTH) => 1,
            Some(FLUSH_DW) => header.bits(0, 0..=5) + 2,
            None if header.bits(0, 16..=31) == PIPELINE_SELECT => 1,
            _ => header.bits(0, 0..=7) + 2,
        };
        (0..len).map(|word| space.load(at + 4 * word)).collect::<Result<_, _>>().map(Self)
    }
}

pub(crate) struct Streamer<'a> {
    name: &'a str,
    space: &'a AddressSpace,
    stopped: &'a AtomicBool,
    registers: BTreeMap<u64, u64>,
    /// What a kernel's arguments are counted from.
    general_state: u64,
    logged: BTreeSet<&'static str>,
}

impl<'a> Streamer<'a> {
    pub(crate) fn new(name: &'a str, space: &'a AddressSpace, stopped: &'a AtomicBool) -> Self {
        let (registers, general_state, logged) = Default::default();
        Self { name, space, stopped, registers, general_state, logged }
    }

    /// Runs a batch buffer to its end. The driver's rings have none, and wait for more instead.
    pub(crate) fn run(&mut self, mut at: u64) -> Result<(), Fault> {
        let mut returns = Vec::new();
        loop {
            let command = Command::fetch(self.space, at)?;
            at += 4 * command.0.len() as u64;
            match command.opcode() {
                Some(BATCH_BUFFER_START) => {
                    let (predicated, indirect) = (command.flag(0, 15), command.flag(0, 18));
                    if predicated || indirect {
                        return Err(command.unknown());
                    }
                    returns.extend(command.flag(0, 22).then_some(at));
                    at = command.address(1);
                }
                Some(BATCH_BUFFER_END) => match returns.pop() {
                    Some(caller) => at = caller,
                    None => return Ok(()),
                },
                Some(opcode) => self.memory_interface(opcode, &command)?,
                None if command.bits(0, 29..=31) == BLITTER => {
                    self.log_once("copies");
                    blitter::run(self.space, &command)?;
                }
                None => self.pipeline(&command)?,
            }
        }
    }

    fn memory_interface(&mut self, opcode: u64, command: &Command) -> Result<(), Fault> {
        let space = self.space;
        match opcode {
            SET_PREDICATE if command.bits(0, 0..=5) != 0 => return Err(command.unknown()),
            // Barriers, and hints about caches and pre-emption.
            ..FIRST_WITH_LENGTH => {}
            SEMAPHORE_WAIT => self.wait(command)?,
            STORE_DATA_IMM => {
                let wide = command.flag(0, 21);
                let value = if wide { command.wide(3) } else { command.word(3) };
                space.store(command.address(1) + self.partition(command, 11), wide, value)?;
            }
            FLUSH_DW => {
                self.after_flush(command, command.bits(0, 14..=15), command.wide(1) & !7, 3)?
            }
            LOAD_REGISTER_IMM => {
                let pairs = (1..command.0.len()).step_by(2);
                self.registers.extend(pairs.map(|at| (command.register(at), command.word(at + 1))));
            }
            LOAD_REGISTER_MEM => {
                self.registers.insert(command.register(1), space.load(command.address(2))?.into());
            }
            LOAD_REGISTER_REG => {
                self.registers.insert(command.register(2), self.register(command.register(1)));
            }
            STORE_REGISTER_MEM => {
                let to = command.address(2) + self.partition(command, 16);
                space.store(to, false, self.register(command.register(1)))?;
            }
            ATOMIC => {
                let change: fn(u64, u64) -> u64 = match command.bits(0, 8..=12) {
                    4 => |_, operand| operand,
                    5 => |old, _| old.wrapping_add(1),
                    6 => |old, _| old.wrapping_sub(1),
                    7 => u64::wrapping_add,
                    _ => return Err(command.unknown()),
                };
                let inline = command.flag(0, 18).then(|| command.word(3) | command.word(5) << 32);
                let change = |old| change(old, inline.unwrap_or(0));
                space.update(command.address(1), command.flag(0, 13), change)?;
            }
            _ => return Err(command.unknown()),
        }
        Ok(())
    }

    fn pipeline(&mut self, command: &Command) -> Result<(), Fault> {
        match command.bits(0, 16..=31) {
            STATE_BASE_ADDRESS if command.flag(1, 0) => {
                self.general_state = command.wide(1) & !0xfff
            }
            PIPE_CONTROL => {
                let to = command.address(2) + self.partition(command, 14);
                self.after_flush(command, command.bits(1, 14..=15), to, 4)?;
            }
            COMPUTE_WALKER => {
                self.log_once("runs the kernel");
                kernel::run(self.space, self.general_state, command)?;
            }
            // The rest sets state that only real threads would use.
            _ => {}
        }
        Ok(())
    }

    /// A flush may end by storing the value at word `value`, or the time.
    fn after_flush(
        &self,
        command: &Command,
        operation: u64,
        to: u64,
        value: usize,
    ) -> Result<(), Fault> {
        match operation {
            0 => Ok(()),
            1 => self.space.store(to, true, command.wide(value)),
            _ => self.space.store(to, true, model::clock().0),
        }
    }

    fn wait(&self, command: &Command) -> Result<(), Fault> {
        let compare = [u64::gt, u64::ge, u64::lt, u64::le, u64::eq, u64::ne];
        let compare =
            compare.get(command.bits(0, 12..=14) as usize).filter(|_| !command.flag(0, 16));
        let compare = compare.ok_or_else(|| command.unknown())?;
        let (at, mut pause) = (command.address(2) + self.partition(command, 18), Duration::ZERO);
        while !compare(&self.space.load(at)?.into(), &command.word(1)) {
            if self.stopped.load(SeqCst) {
                return Err("destroyed".into());
            }
            pause = Duration::from_millis(1).min(pause + Duration::from_micros(5));
            std::thread::sleep(pause);
        }
        Ok(())
    }

    fn register(&self, register: u64) -> u64 {
        self.registers.get(&register).copied().unwrap_or(0)
    }

    /// What this tile adds to an address, if the header's `bit` asks for that.
    fn partition(&self, command: &Command, bit: u32) -> u64 {
        command.bits(0, bit..=bit) * self.register(PARTITION_ID) * self.register(PARTITION_STRIDE)
    }

    fn log_once(&mut self, what: &'static str) {
        if self.logged.insert(what) {
            crate::log(format_args!("{} {what}", self.name));
        }
    }
}
