//! Command queues and fences. Work runs only when it is waited for, or polled a second time.

use std::sync::LazyLock;
use std::time::Duration;

use super::abi::{self, Handle, Outcome, QueueDesc, Status, Tagged, stype};
use super::devices::engine_groups;
use super::execution::Work;
use super::state::{CONFIG, State, check_stype, enter, live, misuse, require};
use crate::driver::{Deferred, count, hang};

pub(super) const SYNCHRONOUS: u32 = 1;

static ON_ENGINE: LazyLock<[&str; 16]> =
    LazyLock::new(|| std::array::from_fn(|number| &*format!("list on engine {number}").leak()));

/// What a list and the queue that runs it must agree on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Engine {
    pub(super) context: Handle,
    pub(super) device: Handle,
    pub(super) card: usize,
    pub(super) ordinal: usize,
}

pub(super) struct Queue {
    engine: Engine,
    /// Counted through all groups.
    number: usize,
    synchronous: bool,
    work: Deferred<Submission>,
    pub(super) hung: bool,
}

pub(super) struct Submission {
    pub(super) list: Handle,
    commands: Vec<Work>,
}

pub(super) struct Fence {
    queue: Handle,
    /// The end of the work that signals it. `None` once reset.
    mark: Option<u64>,
}

impl State {
    pub(super) fn engine(
        &self,
        context: Handle,
        device: Handle,
        ordinal: u32,
        index: u32,
    ) -> Outcome<Engine> {
        self.check_context(context)?;
        let (groups, ordinal) = (engine_groups(self.card(device)?), ordinal as usize);
        let exists = groups.get(ordinal).is_some_and(|group| index < group.queues);
        require(exists, "the device has no such engine")?;
        Ok(Engine { context, device, card: self.unit(device)?.card, ordinal })
    }

    /// The work that has not run. That of a lost device never will, and is left out.
    pub(super) fn submitted(&self) -> impl Iterator<Item = &Submission> {
        let working =
            self.queues.values().filter(|queue| self.check_not_lost(queue.engine).is_ok());
        working.flat_map(|queue| queue.work.waiting())
    }

    pub(super) fn is_in_use(&self, start: usize, size: usize) -> bool {
        let mut commands = self.submitted().flat_map(|it| &it.commands).filter_map(Work::command);
        commands.any(|command| command.touches(start, size))
    }

    /// Runs the queue's work up to `mark`. A mere poll does so only at the second attempt.
    fn advance(&mut self, handle: Handle, mark: u64, poll: bool) -> Outcome {
        let engine = live(&mut self.queues, handle)?.engine;
        self.check_not_lost(engine)?;
        let queue = live(&mut self.queues, handle)?;
        if queue.hung || (poll && !queue.work.poll(mark)) {
            return Err(abi::NOT_READY);
        }
        while let Some(submission) = live(&mut self.queues, handle)?.work.take_before(mark) {
            count(ON_ENGINE[live(&mut self.queues, handle)?.number]);
            for work in &submission.commands {
                if let Some(command) = work.command() {
                    self.count_unpinned(command);
                    std::thread::sleep(CONFIG.copy_delay);
                }
                let outcome = self.run(engine, work);
                live(&mut self.queues, handle)?.hung = outcome == Err(abi::NOT_READY);
                outcome?;
            }
        }
        Ok(())
    }

    /// A fence that the device will not signal later.
    fn idle_fence(&mut self, handle: Handle) -> Outcome<&mut Fence> {
        let &mut Fence { queue, mark } = live(&mut self.fences, handle)?;
        let queue = &self.queues[&queue];
        let finished = queue.work.mark() - queue.work.waiting().len() as u64;
        let running = mark > Some(finished) && self.check_not_lost(queue.engine).is_ok();
        require(!running, "a fence is used while its work runs")?;
        live(&mut self.fences, handle)
    }
}

/// Lets the time pass that a wait for hung work takes. No lock may be held.
fn wait_out(status: Status, nanoseconds: u64) -> Status {
    /// Intel's driver sees that a device is lost only in a wait of this many nanoseconds.
    const HANG_CHECK: u64 = 500_000_000;
    match (status, nanoseconds) {
        (abi::DEVICE_LOST, ..HANG_CHECK) => return wait_out(abi::NOT_READY, nanoseconds),
        (abi::NOT_READY, u64::MAX) => hang(),
        (abi::NOT_READY, _) => std::thread::sleep(Duration::from_nanos(nanoseconds)),
        _ => {}
    }
    status
}

pub(super) extern "C" fn create(
    context: Handle,
    device: Handle,
    desc: &Tagged<QueueDesc>,
    queue: &mut Handle,
) -> Status {
    enter("zeCommandQueueCreate", |state| {
        check_stype(desc, stype::QUEUE)?;
        let engine = state.engine(context, device, desc.body.ordinal, desc.body.index)?;
        let synchronous = desc.body.mode == SYNCHRONOUS;
        *queue = state.new_handle();
        let earlier = &engine_groups(state.card(device)?)[..engine.ordinal];
        let number =
            (earlier.iter().map(|group| group.queues).sum::<u32>() + desc.body.index) as usize;
        let work = Deferred::default();
        state.queues.insert(*queue, Queue { engine, number, synchronous, work, hung: false });
        Ok(())
    })
}

pub(super) extern "C" fn destroy(handle: Handle) -> Status {
    enter("zeCommandQueueDestroy", |state| {
        let queue = live(&mut state.queues, handle)?;
        let (engine, waiting) = (queue.engine, queue.work.waiting().len());
        require(
            waiting == 0 || state.check_not_lost(engine).is_err(),
            "a running queue is destroyed",
        )?;
        let has_fence = state.fences.values().any(|fence| fence.queue == handle);
        require(!has_fence, "a queue is destroyed before its fences")?;
        state.queues.remove(&handle);
        Ok(())
    })
}

pub(super) extern "C" fn execute(
    handle: Handle,
    count: u32,
    lists: *const Handle,
    fence: Handle,
) -> Status {
    let status = enter("zeCommandQueueExecuteCommandLists", |state| {
        let &mut Queue { engine, synchronous, .. } = live(&mut state.queues, handle)?;
        state.check_not_lost(engine)?;
        // SAFETY: the API has the array hold `count` handles.
        for &list in unsafe { std::slice::from_raw_parts(lists, count as usize) } {
            let recorded = state.idle_list(list)?;
            require(recorded.closed && !recorded.immediate, "an open command list is executed")?;
            require(recorded.engine == engine, "a command list is executed on another engine")?;
            let commands = recorded.commands.clone();
            live(&mut state.queues, handle)?.work.push(Submission { list, commands });
        }
        let mark = live(&mut state.queues, handle)?.work.mark();
        if fence != 0 {
            let fence = live(&mut state.fences, fence)?;
            require(fence.queue == handle, "the fence is another queue's")?;
            require(fence.mark.replace(mark).is_none(), "a fence is used again without a reset")?;
        }
        if synchronous { state.advance(handle, mark, false) } else { Ok(()) }
    });
    wait_out(status, u64::MAX)
}

pub(super) extern "C" fn synchronize(queue: Handle, nanoseconds: u64) -> Status {
    let status = enter("zeCommandQueueSynchronize", |state| {
        let mark = live(&mut state.queues, queue)?.work.mark();
        state.advance(queue, mark, nanoseconds == 0)
    });
    wait_out(status, nanoseconds)
}

pub(super) extern "C" fn create_fence(
    queue: Handle,
    desc: &Tagged<()>,
    fence: &mut Handle,
) -> Status {
    enter("zeFenceCreate", |state| {
        check_stype(desc, stype::FENCE).and(live(&mut state.queues, queue))?;
        *fence = state.new_handle();
        state.fences.insert(*fence, Fence { queue, mark: None });
        Ok(())
    })
}

pub(super) extern "C" fn destroy_fence(fence: Handle) -> Status {
    enter("zeFenceDestroy", |state| {
        state.idle_fence(fence)?;
        state.fences.remove(&fence);
        Ok(())
    })
}

pub(super) extern "C" fn reset_fence(fence: Handle) -> Status {
    enter("zeFenceReset", |state| state.idle_fence(fence).map(|fence| fence.mark = None))
}

pub(super) extern "C" fn wait_for_fence(fence: Handle, nanoseconds: u64) -> Status {
    let status = enter("zeFenceHostSynchronize", |state| {
        let &mut Fence { queue, mark } = live(&mut state.fences, fence)?;
        let mark = mark.ok_or_else(|| misuse("nothing will signal the fence"))?;
        state.advance(queue, mark, nanoseconds == 0)
    });
    wait_out(status, nanoseconds)
}
