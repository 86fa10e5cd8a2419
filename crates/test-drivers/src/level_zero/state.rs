//! All that the driver knows, behind one lock.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::{LazyLock, Mutex};

use super::abi::{self, Handle, Outcome, Status, Tagged};
use super::kernels::Kernel;
use super::lists::List;
use super::memory::Allocation;
use super::queues::{Fence, Queue};
use super::visibility::{Unit, visible_units};
use super::{Card, LevelZero};
use crate::driver::{self, AddressMap, Reservation, violation};

pub(super) static CONFIG: LazyLock<LevelZero> = LazyLock::new(driver::config);
static STATE: LazyLock<Mutex<State>> = LazyLock::new(|| Mutex::new(State::start()));

/// Handles are addresses that fault and are never reused: first the driver, then its units, then
/// whatever is created.
static HANDLES: LazyLock<Reservation> = LazyLock::new(|| Reservation::new(1 << 30, 8).unwrap());

#[derive(Default)]
pub(super) struct State {
    pub(super) units: Vec<Unit>,
    pub(super) contexts: BTreeSet<Handle>,
    pub(super) allocations: AddressMap<Allocation>,
    pub(super) pins: AddressMap<()>,
    pub(super) queues: BTreeMap<Handle, Queue>,
    pub(super) lists: BTreeMap<Handle, List>,
    pub(super) fences: BTreeMap<Handle, Fence>,
    pub(super) modules: BTreeMap<Handle, Kernel>,
    pub(super) kernels: BTreeMap<Handle, Kernel>,
    pub(super) lost_cards: BTreeSet<usize>,
    created: usize,
}

/// Runs the body of the C function `name`.
pub(super) fn enter(name: &'static str, body: impl FnOnce(&mut State) -> Outcome) -> Status {
    driver::count(name);
    let outcome = body(&mut STATE.lock().unwrap());
    if outcome == Err(MISUSED) {
        violation(format_args!("  in {name}"));
        return abi::INVALID_ARGUMENT;
    }
    outcome.err().unwrap_or(abi::SUCCESS)
}

const MISUSED: Status = Status::MAX;

/// Records a violation, and gives the status that fails the call.
pub(super) fn misuse(what: impl Display) -> Status {
    violation(what);
    MISUSED
}

pub(super) fn require(condition: bool, otherwise: &str) -> Outcome {
    if condition { Ok(()) } else { Err(misuse(otherwise)) }
}

pub(super) fn check_stype<T>(tagged: &Tagged<T>, expected: u32) -> Outcome {
    let tolerated = CONFIG.tolerant && tagged.stype == 0;
    require(tagged.stype == expected || tolerated, "a struct has the wrong stype")
}

/// The object behind a handle.
pub(super) fn live<T>(objects: &mut BTreeMap<Handle, T>, handle: Handle) -> Outcome<&mut T> {
    let kind = std::any::type_name::<T>();
    objects.get_mut(&handle).ok_or_else(|| misuse(format_args!("{handle:#x} is no live {kind}")))
}

pub(super) fn driver_handle() -> Handle {
    HANDLES.address()
}

pub(super) fn unit_handle(position: usize) -> Handle {
    driver_handle() + 8 * (1 + position)
}

pub(super) fn check_driver(handle: Handle) -> Outcome {
    require(handle == driver_handle(), "the handle is not this driver's own")
}

impl State {
    fn start() -> Self {
        CONFIG.faults.print_banner();
        driver::at_exit(report_leaks);
        Self { units: visible_units(&CONFIG.cards), ..Self::default() }
    }

    pub(super) fn new_handle(&mut self) -> Handle {
        self.created += 1;
        unit_handle(self.units.len() + self.created)
    }

    pub(super) fn unit(&self, handle: Handle) -> Outcome<Unit> {
        let position = (0..self.units.len()).find(|&position| unit_handle(position) == handle);
        Ok(self.units[position.ok_or_else(|| misuse("the handle is no device of this driver"))?])
    }

    pub(super) fn card(&self, handle: Handle) -> Outcome<&'static Card> {
        Ok(&CONFIG.cards[self.unit(handle)?.card])
    }

    pub(super) fn tiles_of(&self, handle: Handle) -> Outcome<u8> {
        Ok(if self.unit(handle)?.tile.is_some() { 1 } else { self.card(handle)?.tiles })
    }

    pub(super) fn check_context(&self, handle: Handle) -> Outcome {
        require(self.contexts.contains(&handle), "the handle is no context of this driver")
    }
}

/// Contexts, modules and immediate lists may last as long as the process.
extern "C" fn report_leaks() {
    let Ok(state) = STATE.try_lock() else { return };
    // What a hung device uses cannot be freed.
    if state.queues.values().any(|queue| queue.hung) {
        return;
    }
    let mut leaks = vec![
        ("allocations", state.allocations.iter().count()),
        ("pinned ranges", state.pins.iter().count()),
        ("kernels", state.kernels.len()),
        ("fences", state.fences.len()),
    ];
    if !CONFIG.tolerant {
        let lists = state.lists.values().filter(|list| !list.immediate).count();
        leaks.extend([("command lists", lists), ("command queues", state.queues.len())]);
    }
    for (what, count) in leaks.into_iter().filter(|leak| leak.1 > 0) {
        violation(format_args!("Level Zero {what} leaked: {count}"));
    }
}
