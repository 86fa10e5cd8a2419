//! The functions that the library exports.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::null_mut;

use super::objects::{self, Role};
use super::{CONFIG, sys};
use crate::driver::violation;

/// An entry of a list, with all that it points to.
#[derive(Default)]
#[repr(C)]
struct Entry {
    info: sys::Info,
    sending: sys::TxAttr,
    receiving: sys::RxAttr,
    endpoint: sys::EpAttr,
    domain: sys::DomainAttr,
    fabric: sys::FabricAttr,
    names: Vec<CString>,
}

impl Entry {
    fn leak(self) -> *mut sys::Info {
        let entry = Box::leak(Box::new(self));
        entry.info.tx_attr = &raw mut entry.sending;
        entry.info.rx_attr = &raw mut entry.receiving;
        entry.info.ep_attr = &raw mut entry.endpoint;
        entry.info.domain_attr = &raw mut entry.domain;
        entry.info.fabric_attr = &raw mut entry.fabric;
        std::ptr::from_mut(entry).cast()
    }

    fn offer(domain: &str, caps: u64, next: *mut sys::Info) -> Self {
        let mut entry = Self::default();
        entry.names = [domain, &CONFIG.provider].map(|name| CString::new(name).unwrap()).into();
        entry.info = sys::Info { next, caps, mode: sys::CONTEXT2, ..entry.info };
        (entry.sending.size, entry.receiving.size) = (CONFIG.queue_depth, CONFIG.queue_depth);
        (entry.sending.iov_limit, entry.sending.rma_iov_limit) = (4, CONFIG.max_blocks);
        entry.endpoint.max_msg_size = CONFIG.max_message;
        (entry.domain.mr_mode, entry.domain.mr_key_size) = (CONFIG.mr_mode, CONFIG.key_bytes);
        (entry.domain.name, entry.fabric.prov_name) =
            (entry.names[0].as_ptr(), entry.names[1].as_ptr());
        entry
    }
}

#[unsafe(no_mangle)]
extern "C" fn fi_version() -> u32 {
    sys::version(CONFIG.version.0, CONFIG.version.1)
}

#[unsafe(no_mangle)]
extern "C" fn fi_strerror(code: c_int) -> *const c_char {
    // SAFETY: any number is allowed.
    unsafe { libc::strerror(code) }
}

#[unsafe(no_mangle)]
extern "C" fn fi_dupinfo(original: *const sys::Info) -> *mut sys::Info {
    assert!(original.is_null(), "copying an entry is not emulated");
    Entry::default().leak()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fi_freeinfo(mut info: *mut sys::Info) {
    while !info.is_null() {
        // SAFETY: every entry came from `Entry::leak`.
        let entry = unsafe { Box::from_raw(info.cast::<Entry>()) };
        if entry.names.is_empty() && !entry.fabric.prov_name.is_null() {
            violation("fi_freeinfo would free a name that the application owns");
        }
        info = entry.info.next;
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fi_getinfo(
    version: u32,
    _node: *const c_char,
    _service: *const c_char,
    _flags: u64,
    hints: *const sys::Info,
    list: *mut *mut sys::Info,
) -> c_int {
    crate::driver::count("fi_getinfo");
    if version > fi_version() {
        return -libc::ENOSYS;
    }
    // SAFETY: the hints came from `fi_dupinfo`, and a name in them is a C string.
    let (hints, name) = unsafe {
        let hints = &*hints.cast::<Entry>();
        let name = hints.fabric.prov_name;
        (hints, (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy()))
    };
    let is_named = name.is_none_or(|name| CONFIG.provider.starts_with(&*name));
    let obeys = hints.domain.mr_mode & CONFIG.mr_mode == CONFIG.mr_mode
        && hints.info.mode & sys::CONTEXT2 != 0;
    if !is_named || !obeys || (hints.info.caps & sys::HMEM != 0 && !CONFIG.device_memory) {
        return -libc::ENODATA;
    }
    let link = |next, domain: &String| Entry::offer(domain, hints.info.caps, next).leak();
    // SAFETY: the caller passes room for the list.
    unsafe { list.write(CONFIG.domains.iter().rev().fold(null_mut(), link)) };
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fi_fabric(
    _attributes: *mut sys::FabricAttr,
    new: *mut *mut sys::Fid,
    _context: sys::Pointer,
) -> c_int {
    let fabric = sys::Fabric { fid: objects::fid(), ops: &objects::FABRIC };
    // SAFETY: the caller passes room for the result.
    unsafe { objects::world().add(null_mut(), fabric, Role::Fabric, new) }
}
