//! The kernel's queue, as Linux AIO. Without direct I/O, the work is done within the submission.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{io, mem, ptr};

use libc::{c_long, c_ulong, iocb};

use super::kernel::{Completion, KernelQueue, Operation};
use crate::memory::{Context, Op, Result, bail};

// From <linux/aio_abi.h>.
const IOCB_CMD_PREAD: u16 = 0;
const IOCB_CMD_PWRITE: u16 = 1;

/// `struct io_event`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Event {
    data: u64,
    obj: u64,
    res: i64,
    res2: i64,
}

/// The start of the kernel's `struct aio_ring`, whose address a context is.
#[repr(C)]
struct Ring {
    _id_and_size: [u32; 2],
    head: AtomicU32,
    tail: AtomicU32,
    magic: u32,
}

const RING_MAGIC: u32 = 0xa10a_10a1;

struct Aio {
    context: c_ulong,
    /// One for each slot.
    requests: Box<[iocb]>,
    /// The addresses of the requests that the kernel has not taken yet.
    unsubmitted: Vec<usize>,
    /// Requests that have been collected, or that it would not take.
    ended: Vec<Completion>,
    events: Box<[Event]>,
}

fn checked(returned: c_long) -> io::Result<usize> {
    usize::try_from(returned).map_err(|_| io::Error::last_os_error())
}

pub(super) fn open(size: u32) -> Result<Box<dyn KernelQueue>> {
    let (mut context, size): (c_ulong, _) = (0, size as usize);
    // SAFETY: the call writes only to `context`.
    let made = checked(unsafe { libc::syscall(libc::SYS_io_setup, size, &raw mut context) });
    if let Err(cause) = made {
        let remedy = match cause.raw_os_error() {
            Some(libc::EAGAIN) => {
                format!("raise `sysctl fs.aio-max-nr`, or lower {}", super::QUEUE_SIZE)
            }
            _ => format!("set {} to URING", super::API),
        };
        bail!(Unavailable, "cannot use Linux AIO: {cause}; {remedy}");
    }
    Ok(Box::new(Aio {
        context,
        // SAFETY: a request is all integers.
        requests: vec![unsafe { mem::zeroed() }; size].into(),
        unsubmitted: Vec::with_capacity(size),
        ended: Vec::with_capacity(size),
        events: vec![Event::default(); size].into(),
    }))
}

impl Aio {
    /// Spares a poll in vain its system call, by the same look at the ring that libaio takes.
    fn is_idle(&self) -> bool {
        // SAFETY: the kernel keeps the ring mapped until `io_destroy`, and changes only its atomics.
        let ring = unsafe { &*ptr::with_exposed_provenance::<Ring>(self.context as usize) };
        ring.magic == RING_MAGIC
            && ring.head.load(Ordering::Relaxed) == ring.tail.load(Ordering::Relaxed)
    }

    fn collect(&mut self, least: usize, at_most: Duration) -> Result<()> {
        let (room, events) = (self.events.len(), self.events.as_mut_ptr());
        let tv_sec = at_most.as_secs().min(i32::MAX as u64) as _;
        let timeout = libc::timespec { tv_sec, tv_nsec: at_most.subsec_nanos().into() };
        // SAFETY: the call writes at most `room` events.
        let count = unsafe {
            libc::syscall(libc::SYS_io_getevents, self.context, least, room, events, &timeout)
        };
        let count = match checked(count) {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => 0,
            count => count.context("cannot collect from Linux AIO")?,
        };
        let ended = |event: &Event| Completion { slot: event.data as usize, result: event.res };
        self.ended.extend(self.events[..count].iter().map(ended));
        Ok(())
    }
}

impl KernelQueue for Aio {
    fn name(&self) -> &'static str {
        "aio"
    }

    unsafe fn push(&mut self, slot: usize, operation: Operation) -> Result<()> {
        let request = &mut self.requests[slot];
        request.aio_data = slot as u64;
        request.aio_lio_opcode = match operation.op {
            Op::Read => IOCB_CMD_PREAD,
            Op::Write => IOCB_CMD_PWRITE,
        };
        request.aio_fildes = operation.file as u32;
        request.aio_buf = operation.address as u64;
        request.aio_nbytes = operation.len.into();
        request.aio_offset = operation.offset as i64;
        self.unsubmitted.push((&raw mut *request).expose_provenance());
        Ok(())
    }

    fn submit(&mut self) -> Result<()> {
        while let Some(&first) = self.unsubmitted.first() {
            let (count, list) = (self.unsubmitted.len(), self.unsubmitted.as_ptr());
            // SAFETY: the list points into `requests`, and whoever pushed them keeps what they name.
            let taken = unsafe { libc::syscall(libc::SYS_io_submit, self.context, count, list) };
            match checked(taken).map_err(|cause| cause.raw_os_error().unwrap_or(libc::EIO)) {
                Ok(0) | Err(libc::EAGAIN | libc::EINTR) => break,
                Ok(taken) => drop(self.unsubmitted.drain(..taken)),
                // An error is about the first request alone.
                Err(errno) => {
                    let slot = (first - self.requests.as_ptr().addr()) / size_of::<iocb>();
                    self.ended.push(Completion { slot, result: -i64::from(errno) });
                    self.unsubmitted.remove(0);
                }
            }
        }
        Ok(())
    }

    fn reap(&mut self, completions: &mut Vec<Completion>) -> Result<()> {
        if !self.is_idle() {
            self.collect(0, Duration::ZERO)?;
        }
        completions.append(&mut self.ended);
        Ok(())
    }

    fn wait(&mut self, at_most: Duration) -> Result<bool> {
        if !self.ended.is_empty() || !self.unsubmitted.is_empty() {
            return Ok(false);
        }
        self.collect(1, at_most).map(|()| true)
    }
}

impl Drop for Aio {
    fn drop(&mut self) {
        // SAFETY: the context is this value's own.
        unsafe { libc::syscall(libc::SYS_io_destroy, self.context) };
    }
}
