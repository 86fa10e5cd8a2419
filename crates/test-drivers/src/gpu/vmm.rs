//! Virtual memory management: physical memory, addresses and access are separate steps.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

use super::memory::Region;
use super::{CONFIG, Gpu, Handle, Outcome, misuse, refuse};
use crate::driver::{Pages, Reservation};

pub(crate) const GRANULARITY: usize = 2 << 20;

pub(super) struct Physical {
    card: usize,
    pages: Arc<Pages>,
    shareable: bool,
}

fn check_granules(len: usize) -> Outcome {
    if len == 0 || !len.is_multiple_of(GRANULARITY) {
        misuse!(InvalidValue, "{len} is not a multiple of the granularity");
    }
    Ok(())
}

impl Gpu {
    pub(crate) fn create_physical(
        &mut self,
        card: usize,
        len: usize,
        shareable: bool,
    ) -> Outcome<Handle> {
        check_granules(len)?;
        let pages = Arc::new(self.take_pages(card, len)?);
        Ok(self.keep_physical(Physical { card, pages, shareable }))
    }

    fn keep_physical(&mut self, physical: Physical) -> Handle {
        let handle = self.new_handle();
        self.physical.insert(handle, physical);
        handle
    }

    fn physical(&self, handle: Handle) -> Outcome<&Physical> {
        match self.physical.get(&handle) {
            Some(physical) => Ok(physical),
            None => misuse!(InvalidValue, "{handle:#x} is not physical memory"),
        }
    }

    pub(crate) fn retain_physical(&mut self, address: usize) -> Outcome<Handle> {
        let Some((.., &Region::Mapped { card, ref pages, shareable, .. })) =
            self.regions.find(address, 1)
        else {
            misuse!(InvalidValue, "{address:#x} is not mapped virtual memory");
        };
        Ok(self.keep_physical(Physical { card, pages: pages.clone(), shareable }))
    }

    pub(crate) fn is_shareable(&self, address: usize) -> bool {
        matches!(self.regions.find(address, 1), Some((.., Region::Mapped { shareable: true, .. })))
    }

    /// How many of `len` bytes at `address` lie in one mapping, if they are in any.
    pub(super) fn within_one_mapping(&self, address: usize, len: usize) -> usize {
        match self.regions.find(address, 1) {
            Some((start, size, Region::Mapped { .. })) => len.min(start + size - address),
            _ => len,
        }
    }

    pub(crate) fn release_physical(&mut self, handle: Handle) -> Outcome {
        self.physical(handle)?;
        self.physical.remove(&handle);
        Ok(())
    }

    pub(crate) fn export_physical(&self, handle: Handle) -> Outcome<OwnedFd> {
        let physical = self.physical(handle)?;
        if !physical.shareable {
            misuse!(InvalidValue, "the memory was not created for export as a descriptor");
        }
        if CONFIG.faults.no_ipc {
            refuse!(NotSupported);
        }
        Ok(physical.pages.export()?)
    }

    pub(crate) fn import_physical(&mut self, fd: BorrowedFd<'_>) -> Outcome<Handle> {
        let Ok(pages) = fd.try_clone_to_owned().and_then(Pages::from_fd) else {
            refuse!(InvalidValue)
        };
        let Some(card) = pages.card() else { refuse!(InvalidValue) };
        Ok(self.keep_physical(Physical { card, pages: Arc::new(pages), shareable: false }))
    }

    pub(crate) fn reserve(&mut self, len: usize, alignment: usize) -> Outcome<usize> {
        check_granules(len)?;
        let reservation = Reservation::new(len, alignment.max(GRANULARITY))?;
        let address = reservation.address();
        self.reservations.insert(address, len, reservation);
        Ok(address)
    }

    pub(crate) fn unreserve(&mut self, address: usize, len: usize) -> Outcome {
        let whole = self.reservations.find(address, len).is_some_and(|(_, size, _)| size == len);
        if !whole || self.regions.overlaps(address, len) {
            misuse!(InvalidValue, "{len} bytes at {address:#x} are not an unmapped reservation");
        }
        self.reservations.remove(address);
        Ok(())
    }

    pub(crate) fn map(&mut self, address: usize, len: usize, handle: Handle) -> Outcome {
        let Physical { card, pages, shareable } = self.physical(handle)?;
        if len != pages.size() {
            misuse!(InvalidValue, "{len} bytes are not the whole of {}", pages.size());
        }
        if self.reservations.find(address, len).is_none() || self.regions.overlaps(address, len) {
            misuse!(InvalidValue, "{len} bytes at {address:#x} are not reserved and free");
        }
        let region = Region::Mapped {
            card: *card,
            pages: pages.clone(),
            users: Vec::new(),
            shareable: *shareable,
        };
        self.regions.insert(address, len, region);
        Ok(())
    }

    pub(crate) fn unmap(&mut self, address: usize, len: usize) -> Outcome {
        self.release(
            address,
            |region| matches!(region, Region::Mapped { pages, .. } if pages.size() == len),
        )
    }

    pub(crate) fn grant_access(&mut self, mut address: usize, len: usize, user: usize) -> Outcome {
        let end = address + len;
        while address < end {
            match self.regions.get_mut(address) {
                Some(Region::Mapped { card, pages, users, .. })
                    if pages.size() <= end - address =>
                {
                    if user != *card && !CONFIG.can_access(user, *card) {
                        refuse!(InvalidDevice);
                    }
                    users.push(user);
                    address += pages.size();
                }
                _ => misuse!(InvalidValue, "no whole mapping starts at {address:#x}"),
            }
        }
        Ok(())
    }
}
