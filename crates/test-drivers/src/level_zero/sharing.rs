//! Descriptors and IPC handles, with the ownership rules of Intel's driver.

use std::os::fd::{BorrowedFd, IntoRawFd, RawFd};

use super::ImportedFd;
use super::abi::{self, Handle, IpcHandle, Outcome, Status, listing};
use super::memory::{Allocation, Contents};
use super::state::{CONFIG, State, enter, misuse, require};
use crate::driver::Pages;

/// The descriptor that the driver hands out, until each handle has been put back.
#[derive(Clone, Copy)]
pub(super) struct Exported {
    fd: RawFd,
    handles: usize,
}

/// The inode behind a number, which need not be open.
fn inode_at(fd: RawFd) -> Option<u64> {
    rustix::fs::stat(format!("/proc/self/fd/{fd}")).ok().map(|stat| stat.st_ino)
}

impl Allocation {
    fn check_fd(&self, fd: RawFd) -> Outcome {
        require(inode_at(fd) == Some(self.inode), "the application closed the driver's descriptor")
    }

    fn close(&self, fd: RawFd) -> Outcome {
        // SAFETY: the descriptor is the driver's, and still names the allocation.
        self.check_fd(fd).map(|()| _ = unsafe { libc::close(fd) })
    }

    /// The same descriptor each time, which stays the driver's.
    pub(super) fn export_fd(&mut self, part: usize) -> Outcome<RawFd> {
        require(!CONFIG.windows_handles, "a Windows handle is taken for a descriptor")?;
        let Exported { fd, handles } = match self.exported[part] {
            Some(exported) => exported,
            None => {
                let fd = self.contents.pages.export().or(Err(abi::OUT_OF_DEVICE_MEMORY))?;
                Exported { fd: fd.into_raw_fd(), handles: 0 }
            }
        };
        self.exported[part] = Some(Exported { fd, handles: handles + 1 });
        self.check_fd(fd).map(|()| fd)
    }

    pub(super) fn close_exported_fds(&self) -> Outcome {
        self.exported.iter().flatten().try_for_each(|exported| self.close(exported.fd))
    }

    fn close_imported_fds(&self, now: ImportedFd) -> Outcome {
        let due = self.imported_fds.iter().filter(|_| CONFIG.imported_fd == now);
        due.copied().try_for_each(|fd| self.close(fd))
    }

    /// Intel's driver would close the descriptor now, and its number again with the allocation.
    pub(super) fn check_mappable_by(&self, card: usize) -> Outcome {
        let maps = card != self.card && !self.mapped_by.contains(&card);
        let handle_is_out = self.exported.iter().any(Option::is_some);
        require(
            !(maps && handle_is_out) || CONFIG.no_extensions || CONFIG.tolerant,
            "another card maps memory whose handle has not been put back",
        )
    }

    fn handle(&mut self, part: usize) -> Outcome<IpcHandle> {
        let fd = self.export_fd(part)?;
        Ok(IpcHandle {
            fd,
            original_fd: fd,
            pool_offset: self.contents.pool_offset,
            process: std::process::id(),
            inode: self.inode,
            pci_address: CONFIG.cards[self.card].pci_address,
            part: part as u8,
            parts: self.exported.len() as u8,
            unused: [0; _],
            scramble: self.contents.scramble,
        })
    }
}

impl State {
    fn exportable(&mut self, context: Handle, base: usize) -> Outcome<&mut Allocation> {
        self.check_context(context)?;
        if CONFIG.faults.no_ipc {
            return Err(abi::UNSUPPORTED_FEATURE);
        }
        self.allocations
            .get_mut(base)
            .ok_or_else(|| misuse("only an allocation's base has a handle"))
    }

    fn open(&mut self, context: Handle, device: Handle, handles: &[IpcHandle]) -> Outcome<usize> {
        self.check_context(context)?;
        for (part, handle) in handles.iter().enumerate() {
            handle.check_received()?;
            let in_place = (handle.part, handle.parts) == (part as u8, handles.len() as u8);
            require(in_place, "the handles do not cover each tile of the memory in turn")?;
        }
        let IpcHandle { fd, pci_address, pool_offset, scramble, .. } = handles[0];
        let card = CONFIG.cards.iter().position(|card| card.pci_address == pci_address);
        let card = card.ok_or_else(|| misuse("the handle is another driver's"))?;
        // A process that does not see the exporter's card cannot ask first, so this is no misuse.
        if !CONFIG.can_map(self.unit(device)?.card, card) {
            return Err(abi::INVALID_ARGUMENT);
        }
        // SAFETY: the descriptor was just seen to be open.
        let fd = unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned();
        let pages = fd.and_then(Pages::from_fd).or(Err(abi::OUT_OF_DEVICE_MEMORY))?;
        let fds = handles.iter().map(|handle| handle.fd).collect();
        let address =
            self.map(device, (card, 1), Contents { pages, pool_offset, scramble }, fds)?;
        let allocation = self.allocations.get_mut(address).unwrap();
        allocation.close_imported_fds(ImportedFd::ClosedOnOpen).map(|()| address)
    }
}

impl IpcHandle {
    fn check_received(&self) -> Outcome {
        let changed = self.fd != self.original_fd || CONFIG.tolerant;
        require(changed, "an unchanged handle needs the right to trace its exporter")?;
        require(
            self.process == 0 || CONFIG.tolerant,
            "some releases look the descriptor up in the process that the handle names",
        )?;
        require(inode_at(self.fd) == Some(self.inode), "the handle's descriptor is another file")
    }
}

pub(super) extern "C" fn get_handle(context: Handle, base: usize, to: *mut IpcHandle) -> Status {
    enter("zeMemGetIpcHandle", |state| {
        let handle = state.exportable(context, base)?.handle(0)?;
        // SAFETY: the API has it point to 64 bytes, of any alignment.
        unsafe { to.write_unaligned(handle) };
        Ok(())
    })
}

pub(super) extern "C" fn get_handles(
    context: Handle,
    base: usize,
    count: &mut u32,
    array: *mut [u8; 64],
) -> Status {
    enter("zexMemGetIpcHandles", |state| {
        let allocation = state.exportable(context, base)?;
        // SAFETY: the API has the array hold `count` handles.
        let array = unsafe { listing(count, array, allocation.exported.len()) };
        for (part, to) in array.iter_mut().enumerate() {
            // SAFETY: it has a handle's size.
            unsafe {
                to.as_mut_ptr().cast::<IpcHandle>().write_unaligned(allocation.handle(part)?)
            };
        }
        Ok(())
    })
}

pub(super) extern "C" fn put_handle(context: Handle, handle: IpcHandle) -> Status {
    enter("zeMemPutIpcHandle", |state| {
        state.check_context(context)?;
        require(handle.part == 0, "the driver would keep the number of a later tile's descriptor")?;
        let is_out = |it: &Allocation| it.exported[0].is_some_and(|out| out.fd == handle.fd);
        let base = state.allocations.iter().find(|found| is_out(found.2)).map(|found| found.0);
        let base = base.ok_or_else(|| misuse("the handle is not out"))?;
        let allocation = state.allocations.get_mut(base).unwrap();
        let last = allocation.exported[0].take_if(|out| {
            out.handles -= 1;
            out.handles == 0
        });
        last.map_or(Ok(()), |last| allocation.close(last.fd))
    })
}

/// Like Intel's, the library exports it by name too, which serves behind an older loader.
#[unsafe(export_name = "zeMemPutIpcHandle")]
extern "C" fn put_handle_by_name(context: Handle, handle: IpcHandle) -> Status {
    put_handle(context, handle)
}

pub(super) extern "C" fn open_handle(
    context: Handle,
    device: Handle,
    handle: IpcHandle,
    _flags: u32,
    address: &mut usize,
) -> Status {
    enter("zeMemOpenIpcHandle", |state| {
        state.open(context, device, &[handle]).map(|opened| *address = opened)
    })
}

pub(super) extern "C" fn open_handles(
    context: Handle,
    device: Handle,
    count: u32,
    array: *const IpcHandle,
    _flags: u32,
    address: &mut usize,
) -> Status {
    // SAFETY: the API has the array hold `count` handles, of any alignment.
    let handles =
        Vec::from_iter((0..count as usize).map(|at| unsafe { array.add(at).read_unaligned() }));
    enter("zexMemOpenIpcHandles", |state| {
        state.open(context, device, &handles).map(|opened| *address = opened)
    })
}

pub(super) extern "C" fn close_handle(context: Handle, address: usize) -> Status {
    enter("zeMemCloseIpcHandle", |state| {
        let allocation = state.unmap(context, address)?;
        require(!allocation.imported_fds.is_empty(), "own memory is closed, not freed")?;
        allocation.close_imported_fds(ImportedFd::ClosedWithTheMemory)
    })
}
