//! One GPU and its primary context, which is shared with the application.

use std::any::Any;
use std::ffi::c_int;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::OnceLock;

use super::driver::{Driver, call};
use super::kernel::CopyKernel;
use super::memory::CudaMemory;
use super::pin;
use super::queue::CudaQueue;
use super::sys::{self, Handle, Ordinal};
use crate::device::{
    AllocOptions, CopyOptions, Device, DeviceInfo, Export, Memory, PeerAnswer, Queue, Reach,
    Streams,
};
use crate::loader::c_text;
use crate::memory::{DeviceId, Location, Result, TryOnce, Vendor, bail};

pub(super) struct Gpu {
    pub(super) driver: &'static Driver,
    pub(super) ordinal: Ordinal,
    index: usize,
    // Each is made on first use and kept until exit: a context alone costs hundreds of megabytes.
    context: TryOnce<Handle>,
    access_stream: TryOnce<Handle>,
    kernel: OnceLock<Result<CopyKernel>>,
}

/// Proof that a GPU's context is current on this thread. Dropping it restores the previous one.
pub(super) struct Current {
    driver: &'static Driver,
    _this_thread: PhantomData<*const ()>,
}

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: this pops what `enter` pushed on the same thread.
        let _ = unsafe { (self.driver.api.cuCtxPopCurrent_v2)(&mut Handle::default()) };
    }
}

impl Gpu {
    pub(super) fn describe(driver: &'static Driver, index: usize) -> Result<(DeviceInfo, Self)> {
        let ordinal = ordinal_of(driver, index)?;
        let (mut name, mut pci, mut uuid, mut memory) = ([0u8; 256], [0u8; 32], [0; 16], 0);
        // SAFETY: each call stores one value, or a string of at most the given length.
        let has_pci_address = unsafe {
            call!(driver, cuDeviceGetName(name.as_mut_ptr().cast(), 255, ordinal))?;
            call!(driver, cuDeviceGetUuid_v2(&mut uuid, ordinal))?;
            call!(driver, cuDeviceTotalMem_v2(&mut memory, ordinal))?;
            call!(driver, cuDeviceGetPCIBusId(pci.as_mut_ptr().cast(), 31, ordinal)).is_ok()
        };
        let gpu = Self {
            driver,
            ordinal,
            index,
            context: TryOnce::new(),
            access_stream: TryOnce::new(),
            kernel: OnceLock::new(),
        };
        let major = gpu.attribute(sys::DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
        let minor = gpu.attribute(sys::DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
        let info = DeviceInfo {
            generation: major.zip(minor).map(|(major, minor)| format!("{major}.{minor}")),
            memory_bytes: Some(memory as u64),
            cache_bytes: gpu.attribute(sys::DEVICE_ATTRIBUTE_L2_CACHE_SIZE).map(|size| size as u64),
            pci_address: has_pci_address.then(|| c_text(&pci).to_ascii_lowercase()),
            integrated: gpu.attribute(sys::DEVICE_ATTRIBUTE_INTEGRATED) == Some(1),
            dma_buf: gpu.attribute(sys::DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) == Some(1),
            ..DeviceInfo::new(gpu.id(), c_text(&name), uuid)
        };
        Ok((info, gpu))
    }

    pub(super) fn id(&self) -> DeviceId {
        DeviceId { vendor: Vendor::Cuda, index: self.index }
    }

    /// `None` if the driver is too old to know the attribute.
    pub(super) fn attribute(&self, which: c_int) -> Option<c_int> {
        let mut value = 0;
        // SAFETY: the call stores one integer.
        let known =
            unsafe { call!(self.driver, cuDeviceGetAttribute(&mut value, which, self.ordinal)) };
        known.ok().map(|()| value)
    }

    /// What the driver knows of an address, or zero. Unlike the call for a single attribute, this one
    /// never fails, which would be an error in the application's compute-sanitizer. It needs no context.
    pub(super) fn pointer_attribute(&self, which: c_int, address: usize) -> Result<u64> {
        let mut value = 0u64;
        let place = (&raw mut value).cast();
        // SAFETY: the call looks the address up without following it, and stores one integer of at
        // most eight bytes. Every host of a CUDA device is little-endian.
        unsafe { call!(self.driver, cuPointerGetAttributes(1, &which, &place, address))? };
        Ok(value)
    }

    /// The addresses of the allocation, or of the one VMM mapping, that holds `address`.
    pub(super) fn allocation_at(&self, _: &Current, address: usize) -> Result<Range<usize>> {
        let (mut base, mut len) = (0, 0);
        // SAFETY: the call stores two integers.
        unsafe { call!(self.driver, cuMemGetAddressRange_v2(&mut base, &mut len, address))? };
        Ok(base..base + len)
    }

    fn context(&self) -> Result<Handle> {
        let retain = || {
            let mut context = Handle::default();
            // SAFETY: the call stores one handle.
            unsafe { call!(self.driver, cuDevicePrimaryCtxRetain(&mut context, self.ordinal))? };
            Ok(context)
        };
        self.context.get_or_try_init(retain).copied()
    }

    #[inline]
    pub(super) fn enter(&self) -> Result<Current> {
        let context = self.context()?;
        // SAFETY: the context is retained until exit.
        unsafe { call!(self.driver, cuCtxPushCurrent_v2(context))? };
        Ok(Current { driver: self.driver, _this_thread: PhantomData })
    }

    /// Runs a clean-up call in this GPU's context. A failure has nowhere to go.
    pub(super) fn release(&self, release: impl FnOnce(&sys::Api) -> sys::Status) {
        if let Ok(_current) = self.enter() {
            release(&self.driver.api);
        }
    }

    /// A stream that does not wait for the application's default stream.
    pub(super) fn create_stream(&self, _: &Current) -> Result<Handle> {
        let mut stream = Handle::default();
        // SAFETY: the call stores one handle.
        unsafe { call!(self.driver, cuStreamCreate(&mut stream, sys::STREAM_NON_BLOCKING))? };
        Ok(stream)
    }

    /// Lets `enqueue` add work to a stream, and waits for it.
    pub(super) fn run_now(&self, enqueue: impl FnOnce(Handle) -> Result<()>) -> Result<()> {
        let current = self.enter()?;
        let stream = *self.access_stream.get_or_try_init(|| self.create_stream(&current))?;
        enqueue(stream)?;
        // SAFETY: the stream lives until exit.
        unsafe { call!(self.driver, cuStreamSynchronize(stream)) }
    }

    pub(super) fn kernel(&self, current: &Current) -> Result<CopyKernel> {
        self.kernel.get_or_init(|| CopyKernel::compile(self.driver, current)).clone()
    }

    pub(super) fn enable_peer_access(&self, peer: &Self) -> Result<()> {
        let (peer, _current) = (peer.context()?, self.enter()?);
        // SAFETY: the peer's context is retained until exit.
        match unsafe { (self.driver.api.cuCtxEnablePeerAccess)(peer, 0) } {
            sys::ERROR_PEER_ACCESS_ALREADY_ENABLED => Ok(()),
            status => self.driver.check("cuCtxEnablePeerAccess", status),
        }
    }
}

impl Device for Gpu {
    fn location(&self) -> Location {
        Location::Device(self.id())
    }

    fn allocate(&'static self, len: usize, options: &AllocOptions) -> Result<Box<dyn Memory>> {
        Ok(Box::new(CudaMemory::allocate(self, len, options.vmm)?))
    }

    fn allocation_holding(&self, address: usize) -> Result<Option<Range<usize>>> {
        let ask = |which| self.pointer_attribute(which, address);
        let is_here = ask(sys::POINTER_ATTRIBUTE_MEMORY_TYPE)? == sys::MEMORYTYPE_DEVICE
            && ask(sys::POINTER_ATTRIBUTE_DEVICE_ORDINAL)? == self.ordinal as u64;
        is_here.then(|| self.allocation_at(&self.enter()?, address)).transpose()
    }

    unsafe fn adopt(&'static self, address: usize, len: usize) -> Result<Box<dyn Memory>> {
        Ok(Box::new(CudaMemory::adopt(self, address, len)))
    }

    fn import(&'static self, export: Export, len: usize) -> Result<Box<dyn Memory>> {
        Ok(Box::new(CudaMemory::import(self, export, len)?))
    }

    fn import_pieces(
        &'static self,
        first: Export,
        len: usize,
        rest: &dyn Fn(usize) -> Result<Export>,
    ) -> Result<Box<dyn Memory>> {
        if first.fd.is_none() {
            return self.import(first, len);
        }
        Ok(Box::new(CudaMemory::import_virtual(self, first, len, rest)?))
    }

    unsafe fn reach(&'static self, memory: &dyn Memory, at: Location, len: usize) -> Result<Reach> {
        if at == Location::Host {
            // SAFETY: the caller keeps the memory alive for as long as the result.
            return unsafe { pin::PINS.pin(self, memory.address(), len) };
        }
        let Some(peer_memory) = (memory as &dyn Any).downcast_ref::<CudaMemory>() else {
            bail!(Unavailable, "it is not CUDA memory");
        };
        peer_memory.open_to(self)?;
        Ok(Reach { address: memory.address(), _guard: None })
    }

    fn ask_peer(&self, index: usize) -> Result<PeerAnswer> {
        let (driver, peer) = (self.driver, ordinal_of(self.driver, index)?);
        let (mut access, mut atomics) = (0, 0);
        let which = sys::DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED;
        // SAFETY: each call stores one integer.
        let knows_atomics = unsafe {
            call!(driver, cuDeviceCanAccessPeer(&mut access, self.ordinal, peer))?;
            call!(driver, cuDeviceGetP2PAttribute(&mut atomics, which, self.ordinal, peer)).is_ok()
        };
        let atomics = knows_atomics.then_some(atomics == 1);
        Ok(PeerAnswer { access: access == 1, atomics, fabric: None })
    }

    fn with_context(&self, work: &mut dyn FnMut()) -> Result<()> {
        self.enter().map(|_current| work())
    }

    fn streams(&'static self) -> Option<&'static dyn Streams> {
        Some(self)
    }

    fn queue(&'static self, options: CopyOptions) -> Result<Box<dyn Queue>> {
        Ok(Box::new(CudaQueue::open(self, options)?))
    }
}

fn ordinal_of(driver: &Driver, index: usize) -> Result<Ordinal> {
    let mut ordinal = 0;
    // SAFETY: the call stores one integer.
    unsafe { call!(driver, cuDeviceGet(&mut ordinal, index as c_int))? };
    Ok(ordinal)
}
