//! The one address space that the host and all cards share, and who may touch what in it.

use std::ffi::c_int;
use std::os::fd::IntoRawFd;
use std::sync::Arc;

use rustix::mm::{MsyncFlags, msync};
use rustix::param::page_size;

use super::{CONFIG, Gpu, Outcome, misuse, refuse};
use crate::driver::{Pages, PagesName, Reservation};

pub(super) enum Region {
    Allocated { card: usize, pages: Pages, _addresses: Reservation },
    Imported { card: usize, pages: Pages, _addresses: Reservation, by: Importer, opens: usize },
    Mapped { card: usize, pages: Arc<Pages>, users: Vec<usize>, shareable: bool },
    HostAllocated { _pages: Pages },
    HostRegistered,
}

/// The card that opened an IPC handle, and what the handle named.
type Importer = (usize, PagesName);

impl Region {
    pub(super) fn describe(&self) -> &'static str {
        match self {
            Self::Allocated { .. } => "device memory",
            Self::Imported { .. } => "imported memory",
            Self::Mapped { .. } => "mapped virtual memory",
            Self::HostAllocated { .. } => "pinned host memory",
            Self::HostRegistered => "registered host memory",
        }
    }

    fn on_card(&self) -> Option<(usize, &Pages)> {
        match self {
            Self::Allocated { card, pages, .. } | Self::Imported { card, pages, .. } => {
                Some((*card, pages))
            }
            Self::Mapped { card, pages, .. } => Some((*card, pages)),
            Self::HostAllocated { .. } | Self::HostRegistered => None,
        }
    }
}

/// A range that a card may access.
#[derive(Clone, Copy, Default)]
pub(crate) struct Window {
    pub(crate) start: usize,
    pub(crate) len: usize,
    /// Where the emulation finds the byte at `start`.
    pub(crate) backing: usize,
    /// `None` for host memory.
    pub(crate) card: Option<usize>,
}

impl Window {
    /// Where the emulation finds `len` bytes at `address`, if the window holds them.
    #[inline]
    pub(crate) fn bytes(&self, address: usize, len: usize) -> Option<*mut u8> {
        let offset = address.wrapping_sub(self.start);
        (offset < self.len && len <= self.len - offset).then(|| (self.backing + offset) as *mut u8)
    }
}

/// `CUipcMemHandle` and `hipIpcMemHandle_t`.
#[repr(C)]
pub(crate) struct IpcHandle {
    name: PagesName,
    len: usize,
    unused: [u8; 40],
}

impl Gpu {
    /// The pages of a new allocation.
    pub(super) fn take_pages(&self, card: usize, len: usize) -> Outcome<Pages> {
        if len == 0 {
            misuse!(InvalidValue, "the size is zero");
        }
        let in_use = self.regions.iter().map(|(_, len, region)| match region {
            Region::Allocated { card: on, .. } | Region::Mapped { card: on, .. } if *on == card => {
                len
            }
            _ => 0,
        });
        let total = in_use.fold(len, usize::saturating_add);
        if total > Self::MEMORY_BYTES || !CONFIG.faults.has_room_for(total) {
            refuse!(OutOfMemory);
        }
        Ok(dirty(Pages::on_card(card, len.next_multiple_of(page_size()))?))
    }

    pub(crate) fn allocate(&mut self, card: usize, len: usize) -> Outcome<usize> {
        let pages = self.take_pages(card, len)?;
        let addresses = Reservation::new(len, page_size())?;
        let address = addresses.address();
        self.regions.insert(address, len, Region::Allocated { card, pages, _addresses: addresses });
        Ok(address)
    }

    pub(crate) fn free(&mut self, address: usize) -> Outcome {
        self.release(address, |region| matches!(region, Region::Allocated { .. }))
    }

    pub(super) fn release(
        &mut self,
        address: usize,
        expected: impl Fn(&Region) -> bool,
    ) -> Outcome {
        match self.regions.get_mut(address) {
            Some(region) if expected(region) => drop(self.regions.remove(address)),
            Some(region) => misuse!(InvalidValue, "{address:#x} is {}", region.describe()),
            None => misuse!(InvalidValue, "nothing starts at {address:#x}"),
        }
        Ok(())
    }

    /// The start and length of the device memory around `address`.
    /// The ordinal of the card whose memory is at `address`.
    pub(crate) fn holder_of(&self, address: usize) -> Option<usize> {
        let (card, _) = self.regions.find(address, 1)?.2.on_card()?;
        self.cards().ok()?.iter().position(|&visible| visible == card)
    }

    pub(crate) fn address_range(&self, address: usize) -> Outcome<(usize, usize)> {
        match self.regions.find(address, 1) {
            Some((start, len, region)) if region.on_card().is_some() => Ok((start, len)),
            _ => refuse!(NotFound),
        }
    }

    pub(crate) fn allocate_host(&mut self, len: usize) -> Outcome<usize> {
        let pages = dirty(Pages::new(len)?);
        let address = pages.bytes() as usize;
        self.regions.insert(address, len, Region::HostAllocated { _pages: pages });
        Ok(address)
    }

    pub(crate) fn free_host(&mut self, address: usize) -> Outcome {
        self.release(address, |region| matches!(region, Region::HostAllocated { .. }))
    }

    pub(crate) fn register_host(&mut self, address: usize, len: usize) -> Outcome {
        if self.address_range(address).is_ok() || len == 0 || !is_mapped(address, len) {
            misuse!(InvalidValue, "{len} bytes at {address:#x} are not host memory");
        }
        if self.regions.overlaps(address, len) {
            refuse!(Registered);
        }
        self.regions.insert(address, len, Region::HostRegistered);
        Ok(())
    }

    pub(crate) fn unregister_host(&mut self, address: usize) -> Outcome {
        self.release(address, |region| matches!(region, Region::HostRegistered))?;
        if !is_mapped(address, 1) {
            misuse!(InvalidValue, "{address:#x} was unmapped while it was registered");
        }
        Ok(())
    }

    pub(crate) fn device_pointer_of_host(&self, address: usize) -> Outcome<usize> {
        match self.regions.find(address, 1) {
            Some((.., region)) if region.on_card().is_none() => Ok(address),
            _ => refuse!(InvalidValue),
        }
    }

    /// Whether `address` is in an ordinary allocation of this process.
    pub(crate) fn is_classic(&self, address: usize) -> bool {
        matches!(self.regions.find(address, 1), Some((.., Region::Allocated { .. })))
    }

    /// The handle names the whole allocation, wherever in it `address` is.
    pub(crate) fn export_ipc(&self, address: usize) -> Outcome<IpcHandle> {
        match self.regions.find(address, 1) {
            _ if CONFIG.faults.no_ipc => refuse!(NotSupported),
            Some((_, len, Region::Allocated { pages, .. })) => {
                Ok(IpcHandle { name: pages.name(), len, unused: [0; _] })
            }
            _ => refuse!(InvalidValue),
        }
    }

    pub(crate) fn open_ipc(&mut self, user: usize, handle: &IpcHandle) -> Outcome<usize> {
        if handle.name.process == std::process::id() {
            refuse!(InvalidContext);
        }
        let importer = (user, handle.name);
        let open = self.regions.iter().find_map(|(start, _, region)| {
            matches!(region, Region::Imported { by, .. } if *by == importer).then_some(start)
        });
        if let Some(address) = open
            && let Some(Region::Imported { opens, .. }) = self.regions.get_mut(address)
        {
            *opens += 1;
            return Ok(address);
        }
        self.import(importer, handle.len)
    }

    fn import(&mut self, by @ (user, name): Importer, len: usize) -> Outcome<usize> {
        let Ok(pages) = Pages::open(name) else { refuse!(InvalidHandle) };
        let Some(card) = pages.card() else { refuse!(InvalidHandle) };
        if card != user {
            if !CONFIG.can_access(user, card) {
                refuse!(NoPeerAccess);
            }
            self.enabled_peers.insert((user, card));
        }
        let addresses = Reservation::new(len, page_size())?;
        let address = addresses.address();
        let region = Region::Imported { card, pages, _addresses: addresses, by, opens: 1 };
        self.regions.insert(address, len, region);
        Ok(address)
    }

    pub(crate) fn close_ipc(&mut self, address: usize) -> Outcome {
        if let Some(Region::Imported { opens: opens @ 2.., .. }) = self.regions.get_mut(address) {
            *opens -= 1;
            return Ok(());
        }
        self.release(address, |region| matches!(region, Region::Imported { .. }))
    }

    /// The descriptor's file is the whole allocation, even if the range starts within it.
    pub(crate) fn export_dma_buf(&self, address: usize, len: usize, kind: c_int) -> Outcome<c_int> {
        const DMA_BUF_FD: c_int = 1;
        if !CONFIG.dma_buf {
            refuse!(NotSupported);
        }
        if kind != DMA_BUF_FD || !(address | len).is_multiple_of(page_size()) {
            misuse!(InvalidValue, "{len} bytes at {address:#x}, kind {kind}: not whole pages");
        }
        if let Some((start, _, region)) = self.regions.find(address, 1)
            && let Some((_, pages)) = region.on_card()
            && len <= pages.size() - (address - start)
        {
            return Ok(pages.export()?.into_raw_fd());
        }
        misuse!(InvalidValue, "{len} bytes at {address:#x} are not within one allocation")
    }

    /// The memory around `len` bytes at `address`, or why card `user` cannot access them.
    pub(crate) fn window(&self, user: usize, address: usize, len: usize) -> Result<Window, String> {
        let Some((start, size, region)) = self.regions.find(address, len) else {
            return Err(format!("{len} bytes at {address:#x} are not in device or pinned memory"));
        };
        let allowed = match region {
            Region::Allocated { card, .. } => {
                *card == user || self.enabled_peers.contains(&(user, *card))
            }
            Region::Imported { by, .. } => by.0 == user,
            Region::Mapped { users, .. } => users.contains(&user),
            Region::HostAllocated { .. } | Region::HostRegistered => true,
        };
        if !allowed {
            return Err(format!(
                "card {user} has no access to the {} at {address:#x}",
                region.describe()
            ));
        }
        let (card, pages) = region.on_card().unzip();
        let backing = pages.map_or(start, |pages| pages.bytes() as usize);
        Ok(Window { start, len: size, backing, card })
    }

    /// As [`window`](Self::window), for copy calls, which also take pageable host memory.
    pub(super) fn copy_window(
        &self,
        user: usize,
        address: usize,
        len: usize,
    ) -> Result<Window, String> {
        let known = self.regions.overlaps(address, len) || self.reservations.overlaps(address, len);
        if !known && is_mapped(address, len) {
            return Ok(Window { start: address, len, backing: address, card: None });
        }
        self.window(user, address, len)
    }
}

/// Catches a program that expects new memory to be zero, without touching much of it.
fn dirty(pages: Pages) -> Pages {
    // SAFETY: the range is within the pages.
    unsafe { pages.bytes().write_bytes(0xd1, pages.size().min(1 << 16)) };
    pages
}

fn is_mapped(address: usize, len: usize) -> bool {
    let skew = address % page_size();
    // SAFETY: an asynchronous sync changes nothing, and fails on an unmapped page.
    unsafe {
        msync((address - skew) as *mut _, len.saturating_add(skew), MsyncFlags::ASYNC).is_ok()
    }
}
