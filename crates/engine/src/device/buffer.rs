//! A checked, shared handle on memory of any kind.

use std::fmt;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, Weak};

use super::file::FileMemory;
use super::{AllocOptions, Device, Export, Memory, Reach, device_at};
use crate::memory::{
    Context, Homebound, Location, MemoryInfo, Result, Uuid, bail, check_range, lock,
};

/// Host or device memory, or a file. Clones share it, and it is freed when the last clone, region
/// and transfer that uses it is gone.
///
/// A peer may write to registered memory at any time, so no call returns a reference into it:
/// bytes are copied in and out. A range that is accessed while something else writes to it holds
/// an unspecified mix of old and new bytes. A forked child can only read what it inherits, and
/// not from a device.
#[derive(Clone)]
pub struct Buffer(Arc<Homebound<Inner>>);

// Fields drop in order: access ends, the memory goes, and then its owner is told.
struct Inner {
    reached_by: Mutex<Vec<(Location, Reach)>>,
    memory: Box<dyn Memory>,
    _owner: Option<Box<dyn Send + Sync>>,
    info: MemoryInfo,
    exportable: bool,
}

impl Buffer {
    /// Allocates `len` bytes with default options. Their contents are unspecified.
    pub fn allocate(location: Location, len: usize) -> Result<Self> {
        Self::allocate_with(location, len, &AllocOptions::default())
    }

    /// Allocates `len` bytes. Their contents are unspecified.
    pub fn allocate_with(location: Location, len: usize, options: &AllocOptions) -> Result<Self> {
        check_len(len)?;
        let memory = device_at(location)?
            .allocate(len, options)
            .context(format_args!("cannot allocate {len} bytes on {location}"))?;
        Ok(Self::new(memory, location, uuid_at(location)?, len, true, None))
    }

    /// Wraps memory that the caller allocated. `owner` is dropped, on any thread, once neither this
    /// process nor a peer can touch the memory any more: let it own the allocation.
    ///
    /// Device memory is staged through the host unless `exportable` declares that other processes
    /// and devices may map it. They then map the whole allocations that it lies in, so a tensor
    /// within a framework's cache will do, as will a CUDA VMM range of many allocations. What its
    /// driver turns out not to share is staged all the same.
    ///
    /// # Safety
    /// `len` bytes at `address` must be readable and writable memory at `location` until `owner`
    /// is dropped. No `&mut` may point to bytes while the engine or a peer may access them, and no
    /// `&` while either may write them. Host memory that the caller has pinned for a GPU must stay
    /// pinned for as long, since the engine then relies on that pin.
    pub unsafe fn from_raw(
        location: Location,
        address: usize,
        len: usize,
        exportable: bool,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        check_len(len)?;
        if address == 0 || address.checked_add(len).is_none() {
            bail!(InvalidInput, "{len} bytes at {address:#x} are not a valid range of memory");
        }
        // SAFETY: the caller keeps the range valid until `owner` drops, which is after `memory`.
        let memory = unsafe { device_at(location)?.adopt(address, len)? };
        let exportable = exportable || location == Location::Host;
        Ok(Self::new(memory, location, uuid_at(location)?, len, exportable, Some(Box::new(owner))))
    }

    /// Wraps the first `len` bytes of a regular file or block device, which must have that many.
    ///
    /// A file is the remote region of a transfer, on a lane that asked for
    /// [`BackendKind::Posix`](crate::BackendKind::Posix). The agent that registers it may connect to
    /// itself; any other peer must be on this host, and is handed the open file.
    ///
    /// Transfers follow the way `file` was opened: with `O_DIRECT` they bypass the page cache and
    /// must be aligned, and with `O_DSYNC` a write is durable once complete. The buffer's own
    /// methods always use the page cache.
    pub fn from_file(file: File, len: usize) -> Result<Self> {
        check_len(len)?;
        let memory = Box::new(FileMemory::new(file, len)?);
        Ok(Self::new(memory, Location::File, Uuid::default(), len, true, None))
    }

    /// Maps another process's buffer for `device`, as [`Device::import_pieces`] does.
    /// `loan` is dropped once it is unmapped.
    pub(crate) fn import(
        device: &'static dyn Device,
        (first, rest): (Export, &dyn Fn(usize) -> Result<Export>),
        theirs: &MemoryInfo,
        loan: Box<dyn Send + Sync>,
    ) -> Result<Self> {
        let memory = device.import_pieces(first, theirs.len, rest)?;
        Ok(Self::new(memory, device.location(), theirs.uuid, theirs.len, false, Some(loan)))
    }

    fn new(
        memory: Box<dyn Memory>,
        location: Location,
        uuid: Uuid,
        len: usize,
        exportable: bool,
        owner: Option<Box<dyn Send + Sync>>,
    ) -> Self {
        let info = MemoryInfo { location, uuid, address: memory.address(), len };
        let inner = Inner { reached_by: Mutex::default(), memory, _owner: owner, info, exportable };
        Self(Arc::new(inner.into()))
    }

    /// The size in bytes, which is never zero.
    pub fn size(&self) -> usize {
        self.0.info.len
    }

    /// Where the memory lives.
    pub fn location(&self) -> Location {
        self.0.info.location
    }

    /// The host or device address of the first byte, for kernels and other libraries. Zero for a
    /// file.
    pub fn address(&self) -> usize {
        self.0.info.address
    }

    /// Copies `bytes` to `offset`, and returns once they are there.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.0.birthplace.check()?;
        // SAFETY: `access` checks the range first.
        self.access(offset, bytes.len(), |memory| unsafe { memory.write(offset, bytes) })
    }

    /// Fills `bytes` from `offset`.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: `access` checks the range first.
        self.access(offset, bytes.len(), |memory| unsafe { memory.read(offset, bytes) })
    }

    /// Sets `len` bytes at `offset` to `byte`, and returns once they are set.
    pub fn fill(&self, offset: usize, len: usize, byte: u8) -> Result<()> {
        self.0.birthplace.check()?;
        // SAFETY: `access` checks the range first.
        self.access(offset, len, |memory| unsafe { memory.fill(offset, len, byte) })
    }

    fn access(
        &self,
        offset: usize,
        len: usize,
        access: impl FnOnce(&dyn Memory) -> Result<()>,
    ) -> Result<()> {
        if let Location::Device(_) = self.location() {
            self.0.birthplace.check()?;
        }
        check_range(offset, len, self.size())?;
        if len == 0 { Ok(()) } else { access(&*self.0.memory) }
    }

    /// Exports device memory as a dma-buf, which is how a NIC registers it. Returns a new
    /// descriptor, and the offset of this buffer within it.
    pub(crate) fn dma_buf(&self) -> Result<(OwnedFd, usize)> {
        self.exportable_memory()?.dma_buf()
    }

    pub(crate) fn check_exportable_by_address(&self) -> Result<()> {
        self.exportable_memory()?.check_exportable_by_address()
    }

    pub(crate) fn export(&self) -> Result<Export> {
        self.exportable_memory()?.export()
    }

    pub(crate) fn export_piece(&self, offset: usize) -> Result<Export> {
        check_range(offset, 1, self.size())?;
        self.exportable_memory()?.export_piece(offset)
    }

    pub(crate) fn exportable_memory(&self) -> Result<&dyn Memory> {
        if !self.0.exportable {
            bail!(Unavailable, "the application's device memory was not declared exportable");
        }
        Ok(&*self.0.memory)
    }

    pub(crate) fn info(&self) -> &MemoryInfo {
        &self.0.info
    }

    /// The buffer's address for the queues of `device`, valid as long as the buffer. The first
    /// call for another device pins or maps it.
    pub(crate) fn address_for(&self, device: &'static dyn Device) -> Result<usize> {
        let user = device.location();
        if user == self.location() {
            return Ok(self.address());
        }
        let mut reached_by = lock(&self.0.reached_by);
        if let Some((_, reach)) = reached_by.iter().find(|(location, _)| *location == user) {
            return Ok(reach.address);
        }
        // SAFETY: the info describes the memory, and `reached_by` drops before it.
        let reach = unsafe { device.reach(&*self.0.memory, self.location(), self.size()) }
            .context(format_args!("{user} cannot reach memory on {}", self.location()))?;
        let address = reach.address;
        reached_by.push((user, reach));
        Ok(address)
    }

    pub(crate) fn downgrade(&self) -> WeakBuffer {
        WeakBuffer(Arc::downgrade(&self.0))
    }
}

/// Names a buffer without keeping it alive.
pub(crate) struct WeakBuffer(Weak<Homebound<Inner>>);

impl WeakBuffer {
    pub(crate) fn upgrade(&self) -> Option<Buffer> {
        self.0.upgrade().map(Buffer)
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Buffer({} bytes on {})", self.size(), self.location())
    }
}

fn check_len(len: usize) -> Result<()> {
    // Leaves room for providers to round up to their page size.
    const MAX_LEN: usize = 1 << 56;
    if len == 0 || len > MAX_LEN {
        bail!(InvalidInput, "a buffer holds 1 to {MAX_LEN} bytes, not {len}");
    }
    Ok(())
}

fn uuid_at(location: Location) -> Result<Uuid> {
    match location {
        Location::Host | Location::File => Ok(Uuid::default()),
        Location::Device(id) => Ok(id.info()?.uuid),
    }
}
