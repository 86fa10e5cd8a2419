//! One open render node: its buffers, address spaces and queues.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::os::fd::{BorrowedFd, IntoRawFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::mm::{Advice, madvise};

use crate::abi::{self, Outcome, items, request};
use crate::address_space::{AddressSpace, Mapping};
use crate::engine::Engine;
use crate::memory::Pages;
use crate::model::MODEL;

const PAGE: usize = 4096;

pub(crate) struct Card {
    pub(crate) index: usize,
    objects: Mutex<Objects>,
}

#[derive(Default)]
struct Objects {
    last_id: u32,
    buffers: BTreeMap<u32, Buffer>,
    spaces: BTreeMap<u32, Arc<AddressSpace>>,
    queues: BTreeMap<u32, Arc<Engine>>,
}

struct Buffer {
    pages: Arc<Pages>,
    /// One that was made for a single address space cannot be exported.
    private: bool,
}

fn find<T>(objects: &BTreeMap<u32, T>, id: u32) -> Outcome<&T> {
    objects.get(&id).ok_or(Errno::NOENT)
}

fn remove<T>(objects: &mut BTreeMap<u32, T>, id: &u32) -> Outcome {
    objects.remove(id).map(drop).ok_or(Errno::NOENT)
}

impl Card {
    pub(crate) fn new(index: usize) -> Self {
        Self { index, objects: Mutex::default() }
    }

    /// The file behind an offset that the driver was told to map.
    pub(crate) fn buffer_at(&self, offset: u64) -> Option<OwnedFd> {
        let objects = self.objects.lock().unwrap();
        objects.buffers.get(&((offset / PAGE as u64) as u32))?.pages.export().ok()
    }

    /// # Safety
    /// `argument` must be what the kernel expects of `request`.
    pub(crate) unsafe fn ioctl(&self, request: u8, argument: *mut c_void) -> Outcome {
        let mut objects = self.objects.lock().unwrap();
        // SAFETY: each request gets its own struct, and the caller vouches for its pointers.
        unsafe {
            match request {
                request::VERSION => version(&mut *argument.cast()),
                request::DEVICE_QUERY => query(&mut *argument.cast()),
                request::GEM_CREATE => objects.create_buffer(self.index, &mut *argument.cast()),
                request::GEM_MMAP_OFFSET => mmap_offset(&mut *argument.cast()),
                request::GEM_CLOSE => remove(&mut objects.buffers, &*argument.cast()),
                request::PRIME_HANDLE_TO_FD => objects.export(&mut *argument.cast()),
                request::PRIME_FD_TO_HANDLE => objects.import(&mut *argument.cast()),
                request::VM_CREATE => objects.create_space(&mut *argument.cast()),
                request::VM_BIND => objects.bind(&*argument.cast()),
                request::VM_DESTROY => remove(&mut objects.spaces, &*argument.cast()),
                request::EXEC_QUEUE_CREATE => objects.create_queue(&mut *argument.cast()),
                request::EXEC_QUEUE_DESTROY => remove(&mut objects.queues, &*argument.cast()),
                request::EXEC_QUEUE_GET_PROPERTY => {
                    let property: &mut abi::QueueProperty = &mut *argument.cast();
                    let queue = find(&objects.queues, property.exec_queue_id);
                    queue.map(|queue| property.value = queue.is_banned().into())
                }
                request::EXEC => {
                    let exec: &abi::Exec = &*argument.cast();
                    let fences = items(exec.syncs, exec.num_syncs);
                    find(&objects.queues, exec.exec_queue_id)?.execute(exec.address, fences)
                }
                request::WAIT_USER_FENCE => {
                    let fence: &abi::WaitUserFence = &*argument.cast();
                    let queue = objects.queues.get(&fence.exec_queue_id).cloned();
                    drop(objects);
                    wait(fence, queue.as_deref())
                }
                _ => Err(Errno::INVAL),
            }
        }
    }
}

impl Objects {
    fn new_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }

    fn add_buffer(&mut self, pages: Pages, private: bool) -> u32 {
        let handle = self.new_id();
        self.buffers.insert(handle, Buffer { pages: Arc::new(pages), private });
        handle
    }

    fn create_buffer(&mut self, card: usize, create: &mut abi::GemCreate) -> Outcome {
        if !create.size.is_multiple_of(PAGE) {
            return Err(Errno::INVAL);
        }
        let pages = Pages::on_card(card, create.size).or(Err(Errno::NOMEM))?;
        create.handle = self.add_buffer(pages, create.vm_id != 0);
        Ok(())
    }

    fn export(&self, prime: &mut abi::Prime) -> Outcome {
        match find(&self.buffers, prime.handle)? {
            Buffer { private: true, .. } => return Err(Errno::PERM),
            Buffer { pages, .. } => prime.fd = pages.export().or(Err(Errno::MFILE))?.into_raw_fd(),
        }
        Ok(())
    }

    /// A buffer has one handle, however often it is imported.
    fn import(&mut self, prime: &mut abi::Prime) -> Outcome {
        // SAFETY: the number is only duplicated, which fails if it is not open.
        let fd = unsafe { BorrowedFd::borrow_raw(prime.fd) }.try_clone_to_owned();
        let pages = fd.and_then(Pages::from_fd).ok().filter(|pages| pages.card().is_some());
        let Some(pages) = pages else {
            crate::fault(format_args!("descriptor {} is taken for device memory", prime.fd));
            return Err(Errno::BADF);
        };
        let inode = pages.name().inode;
        let known = self.buffers.iter().find(|(_, buffer)| buffer.pages.name().inode == inode);
        prime.handle = known.map(|known| *known.0).unwrap_or_else(|| self.add_buffer(pages, false));
        Ok(())
    }

    fn create_space(&mut self, create: &mut abi::VmCreate) -> Outcome {
        create.vm_id = self.new_id();
        self.spaces.insert(create.vm_id, Arc::default());
        Ok(())
    }

    /// # Safety
    /// The request's pointers must be valid.
    unsafe fn bind(&self, bind: &abi::VmBind) -> Outcome {
        let (space, first) = (find(&self.spaces, bind.vm_id)?, &raw const bind.bind);
        // SAFETY: the caller vouches for the arrays, and for the fences, which are host addresses.
        unsafe {
            let operations = if bind.num_binds > 1 { *first.cast() } else { first };
            for operation in items(operations, bind.num_binds) {
                if operation.op != abi::BIND_PREFETCH {
                    space.bind(operation.addr, operation.range, self.mapping(operation)?);
                }
            }
            for fence in items(bind.syncs, bind.num_syncs).iter().filter(|fence| fence.addr != 0) {
                AtomicU64::from_ptr(fence.addr as _).store(fence.value, SeqCst);
            }
        }
        Ok(())
    }

    fn mapping(&self, operation: &abi::BindOp) -> Outcome<Option<Mapping>> {
        let &abi::BindOp { obj_offset: offset, range: len, addr, .. } = operation;
        if len == 0 || !(offset | len | addr as usize).is_multiple_of(PAGE) {
            return Err(Errno::INVAL);
        }
        let writable = operation.flags & abi::BIND_FLAG_READONLY == 0;
        let (host_address, _pages) = match operation.op {
            abi::BIND_UNMAP => return Ok(None),
            abi::BIND_MAP => match &find(&self.buffers, operation.obj)?.pages {
                pages if offset + len > pages.size() => return Err(Errno::INVAL),
                pages => (pages.bytes() as usize + offset, Some(pages.clone())),
            },
            abi::BIND_MAP_USERPTR => {
                // Like pinning, this fails unless every page allows the access.
                let pin =
                    if writable { Advice::LinuxPopulateWrite } else { Advice::LinuxPopulateRead };
                // SAFETY: it changes no byte.
                unsafe { madvise(offset as _, len, pin) }.or(Err(Errno::FAULT))?;
                (offset, None)
            }
            _ => return Err(Errno::INVAL),
        };
        Ok(Some(Mapping { host_address, len, writable, _pages }))
    }

    /// # Safety
    /// The request's pointer must be valid.
    unsafe fn create_queue(&mut self, create: &mut abi::QueueCreate) -> Outcome {
        // SAFETY: the caller vouches for it.
        let [class, instance] = unsafe { *create.instances };
        let engine = Engine::new(find(&self.spaces, create.vm_id)?.clone(), class, instance);
        create.exec_queue_id = self.new_id();
        self.queues.insert(create.exec_queue_id, Arc::new(engine));
        Ok(())
    }
}

/// Stores as much of `answer` as fits.
///
/// # Safety
/// `to` must have room for `room` bytes.
unsafe fn reply(answer: &[u8], to: *mut u8, room: usize) {
    if room > 0 && !to.is_null() {
        // SAFETY: the caller vouches for the room.
        unsafe { to.copy_from(answer.as_ptr(), answer.len().min(room)) };
    }
}

/// # Safety
/// The request's pointer must be valid.
unsafe fn version(version: &mut abi::Version) -> Outcome {
    // SAFETY: the caller vouches for it.
    unsafe { reply(b"xe\0", version.name, version.name_len) };
    (version.numbers, version.name_len) = ([1, 1, 0], "xe".len());
    Ok(())
}

/// # Safety
/// The request's pointer must be valid.
unsafe fn query(query: &mut abi::DeviceQuery) -> Outcome {
    let answer = MODEL.answer(query.query).ok_or(Errno::INVAL)?;
    // SAFETY: the caller vouches for it.
    unsafe { reply(&answer, query.data, query.size as usize) };
    query.size = answer.len() as u32;
    Ok(())
}

fn mmap_offset(map: &mut abi::GemMmapOffset) -> Outcome {
    map.offset = u64::from(map.handle) * PAGE as u64;
    if map.flags == 0 { Ok(()) } else { Err(Errno::INVAL) }
}

/// # Safety
/// The fence's address must be valid.
unsafe fn wait(fence: &abi::WaitUserFence, queue: Option<&Engine>) -> Outcome {
    let (start, wanted) = (Instant::now(), fence.value & fence.mask);
    let compare = [u64::eq, u64::ne, u64::gt, u64::ge, u64::lt, u64::le][usize::from(fence.op)];
    // SAFETY: the caller vouches for it.
    let word = unsafe { AtomicU64::from_ptr(fence.addr as _) };
    while !compare(&(word.load(SeqCst) & fence.mask), &wanted) {
        if queue.is_some_and(Engine::is_banned) {
            return Err(Errno::IO);
        }
        if start.elapsed() > Duration::from_nanos(fence.timeout as u64) {
            return Err(Errno::TIME);
        }
        std::thread::sleep(Duration::from_micros(20));
    }
    Ok(())
}
