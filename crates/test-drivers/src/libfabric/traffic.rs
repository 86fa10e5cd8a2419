//! Operations and their completions.

use std::collections::{HashSet, VecDeque};
use std::ffi::{c_char, c_int};
use std::{ptr, slice};

use super::objects::{Id, Role, World, world};
use super::sys::{self, Fid, Pointer};
use super::{CONFIG, quirks};
use crate::driver::violation;

pub(super) const ADDRESSES: sys::AvOps = sys::AvOps { size: 0, insert };
pub(super) const NAMES: sys::CmOps = sys::CmOps { size: 0, setname: 0, getname };
pub(super) const MESSAGES: sys::MsgOps =
    sys::MsgOps { size: 0, recv: 0, recvv: 0, recvmsg, send: 0, sendv: 0, sendmsg };
pub(super) const TRANSFERS: sys::RmaOps = sys::RmaOps {
    size: 0,
    read: 0,
    readv: 0,
    readmsg: transfer::<{ sys::READ }, { sys::REMOTE_READ }>,
    write: 0,
    writev: 0,
    writemsg: transfer::<{ sys::WRITE }, { sys::REMOTE_WRITE }>,
};
pub(super) const COMPLETIONS: sys::CqOps =
    sys::CqOps { size: 0, read, readfrom: 0, readerr, sread, sreadfrom: 0, signal, strerror };

#[derive(Default)]
pub(super) struct Queue {
    /// The context and length of each, to be read newest first.
    completed: Vec<(usize, usize)>,
    failed: Vec<usize>,
}

/// An endpoint's address is its id.
#[derive(Default)]
pub(super) struct Endpoint {
    /// Of the sends, reads and writes that the application has not seen complete.
    contexts: HashSet<usize>,
    calls: usize,
    polls: usize,
    pub(super) options: quirks::Options,
    transfers: Vec<Operation>,
    messages: VecDeque<Operation>,
    receives: VecDeque<Operation>,
}

struct Operation {
    from: Id,
    context: usize,
    /// The source, destination and length of each block. A message knows only one end.
    copies: Vec<(usize, usize, usize)>,
}

impl World {
    pub(super) fn endpoint(&mut self, id: Id) -> Option<&mut Endpoint> {
        let Role::Endpoint(endpoint) = &mut self.0.get_mut(&id)?.role else { return None };
        Some(endpoint)
    }

    fn queue(&mut self, id: Id) -> Option<&mut Queue> {
        let Role::Queue(queue) = &mut self.0.get_mut(&id)?.role else { return None };
        Some(queue)
    }

    fn queue_of(&mut self, endpoint: Id) -> Option<&mut Queue> {
        let mut bound = self.0.get(&endpoint)?.bound_to.clone().into_iter();
        let id = bound.find(|&id| self.queue(id).is_some())?;
        self.queue(id)
    }

    fn endpoint_of(&self, queue: Id) -> Option<Id> {
        self.0.iter().find(|(_, object)| object.bound_to.contains(&queue)).map(|(&id, _)| id)
    }

    /// Checks an operation, and passes it to `enqueue` with its target.
    fn admit(
        &mut self,
        (from, to): (Id, u64),
        (context, flags): (Pointer, u64),
        copies: Option<Vec<(usize, usize, usize)>>,
        enqueue: impl FnOnce(&mut Endpoint, Operation),
    ) -> isize {
        if self.endpoint(to as Id).is_none() {
            return -libc::ENOTCONN as isize;
        }
        let sender = self.endpoint(from).expect("an endpoint");
        let Some(copies) = copies.filter(|copies| {
            copies.len() <= CONFIG.max_blocks && total(copies) <= CONFIG.max_message
        }) else {
            return refuse("an operation exceeds a limit, or its regions");
        };
        if flags & sys::DELIVERY_COMPLETE == 0 || sender.contexts.len() == CONFIG.queue_depth {
            return refuse(
                "an operation would complete before its delivery, or overruns the queue",
            );
        }
        // A provider may run short of something at any time.
        sender.calls += 1;
        if sender.calls.is_multiple_of(37) {
            return -libc::EAGAIN as isize;
        }
        if !sender.contexts.insert(context.addr()) {
            return refuse("a context is still in use");
        }
        // SAFETY: `FI_CONTEXT2` gives the provider these bytes.
        unsafe { context.cast::<sys::Context>().write_bytes(0xdd, 1) };
        let operation = Operation { from, context: context.addr(), copies };
        enqueue(self.endpoint(to as Id).expect("an endpoint"), operation);
        0
    }

    /// How many reads and writes `id` serves in this poll.
    fn allowance(&mut self, id: Id) -> Option<usize> {
        let endpoint = self.endpoint(id)?;
        endpoint.polls += 1;
        let polls = endpoint.polls;
        let Role::Domain { name, .. } = &self.0[&self.0[&id].parent].role else { return None };
        Some(match &CONFIG.slow_domain {
            _ if CONFIG.silent_domain.as_ref() == Some(name) => 0,
            Some((slow, period)) if slow == name => polls.is_multiple_of(*period).into(),
            _ => usize::MAX,
        })
    }

    /// Runs what peers have asked of `id`.
    fn serve(&mut self, id: Id) -> Option<()> {
        for _ in 0..self.allowance(id)? {
            let Some(Operation { from, context, copies }) = self.endpoint(id)?.transfers.pop()
            else {
                break;
            };
            let Some(queue) = self.queue_of(from) else { continue };
            if Some(total(&copies)) == CONFIG.failing_len {
                queue.failed.push(context);
            } else {
                copies.into_iter().for_each(copy);
                queue.completed.push((context, 0));
            }
        }
        loop {
            let Endpoint { messages, receives, .. } = self.endpoint(id)?;
            let message = messages.pop_front_if(|_| !receives.is_empty())?;
            let (receive, (source, _, len)) = (receives.pop_front()?, message.copies[0]);
            let (_, destination, room) = receive.copies[0];
            assert!(len <= room, "a message is longer than its receive");
            self.queue_of(message.from)?.completed.push((message.context, 0));
            copy((source, destination, len));
            self.queue_of(id)?.completed.push((receive.context, len));
        }
    }
}

fn total(copies: &[(usize, usize, usize)]) -> usize {
    copies.iter().map(|copy| copy.2).sum()
}

#[expect(clippy::disallowed_methods, reason = "no test races with an emulated NIC")]
fn copy((from, to, len): (usize, usize, usize)) {
    // SAFETY: both ranges were checked against registered memory.
    unsafe { ptr::copy(from as *const u8, to as *mut u8, len) };
}

fn refuse(what: &str) -> isize {
    violation(what);
    -libc::EINVAL as isize
}

unsafe extern "C" fn transfer<const LOCAL: u64, const REMOTE: u64>(
    endpoint: *mut Fid,
    message: *const sys::RmaMessage,
    flags: u64,
) -> isize {
    // SAFETY: the caller passes a valid message, whose lists are as long as it says.
    let (message, near, descriptors, far) = unsafe {
        let message = *message;
        let near = slice::from_raw_parts(message.msg_iov, message.iov_count);
        let far = slice::from_raw_parts(message.rma_iov, message.rma_iov_count);
        (message, near, slice::from_raw_parts(message.desc, near.len()), far)
    };
    let (mut world, id) = (world(), endpoint.addr());
    let iface = world.iface(descriptors[0]).unwrap_or(sys::HMEM_SYSTEM);
    if !quirks::can_post(&world.endpoint(id).expect("an endpoint").options, iface) {
        return -libc::EINVAL as isize;
    }
    let copies = near.iter().zip(descriptors).zip(far).map(|((&near, &descriptor), &far)| {
        let ours = world.local(id, descriptor, near, LOCAL)?;
        let theirs = world.remote(message.addr as Id, far, REMOTE)?;
        let (from, to) = if LOCAL == sys::READ { (theirs, ours) } else { (ours, theirs) };
        (near.iov_len == far.len).then_some((from, to, far.len))
    });
    let copies = copies.collect();
    world.admit((id, message.addr), (message.context, flags), copies, |target, operation| {
        target.transfers.push(operation);
    })
}

/// # Safety
/// `message` must be valid, with one block.
unsafe fn block_of(
    endpoint: *mut Fid,
    message: &sys::Message,
    access: u64,
) -> Option<Vec<(usize, usize, usize)>> {
    // SAFETY: the caller vouches for it.
    let (block, descriptor) = unsafe { (*message.msg_iov, *message.desc) };
    let bytes = world().local(endpoint.addr(), descriptor, block, access)?;
    Some(vec![(bytes, bytes, block.iov_len)])
}

unsafe extern "C" fn sendmsg(
    endpoint: *mut Fid,
    message: *const sys::Message,
    flags: u64,
) -> isize {
    // SAFETY: the caller passes a valid message.
    let (message, copies) = unsafe { (*message, block_of(endpoint, &*message, sys::SEND)) };
    let ends = (endpoint.addr(), message.addr);
    world().admit(ends, (message.context, flags), copies, |target, operation| {
        target.messages.push_back(operation);
    })
}

unsafe extern "C" fn recvmsg(
    endpoint: *mut Fid,
    message: *const sys::Message,
    _flags: u64,
) -> isize {
    // SAFETY: the caller passes a valid message.
    let (context, copies) =
        unsafe { ((*message).context, block_of(endpoint, &*message, sys::RECV)) };
    let (mut world, from) = (world(), endpoint.addr());
    let receives = &mut world.endpoint(from).expect("an endpoint").receives;
    let Some(copies) = copies.filter(|_| receives.len() < CONFIG.queue_depth) else {
        return refuse("a receive exceeds its region, or overruns the queue");
    };
    receives.push_back(Operation { from, context: context.addr(), copies });
    0
}

unsafe extern "C" fn read(queue: *mut Fid, entries: *mut sys::Completion, room: usize) -> isize {
    let mut world = world();
    let id = world.endpoint_of(queue.addr()).expect("a bound queue");
    world.serve(id);
    let queue = world.queue(queue.addr()).expect("a queue");
    if !queue.failed.is_empty() {
        return -sys::EAVAIL as isize;
    }
    let completed = Vec::from_iter(std::iter::from_fn(|| queue.completed.pop()).take(room));
    for (index, &(context, len)) in completed.iter().enumerate() {
        world.endpoint(id).expect("an endpoint").contexts.remove(&context);
        let entry = sys::Completion { op_context: context as Pointer, flags: 0, len };
        // SAFETY: the caller passes room for that many entries.
        unsafe { entries.add(index).write(entry) };
    }
    if completed.is_empty() { -libc::EAGAIN as isize } else { completed.len() as isize }
}

unsafe extern "C" fn readerr(queue: *mut Fid, entry: *mut sys::CqError, _flags: u64) -> isize {
    let Some(context) = world().queue(queue.addr()).and_then(|queue| queue.failed.pop()) else {
        return -libc::EAGAIN as isize;
    };
    let (op_context, err, prov_errno) = (context as Pointer, libc::EIO, 10);
    // SAFETY: the caller passes room for an entry.
    unsafe { entry.write(sys::CqError { op_context, err, prov_errno, ..Default::default() }) };
    1
}

extern "C" fn strerror(_: *mut Fid, _: c_int, _: Pointer, _: *mut u8, _: usize) -> *const c_char {
    c"remote access error".as_ptr()
}

extern "C" fn sread(_: *mut Fid, _: *mut sys::Completion, _: usize, _: Pointer, _: c_int) -> isize {
    refuse("fi_cq_sread of a queue without a wait object")
}

extern "C" fn signal(_: *mut Fid) -> c_int {
    refuse("fi_cq_signal of a queue without a wait object") as c_int
}

unsafe extern "C" fn getname(endpoint: *mut Fid, name: *mut u8, len: *mut usize) -> c_int {
    // SAFETY: the caller passes room for an address.
    unsafe {
        name.cast::<Id>().write_unaligned(endpoint.addr());
        len.write(size_of::<Id>());
    }
    0
}

unsafe extern "C" fn insert(
    _table: *mut Fid,
    name: *const u8,
    _count: usize,
    handle: *mut u64,
    _flags: u64,
    _context: Pointer,
) -> c_int {
    // SAFETY: the caller passes one address, and room for one handle.
    unsafe { handle.write(name.cast::<Id>().read_unaligned() as u64) };
    1
}
