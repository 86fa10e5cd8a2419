//! One device or sub-device.

use std::any::Any;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::{Mutex, OnceLock};

use super::driver::Driver;
use super::engines::{Engines, Seats};
use super::kernel::Module;
use super::memory::GpuMemory;
use super::queue::GpuQueue;
use super::status::{call, check, output};
use super::sys::{self, Handle};
use crate::device::{AllocOptions, CopyOptions, Device, Export, Memory, PeerAnswer, Queue, Reach};
use crate::memory::{DeviceId, Location, Result, Vendor, bail, lock};

pub(super) struct Gpu {
    pub(super) driver: &'static Driver,
    pub(super) handle: Handle,
    pub(super) id: DeviceId,
    /// The device that it is a part of, or else itself.
    pub(super) card: DeviceId,
    pub(super) engines: Engines,
    /// Larger allocations must ask for relaxed limits.
    pub(super) usual_max_allocation: u64,
    /// Under WSL the driver answers with Windows handles, which must not be taken for descriptors.
    pub(super) exports_dma_bufs: bool,
    /// Whether it is a whole card, which spreads each allocation over its tiles.
    pub(super) tiled: bool,
    pub(super) immediate_list: Mutex<Option<Handle>>,
    pub(super) module: OnceLock<Result<Module>>,
    pub(super) lane_seats: Seats,
    /// Apart from those of lanes, so that a limit is measured on the engines that its row used.
    pub(super) plain_seats: Seats,
}

impl Gpu {
    /// Fails if the device has hung or been reset. Older drivers cannot tell.
    pub(super) fn check_not_lost(&self) -> Result<()> {
        // SAFETY: the handle is a device.
        match unsafe { (self.driver.api.zeDeviceGetStatus)(self.handle) } {
            lost @ sys::RESULT_ERROR_DEVICE_LOST => check("zeDeviceGetStatus", lost),
            _ => Ok(()),
        }
    }

    pub(super) fn module(&self) -> Result<Module> {
        self.module.get_or_init(|| Module::build(self)).clone()
    }

    /// Lends out the device's synchronous list, which takes one thread at a time. What is appended
    /// to it has finished when the call returns.
    pub(super) fn immediately(&self, append: impl FnOnce(Handle) -> Result<()>) -> Result<()> {
        let mut list = lock(&self.immediate_list);
        append(match *list {
            Some(list) => list,
            None => *list.insert(self.create_immediate_list()?),
        })
    }

    fn create_immediate_list(&self) -> Result<Handle> {
        let (api, context) = (self.driver.api, self.driver.context()?.handle);
        let desc =
            self.engines.0[self.engines.main()].queue_desc(sys::COMMAND_QUEUE_MODE_SYNCHRONOUS);
        // SAFETY: the handles are alive, and `output` passes room for the list.
        let list = output(|to| unsafe {
            call!(api, zeCommandListCreateImmediate(context, self.handle, &desc, to))
        })?;
        // Until then, the validation layer's lifetime check takes the list for a closed one.
        // SAFETY: the list is new, so nothing runs on it.
        unsafe { (api.zeCommandListReset)(list) };
        Ok(list)
    }

    fn peer(&self, id: DeviceId) -> Result<Handle> {
        match self.driver.device(id.index) {
            Some(peer) if id.vendor == Vendor::LevelZero => Ok(peer),
            _ => bail!(Unavailable, "{} and {id} have different drivers", self.id),
        }
    }

    fn ask_driver(&self, peer: Handle) -> Result<PeerAnswer> {
        let api = self.driver.api;
        // SAFETY: both are devices of one driver, and `output` passes room for each answer.
        let (access, properties) = unsafe {
            (
                output(|to| call!(api, zeDeviceCanAccessPeer(self.handle, peer, to)))?,
                output(|to| call!(api, zeDeviceGetP2PProperties(self.handle, peer, to))),
            )
        };
        let atomics =
            properties.ok().map(|it| it.flags & sys::DEVICE_P2P_PROPERTY_FLAG_ATOMICS != 0);
        Ok(PeerAnswer { access: access != 0, atomics, fabric: self.fabric_joins(peer) })
    }

    /// `None` if the driver lacks these experimental calls.
    fn fabric_joins(&self, peer: Handle) -> Option<bool> {
        let api = self.driver.api;
        let (get_vertex, get_edges) = (api.zeDeviceGetFabricVertexExp?, api.zeFabricEdgeGetExp?);
        let vertex = |device| {
            // SAFETY: the handle is a device, and `output` passes room for the vertex.
            output(|to| check("zeDeviceGetFabricVertexExp", unsafe { get_vertex(device, to) })).ok()
        };
        let (ours, theirs) = (vertex(self.handle)?, vertex(peer)?);
        // SAFETY: both are vertices, and without an array the call only stores the count.
        let edges = output(|count| unsafe {
            check("zeFabricEdgeGetExp", get_edges(ours, theirs, count, null_mut()))
        });
        Some(edges.ok()? > 0)
    }
}

impl Device for Gpu {
    fn location(&self) -> Location {
        Location::Device(self.id)
    }

    fn ordinal(&self) -> Option<usize> {
        self.driver.position_of(self.handle)
    }

    fn allocate(&'static self, len: usize, options: &AllocOptions) -> Result<Box<dyn Memory>> {
        options.refuse_vmm(Vendor::LevelZero)?;
        Ok(Box::new(GpuMemory::allocate(self, len)?))
    }

    fn allocation_holding(&self, address: usize) -> Result<Option<Range<usize>>> {
        let context = self.driver.context()?;
        let is_here = context.memory_at(address)? == (sys::MEMORY_TYPE_DEVICE, self.handle);
        is_here.then(|| context.allocation_of(address)).transpose()
    }

    unsafe fn adopt(&'static self, address: usize, len: usize) -> Result<Box<dyn Memory>> {
        Ok(Box::new(GpuMemory::adopt(self, address, len)?))
    }

    fn import(&'static self, export: Export, len: usize) -> Result<Box<dyn Memory>> {
        Ok(Box::new(GpuMemory::import(self, export, len)?))
    }

    unsafe fn reach(
        &'static self,
        memory: &dyn Memory,
        location: Location,
        len: usize,
    ) -> Result<Reach> {
        let address = memory.address();
        if let Location::Device(id) = location {
            return match (memory as &dyn Any).downcast_ref::<GpuMemory>() {
                Some(memory) => self.peer(id).and_then(|_| memory.reach_from(self, len)),
                None => bail!(Unavailable, "it is not Level Zero memory"),
            };
        }
        let pinner = match self.driver.context()?.memory_at(address)?.0 {
            sys::MEMORY_TYPE_UNKNOWN => self.driver.pinner(),
            _ => None,
        };
        // SAFETY: the caller vouches for the range, for as long as the guard lives.
        let pin = pinner.map(|pinner| Box::new(unsafe { pinner.pin(address..address + len) }) as _);
        Ok(Reach { address, _guard: pin })
    }

    fn ask_peer(&self, index: usize) -> Result<PeerAnswer> {
        let peer = self.peer(DeviceId { index, ..self.id })?;
        self.driver.peer_answer((self.id.index, index), || self.ask_driver(peer))
    }

    fn queue(&'static self, options: CopyOptions) -> Result<Box<dyn Queue>> {
        Ok(Box::new(GpuQueue::open(self, options)?))
    }
}
