//! An endpoint that talks to one other, in a domain of its own.
//!
//! So lanes share no lock inside the provider, and regions that must be bound to an endpoint are no
//! special case. The price is that each lane registers a region anew.

use std::ffi::{CStr, c_int};
use std::ptr::null_mut;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::library::{Api, text};
use super::object::Object;
use super::offer::Offer;
use super::registry::Registry;
use super::sys::{self, Completion, IoVec, Pointer, RmaIoVec};
use crate::backend::Borrower;
use crate::memory::{Error, Op, Result, bail, error};

/// The most operations that a port has in flight.
pub(super) const MAX_OPERATIONS: usize = 512;
/// Longer than any provider's address.
const ADDRESS_BYTES: usize = 512;
/// Without the second, an operation may complete once its source can be reused.
const DELIVERED: u64 = sys::COMPLETION | sys::DELIVERY_COMPLETE;

// Fields drop in order. Closing the endpoint ends its work, after which regions can be closed.
pub(super) struct Port {
    pub(super) endpoint: Object<sys::Endpoint>,
    pub(super) regions: OpenRegions,
    completions: Object<sys::Cq>,
    addresses: Object<sys::Av>,
    pub(super) domain: Object<sys::Domain>,
    _fabric: Object<sys::Fabric>,
    pub(super) offer: Offer,
    /// Whether [`Self::wait`] sleeps until there is traffic.
    pub(super) can_wait: bool,
    peer: u64,
}

/// Closes every region when dropped, although others share the registry.
pub(super) struct OpenRegions(pub(super) Arc<Registry>);

impl Drop for OpenRegions {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// An operation that ended in an error, or a failure of the queue itself.
pub(super) struct Failure {
    /// Null if it is no operation of this port.
    pub(super) context: Pointer,
    pub(super) error: Error,
}

impl Port {
    /// `borrower` is the peer that a target's port serves.
    pub(super) fn open(offer: Offer, borrower: Option<Weak<dyn Borrower>>) -> Result<Self> {
        let (api, info, none) = (offer.api(), offer.info, null_mut());
        // SAFETY: each call stores an object of the type that it is given here, and children are
        // declared, and so closed, before their parents.
        unsafe {
            let fabric = Object::<sys::Fabric>::open(api, "fi_fabric", |new| {
                (api.fabric)((*info).fabric_attr, new, none)
            })?;
            let domain = Object::<sys::Domain>::open(api, "fi_domain", |new| {
                ((*(*fabric.get()).ops).domain)(fabric.fid(), info, new, none)
            })?;
            let open = (*domain.get()).ops;
            let r#type = (*(*info).domain_attr).av_type;
            let mut attributes = sys::AvAttr { r#type, count: 1, ..Default::default() };
            let addresses = Object::open(api, "fi_av_open", |new| {
                ((*open).av_open)(domain.fid(), &mut attributes, new, none)
            })?;
            let waiting = borrower.as_ref().and_then(|_| queue(api, &domain, sys::WAIT_FD).ok());
            let can_wait = waiting.is_some();
            let completions = waiting.map_or_else(|| queue(api, &domain, sys::WAIT_NONE), Ok)?;
            let endpoint = Object::open(api, "fi_endpoint", |new| {
                ((*open).endpoint)(domain.fid(), info, new, none)
            })?;
            api.check("fi_ep_bind", endpoint.bind(&addresses, 0))?;
            api.check("fi_ep_bind", endpoint.bind(&completions, sys::SEND | sys::RECV))?;
            api.check("fi_enable", endpoint.enable())?;
            Ok(Self {
                endpoint,
                regions: OpenRegions(Registry::new(borrower)),
                completions,
                addresses,
                domain,
                _fabric: fabric,
                offer,
                can_wait,
                peer: sys::ADDR_UNSPEC,
            })
        }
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
        self.offer.api().check("fi_getname", status)?;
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
        self.offer.api().check("fi_av_insert", if inserted == 0 { -libc::EINVAL } else { inserted })
    }

    /// shm keeps an endpoint in a named file, which a killed process would leave behind. The name is
    /// not needed once the peer has mapped it.
    pub(super) fn remove_name(&self) {
        let address = self.address().ok().filter(|_| self.offer.is_shared_memory());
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
            status => self.offer.api().check(name, status).map(|()| true),
        }
    }

    /// Lets the provider work, and returns the number of completions stored.
    #[inline]
    pub(super) fn poll(&self, entries: &mut [Completion]) -> Result<usize, Failure> {
        let queue = &self.completions;
        // SAFETY: the queue has this format, and the call stores at most that many entries.
        self.count(unsafe {
            ((*(*queue.get()).ops).read)(queue.fid(), entries.as_mut_ptr(), entries.len())
        })
    }

    /// Like [`Self::poll`], but serves the peer until a completion or the time-out. Needs `can_wait`.
    pub(super) fn wait(
        &self,
        entries: &mut [Completion],
        timeout: Duration,
    ) -> Result<usize, Failure> {
        let (queue, timeout) = (&self.completions, timeout.as_millis() as c_int);
        let (first, room) = (entries.as_mut_ptr(), entries.len());
        // SAFETY: as for `poll`.
        self.count(unsafe {
            ((*(*queue.get()).ops).sread)(queue.fid(), first, room, null_mut(), timeout)
        })
    }

    /// Ends a [`Self::wait`] early.
    pub(super) fn wake(&self) {
        if self.can_wait {
            // SAFETY: the queue is open, and has a wait object.
            unsafe { ((*(*self.completions.get()).ops).signal)(self.completions.fid()) };
        }
    }

    #[inline]
    fn count(&self, status: isize) -> Result<usize, Failure> {
        match -status as c_int {
            ..=0 => Ok(status as usize),
            libc::EAGAIN | libc::EINTR | libc::ETIMEDOUT | libc::ECANCELED => Ok(0),
            sys::EAVAIL => Err(self.take_failure()),
            code => Err(self.queue_failure("fi_cq_read", code)),
        }
    }

    #[cold]
    fn take_failure(&self) -> Failure {
        let (queue, mut entry, mut room) =
            (self.completions.fid(), sys::CqError::default(), [0; 256]);
        // SAFETY: the first call stores one entry, whose data lasts until the next read. The second
        // returns a string of its own, or at most as long as it is told.
        let detail = unsafe {
            let calls = (*self.completions.get()).ops;
            let status = ((*calls).readerr)(queue, &mut entry, 0);
            if status < 0 {
                return self.queue_failure("fi_cq_readerr", -status as c_int);
            }
            let (code, data) = (entry.prov_errno, entry.err_data);
            (code != 0)
                .then(|| text(((*calls).strerror)(queue, code, data, room.as_mut_ptr(), 255)))
        };
        let Offer { provider, nic, .. } = &self.offer;
        let what = format!("an operation of the libfabric provider {provider} on {nic}");
        let error = self.offer.api().failure(&what, entry.err.abs());
        let error = detail.map_or(error.clone(), |detail| error!(System, "{error} ({detail})"));
        Failure { context: entry.op_context, error }
    }

    #[cold]
    fn queue_failure(&self, name: &str, code: c_int) -> Failure {
        Failure { context: null_mut(), error: self.offer.api().failure(name, code) }
    }
}

fn queue(api: &Api, domain: &Object<sys::Domain>, wait_obj: c_int) -> Result<Object<sys::Cq>> {
    let (size, format) = (MAX_OPERATIONS, sys::CQ_FORMAT_MSG);
    let mut attributes = sys::CqAttr { size, format, wait_obj, ..Default::default() };
    // SAFETY: the call stores a queue.
    unsafe {
        Object::open(api, "fi_cq_open", |new| {
            ((*(*domain.get()).ops).cq_open)(domain.fid(), &mut attributes, new, null_mut())
        })
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        // Such an endpoint refuses to close while a region is bound to it.
        if self.offer.requires(sys::MR_ENDPOINT) {
            self.regions.0.unbind();
        }
    }
}
