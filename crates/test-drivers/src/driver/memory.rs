//! Device memory: the bytes are in [`Pages`], and the application sees only a [`Reservation`].

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::null_mut;

use rustix::fs::{MemfdFlags, fstat, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

const FILE_NAME: &str = "emulated-memory-of-card-";

/// The bytes of an allocation, in a file that other processes can map.
pub struct Pages {
    fd: OwnedFd,
    address: usize,
    size: usize,
}

/// Names [`Pages`] to another process without a descriptor, for as long as their owner keeps them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct PagesName {
    pub process: u32,
    fd: i32,
    pub inode: u64,
}

impl Pages {
    /// Allocates `size` bytes, which take up memory only once they are touched.
    pub fn new(size: usize) -> io::Result<Self> {
        Self::on_card(0, size)
    }

    /// As [`Pages::new`], and any process that maps them can ask for their [`card`](Self::card).
    pub fn on_card(card: usize, size: usize) -> io::Result<Self> {
        let fd = memfd_create(format!("{FILE_NAME}{card}"), MemfdFlags::CLOEXEC)?;
        ftruncate(&fd, size as u64)?;
        Self::from_fd(fd)
    }

    /// `None` if the file is not device memory.
    pub fn card(&self) -> Option<usize> {
        let link = std::fs::read_link(format!("/proc/self/fd/{}", self.fd.as_raw_fd())).ok()?;
        link.to_str()?.split_once(FILE_NAME)?.1.split(' ').next()?.parse().ok()
    }

    /// Maps the whole of a file, such as one from [`Pages::export`].
    pub fn from_fd(fd: OwnedFd) -> io::Result<Self> {
        let size = fstat(&fd)?.st_size as usize;
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks a free address.
        let address = unsafe { mmap(null_mut(), size, protection, MapFlags::SHARED, &fd, 0)? };
        Ok(Self { fd, address: address as usize, size })
    }

    /// Maps the pages that `name` names. Fails if their owner has freed them.
    pub fn open(name: PagesName) -> io::Result<Self> {
        let path = format!("/proc/{}/fd/{}", name.process, name.fd);
        if rustix::fs::stat(&path)?.st_ino != name.inode {
            return Err(io::ErrorKind::NotFound.into());
        }
        Self::from_fd(File::options().read(true).write(true).open(path)?.into())
    }

    pub fn name(&self) -> PagesName {
        let inode = fstat(&self.fd).expect("an open descriptor").st_ino;
        PagesName { process: std::process::id(), fd: self.fd.as_raw_fd(), inode }
    }

    /// A new descriptor, which stands in for a dma-buf or a shareable handle.
    pub fn export(&self) -> io::Result<OwnedFd> {
        self.fd.try_clone()
    }

    /// Where the driver reads and writes them. The application must never learn this address.
    pub fn bytes(&self) -> *mut u8 {
        self.address as *mut u8
    }

    pub fn size(&self) -> usize {
        self.size
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this value owns the mapping.
        let _ = unsafe { munmap(self.bytes().cast(), self.size) };
    }
}

/// A range of device addresses. Touching it from the host is a segmentation fault.
pub struct Reservation {
    start: usize,
    size: usize,
    alignment: usize,
}

impl Reservation {
    /// Reserves `size` bytes at a multiple of `alignment`, with a gap after them.
    pub fn new(size: usize, alignment: usize) -> io::Result<Self> {
        let size = size.checked_add(alignment).ok_or(io::ErrorKind::OutOfMemory)?;
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: the kernel picks a free address.
        let start = unsafe { mmap_anonymous(null_mut(), size, ProtFlags::empty(), flags)? };
        Ok(Self { start: start as usize, size, alignment })
    }

    pub fn address(&self) -> usize {
        self.start.next_multiple_of(self.alignment)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: this value owns the mapping.
        let _ = unsafe { munmap(self.start as *mut _, self.size) };
    }
}

/// Disjoint address ranges, each with a value.
pub struct AddressMap<T>(BTreeMap<usize, (usize, T)>);

impl<T> Default for AddressMap<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> AddressMap<T> {
    pub fn insert(&mut self, start: usize, len: usize, value: T) {
        assert!(!self.overlaps(start, len));
        self.0.insert(start, (len, value));
    }

    /// Removes the range that begins at `start`.
    pub fn remove(&mut self, start: usize) -> Option<T> {
        self.0.remove(&start).map(|(_, value)| value)
    }

    /// The start, length and value of the range that holds all `len` bytes at `address`.
    pub fn find(&self, address: usize, len: usize) -> Option<(usize, usize, &T)> {
        let (&start, (size, value)) = self.0.range(..=address).next_back()?;
        (address.checked_add(len.max(1))? <= start + size).then_some((start, *size, value))
    }

    /// The value of the range that begins at `start`.
    pub fn get_mut(&mut self, start: usize) -> Option<&mut T> {
        self.0.get_mut(&start).map(|(_, value)| value)
    }

    pub fn overlaps(&self, address: usize, len: usize) -> bool {
        let last_before_end = self.0.range(..address.saturating_add(len)).next_back();
        last_before_end.is_some_and(|(start, (size, _))| start + size > address)
    }

    /// The start, length and value of each range.
    pub fn iter(&self) -> impl Iterator<Item = (usize, usize, &T)> {
        self.0.iter().map(|(&start, (len, value))| (start, *len, value))
    }
}
