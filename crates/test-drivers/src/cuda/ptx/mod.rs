//! An interpreter for the part of PTX that lanebench's kernel uses. Anything else is an error.
//!
//! Every operand is a slot with one 64-bit value for each thread of a warp: registers, and also
//! literals, parameters and special registers, which are filled in before the warp starts.

mod bus;
mod parse;
mod warp;

pub(super) use warp::Launch;

type Slot = usize;

/// The slots of `%tid.x`, `%ntid.x`, `%ctaid.x` and `%nctaid.x`, in that order from zero.
const SPECIAL_REGISTERS: [&str; 4] = ["%tid.x", "%ntid.x", "%ctaid.x", "%nctaid.x"];

#[derive(Default)]
pub(super) struct Kernel {
    pub(super) name: String,
    parameters: Vec<Parameter>,
    literals: Vec<(Slot, u64)>,
    slots: usize,
    code: Vec<Instruction>,
}

impl Kernel {
    pub(super) fn parameter_sizes(&self) -> impl Iterator<Item = usize> {
        self.parameters.iter().map(|parameter| parameter.bytes)
    }
}

struct Parameter {
    name: String,
    bytes: usize,
    slot: Slot,
}

struct Instruction {
    /// Only threads in which the predicate has this value take part.
    guard: Option<(Slot, bool)>,
    action: Action,
}

enum Action {
    /// The result is cut to the bits of `mask`.
    Compute {
        operator: Operator,
        mask: u64,
        to: Slot,
        from: [Slot; 3],
    },
    Load(Transfer),
    /// A word of the one parameter that is an array, which starts at address zero.
    LoadFromArray {
        to: Slot,
        address: Address,
    },
    Store(Transfer),
    /// A store at system scope, which tells the host that all others have been made.
    Publish(Transfer),
    /// `atom.inc`: wraps to zero once the counter has reached `limit`.
    Increment {
        old: Slot,
        address: Address,
        limit: Slot,
    },
    Branch(usize),
    Barrier,
    Fence,
    Return,
}

#[derive(Clone, Copy)]
enum Operator {
    Move,
    Add,
    Subtract,
    Multiply,
    Divide,
    Minimum,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    Equal,
    NotEqual,
    Less,
    GreaterOrEqual,
    Select,
}

/// Adjacent words in memory, and a slot for each.
struct Transfer {
    address: Address,
    word_bytes: usize,
    words: Vec<Slot>,
}

#[derive(Clone, Copy)]
struct Address {
    base: Slot,
    offset: u64,
}
