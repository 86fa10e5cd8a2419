//! Feeds posted operations to the kernel as its queue has room, and completes the short ones.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::kernel::{Completion, KernelQueue, Operation};
use crate::device::Token;
use crate::memory::{Backoff, Context, Op, Result, bail};

/// A device takes far longer over this many bytes or operations than a thread does to wake. Polling
/// then gains nothing, and takes a core from the device wherever a processor does its work.
const BYTES_WORTH_A_SLEEP: u64 = 256 << 10;
const OPERATIONS_WORTH_A_SLEEP: usize = 16;

pub(super) struct Flight {
    kernel: Box<dyn KernelQueue>,
    /// What is left of the operation in each slot, and the number of its post.
    slots: Vec<(Operation, usize)>,
    free: Vec<usize>,
    size: usize,
    /// Every post from the oldest unfinished one, whose number is `oldest`.
    posts: VecDeque<Post>,
    oldest: usize,
    /// The number of the first post with operations that have not started.
    waiting: usize,
    completions: Vec<Completion>,
    /// Of the operations in the slots.
    bytes: u64,
    /// Whether a post has finished since the last call of `rest`.
    has_news: bool,
}

struct Post {
    token: Token,
    operations: Arc<[Operation]>,
    started: usize,
    finished: usize,
}

impl Flight {
    pub(super) fn new(kernel: Box<dyn KernelQueue>, size: u32) -> Self {
        let size = size as usize;
        let unused = Operation { op: Op::Read, file: -1, address: 0, offset: 0, len: 0 };
        Self {
            kernel,
            slots: vec![(unused, 0); size],
            free: (0..size).collect(),
            size,
            posts: VecDeque::with_capacity(size),
            oldest: 0,
            waiting: 0,
            completions: Vec::with_capacity(size),
            bytes: 0,
            has_news: false,
        }
    }

    pub(super) fn api(&self) -> &'static str {
        self.kernel.name()
    }

    /// # Safety
    /// There must be an operation. Their memory and files must stay alive until `token` is reported
    /// or `drain` succeeds.
    pub(super) unsafe fn post(&mut self, operations: Arc<[Operation]>, token: Token) -> Result<()> {
        self.posts.push_back(Post { token, operations, started: 0, finished: 0 });
        self.start_waiting()
    }

    pub(super) fn progress(&mut self, finished: &mut Vec<Token>) -> Result<()> {
        if self.posts.is_empty() {
            return Ok(());
        }
        self.kernel.reap(&mut self.completions)?;
        while let Some(completion) = self.completions.pop() {
            self.complete(completion, finished)?;
        }
        while self.posts.pop_front_if(|post| post.finished == post.operations.len()).is_some() {
            self.oldest += 1;
        }
        self.start_waiting()
    }

    /// Does not sleep right after a post has finished, of which the caller may not know yet.
    pub(super) fn rest(&mut self, at_most: Duration) -> Result<bool> {
        let is_busy = self.bytes >= BYTES_WORTH_A_SLEEP
            || self.size - self.free.len() >= OPERATIONS_WORTH_A_SLEEP;
        if std::mem::take(&mut self.has_news) || !is_busy || at_most.is_zero() {
            return Ok(false);
        }
        self.kernel.wait(at_most)
    }

    /// Waits for what the kernel has, and starts nothing more.
    pub(super) fn drain(&mut self, timeout: Duration) -> bool {
        let mut backoff = Backoff::new(timeout);
        while self.kernel.submit().and_then(|()| self.kernel.reap(&mut self.completions)).is_ok() {
            self.free.extend(self.completions.drain(..).map(|completion| completion.slot));
            if self.free.len() == self.size {
                return true;
            }
            if !backoff.pause() {
                break;
            }
        }
        false
    }

    fn start_waiting(&mut self) -> Result<()> {
        while let Some(post) = self.posts.get_mut(self.waiting - self.oldest)
            && let Some(slot) = self.free.pop()
        {
            self.slots[slot] = (post.operations[post.started], self.waiting);
            self.bytes += u64::from(post.operations[post.started].len);
            post.started += 1;
            self.waiting += usize::from(post.started == post.operations.len());
            self.start(slot)?;
        }
        self.kernel.submit()
    }

    fn start(&mut self, slot: usize) -> Result<()> {
        // SAFETY: the kernel is done with the slot, and whoever posted the operation keeps what it
        // names.
        unsafe { self.kernel.push(slot, self.slots[slot].0) }.inspect_err(|_| self.free.push(slot))
    }

    fn complete(&mut self, completion: Completion, finished: &mut Vec<Token>) -> Result<()> {
        let Completion { slot, result } = completion;
        let (rest, number) = &mut self.slots[slot];
        let moved = bytes_moved(rest, result).inspect_err(|_| self.free.push(slot))?;
        self.bytes -= u64::from(moved);
        if moved < rest.len {
            rest.address += moved as usize;
            rest.offset += u64::from(moved);
            rest.len -= moved;
            return self.start(slot);
        }
        self.free.push(slot);
        let post = &mut self.posts[*number - self.oldest];
        post.finished += 1;
        if post.finished == post.operations.len() {
            finished.push(post.token);
            self.has_news = true;
        }
        Ok(())
    }
}

/// Zero if the operation is to be tried again.
fn bytes_moved(&Operation { op, offset, len, .. }: &Operation, result: i64) -> Result<u32> {
    let verb = if op == Op::Read { "read" } else { "write" };
    if result > 0 {
        return Ok(result as u32);
    }
    match -result as i32 {
        // io_uring cancels the work of a thread that exits, and a lane may have moved to another.
        libc::EAGAIN | libc::EINTR | libc::ECANCELED => Ok(0),
        0 => bail!(System, "cannot {verb} {len} bytes at offset {offset}: the file ends there"),
        errno => Err(io::Error::from_raw_os_error(errno))
            .context(format_args!("cannot {verb} {len} bytes at offset {offset} of the file")),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use proptest::prelude::*;

    use super::*;

    /// Ends the newest operation first, and moves at most `limit` bytes. Every third is interrupted.
    struct Stingy {
        limit: u32,
        calls: usize,
        running: Vec<(usize, Operation)>,
        moved: mpsc::Sender<(usize, u64)>,
    }

    impl KernelQueue for Stingy {
        fn name(&self) -> &'static str {
            "stingy"
        }

        unsafe fn push(&mut self, slot: usize, operation: Operation) -> Result<()> {
            assert!(self.running.iter().all(|(busy, _)| *busy != slot));
            self.running.push((slot, operation));
            Ok(())
        }

        fn submit(&mut self) -> Result<()> {
            Ok(())
        }

        fn reap(&mut self, completions: &mut Vec<Completion>) -> Result<()> {
            let (slot, Operation { address, offset, len, .. }) = self.running.pop().unwrap();
            self.calls += 1;
            let len = if self.calls.is_multiple_of(3) { 0 } else { len.min(self.limit) };
            let bytes = (address..).zip(offset..).take(len as usize);
            bytes.for_each(|byte| self.moved.send(byte).unwrap());
            let result = if len == 0 { -i64::from(libc::EINTR) } else { len.into() };
            completions.push(Completion { slot, result });
            Ok(())
        }

        fn wait(&mut self, _: Duration) -> Result<bool> {
            assert!(!self.running.is_empty(), "nothing would end this sleep");
            Ok(true)
        }
    }

    #[test]
    fn it_sleeps_only_for_long_work_and_never_on_news() {
        let (moved, _log) = mpsc::channel();
        let kernel = Stingy { limit: 1, calls: 0, running: Vec::new(), moved };
        let (mut flight, at_most) = (Flight::new(Box::new(kernel), 4), Duration::from_secs(1));
        let mut post_and_rest = |len, token| {
            let operation = Operation { op: Op::Read, file: 0, address: 0, offset: 0, len };
            // SAFETY: this kernel touches no memory.
            unsafe { flight.post([operation].into(), token) }.unwrap();
            flight.rest(at_most).unwrap()
        };
        let rested = [post_and_rest(4096, 0), post_and_rest(1 << 20, 1), post_and_rest(1, 2)];
        assert_eq!(rested, [false, true, true]);
        let mut finished = Vec::new();
        flight.progress(&mut finished).unwrap();
        assert_eq!(finished, [2]);
        assert_eq!([(); 2].map(|()| flight.rest(at_most).unwrap()), [false, true]);
    }

    #[test]
    fn it_sleeps_for_a_deep_queue_of_small_operations() {
        let (moved, _log) = mpsc::channel();
        let kernel = Stingy { limit: 1, calls: 0, running: Vec::new(), moved };
        let mut flight = Flight::new(Box::new(kernel), 32);
        let operation = Operation { op: Op::Read, file: 0, address: 0, offset: 0, len: 4096 };
        let first_to_rest = (1..=32).find(|&token| {
            // SAFETY: this kernel touches no memory.
            unsafe { flight.post([operation].into(), token) }.unwrap();
            flight.rest(Duration::from_secs(1)).unwrap()
        });
        assert_eq!(first_to_rest, Some(16));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_post_is_reported_once_each_of_its_bytes_has_moved_once(
            posts in prop::collection::vec(prop::collection::vec(1..20u32, 1..6), 1..6),
            size in 1..5u32,
            limit in 1..25u32,
        ) {
            let (moved, log) = mpsc::channel();
            let kernel = Stingy { limit, calls: 0, running: Vec::new(), moved };
            let mut flight = Flight::new(Box::new(kernel), size);
            let mut owed = Vec::new();
            for (token, lengths) in posts.iter().enumerate() {
                let operation = |(index, &len)| {
                    let address = token * 1000 + index * 100;
                    let offset = address as u64 + 7;
                    owed.extend((address..).zip(offset..).take(len as usize));
                    Operation { op: Op::Write, file: 0, address, offset, len }
                };
                let operations = lengths.iter().enumerate().map(operation).collect();
                // SAFETY: this kernel touches no memory.
                unsafe { flight.post(operations, token as Token) }.unwrap();
            }
            let mut finished = Vec::new();
            while finished.len() < posts.len() {
                flight.progress(&mut finished).unwrap();
                for byte in log.try_iter() {
                    owed.swap_remove(owed.iter().position(|it| *it == byte).unwrap());
                }
                prop_assert!(owed.iter().all(|(at, _)| !finished.contains(&(*at as Token / 1000))));
            }
            prop_assert!(owed.is_empty());
        }
    }
}
