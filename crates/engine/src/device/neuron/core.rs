//! One NeuronCore, and the tensors allocated on it.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ptr;
use std::sync::Mutex;

use super::driver::Driver;
use super::memory::{NeuronMemory, Place};
use super::queue::NeuronQueue;
use super::sys::{self, Tensor};
use crate::device::{AllocOptions, CopyOptions, Device, DeviceInfo, Export, Memory, Queue, Reach};
use crate::loader::call;
use crate::memory::{DeviceId, Location, Result, Vendor, bail, lock};

pub(super) const NOT_SHARED: &str = "Neuron memory cannot be shared between processes";

pub(super) struct Core {
    pub(super) driver: &'static Driver,
    id: DeviceId,
    /// The tensor and length at each device address. The runtime copies by tensor, not by address.
    tensors: Mutex<BTreeMap<usize, (Tensor, usize)>>,
}

impl Core {
    pub(super) fn describe(driver: &'static Driver, index: usize) -> (DeviceInfo, Self) {
        // The runtime does not say which cores a process will get, but no other will have them.
        let uuid = (u128::from(std::process::id()) << 64 | index as u128).to_be_bytes();
        let id = DeviceId { vendor: Vendor::Neuron, index };
        let info = DeviceInfo::new(id, "NeuronCore".into(), uuid);
        (info, Self { driver, id, tensors: Mutex::default() })
    }

    /// Finds `len` bytes at a device address.
    pub(super) fn locate(&self, address: usize, len: usize) -> Result<Place> {
        match lock(&self.tensors).range(..=address).next_back() {
            Some((&start, &(tensor, size))) if address - start + len <= size => {
                Ok(Place { tensor, offset: address - start })
            }
            _ => bail!(
                Unavailable,
                "the Neuron runtime cannot copy memory by its address; use Buffer::allocate"
            ),
        }
    }

    /// # Safety
    /// `allocate` must have returned memory at `address`, which is not used again.
    pub(super) unsafe fn free(&self, address: usize) {
        let removed = lock(&self.tensors).remove(&address);
        if let Some((mut tensor, _)) = removed {
            // SAFETY: the tensor is live, and the caller gives it up.
            unsafe { (self.driver.api.nrt_tensor_free)(&mut tensor) };
        }
    }
}

impl Device for Core {
    fn location(&self) -> Location {
        Location::Device(self.id)
    }

    fn allocate(&'static self, len: usize, options: &AllocOptions) -> Result<Box<dyn Memory>> {
        options.refuse_vmm(Vendor::Neuron)?;
        let (driver, core, mut tensor) = (self.driver, self.id.index as c_int, Tensor::default());
        driver.start()?;
        let placement = sys::TENSOR_PLACEMENT_DEVICE;
        // SAFETY: the first call stores one handle and needs no name. The others get that handle.
        let address = unsafe {
            call!(driver, nrt_tensor_allocate(placement, core, len, ptr::null(), &mut tensor))?;
            let address = (driver.api.nrt_tensor_get_va)(tensor);
            if address == 0 {
                (driver.api.nrt_tensor_free)(&mut tensor);
                bail!(System, "nrt_tensor_get_va: the tensor has no address");
            }
            address
        };
        lock(&self.tensors).insert(address, (tensor, len));
        let start = Place { tensor, offset: 0 };
        Ok(Box::new(NeuronMemory { core: self, address, start, owned: true }))
    }

    unsafe fn adopt(&'static self, address: usize, len: usize) -> Result<Box<dyn Memory>> {
        let start = self.locate(address, len)?;
        Ok(Box::new(NeuronMemory { core: self, address, start, owned: false }))
    }

    fn import(&'static self, _: Export, _: usize) -> Result<Box<dyn Memory>> {
        bail!(Unavailable, "{NOT_SHARED}")
    }

    unsafe fn reach(&'static self, memory: &dyn Memory, at: Location, _: usize) -> Result<Reach> {
        if at != Location::Host {
            bail!(Unavailable, "a NeuronCore copies only its own memory and the host's");
        }
        Ok(Reach { address: memory.address(), _guard: None })
    }

    fn queue(&'static self, options: CopyOptions) -> Result<Box<dyn Queue>> {
        options.gpu_copy.refuse_kernel(Vendor::Neuron)?;
        Ok(Box::new(NeuronQueue(self)))
    }
}
