//! The copy kernel, which the driver compiles from SPIR-V.

use std::ptr::null_mut;

use super::gpu::Gpu;
use super::status::{call, output};
use super::sys::{self, Address, Api, ComputeProperties, Handle, KernelDesc, ModuleDesc};
use crate::device::scatter::{KERNEL_NAME, Launch};
use crate::memory::{Context, Result};

const SPIRV: &[u8] = include_bytes!("copy.spv");

/// The kernel as it was compiled for one device. It lives as long as the process.
#[derive(Clone, Copy)]
pub(super) struct Module {
    handle: Handle,
    pub(super) most_threads: u32,
}

impl Module {
    pub(super) fn build(gpu: &Gpu) -> Result<Self> {
        let (api, context) = (gpu.driver.api, gpu.driver.context()?.handle);
        let desc = ModuleDesc {
            format: sys::MODULE_FORMAT_IL_SPIRV,
            inputSize: SPIRV.len(),
            pInputModule: SPIRV.as_ptr(),
            pBuildFlags: c"-ze-opt-greater-than-4GB-buffer-required".as_ptr(),
            ..Default::default()
        };
        // SAFETY: the handles are alive, and `output` passes room for what is stored.
        unsafe {
            let compute: ComputeProperties =
                output(|to| call!(api, zeDeviceGetComputeProperties(gpu.handle, to)))?;
            let handle =
                output(|to| call!(api, zeModuleCreate(context, gpu.handle, &desc, to, null_mut())))
                    .context("the driver cannot compile the copy kernel")?;
            Ok(Self { handle, most_threads: compute.maxTotalGroupSize })
        }
    }
}

/// It holds the arguments of the next launch, so each thread needs its own.
pub(super) struct Kernel {
    api: &'static Api,
    handle: Handle,
}

impl Kernel {
    pub(super) fn new(gpu: &Gpu) -> Result<Self> {
        let (api, module) = (gpu.driver.api, gpu.module()?.handle);
        let desc = KernelDesc { pKernelName: KERNEL_NAME.as_ptr(), ..Default::default() };
        // SAFETY: the module is alive, and `output` passes room for the kernel.
        let handle = output(|to| unsafe { call!(api, zeKernelCreate(module, &desc, to)) })?;
        let kernel = Self { api, handle };
        // The driver cannot see which memory a list names. This has it map all of the device's own.
        // Other memory is mapped when it is opened, or first reached.
        let all = sys::KERNEL_INDIRECT_ACCESS_FLAG_DEVICE;
        // SAFETY: the kernel is alive.
        unsafe { call!(api, zeKernelSetIndirectAccess(handle, all)) }.map(|()| kernel)
    }

    /// # Safety
    /// No other thread may use `commands`. When it runs, `list` must hold the launch's list.
    pub(super) unsafe fn append(
        &mut self,
        commands: Handle,
        launch: &Launch,
        list: Address,
    ) -> Result<()> {
        let Self { api, handle } = *self;
        // SAFETY: the arguments are the kernel's, and the driver copies them.
        launch.with_arguments(list, |arguments| unsafe {
            for (index, (value, size)) in (0..).zip(arguments) {
                call!(api, zeKernelSetArgumentValue(handle, index, size, value))?;
            }
            call!(api, zeKernelSetGroupSize(handle, launch.threads, 1, 1))?;
            let (groups, none) = ([launch.groups, 1, 1], sys::NO_EVENT);
            call!(
                api,
                zeCommandListAppendLaunchKernel(commands, handle, &groups, none, 0, null_mut())
            )
        })
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // SAFETY: the kernel is this value's, and no list that holds it is left.
        unsafe { (self.api.zeKernelDestroy)(self.handle) };
    }
}
