//! Registers host and device memory, in libfabric's terms.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, OwnedFd};

use super::object::Object;
use super::port::{Port, Role};
use super::protocol::Lent;
use super::registry::{Keys, Registration, Ties};
use super::{quirks, sys};
use crate::device::{Buffer, device_at};
use crate::memory::{DeviceId, Location, Result, Vendor, bail, error, random};

const TO_POST: u64 = sys::READ | sys::WRITE;
/// An efa NIC without remote writes fetches the bytes instead. Some versions let it store them only
/// in a region that can receive.
const TO_LEND: u64 = sys::REMOTE_READ | sys::REMOTE_WRITE | sys::RECV;

impl Port {
    /// Registers a region for transfers, unless this port or its domain has done so.
    pub(super) fn register(&self, buffer: &Buffer, ties: &Ties) -> Result<Keys> {
        let (regions, access) = match (&self.domain.regions, self.role) {
            (Some(shared), _) => (shared, TO_POST | TO_LEND),
            (None, Role::Initiator) => (&self.regions, TO_POST),
            (None, Role::Target) => (&self.regions, TO_LEND),
        };
        regions.find_or_make(ties, || self.register_anew(buffer, access))
    }

    pub(super) fn register_messages(&self, buffer: &Buffer, ties: &Ties) -> Result<Keys> {
        let access = match self.role {
            Role::Initiator => sys::SEND | sys::READ,
            Role::Target => sys::RECV | sys::REMOTE_READ,
        };
        self.regions.find_or_make(ties, || self.register_anew(buffer, access))
    }

    fn register_anew(&self, buffer: &Buffer, access: u64) -> Result<Registration> {
        match buffer.location() {
            Location::Device(id) => {
                // cxi, and efa by address, ask the driver about the memory.
                device_at(buffer.location())?
                    .in_context(|| self.register_device(buffer, id, access))
            }
            Location::File => bail!(Unavailable, "libfabric cannot register a file"),
            Location::Host => {
                let (iface, len) = (sys::HMEM_SYSTEM, buffer.size());
                let attributes = sys::MrAttr { access, iface, ..Default::default() };
                self.register_range(buffer, attributes, None).map_err(|cause| {
                    error!(
                        System,
                        "libfabric cannot register {len} bytes of host memory ({cause}); check \
                         the limit on locked memory, `ulimit -l`"
                    )
                })
            }
        }
    }

    /// A provider may claim `FI_HMEM` in a build that knows no device, so only trying tells.
    fn register_device(&self, buffer: &Buffer, id: DeviceId, access: u64) -> Result<Registration> {
        buffer.exportable_memory()?;
        let ((iface, option), api) = (interface(id.vendor), self.offer().api());
        let attributes =
            sys::MrAttr { access, iface, device: device_number(id)?, ..Default::default() };
        // A kernel or NIC without dma-buf may still take the address, through a peer-memory module.
        if quirks::takes_dma_buf(self.offer()) && id.info()?.dma_buf {
            match buffer.dma_buf().and_then(|it| self.register_range(buffer, attributes, Some(it)))
            {
                Ok(registration) => return Ok(registration),
                Err(why) => {
                    tracing::info!(device = %id, "no dma-buf, so the address is tried: {why}")
                }
            }
        }
        buffer.check_exportable_by_address()?;
        self.register_range(buffer, attributes, None).map_err(|cause| {
            error!(
                Unavailable,
                "the provider {} of {} cannot register memory on {id} ({cause}); that needs a \
                 libfabric built with {option}",
                self.offer().provider,
                api.name()
            )
        })
    }

    fn register_range(
        &self,
        buffer: &Buffer,
        mut attributes: sys::MrAttr,
        dma_buf: Option<(OwnedFd, usize)>,
    ) -> Result<Registration> {
        let (offer, api, domain) = (self.offer(), self.offer().api(), &self.domain.object);
        let (address, len) = (buffer.address(), buffer.size());
        let by_address = sys::IoVec { iov_base: address, iov_len: len };
        let by_file = dma_buf.as_ref().map(|(fd, offset)| sys::DmaBuf {
            fd: fd.as_raw_fd(),
            offset: *offset as u64,
            len,
            base_addr: address - offset,
        });
        // Not `FI_HMEM_DEVICE_ONLY`: with it shm maps the memory in the peer, where it stays after it
        // is deregistered, and passes on only a part of a Level Zero handle.
        let flags = if by_file.is_some() { sys::MR_DMABUF } else { 0 };
        attributes.mr_iov =
            by_file.as_ref().map_or(&raw const by_address, |file| std::ptr::from_ref(file).cast());
        attributes.iov_count = 1;
        if !offer.requires(sys::MR_PROV_KEY) {
            // The key is all that keeps others who reach the endpoint from the memory.
            let unused_bits = 64 - 8 * offer.limits.key_bytes.clamp(1, 8);
            attributes.requested_key = u64::from_ne_bytes(random()?) >> unused_bits;
        }
        // SAFETY: the call stores a region, which the registry closes before the memory, the domain
        // or an endpoint that it is bound to.
        unsafe {
            let region = Object::<sys::Mr>::open(api, "fi_mr_regattr", |new| {
                ((*(*domain.get()).mr).regattr)(domain.fid(), &attributes, flags, new)
            })?;
            if offer.requires(sys::MR_ENDPOINT) {
                api.check("fi_mr_bind", region.bind(&self.endpoint, 0))?;
                api.check("fi_mr_enable", region.enable())?;
            }
            let lent = Lent {
                key: (*region.get()).key,
                base: if offer.requires(sys::MR_VIRT_ADDR) { address as u64 } else { 0 },
                by_dma_buf: by_file.is_some(),
            };
            let keys = Keys { descriptor: (*region.get()).mem_desc.expose_provenance(), lent };
            Ok(Registration { _region: region, _dma_buf: dma_buf.map(|(fd, _)| fd), keys })
        }
    }
}

/// libfabric's name for a vendor's memory, and the option of `configure` that builds it in.
fn interface(vendor: Vendor) -> (c_int, &'static str) {
    match vendor {
        Vendor::Neuron => (sys::HMEM_NEURON, "--with-neuron"),
        Vendor::Cuda => (sys::HMEM_CUDA, "--with-cuda"),
        Vendor::Rocm => (sys::HMEM_ROCR, "--with-rocr"),
        Vendor::LevelZero => (sys::HMEM_ZE, "--with-ze"),
    }
}

/// For Level Zero this is `driver << 16 | device`, but libfabric takes every driver for the first.
fn device_number(id: DeviceId) -> Result<u64> {
    let info = id.info()?;
    if info.driver != 0 {
        bail!(
            Unavailable,
            "{id} belongs to driver {}, and libfabric uses only the first; name that driver alone \
             in ZE_ENABLE_ALT_DRIVERS",
            info.driver
        );
    }
    match info.parent {
        Some(whole) => device_number(whole),
        None => Ok(device_at(Location::Device(id))?.ordinal().unwrap_or(id.index) as u64),
    }
}
