//! Modules, kernels and their launches. The SPIR-V that the application passes is interpreted.

use std::ffi::CStr;
use std::sync::Arc;

use super::KernelFault;
use super::abi::{self, Handle, Outcome, Status, Tagged, stype};
use super::execution::Work;
use super::lists::append;
use super::queues::Engine;
use super::state::{CONFIG, State, check_stype, enter, live, misuse, require};
use crate::driver::count;
use crate::{PeerFault, spirv};

/// As on an integrated GPU, and fewer than on others.
const MOST_THREADS: u32 = 512;
const INDIRECT_DEVICE_MEMORY: u32 = 2;

/// A module is its kernel before anything is set.
#[derive(Clone)]
pub(super) struct Kernel {
    code: Arc<spirv::Kernel>,
    device: Handle,
    arguments: Vec<Option<u64>>,
    threads: u32,
    indirect_access: u32,
}

#[derive(Clone)]
pub(super) struct Launch {
    kernel: Kernel,
    groups: u32,
}

pub(super) extern "C" fn compute_properties(device: Handle, most: &mut Tagged<u32>) -> Status {
    most.body = MOST_THREADS;
    enter("zeDeviceGetComputeProperties", |state| {
        state.unit(device).and(check_stype(most, stype::COMPUTE))
    })
}

pub(super) extern "C" fn create_module(
    context: Handle,
    device: Handle,
    desc: &Tagged<abi::ModuleDesc>,
    module: &mut Handle,
    _log: *mut Handle,
) -> Status {
    enter("zeModuleCreate", |state| {
        state
            .check_context(context)
            .and(state.unit(device))
            .and(check_stype(desc, stype::MODULE))?;
        require(desc.body.format == 0, "the module is not declared as SPIR-V")?;
        if CONFIG.kernel_fault == Some(KernelFault::NoCompiler) {
            return Err(abi::MODULE_BUILD_FAILURE);
        }
        // SAFETY: the API has the input hold that many bytes.
        let input = unsafe { std::slice::from_raw_parts(desc.body.input, desc.body.size) };
        let code = Arc::new(spirv::Kernel::parse(input).map_err(misuse)?);
        let arguments = vec![None; code.parameter_sizes().len()];
        *module = state.new_handle();
        let kernel = Kernel { code, device, arguments, threads: 0, indirect_access: 0 };
        state.modules.insert(*module, kernel);
        Ok(())
    })
}

pub(super) extern "C" fn create(
    module: Handle,
    desc: &Tagged<abi::KernelDesc>,
    kernel: &mut Handle,
) -> Status {
    enter("zeKernelCreate", |state| {
        check_stype(desc, stype::KERNEL)?;
        let fresh = live(&mut state.modules, module)?.clone();
        // SAFETY: the API has the name end in a NUL.
        let name = unsafe { CStr::from_ptr(desc.body.name) };
        require(name.to_bytes() == fresh.code.name.as_bytes(), "the module has no such kernel")?;
        *kernel = state.new_handle();
        state.kernels.insert(*kernel, fresh);
        Ok(())
    })
}

pub(super) extern "C" fn destroy(kernel: Handle) -> Status {
    enter("zeKernelDestroy", |state| {
        live(&mut state.kernels, kernel)?;
        state.kernels.remove(&kernel);
        Ok(())
    })
}

pub(super) extern "C" fn set_group_size(kernel: Handle, x: u32, y: u32, z: u32) -> Status {
    enter("zeKernelSetGroupSize", |state| {
        require((1..=MOST_THREADS).contains(&x) && (y, z) == (1, 1), "no group has that size")?;
        live(&mut state.kernels, kernel).map(|kernel| kernel.threads = x)
    })
}

pub(super) extern "C" fn set_argument(
    kernel: Handle,
    index: u32,
    size: usize,
    value: *const u8,
) -> Status {
    enter("zeKernelSetArgumentValue", |state| {
        let (kernel, index, mut bytes) =
            (live(&mut state.kernels, kernel)?, index as usize, [0; 8]);
        let fits = kernel.code.parameter_sizes().nth(index) == Some(size);
        require(fits, "the kernel has no such parameter")?;
        // SAFETY: the API has the value hold `size` bytes, and no parameter is wider than eight.
        unsafe { value.copy_to(bytes.as_mut_ptr(), size) };
        kernel.arguments[index] = Some(u64::from_le_bytes(bytes));
        Ok(())
    })
}

pub(super) extern "C" fn set_indirect_access(kernel: Handle, flags: u32) -> Status {
    enter("zeKernelSetIndirectAccess", |state| {
        live(&mut state.kernels, kernel).map(|kernel| kernel.indirect_access = flags)
    })
}

pub(super) extern "C" fn append_launch(
    list: Handle,
    kernel: Handle,
    &[groups, y, z]: &[u32; 3],
    signal: Handle,
    waits: u32,
    _: *const Handle,
) -> Status {
    append("zeCommandListAppendLaunchKernel", list, (signal, waits), |state, engine| {
        let kernel = state.kernels.get(&kernel).ok_or_else(|| misuse("no such kernel"))?.clone();
        require(engine.ordinal == 0, "a copy engine is given a kernel")?;
        require(engine.device == kernel.device, "the kernel was built for another device")?;
        let is_set = kernel.threads > 0 && kernel.arguments.iter().all(Option::is_some);
        require(is_set && groups > 0 && (y, z) == (1, 1), "a launch is incomplete")?;
        const BLOCK_LEN: usize = 3;
        if CONFIG.kernel_fault == Some(KernelFault::RefusesLongCopies)
            && kernel.arguments[BLOCK_LEN] > Some(1 << 20)
        {
            return Err(abi::OUT_OF_DEVICE_MEMORY);
        }
        Ok(Work::Launch(Launch { kernel, groups }))
    })
}

/// A launch reaches only what the real driver would have mapped for it.
struct Bus<'a> {
    state: &'a mut State,
    engine: Engine,
    indirect: bool,
    reached_peer: bool,
}

enum Fault {
    Misuse(String),
    Status(Status),
}

impl From<String> for Fault {
    fn from(what: String) -> Self {
        Self::Misuse(what)
    }
}

impl spirv::Bus for Bus<'_> {
    type Fault = Fault;

    fn locate(
        &mut self,
        address: usize,
        len: usize,
        store: bool,
    ) -> Result<(*mut u8, u128), Fault> {
        let ours = self.engine.card;
        let found = self.state.allocations.find(address, len).filter(|(_, _, allocation)| {
            // Intel's driver overlooks memory that was opened during another thread's launch.
            let is_own = allocation.imported_fds.is_empty()
                && self.state.unit(allocation.device).is_ok_and(|it| it.card == ours);
            allocation.mapped_by.contains(&ours) || self.indirect && is_own
        });
        let Some((base, _, allocation)) = found else {
            return Err(format!("a kernel accesses {address:#x}, which is not resident").into());
        };
        let (bytes, theirs) = (allocation.contents.at(address - base), allocation.card);
        let mut flip = u128::from_ne_bytes([allocation.contents.scramble; _]);
        if theirs != ours && !std::mem::replace(&mut self.reached_peer, true) {
            let cards = if store { (ours, theirs) } else { (theirs, ours) };
            let fault = self.state.fault_between(self.engine, cards).map_err(Fault::Status)?;
            let by_kernel = CONFIG.kernel_fault == Some(KernelFault::CorruptsAcrossTo(theirs));
            flip ^= u128::from(by_kernel || fault == Some(PeerFault::Corrupt));
        }
        Ok((bytes, flip))
    }
}

impl State {
    pub(super) fn launch(&mut self, engine: Engine, Launch { kernel, groups }: &Launch) -> Outcome {
        count("kernel");
        if CONFIG.kernel_fault == Some(KernelFault::MovesNothing) {
            return Ok(());
        }
        let indirect = kernel.indirect_access & INDIRECT_DEVICE_MEMORY != 0;
        let mut bus = Bus { state: self, engine, indirect, reached_peer: false };
        let arguments = Vec::from_iter(kernel.arguments.iter().flatten().copied());
        kernel.code.run((*groups, kernel.threads), &arguments, &mut bus).map_err(
            |fault| match fault {
                Fault::Misuse(what) => misuse(what),
                Fault::Status(status) => status,
            },
        )
    }
}
