//! An endpoint that talks to one other.

use std::ffi::{CStr, c_int};
use std::ptr::null_mut;
use std::sync::Arc;

use super::completions::Completions;
use super::domain::Domain;
use super::object::Object;
use super::offer::Offer;
use super::quirks;
use super::registry::OpenRegions;
use super::sys::{self, IoVec, Pointer, RmaIoVec};
use crate::memory::{Op, Result, bail};

/// Longer than any provider's address.
const ADDRESS_BYTES: usize = 512;
/// Without the second, an operation may complete once its source can be reused.
const DELIVERED: u64 = sys::COMPLETION | sys::DELIVERY_COMPLETE;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Initiator,
    Target,
}

// Fields drop in order. Closing the endpoint ends its work, after which regions can be closed.
pub(super) struct Port {
    pub(super) endpoint: Object<sys::Endpoint>,
    /// The registrations that it does not share with the rest of its domain.
    pub(super) regions: OpenRegions,
    pub(super) completions: Completions,
    addresses: Object<sys::Av>,
    pub(super) domain: Arc<Domain>,
    pub(super) role: Role,
    peer: u64,
}

impl Port {
    pub(super) fn open(domain: Arc<Domain>, role: Role) -> Result<Self> {
        let Domain { offer, object, .. } = &*domain;
        let (api, info, none) = (offer.api(), offer.info, null_mut());
        // SAFETY: each call stores an object of the type that it is given here, and children are
        // declared, and so closed, before their parents.
        unsafe {
            let open = (*object.get()).ops;
            let r#type = (*(*info).domain_attr).av_type;
            let mut attributes = sys::AvAttr { r#type, count: 1, ..Default::default() };
            let addresses = Object::open(api, "fi_av_open", |new| {
                ((*open).av_open)(object.fid(), &mut attributes, new, none)
            })?;
            let completions = Completions::open(offer, object, role == Role::Target)?;
            let endpoint = Object::open(api, "fi_endpoint", |new| {
                ((*open).endpoint)(object.fid(), info, new, none)
            })?;
            quirks::insist_on_direct_access(offer, &endpoint)?;
            api.check("fi_ep_bind", endpoint.bind(&addresses, 0))?;
            api.check("fi_ep_bind", endpoint.bind(&completions.queue, sys::SEND | sys::RECV))?;
            api.check("fi_enable", endpoint.enable())?;
            let (regions, peer) = (OpenRegions::default(), sys::ADDR_UNSPEC);
            Ok(Self { endpoint, regions, completions, addresses, domain, role, peer })
        }
    }

    pub(super) fn offer(&self) -> &Offer {
        &self.domain.offer
    }

    pub(super) fn address(&self) -> Result<Vec<u8>> {
        let (mut address, mut len) = (vec![0; ADDRESS_BYTES], ADDRESS_BYTES);
        // SAFETY: the call stores at most `len` bytes.
        let status = unsafe {
            ((*(*self.endpoint.get()).cm).getname)(
                self.endpoint.fid(),
                address.as_mut_ptr(),
                &mut len,
            )
        };
        self.offer().api().check("fi_getname", status)?;
        address.truncate(len);
        Ok(address)
    }

    pub(super) fn connect(&mut self, address: &[u8]) -> Result<()> {
        // The call takes no length, and an address may be a string.
        let mut padded = [0; ADDRESS_BYTES + 1];
        if address.len() > ADDRESS_BYTES {
            bail!(PeerLost, "the peer sent a libfabric address of {} bytes", address.len());
        }
        padded[..address.len()].copy_from_slice(address);
        let table = &self.addresses;
        // SAFETY: the call reads one address, and stores one number.
        let inserted = unsafe {
            ((*(*table.get()).ops).insert)(
                table.fid(),
                padded.as_ptr(),
                1,
                &mut self.peer,
                0,
                null_mut(),
            )
        };
        self.offer()
            .api()
            .check("fi_av_insert", if inserted == 0 { -libc::EINVAL } else { inserted })
    }

    /// shm keeps an endpoint in a named file, which a killed process would leave behind. The name is
    /// not needed once the peer has mapped it.
    pub(super) fn remove_name(&self) {
        let address = self.address().ok().filter(|_| self.offer().is_shared_memory());
        let name = address.as_ref().and_then(|address| address.strip_prefix(b"fi_shm://"));
        if let Some(Ok(name)) = name.map(CStr::from_bytes_until_nul) {
            // SAFETY: the name is a C string.
            unsafe { libc::shm_unlink(name.as_ptr()) };
        }
    }

    /// Starts one operation on pairs of equally long blocks. Returns false if there is no room.
    ///
    /// # Safety
    /// The local blocks must lie in the regions of `descriptors`. They and `context`, which is a
    /// [`sys::Context`], must last until the operation completes or the port closes.
    #[inline]
    pub(super) unsafe fn transfer(
        &self,
        op: Op,
        (local, descriptors): (&[IoVec], &mut [usize]),
        remote: &[RmaIoVec],
        context: Pointer,
    ) -> Result<bool> {
        let message = sys::RmaMessage {
            msg_iov: local.as_ptr(),
            desc: descriptors.as_mut_ptr(),
            iov_count: local.len(),
            addr: self.peer,
            rma_iov: remote.as_ptr(),
            rma_iov_count: remote.len(),
            context,
            data: 0,
        };
        // SAFETY: the caller vouches for the memory, and the provider copies the lists.
        unsafe {
            let calls = (*self.endpoint.get()).rma;
            match op {
                Op::Read => self.start("fi_readmsg", (*calls).readmsg, &message, DELIVERED),
                Op::Write => self.start("fi_writemsg", (*calls).writemsg, &message, DELIVERED),
            }
        }
    }

    /// Sends `block` for a write, or receives into it for a read. Returns false if there is no room.
    ///
    /// # Safety
    /// As for [`Self::transfer`].
    pub(super) unsafe fn message(
        &self,
        op: Op,
        (block, mut descriptor): (IoVec, usize),
        context: Pointer,
    ) -> Result<bool> {
        let (desc, addr) = (&raw mut descriptor, self.peer);
        let message = sys::Message { msg_iov: &block, desc, iov_count: 1, addr, context, data: 0 };
        // SAFETY: the caller vouches for the memory.
        unsafe {
            let calls = (*self.endpoint.get()).msg;
            match op {
                Op::Read => self.start("fi_recvmsg", (*calls).recvmsg, &message, sys::COMPLETION),
                Op::Write => self.start("fi_sendmsg", (*calls).sendmsg, &message, DELIVERED),
            }
        }
    }

    /// # Safety
    /// `call` must be the endpoint's, and `message` valid for it.
    #[inline]
    unsafe fn start<M>(
        &self,
        name: &str,
        call: sys::Start<M>,
        message: &M,
        flags: u64,
    ) -> Result<bool> {
        // SAFETY: the caller vouches for both.
        match unsafe { call(self.endpoint.fid(), message, flags) } as c_int {
            status if status == -libc::EAGAIN => Ok(false),
            status => self.offer().api().check(name, status).map(|()| true),
        }
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        // Such an endpoint refuses to close while a region is bound to it.
        if self.offer().requires(sys::MR_ENDPOINT) {
            self.regions.close();
        }
    }
}
