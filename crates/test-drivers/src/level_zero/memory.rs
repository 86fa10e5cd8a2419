//! Device memory. Unless it is made exportable it may be compressed, and is pooled if small.

use std::collections::BTreeSet;
use std::os::fd::RawFd;

use super::abi::{self, Handle, Outcome, Status, Tagged, stype};
use super::sharing::Exported;
use super::state::{CONFIG, State, check_stype, enter, misuse, require};
use crate::driver::{Pages, Reservation};

pub(super) const PAGE: usize = 64 << 10;
const MAX_POOLED: usize = 2 << 20;

pub(super) struct Allocation {
    /// Tells it from an earlier allocation at the same address.
    pub(super) id: Handle,
    pub(super) device: Handle,
    /// The card that holds the bytes.
    pub(super) card: usize,
    pub(super) contents: Contents,
    /// That of every descriptor for it.
    pub(super) inode: u64,
    /// One for each tile that it is spread over.
    pub(super) exported: Vec<Option<Exported>>,
    /// For the memory of another process: the descriptors that it was opened from.
    pub(super) imported_fds: Vec<RawFd>,
    /// The cards on which it was made resident.
    pub(super) mapped_by: BTreeSet<usize>,
    _addresses: Reservation,
}

pub(super) struct Contents {
    pub(super) pages: Pages,
    /// Where the bytes start in the pages.
    pub(super) pool_offset: usize,
    /// Stands in for compression: the pages hold each byte exclusive-ored with this.
    pub(super) scramble: u8,
}

impl Contents {
    pub(super) fn at(&self, offset: usize) -> *mut u8 {
        self.pages.bytes().wrapping_add(self.pool_offset + offset)
    }
}

impl State {
    /// Gives `contents` an address.
    pub(super) fn map(
        &mut self,
        device: Handle,
        (card, tiles): (usize, u8),
        contents: Contents,
        imported_fds: Vec<RawFd>,
    ) -> Outcome<usize> {
        let size = contents.pages.size() - contents.pool_offset;
        let _addresses = Reservation::new(size, PAGE).or(Err(abi::OUT_OF_DEVICE_MEMORY))?;
        let inode = rustix::fs::fstat(contents.pages.export().unwrap()).unwrap().st_ino;
        let (id, address) = (self.new_handle(), _addresses.address());
        let allocation = Allocation {
            id,
            device,
            card,
            contents,
            inode,
            exported: vec![None; tiles.into()],
            imported_fds,
            mapped_by: BTreeSet::new(),
            _addresses,
        };
        self.allocations.insert(address, size, allocation);
        Ok(address)
    }

    /// Takes away the allocation that starts at `address`.
    pub(super) fn unmap(&mut self, context: Handle, address: usize) -> Outcome<Allocation> {
        self.check_context(context)?;
        let Some((_, size, _)) = self.allocations.find(address, 1).filter(|it| it.0 == address)
        else {
            return Err(misuse("the address is not the start of an allocation"));
        };
        require(
            !self.is_in_use(address, size),
            "memory is released while submitted work names it",
        )?;
        let allocation = self.allocations.remove(address).unwrap();
        allocation.close_exported_fds().map(|()| allocation)
    }
}

pub(super) extern "C" fn allocate(
    context: Handle,
    desc: &mut Tagged<()>,
    size: usize,
    _alignment: usize,
    device: Handle,
    address: &mut usize,
) -> Status {
    CONFIG.faults.delay_allocation();
    enter("zeMemAllocDevice", |state| {
        state.check_context(context).and(check_stype(desc, stype::ALLOCATE))?;
        let known = |(link, _)| [stype::EXPORT, stype::RELAXED_LIMITS].contains(&link);
        require(desc.chain().all(known), "an allocation has an unknown struct in its chain")?;
        // SAFETY: the body of both extensions is their flags.
        let mut flags = |stype| unsafe { desc.extension::<u32>(stype).copied() };
        let exportable = flags(stype::EXPORT) == Some(abi::DMA_BUF);
        let relaxed = flags(stype::RELAXED_LIMITS) == Some(1);

        let (card, index) = (state.card(device)?, state.unit(device)?.card);
        require(!card.npu, "an NPU is used as device memory")?;
        let total = card.tile_memory * u64::from(card.tiles);
        if size == 0 || size as u64 > if relaxed { total } else { card.max_allocation } {
            return Err(abi::UNSUPPORTED_SIZE);
        }
        let ours = state
            .allocations
            .iter()
            .filter(|it| it.2.card == index && it.2.imported_fds.is_empty());
        let used = size + ours.map(|(_, size, _)| size).sum::<usize>();
        if used as u64 > total || !CONFIG.faults.has_room_for(used) {
            return Err(abi::OUT_OF_DEVICE_MEMORY);
        }

        let pool_offset = if exportable || size > MAX_POOLED { 0 } else { PAGE };
        let pages = Pages::new(pool_offset + size).or(Err(abi::OUT_OF_DEVICE_MEMORY))?;
        let scramble = if exportable || card.generation.0 < 20 { 0 } else { 0x5c };
        let (contents, tiles) =
            (Contents { pages, pool_offset, scramble }, state.tiles_of(device)?);
        *address = state.map(device, (index, tiles), contents, Vec::new())?;
        Ok(())
    })
}

pub(super) extern "C" fn free(context: Handle, address: usize) -> Status {
    enter("zeMemFree", |state| {
        let allocation = state.unmap(context, address)?;
        require(allocation.imported_fds.is_empty(), "another process's memory is freed, not closed")
    })
}

pub(super) extern "C" fn properties(
    context: Handle,
    address: usize,
    properties: &mut Tagged<abi::AllocationProperties>,
    device: Option<&mut Handle>,
) -> Status {
    enter("zeMemGetAllocProperties", |state| {
        state.check_context(context).and(check_stype(properties, stype::ALLOCATION))?;
        properties.body = abi::AllocationProperties { kind: 0, id: 0, page_size: 0 };
        let Some((base, _, _)) = state.allocations.find(address, 1) else { return Ok(()) };
        let allocation = state.allocations.get_mut(base).unwrap();
        let (id, page_size) = (allocation.id as u64, PAGE as u64);
        properties.body = abi::AllocationProperties { kind: 2, id, page_size };
        if let Some(device) = device {
            *device = allocation.device;
        }
        // SAFETY: this is the body of that extension.
        if let Some(export) = unsafe { properties.extension::<abi::ExportFd>(stype::EXPORT_FD) } {
            require(export.flags == abi::DMA_BUF, "only a dma-buf can be exported")?;
            export.fd = allocation.export_fd(0)?;
        }
        Ok(())
    })
}

pub(super) extern "C" fn address_range(
    context: Handle,
    address: usize,
    base: Option<&mut usize>,
    size: Option<&mut usize>,
) -> Status {
    enter("zeMemGetAddressRange", |state| {
        state.check_context(context)?;
        let found = state.allocations.find(address, 1).ok_or(abi::INVALID_ARGUMENT)?;
        *base.unwrap_or(&mut 0) = found.0;
        *size.unwrap_or(&mut 0) = found.1;
        Ok(())
    })
}

pub(super) extern "C" fn make_resident(
    context: Handle,
    device: Handle,
    address: usize,
    size: usize,
) -> Status {
    enter("zeContextMakeMemoryResident", |state| {
        let card = state.check_context(context).and(state.unit(device))?.card;
        let is_base = state.allocations.find(address, size).is_some_and(|found| found.0 == address);
        require(is_base, "a peer maps an allocation at the address that it is given")?;
        let allocation = state.allocations.get_mut(address).unwrap();
        if !CONFIG.can_map(card, allocation.card) {
            return Err(abi::INVALID_ARGUMENT);
        }
        allocation.check_mappable_by(card).map(|()| _ = allocation.mapped_by.insert(card))
    })
}
