//! Registered memory, and the checks on each access to it.

use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU64, Ordering};

use super::objects::{Id, Object, Role, World, fid, world};
use super::sys::{self, Fid};
use super::{CONFIG, quirks};
use crate::driver::{Pages, count, violation};

pub(super) const CALLS: sys::MrOps = sys::MrOps { size: 0, reg: 0, regv: 0, regattr };

pub(super) struct Region {
    address: usize,
    len: usize,
    access: u64,
    key: u64,
    iface: c_int,
    /// Where the NIC finds the first byte.
    bytes: usize,
    _dma_buf: Option<Pages>,
}

unsafe extern "C" fn regattr(
    domain: *mut Fid,
    attributes: *const sys::MrAttr,
    flags: u64,
    new: *mut *mut Fid,
) -> c_int {
    static NEXT_KEY: AtomicU64 = AtomicU64::new(1000);
    // SAFETY: the caller passes valid attributes.
    let (attributes, mut world) = (unsafe { *attributes }, world());
    let sys::MrAttr { iface, device, access, requested_key, .. } = attributes;
    let Role::Domain { name, device_memory } = &world.get(domain.addr()).role else {
        return -libc::EINVAL;
    };
    let by_dma_buf = flags & sys::MR_DMABUF != 0 && !quirks::ignores_dma_buf();
    if !quirks::can_look_up(iface, by_dma_buf) {
        return -libc::EIO;
    }
    if (iface != sys::HMEM_SYSTEM && !device_memory) || (by_dma_buf && CONFIG.version < (1, 20)) {
        violation("device memory was registered without FI_HMEM, or as a dma-buf before 1.20");
    }
    let is_known = iface == sys::HMEM_SYSTEM || CONFIG.interfaces.contains(&iface);
    if !is_known || (by_dma_buf && !CONFIG.dma_buf) {
        return -libc::ENOSYS;
    }
    let key = match CONFIG.requires(sys::MR_PROV_KEY) {
        true => NEXT_KEY.fetch_add(1, Ordering::Relaxed),
        false => requested_key,
    };
    if u128::from(key) >> (8 * CONFIG.key_bytes) != 0 {
        violation("the key is wider than mr_key_size");
    }
    let how = if by_dma_buf { "dma-buf" } else { "address" };
    count(format!("iface {iface} device {device} {how} on {name}").leak());

    // SAFETY: the flag says what the attributes point to, and the caller passes room for the result.
    unsafe {
        let region = if by_dma_buf {
            let sys::DmaBuf { fd, offset, len, base_addr } = *attributes.mr_iov.cast();
            let file = BorrowedFd::borrow_raw(fd).try_clone_to_owned().expect("an open dma-buf");
            let pages = Pages::from_fd(file).expect("a dma-buf of an emulated driver");
            let (address, bytes) =
                (base_addr + offset as usize, pages.bytes().add(offset as usize));
            Region {
                address,
                len,
                access,
                key,
                iface,
                bytes: bytes as usize,
                _dma_buf: Some(pages),
            }
        } else {
            let sys::IoVec { iov_base: address, iov_len: len } = *attributes.mr_iov;
            Region { address, len, access, key, iface, bytes: address, _dma_buf: None }
        };
        let header = sys::Mr { fid: fid(), mem_desc: std::ptr::null_mut(), key };
        world.add(domain, header, Role::Region(region), new);
        (*new.read().cast::<sys::Mr>()).mem_desc = new.read().cast();
    }
    0
}

impl World {
    /// Where the NIC finds a block that `endpoint` names by its descriptor.
    pub(super) fn local(
        &self,
        endpoint: Id,
        descriptor: Id,
        block: sys::IoVec,
        access: u64,
    ) -> Option<usize> {
        let region = self.usable(endpoint, self.0.get(&descriptor)?, access)?;
        region.at(block.iov_base.checked_sub(region.address)?, block.iov_len)
    }

    pub(super) fn iface(&self, descriptor: Id) -> Option<c_int> {
        let Role::Region(region) = &self.0.get(&descriptor)?.role else { return None };
        Some(region.iface)
    }

    /// Where the NIC finds a block that a peer of `endpoint` names by its key.
    pub(super) fn remote(&self, endpoint: Id, block: sys::RmaIoVec, access: u64) -> Option<usize> {
        let access = if access == sys::REMOTE_WRITE { CONFIG.access_to_write } else { access };
        let mut regions =
            self.0.values().filter_map(|object| self.usable(endpoint, object, access));
        let region = regions.find(|region| region.key == block.key)?;
        let base = if CONFIG.requires(sys::MR_VIRT_ADDR) { region.address } else { 0 };
        region.at((block.addr as usize).checked_sub(base)?, block.len)
    }

    fn usable<'a>(&self, endpoint: Id, object: &'a Object, access: u64) -> Option<&'a Region> {
        let Role::Region(region) = &object.role else { return None };
        let is_bound = object.is_enabled && object.bound_to == [endpoint];
        let is_usable = object.parent == self.0.get(&endpoint)?.parent
            && region.access & access == access
            && is_bound == CONFIG.requires(sys::MR_ENDPOINT);
        is_usable.then_some(region)
    }
}

impl Region {
    fn at(&self, offset: usize, len: usize) -> Option<usize> {
        (offset.checked_add(len)? <= self.len).then_some(self.bytes + offset)
    }
}
