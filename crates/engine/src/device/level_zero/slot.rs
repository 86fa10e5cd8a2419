//! A command list and its fence: room for one submission.

use std::ptr::null_mut;
use std::time::Duration;

use super::engines::Engine;
use super::gpu::Gpu;
use super::kernel::Kernel;
use super::memory::GpuMemory;
use super::status::{call, check, output};
use super::sys::{self, Address, Api, FenceDesc, Handle, ListDesc};
use crate::device::scatter::Launch;
use crate::device::{BlockCopy, Memory};
use crate::memory::Result;

/// What one list holds.
pub(super) enum Work {
    Copies(Vec<BlockCopy>),
    Launch(Launch),
}

/// It must be dropped before its queue, and not while it runs.
pub(super) struct Slot {
    gpu: &'static Gpu,
    api: &'static Api,
    queue: Handle,
    list: Handle,
    fence: Handle,
    /// Where a kernel finds its blocks, and the room there.
    blocks: Option<(GpuMemory, usize)>,
    /// The batch that the list holds.
    pub(super) batch: Option<u64>,
}

impl Slot {
    pub(super) fn new(gpu: &'static Gpu, engine: Engine, queue: Handle) -> Result<Self> {
        let (api, context) = (gpu.driver.api, gpu.driver.context()?.handle);
        let desc = ListDesc { commandQueueGroupOrdinal: engine.ordinal, ..Default::default() };
        // SAFETY: the handles are alive, `output` passes room for each new one, and a list that is
        // destroyed here has never been used.
        unsafe {
            let list =
                output(|to| call!(api, zeCommandListCreate(context, gpu.handle, &desc, to)))?;
            let fence = output(|to| call!(api, zeFenceCreate(queue, &FenceDesc::default(), to)))
                .inspect_err(|_| _ = (api.zeCommandListDestroy)(list))?;
            Ok(Self { gpu, api, queue, list, fence, blocks: None, batch: None })
        }
    }

    /// Replaces what the list holds. It must not be running.
    pub(super) fn record(
        &mut self,
        batch: u64,
        work: &Work,
        kernel: &mut Option<Kernel>,
    ) -> Result<()> {
        self.batch = None;
        // SAFETY: the list is this value's alone, and not immediate, so nothing is copied yet.
        unsafe {
            call!(self.api, zeCommandListReset(self.list))?;
            match work {
                Work::Copies(copies) => {
                    copies.iter().try_for_each(|&copy| append_copy(self.api, self.list, copy))?
                }
                Work::Launch(launch) => {
                    let kernel = match kernel {
                        Some(kernel) => kernel,
                        none => none.insert(Kernel::new(self.gpu)?),
                    };
                    kernel.append(self.list, launch, self.upload(launch.list())?)?
                }
            }
            call!(self.api, zeCommandListClose(self.list))?;
        }
        self.batch = Some(batch);
        Ok(())
    }

    fn upload(&mut self, list: &[u8]) -> Result<Address> {
        let room = list.len().next_power_of_two().max(64 << 10);
        let (memory, _) = match &mut self.blocks {
            _ if list.is_empty() => return Ok(0),
            Some(blocks) if blocks.1 >= room => blocks,
            small => small.insert((GpuMemory::allocate(self.gpu, room)?, room)),
        };
        // SAFETY: the list fits.
        unsafe { memory.write(0, list) }.map(|()| memory.address())
    }

    /// # Safety
    /// The list must be recorded and not running. The memory that it names must outlive the run.
    pub(super) unsafe fn start(&mut self) -> Result<()> {
        let Self { api, queue, mut list, fence, .. } = *self;
        // SAFETY: the fence is the queue's, and the caller vouches for the rest.
        unsafe {
            call!(api, zeFenceReset(fence))?;
            call!(api, zeCommandQueueExecuteCommandLists(queue, 1, &mut list, fence))
        }
    }

    /// Whether the run ends within `timeout`, its bytes being visible to the host and all devices.
    pub(super) fn finishes(&self, timeout: Duration) -> Result<bool> {
        let nanoseconds = timeout.as_nanos().try_into().unwrap_or(u64::MAX);
        // SAFETY: the fence is alive.
        match unsafe { (self.api.zeFenceHostSynchronize)(self.fence, nanoseconds) } {
            sys::RESULT_NOT_READY => Ok(false),
            status => check("zeFenceHostSynchronize", status).map(|()| true),
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        // SAFETY: both are this value's, and the device is done with them.
        unsafe {
            (self.api.zeFenceDestroy)(self.fence);
            (self.api.zeCommandListDestroy)(self.list);
        }
    }
}

/// # Safety
/// No other thread may use `list`, and both ranges must be reachable when the copy runs.
pub(super) unsafe fn append_copy(api: &Api, list: Handle, copy: BlockCopy) -> Result<()> {
    let BlockCopy { from, to, len } = copy;
    // SAFETY: the caller vouches for the list and the ranges.
    unsafe {
        call!(api, zeCommandListAppendMemoryCopy(list, to, from, len, sys::NO_EVENT, 0, null_mut()))
    }
}
