//! Command lists.

use std::collections::BTreeSet;
use std::sync::Mutex;

use super::abi::{self, Handle, Outcome, QueueDesc, Status, Tagged, stype};
use super::devices::engine_groups;
use super::execution::{Command, Source, Work};
use super::queues::{Engine, SYNCHRONOUS};
use super::state::{CONFIG, State, check_stype, enter, live, require};
use crate::driver::{hang, violation};

pub(super) struct List {
    pub(super) engine: Engine,
    pub(super) immediate: bool,
    pub(super) closed: bool,
    pub(super) commands: Vec<Work>,
}

impl State {
    fn add_list(&mut self, engine: Engine, immediate: bool) -> Handle {
        let handle = self.new_handle();
        self.lists.insert(handle, List { engine, immediate, closed: false, commands: Vec::new() });
        handle
    }

    /// A list that the device is not working on.
    pub(super) fn idle_list(&mut self, handle: Handle) -> Outcome<&mut List> {
        let running = self.submitted().any(|submission| submission.list == handle);
        require(!running, "a command list is used while it runs")?;
        live(&mut self.lists, handle)
    }
}

pub(super) extern "C" fn create(
    context: Handle,
    device: Handle,
    ordinal: &Tagged<u32>,
    list: &mut Handle,
) -> Status {
    enter("zeCommandListCreate", |state| {
        check_stype(ordinal, stype::LIST)?;
        *list = state.add_list(state.engine(context, device, ordinal.body, 0)?, false);
        Ok(())
    })
}

pub(super) extern "C" fn create_immediate(
    context: Handle,
    device: Handle,
    desc: &Tagged<QueueDesc>,
    list: &mut Handle,
) -> Status {
    enter("zeCommandListCreateImmediate", |state| {
        check_stype(desc, stype::QUEUE)?;
        let QueueDesc { ordinal, index, mode, .. } = desc.body;
        require(mode == SYNCHRONOUS, "nothing could wait for an immediate list in this mode")?;
        *list = state.add_list(state.engine(context, device, ordinal, index)?, true);
        Ok(())
    })
}

pub(super) extern "C" fn destroy(list: Handle) -> Status {
    enter("zeCommandListDestroy", |state| {
        state.idle_list(list)?;
        state.lists.remove(&list);
        Ok(())
    })
}

pub(super) extern "C" fn close(list: Handle) -> Status {
    enter("zeCommandListClose", |state| state.idle_list(list).map(|list| list.closed = true))
}

pub(super) extern "C" fn reset(list: Handle) -> Status {
    enter("zeCommandListReset", |state| {
        state.idle_list(list).map(|list| (list.closed, list.commands) = (false, Vec::new()))
    })
}

pub(super) extern "C" fn append_copy(
    list: Handle,
    to: usize,
    from: usize,
    size: usize,
    signal: Handle,
    waits: u32,
    _: *const Handle,
) -> Status {
    append("zeCommandListAppendMemoryCopy", list, (signal, waits), |state, engine| {
        let from = Source::Memory(state.end(engine, from, size)?);
        Ok(Work::Command(Command { from, to: state.end(engine, to, size)?, size }))
    })
}

pub(super) extern "C" fn append_fill(
    list: Handle,
    to: usize,
    pattern: *const u8,
    pattern_size: usize,
    size: usize,
    signal: Handle,
    waits: u32,
    _: *const Handle,
) -> Status {
    append("zeCommandListAppendMemoryFill", list, (signal, waits), |state, engine| {
        let longest = engine_groups(&CONFIG.cards[engine.card])[engine.ordinal].max_fill_pattern;
        let fits = pattern_size.is_power_of_two() && pattern_size <= longest;
        require(
            fits && size.is_multiple_of(pattern_size),
            "the engine cannot fill with this pattern",
        )?;
        let to = state.end(engine, to, size)?;
        require(to.allocation.is_some(), "only the driver's memory can be filled")?;
        // SAFETY: the API has the pattern hold that many bytes.
        let pattern = unsafe { std::slice::from_raw_parts(pattern, pattern_size) };
        Ok(Work::Command(Command { from: Source::Pattern(pattern.into()), to, size }))
    })
}

pub(super) fn append(
    name: &'static str,
    handle: Handle,
    events: (Handle, u32),
    command: impl FnOnce(&State, Engine) -> Outcome<Work>,
) -> Status {
    // Kept outside the driver's lock, which would hide the overlap.
    static APPENDING: Mutex<BTreeSet<Handle>> = Mutex::new(BTreeSet::new());
    if !APPENDING.lock().unwrap().insert(handle) {
        violation("two threads append to one command list");
    }
    let status = enter(name, |state| {
        require(events == (0, 0), "this driver has made no event")?;
        let &mut List { engine, immediate, closed, .. } = live(&mut state.lists, handle)?;
        require(!closed, "a closed command list is appended to")?;
        let command = command(state, engine)?;
        if immediate {
            return state.run(engine, &command);
        }
        live(&mut state.lists, handle).map(|list| list.commands.push(command))
    });
    if status == abi::NOT_READY {
        hang();
    }
    APPENDING.lock().unwrap().remove(&handle);
    status
}
