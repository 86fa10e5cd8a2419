//! An interpreter for the part of SPIR-V that lanebench's kernel uses. Anything else is an error.
//!
//! Every id is a slot of 128 bits, which holds a scalar or a whole vector. The kernel has no barrier,
//! so its threads run one after another.

mod parse;

type Id = usize;

#[derive(Default)]
pub(crate) struct Kernel {
    pub(crate) name: String,
    /// Each with its size in bytes.
    parameters: Vec<(Id, usize)>,
    /// The constants, and zero for every other id.
    slots: Vec<u128>,
    group_id: Id,
    local_id: Id,
    code: Vec<Instruction>,
    /// For each label, its place in the code and its phis.
    labels: Vec<(usize, Vec<Phi>)>,
}

/// A value, and where it comes from after each of the labels that lead here.
type Phi = (Id, Vec<(Id, Id)>);

enum Instruction {
    /// The result is cut to the bits of `mask`.
    Compute {
        operator: fn(u64, u64) -> u64,
        mask: u64,
        to: Id,
        from: [Id; 2],
    },
    Select {
        to: Id,
        condition: Id,
        from: [Id; 2],
    },
    Load {
        to: Id,
        address: Id,
        bytes: usize,
    },
    Store {
        from: Id,
        address: Id,
        bytes: usize,
    },
    /// From the label `within`, to the first of `labels` if the condition holds.
    Branch {
        within: Id,
        condition: Id,
        labels: [Id; 2],
    },
    Return,
}

/// A running kernel's view of memory.
pub(crate) trait Bus {
    type Fault: From<String>;

    /// Where to load or store `len` bytes, and the bits to flip in them.
    fn locate(
        &mut self,
        address: usize,
        len: usize,
        store: bool,
    ) -> Result<(*mut u8, u128), Self::Fault>;
}

fn mask_of(bytes: usize) -> u128 {
    u128::MAX >> (128 - 8 * bytes)
}

impl Kernel {
    pub(crate) fn parameter_sizes(&self) -> impl ExactSizeIterator<Item = usize> {
        self.parameters.iter().map(|parameter| parameter.1)
    }

    pub(crate) fn run<B: Bus>(
        &self,
        (groups, threads): (u32, u32),
        arguments: &[u64],
        bus: &mut B,
    ) -> Result<(), B::Fault> {
        let (mut slots, mut incoming) = (self.slots.clone(), Vec::new());
        for (&(id, _), &value) in self.parameters.iter().zip(arguments) {
            slots[id] = value.into();
        }
        for (group, thread) in (0..groups).flat_map(|group| (0..threads).map(move |at| (group, at)))
        {
            (slots[self.group_id], slots[self.local_id]) = (group.into(), thread.into());
            self.run_thread(&mut slots, &mut incoming, bus)?;
        }
        Ok(())
    }

    fn run_thread<B: Bus>(
        &self,
        slots: &mut [u128],
        incoming: &mut Vec<(Id, u128)>,
        bus: &mut B,
    ) -> Result<(), B::Fault> {
        let mut locate = |address: u128, bytes: usize, store| match address as usize {
            at if at.is_multiple_of(bytes) => bus.locate(at, bytes, store),
            at => {
                Err(format!("a kernel's access to {bytes} bytes at {at:#x} is misaligned").into())
            }
        };
        let mut next = 0;
        loop {
            next += 1;
            match self.code[next - 1] {
                Instruction::Compute { operator, mask, to, from: [a, b] } => {
                    slots[to] = (operator(slots[a] as u64, slots[b] as u64) & mask).into();
                }
                Instruction::Select { to, condition, from } => {
                    slots[to] = slots[from[usize::from(slots[condition] == 0)]];
                }
                Instruction::Load { to, address, bytes } => {
                    let ((source, flip), mut value) =
                        (locate(slots[address], bytes, false)?, [0; 16]);
                    // SAFETY: the bus found that many bytes, and no type is wider than a slot.
                    unsafe { source.copy_to_nonoverlapping(value.as_mut_ptr(), bytes) };
                    slots[to] = u128::from_le_bytes(value) ^ flip & mask_of(bytes);
                }
                Instruction::Store { from, address, bytes } => {
                    let (target, flip) = locate(slots[address], bytes, true)?;
                    let value = (slots[from] ^ flip).to_le_bytes();
                    // SAFETY: as for a load.
                    unsafe { target.copy_from_nonoverlapping(value.as_ptr(), bytes) };
                }
                Instruction::Branch { within, condition, labels } => {
                    let (start, phis) = &self.labels[labels[usize::from(slots[condition] == 0)]];
                    // A label's phis all take their values at once.
                    for (to, sources) in phis {
                        let source = sources.iter().find(|source| source.1 == within);
                        incoming.push((*to, slots[source.expect("a value for each way in").0]));
                    }
                    incoming.drain(..).for_each(|(to, value)| slots[to] = value);
                    next = *start;
                }
                Instruction::Return => return Ok(()),
            }
        }
    }
}
