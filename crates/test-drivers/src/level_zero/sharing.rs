//! Descriptors and IPC handles, with the ownership rules of Intel's driver.

use std::os::fd::{BorrowedFd, IntoRawFd, RawFd};

use super::ImportedFd;
use super::abi::{self, Handle, IpcHandle, Outcome, Status};
use super::memory::{Allocation, Contents};
use super::state::{CONFIG, enter, misuse, require};
use crate::driver::Pages;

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
    pub(super) fn export_fd(&mut self) -> Outcome<RawFd> {
        require(!CONFIG.windows_handles, "a Windows handle is taken for a descriptor")?;
        let fd = match self.exported_fd {
            Some(fd) => fd,
            None => self.contents.pages.export().or(Err(abi::OUT_OF_DEVICE_MEMORY))?.into_raw_fd(),
        };
        self.exported_fd = Some(fd);
        self.check_fd(fd).map(|()| fd)
    }

    pub(super) fn close_exported_fd(&self) -> Outcome {
        self.exported_fd.map_or(Ok(()), |fd| self.close(fd))
    }
}

pub(super) extern "C" fn get_handle(
    context: Handle,
    base: usize,
    handle: *mut IpcHandle,
) -> Status {
    enter("zeMemGetIpcHandle", |state| {
        state.check_context(context)?;
        if CONFIG.faults.no_ipc {
            return Err(abi::UNSUPPORTED_FEATURE);
        }
        let allocation = state.allocations.get_mut(base);
        let allocation =
            allocation.ok_or_else(|| misuse("only an allocation's base has a handle"))?;
        let fd = allocation.export_fd()?;
        let made = IpcHandle {
            fd,
            original_fd: fd,
            pool_offset: allocation.contents.pool_offset,
            process: std::process::id(),
            inode: allocation.inode,
            pci_address: CONFIG.cards[allocation.card].pci_address,
            scramble: allocation.contents.scramble,
            unused: [0; _],
        };
        // SAFETY: the API has it point to 64 bytes, of any alignment.
        unsafe { handle.write_unaligned(made) };
        Ok(())
    })
}

pub(super) extern "C" fn open_handle(
    context: Handle,
    device: Handle,
    handle: IpcHandle,
    _flags: u32,
    address: &mut usize,
) -> Status {
    enter("zeMemOpenIpcHandle", |state| {
        state.check_context(context)?;
        let changed = handle.fd != handle.original_fd || CONFIG.tolerant;
        require(changed, "an unchanged handle needs the right to trace its exporter")?;
        require(
            handle.process == 0 || CONFIG.tolerant,
            "some releases look the descriptor up in the process that the handle names",
        )?;
        require(
            inode_at(handle.fd) == Some(handle.inode),
            "the handle's descriptor is another file",
        )?;
        let card = CONFIG.cards.iter().position(|card| card.pci_address == handle.pci_address);
        let card = card.ok_or_else(|| misuse("the handle is another driver's"))?;
        // A process that does not see the exporter's card cannot ask first, so this is no misuse.
        let importer = state.unit(device)?.card;
        if !CONFIG.can_access(importer, card) || CONFIG.unmappable.contains(&(importer, card)) {
            return Err(abi::INVALID_ARGUMENT);
        }
        // SAFETY: the descriptor was just seen to be open.
        let fd = unsafe { BorrowedFd::borrow_raw(handle.fd) }.try_clone_to_owned();
        let pages = fd.and_then(Pages::from_fd).or(Err(abi::OUT_OF_DEVICE_MEMORY))?;
        let contents =
            Contents { pages, pool_offset: handle.pool_offset, scramble: handle.scramble };
        *address = state.map((context, device), card, contents, Some(handle.fd))?;
        match CONFIG.imported_fd {
            ImportedFd::ClosedOnOpen => {
                state.allocations.get_mut(*address).unwrap().close(handle.fd)
            }
            _ => Ok(()),
        }
    })
}

pub(super) extern "C" fn close_handle(context: Handle, address: usize) -> Status {
    enter("zeMemCloseIpcHandle", |state| {
        let allocation = state.unmap(context, address)?;
        let fd = allocation.imported_fd.ok_or_else(|| misuse("own memory is closed, not freed"))?;
        match CONFIG.imported_fd {
            ImportedFd::ClosedWithTheMemory => allocation.close(fd),
            _ => Ok(()),
        }
    })
}
