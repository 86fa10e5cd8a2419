//! One GPU.

use std::any::Any;
use std::ffi::c_int;
use std::ops::Range;

use super::driver::Driver;
use super::kernel;
use super::memory::HipMemory;
use super::queue::HipQueue;
use super::sys::{self, Handle, Ordinal};
use crate::device::pins::{Pinner, Pins};
use crate::device::{
    AllocOptions, CopyOptions, Device, DeviceInfo, Export, Memory, PeerAnswer, Queue, Reach,
    Streams,
};
use crate::loader::{c_text, call};
use crate::memory::{DeviceId, Location, Result, TryOnce, Uuid, Vendor, bail};

static PINS: Pins = Pins::new();

pub(super) struct Gpu {
    pub(super) driver: &'static Driver,
    ordinal: Ordinal,
    /// Made on first use and kept until exit.
    access_stream: TryOnce<Handle>,
    kernel: TryOnce<Handle>,
}

impl Gpu {
    pub(super) fn describe(
        driver: &'static Driver,
        ordinal: Ordinal,
    ) -> Result<(DeviceInfo, Self)> {
        let (mut name, mut pci, mut serial, mut memory) = ([0u8; 256], [0u8; 16], [0; 16], 0);
        // SAFETY: each call stores one value, or a string of at most the given length.
        unsafe {
            call!(driver, hipDeviceGetName(name.as_mut_ptr().cast(), 255, ordinal))?;
            call!(driver, hipDeviceGetPCIBusId(pci.as_mut_ptr().cast(), 15, ordinal))?;
            call!(driver, hipDeviceGetUuid(&mut serial, ordinal))?;
            call!(driver, hipDeviceTotalMem(&mut memory, ordinal))?;
        }
        // A serial number is 16 hexadecimal digits. Cards without one all answer `XX`, and the
        // partitions of a card may all answer with the card's, and differ only in the PCI function.
        let is_unique = serial.iter().all(u8::is_ascii_hexdigit) && c_text(&pci).ends_with(".0");
        let uuid: Uuid = if is_unique { serial } else { pci };

        let gpu = Self { driver, ordinal, access_stream: TryOnce::new(), kernel: TryOnce::new() };
        let cache = gpu.attribute(sys::ATTRIBUTE_L2_CACHE_SIZE).filter(|&size| size > 0);
        let info = DeviceInfo {
            generation: gpu.generation().map(|(major, minor)| format!("{major}.{minor}")),
            memory_bytes: Some(memory as u64),
            cache_bytes: cache.map(|size| size as u64),
            pci_address: Some(c_text(&pci).to_ascii_lowercase()),
            integrated: gpu.attribute(sys::ATTRIBUTE_INTEGRATED) == Some(1),
            dma_buf: driver.api.hipMemGetHandleForAddressRange.is_some(),
            ..DeviceInfo::new(gpu.id(), c_text(&name), uuid)
        };
        Ok((info, gpu))
    }

    pub(super) fn id(&self) -> DeviceId {
        DeviceId { vendor: Vendor::Rocm, index: self.ordinal as usize }
    }

    /// `(9, 4)` is gfx942.
    pub(super) fn generation(&self) -> Option<(c_int, c_int)> {
        let major = self.attribute(sys::ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
        major.zip(self.attribute(sys::ATTRIBUTE_COMPUTE_CAPABILITY_MINOR))
    }

    pub(super) fn kernel(&self) -> Result<Handle> {
        self.kernel.get_or_try_init(|| kernel::load(self)).copied()
    }

    /// Fails unless the host's byte is pinned.
    pub(super) fn address_for_kernels(&self, host: usize) -> Result<usize> {
        let mut mapped = 0;
        // SAFETY: the call looks the pointer up without following it, and stores one address.
        self.within(|driver| unsafe {
            call!(driver, hipHostGetDevicePointer(&mut mapped, host, 0))
        })?;
        Ok(mapped)
    }

    fn attribute(&self, which: c_int) -> Option<c_int> {
        let mut value = 0;
        // SAFETY: the call stores one integer.
        unsafe { call!(self.driver, hipDeviceGetAttribute(&mut value, which, self.ordinal)).ok()? };
        Some(value)
    }

    /// Runs `work` with this GPU as the thread's current device, and then restores the previous one.
    #[inline]
    pub(super) fn within<T>(&self, work: impl FnOnce(&Driver) -> Result<T>) -> Result<T> {
        let (driver, mut previous) = (self.driver, 0);
        // SAFETY: the call stores one integer.
        unsafe { call!(driver, hipGetDevice(&mut previous))? };
        if previous == self.ordinal {
            return work(driver);
        }
        // SAFETY: the ordinal is a device's.
        unsafe { call!(driver, hipSetDevice(self.ordinal))? };
        let outcome = work(driver);
        // The device was current a moment ago, and a failure must not lose what `work` made.
        // SAFETY: the ordinal is a device's.
        let _ = unsafe { call!(driver, hipSetDevice(previous)) };
        outcome
    }

    /// A stream that does not wait for the application's default stream.
    pub(super) fn create_stream(&self) -> Result<Handle> {
        let (mut stream, flags) = (Handle::default(), sys::STREAM_NON_BLOCKING);
        // SAFETY: the call stores one handle.
        self.within(|driver| unsafe {
            call!(driver, hipStreamCreateWithFlags(&mut stream, flags))
        })?;
        Ok(stream)
    }

    /// Lets `enqueue` add work to a stream, and waits for it.
    pub(super) fn run_now(
        &self,
        enqueue: impl FnOnce(&Driver, Handle) -> Result<()>,
    ) -> Result<()> {
        let stream = *self.access_stream.get_or_try_init(|| self.create_stream())?;
        self.within(|driver| {
            enqueue(driver, stream)?;
            // SAFETY: the stream lives until exit.
            unsafe { call!(driver, hipStreamSynchronize(stream)) }
        })
    }

    fn enable_peer_access(&self, peer: &Self) -> Result<()> {
        self.within(|driver| {
            // SAFETY: the ordinal is a device's, and the flags must be zero.
            let status = unsafe { (driver.api.hipDeviceEnablePeerAccess)(peer.ordinal, 0) };
            let harmless = sys::ERROR_PEER_ACCESS_ALREADY_ENABLED;
            driver.check_unless("hipDeviceEnablePeerAccess", status, harmless).map(drop)
        })
    }
}

impl Pinner for Gpu {
    unsafe fn register(&self, start: usize, len: usize) -> Result<()> {
        // HIP 5 and 6 would accept this, keep the application's entry, and unregister that later.
        if [start, start + len - 1].into_iter().any(|byte| self.pinned_address(byte).is_ok()) {
            bail!(Unavailable, "the application has pinned only a part of it");
        }
        let flags = sys::HOST_REGISTER_PORTABLE | sys::HOST_REGISTER_MAPPED;
        // SAFETY: the caller keeps the range mapped.
        self.within(|driver| unsafe { call!(driver, hipHostRegister(start, len, flags)) })
    }

    unsafe fn unregister(&self, start: usize) {
        // SAFETY: the caller vouches that the range is registered and idle.
        let _ = self.within(|driver| unsafe { call!(driver, hipHostUnregister(start)) });
    }

    /// Copy calls know pinned memory by its host address. Only kernels need the other one.
    fn pinned_address(&self, host: usize) -> Result<usize> {
        self.address_for_kernels(host).map(|_| host)
    }
}

impl Device for Gpu {
    fn location(&self) -> Location {
        Location::Device(self.id())
    }

    fn allocate(&'static self, len: usize, options: &AllocOptions) -> Result<Box<dyn Memory>> {
        options.refuse_vmm(Vendor::Rocm)?;
        Ok(Box::new(HipMemory::allocate(self, len)?))
    }

    fn allocation_holding(&self, address: usize) -> Result<Option<Range<usize>>> {
        let (mut holder, mut base, mut len) = (0, 0, 0);
        let (driver, which) = (self.driver, sys::POINTER_ATTRIBUTE_DEVICE_ORDINAL);
        // SAFETY: the calls look the address up without following it, and store integers.
        let is_here = unsafe {
            call!(driver, hipPointerGetAttribute(&mut holder, which, address)).is_ok()
                && holder == self.ordinal
                && call!(driver, hipMemGetAddressRange(&mut base, &mut len, address)).is_ok()
        };
        Ok(is_here.then(|| base..base + len))
    }

    unsafe fn adopt(&'static self, address: usize, _len: usize) -> Result<Box<dyn Memory>> {
        Ok(Box::new(HipMemory::adopt(self, address)))
    }

    fn import(&'static self, export: Export, len: usize) -> Result<Box<dyn Memory>> {
        Ok(Box::new(HipMemory::import(self, export, len)?))
    }

    unsafe fn reach(&'static self, memory: &dyn Memory, at: Location, len: usize) -> Result<Reach> {
        let address = memory.address();
        match (at, (memory as &dyn Any).downcast_ref::<HipMemory>()) {
            // SAFETY: the caller keeps the memory alive for as long as the result.
            (Location::Host, _) => unsafe { PINS.pin(self, address, len) },
            (_, Some(peer)) => {
                self.enable_peer_access(peer.gpu).map(|()| Reach { address, _guard: None })
            }
            (_, None) => bail!(Unavailable, "it is not ROCm memory"),
        }
    }

    fn ask_peer(&self, index: usize) -> Result<PeerAnswer> {
        let (driver, from, to) = (self.driver, self.ordinal, index as Ordinal);
        let (mut access, mut atomics, mut link) = (0, 0, 0);
        let which = sys::P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED;
        // SAFETY: each call stores one integer through each pointer.
        let (knows_atomics, knows_link) = unsafe {
            call!(driver, hipDeviceCanAccessPeer(&mut access, from, to))?;
            (
                call!(driver, hipDeviceGetP2PAttribute(&mut atomics, which, from, to)).is_ok(),
                call!(driver, hipExtGetLinkTypeAndHopCount(from, to, &mut link, &mut 0)).is_ok(),
            )
        };
        Ok(PeerAnswer {
            access: access == 1,
            atomics: knows_atomics.then_some(atomics == 1),
            fabric: knows_link.then_some(link == sys::LINK_TYPE_XGMI),
        })
    }

    fn streams(&'static self) -> Option<&'static dyn Streams> {
        Some(self)
    }

    fn queue(&'static self, options: CopyOptions) -> Result<Box<dyn Queue>> {
        Ok(Box::new(HipQueue::open(self, options)?))
    }
}
