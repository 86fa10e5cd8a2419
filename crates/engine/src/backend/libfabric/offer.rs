//! Asks libfabric which providers and NICs can do what the backend needs.

use std::ffi::{CString, c_int};
use std::net::IpAddr;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use super::library::{Api, text};
use super::sys::{self, Info};
use crate::backend::sockaddr;
use crate::memory::{Result, bail, limits};

/// The providers whose NICs move data without the CPU, in order of preference.
pub(super) const RDMA_PROVIDERS: [&str; 3] = ["efa", "cxi", "verbs"];

/// One provider on one NIC, with its rules and limits.
#[derive(Clone)]
pub(super) struct Offer {
    list: Arc<InfoList>,
    pub(super) info: *mut Info,
    /// With its layers: `verbs;ofi_rxm`.
    pub(super) provider: String,
    /// What libfabric calls the domain.
    pub(super) nic: String,
    pub(super) address_format: u32,
    pub(super) ip: Option<IpAddr>,
    pub(super) device_memory: bool,
    pub(super) limits: Limits,
    registration_mode: c_int,
}

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) sends: usize,
    pub(super) receives: usize,
    pub(super) operation_bytes: usize,
    pub(super) operation_blocks: usize,
    pub(super) key_bytes: usize,
}

// SAFETY: `info` points into `list`, which nothing changes.
unsafe impl Send for Offer {}
// SAFETY: as above.
unsafe impl Sync for Offer {}

impl Offer {
    /// The offers of `provider`, or of all, best first.
    pub(super) fn list(provider: Option<&str>, device_memory: bool) -> Result<Vec<Self>> {
        let Ok(name) = provider.map(CString::new).transpose() else {
            bail!(InvalidInput, "the name of the libfabric provider holds a NUL");
        };
        // Short of descriptors, providers fail to load or to list their NICs, and seem absent.
        limits::check_descriptors(0, "libfabric")?;
        let api = Api::get()?;
        let hints = InfoList::hints(api, device_memory)?;
        let mut list = InfoList { api, first: null_mut() };
        // SAFETY: the hints are whole, and let go of the name before the library frees them.
        let status = unsafe {
            let fabric = (*hints.first).fabric_attr;
            (*fabric).prov_name = name.as_ref().map_or(null(), |name| name.as_ptr());
            let status =
                (api.getinfo)(api.version(), null(), null(), 0, hints.first, &mut list.first);
            (*fabric).prov_name = null();
            status
        };
        if status != -libc::ENODATA {
            api.check("fi_getinfo", status)?;
        }
        let (mut info, list, mut offers) = (list.first, Arc::new(list), Vec::new());
        while !info.is_null() {
            // SAFETY: `info` is an entry of the list.
            unsafe {
                offers.push(Self::read(&list, info, device_memory));
                info = (*info).next;
            }
        }
        // Some providers answer although they lack a capability that was asked for.
        offers.retain(|offer| offer.device_memory == device_memory);
        Ok(offers)
    }

    /// # Safety
    /// `info` must be an entry of `list`.
    unsafe fn read(list: &Arc<InfoList>, info: *mut Info, device_memory: bool) -> Self {
        // SAFETY: every entry has all its attributes.
        unsafe {
            let (entry, sending, domain) = (*info, *(*info).tx_attr, *(*info).domain_attr);
            Self {
                list: list.clone(),
                info,
                provider: text((*entry.fabric_attr).prov_name),
                nic: text(domain.name),
                address_format: entry.addr_format,
                ip: source_ip(&entry),
                device_memory: device_memory && entry.caps & sys::HMEM != 0,
                limits: Limits {
                    sends: sending.size,
                    receives: (*entry.rx_attr).size,
                    operation_bytes: (*entry.ep_attr).max_msg_size,
                    operation_blocks: sending.iov_limit.min(sending.rma_iov_limit),
                    key_bytes: domain.mr_key_size,
                },
                registration_mode: domain.mr_mode,
            }
        }
    }

    pub(super) fn api(&self) -> &'static Api {
        self.list.api
    }

    /// The provider without its layers, except rxd: with that, the CPU moves the bytes in datagrams
    /// whatever the NIC could do.
    pub(super) fn core(&self) -> &str {
        if self.provider.ends_with(";ofi_rxd") {
            return &self.provider;
        }
        self.provider.split(';').next().unwrap_or_default()
    }

    pub(super) fn is_rdma(&self) -> bool {
        RDMA_PROVIDERS.contains(&self.core())
    }

    pub(super) fn is_shared_memory(&self) -> bool {
        self.core() == "shm"
    }

    /// Whether the provider has one of the `MR_` rules.
    pub(super) fn requires(&self, mode: c_int) -> bool {
        self.registration_mode & mode != 0
    }

    /// Whether one domain serves both.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        (&self.provider, &self.nic, self.ip, self.address_format, self.device_memory)
            == (&other.provider, &other.nic, other.ip, other.address_format, other.device_memory)
    }

    /// efa adds the type of endpoint to a device's name.
    pub(super) fn is_on(&self, nic: &str) -> bool {
        self.nic == nic || self.nic.strip_suffix("-rdm") == Some(nic)
    }
}

/// # Safety
/// `info` must come from the library.
unsafe fn source_ip(info: &Info) -> Option<IpAddr> {
    let is_ip = matches!(info.addr_format, sys::SOCKADDR_IN | sys::SOCKADDR_IN6);
    // SAFETY: an address of these formats is a socket's.
    is_ip.then(|| unsafe { sockaddr::ip(info.src_addr.cast()) })?
}

struct InfoList {
    api: &'static Api,
    first: *mut Info,
}

// SAFETY: it is plain memory, which is only read once shared.
unsafe impl Send for InfoList {}
// SAFETY: as above.
unsafe impl Sync for InfoList {}

impl InfoList {
    /// What the backend needs, and every rule that it can obey.
    fn hints(api: &'static Api, device_memory: bool) -> Result<Self> {
        // SAFETY: without an argument, the call allocates a zeroed entry with all its attributes.
        let hints = Self { api, first: unsafe { (api.dupinfo)(null()) } };
        // SAFETY: nothing else refers to the new entry.
        let Some(info) = (unsafe { hints.first.as_mut() }) else {
            bail!(OutOfMemory, "fi_dupinfo failed");
        };
        info.caps = sys::RMA | sys::MSG | if device_memory { sys::HMEM } else { 0 };
        info.mode = sys::CONTEXT | sys::CONTEXT2;
        // SAFETY: as above.
        unsafe {
            (*info.ep_attr).r#type = sys::EP_RDM;
            (*info.tx_attr).op_flags = sys::DELIVERY_COMPLETE;
            (*info.tx_attr).msg_order = sys::ORDER_SAS;
            (*info.rx_attr).msg_order = sys::ORDER_SAS;
            let domain = &mut *info.domain_attr;
            // Regions are registered and closed by other threads than the one that polls.
            domain.threading = sys::THREAD_SAFE;
            domain.resource_mgmt = sys::RM_ENABLED;
            domain.mr_mode = sys::MR_LOCAL
                | sys::MR_VIRT_ADDR
                | sys::MR_ALLOCATED
                | sys::MR_PROV_KEY
                | sys::MR_ENDPOINT
                | sys::MR_HMEM;
        }
        Ok(hints)
    }
}

impl Drop for InfoList {
    fn drop(&mut self) {
        // SAFETY: the list is null or the library's, and no offer points into it any more.
        unsafe { (self.api.freeinfo)(self.first) };
    }
}
