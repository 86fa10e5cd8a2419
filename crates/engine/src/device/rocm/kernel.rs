//! The copy kernel, compiled beforehand for each Instinct GPU.

use std::collections::VecDeque;
use std::ptr::null_mut;

use super::gpu::Gpu;
use super::sys::{Address, Handle};
use crate::device::scatter::{KERNEL_NAME, Launch};
use crate::device::{AllocOptions, Buffer, HostMemory};
use crate::loader::call;
use crate::memory::{Context, Location, Result, bail};

pub(super) const MOST_THREADS: u32 = 1024;

/// An ELF file, whose headers the runtime reads in place.
#[repr(align(8))]
struct CodeObject<Bytes: ?Sized>(Bytes);

/// Returns the kernel, which lives as long as the process.
pub(super) fn load(gpu: &Gpu) -> Result<Handle> {
    let code: &CodeObject<[u8]> = match gpu.generation() {
        Some((9, 0)) => &CodeObject(*include_bytes!("copy-gfx90a.co")),
        Some((9, 4)) => &CodeObject(*include_bytes!("copy-gfx942.co")),
        Some((9, 5)) => &CodeObject(*include_bytes!("copy-gfx950.co")),
        _ => bail!(Unavailable, "the copy kernel is built only for gfx90a, gfx942 and gfx950"),
    };
    let (mut module, mut kernel) = Default::default();
    // SAFETY: the code is a whole ELF file, and each call stores one handle.
    let loaded = gpu.within(|driver| unsafe {
        call!(driver, hipModuleLoadData(&mut module, code.0.as_ptr()))?;
        call!(driver, hipModuleGetFunction(&mut kernel, module, KERNEL_NAME.as_ptr()))
    });
    loaded.context("the copy kernel cannot be loaded").map(|()| kernel)
}

/// Launches on one stream. The kernel reads each list from pinned memory.
#[derive(Default)]
pub(super) struct Launcher {
    /// Each with the number of the batch that used it last, the oldest first.
    lists: VecDeque<(usize, PinnedList)>,
}

struct PinnedList {
    buffer: Buffer,
    for_kernel: Address,
}

impl PinnedList {
    fn new(gpu: &'static Gpu, len: usize) -> Result<Self> {
        let options = AllocOptions { host_memory: HostMemory::Private, ..AllocOptions::default() };
        let buffer = Buffer::allocate_with(Location::Host, len.next_power_of_two(), &options)?;
        Ok(Self { for_kernel: gpu.address_for_kernels(buffer.address_for(gpu)?)?, buffer })
    }
}

impl Launcher {
    /// Starts batch number `batch`, when the first `finished` batches have finished.
    ///
    /// # Safety
    /// `gpu` must be current and own `stream`. This value, and the memory that `launch` names, must
    /// stay alive until the kernel has run.
    pub(super) unsafe fn launch(
        &mut self,
        gpu: &'static Gpu,
        stream: Handle,
        launch: &Launch,
        (batch, finished): (usize, usize),
    ) -> Result<()> {
        let (driver, kernel, list) = (gpu.driver, gpu.kernel()?, launch.list());
        let idle = self.lists.pop_front_if(|(user, _)| *user < finished).map(|(_, idle)| idle);
        let pinned = match idle.filter(|idle| idle.buffer.size() >= list.len()) {
            Some(idle) => idle,
            None => PinnedList::new(gpu, list.len())?,
        };
        pinned.buffer.write(0, list)?;
        let (&Launch { groups, threads, .. }, address) = (launch, pinned.for_kernel);
        self.lists.push_back((batch, pinned));
        launch.with_arguments(address, |arguments| {
            let (values, none) = (arguments.map(|(value, _)| value), null_mut());
            // SAFETY: the arguments are the kernel's, and the caller vouches for the rest.
            unsafe {
                let values = values.as_ptr();
                call!(
                    driver,
                    hipModuleLaunchKernel(
                        kernel, groups, 1, 1, threads, 1, 1, 0, stream, values, none
                    )
                )
            }
        })
    }
}
