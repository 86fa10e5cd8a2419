//! Modules and kernel launches.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_uint};
use std::sync::Mutex;

use super::graphs;
use super::ptx::{Kernel, Launch};
use crate::driver::count;
use crate::gpu::{CONFIG, Failure, Halt, Handle, Out, Outcome, Stall, c_functions, misuse, refuse};

const FEW_UNITS: c_uint = 6;

/// Each module's card and its one kernel. The handle of the module serves for its function too.
static MODULES: Mutex<BTreeMap<Handle, (usize, &Kernel)>> = Mutex::new(BTreeMap::new());

fn kernel_on(card: usize, handle: Handle) -> Outcome<&'static Kernel> {
    match MODULES.lock().unwrap().get(&handle) {
        Some(&(owner, kernel)) if owner == card => Ok(kernel),
        _ => misuse!(InvalidHandle, "{handle:#x} was not loaded in the current context"),
    }
}

/// The parameters' values, and the words of the one that is an array.
///
/// # Safety
/// `pointers` must point to one pointer for each of the kernel's parameters, each to its value.
pub(crate) unsafe fn read_arguments(
    sizes: impl Iterator<Item = usize>,
    pointers: *const *const u8,
) -> (Vec<u64>, Vec<u64>) {
    let mut array = Vec::new();
    let read = |(index, bytes): (usize, usize)| {
        let mut words = vec![0u64; bytes.div_ceil(8)];
        // SAFETY: the caller vouches for the pointers, and the words hold the parameter.
        unsafe { words.as_mut_ptr().cast::<u8>().copy_from(*pointers.add(index), bytes) };
        if let [word] = words[..] {
            return word;
        }
        array = words;
        0
    };
    (sizes.enumerate().map(read).collect(), array)
}

fn stall_of(launch: &Launch) -> Option<Stall> {
    let (threshold, stall) = CONFIG.stall_launches?;
    let entries = launch.argument("tiles")?.checked_div(launch.argument("tiles_per_entry")?)?;
    (entries >= threshold as u64).then_some(stall)
}

c_functions! {
    fn cuModuleLoadData(gpu, module: Out<Handle>, image: *const c_char) {
        let card = gpu.current()?;
        // SAFETY: PTX is passed as a NUL-terminated string.
        let kernel = match Kernel::parse(&unsafe { CStr::from_ptr(image) }.to_string_lossy()) {
            Ok(kernel) => Box::leak(Box::new(kernel)),
            Err(problem) => misuse!(InvalidPtx, "{problem}"),
        };
        let handle = gpu.new_handle();
        MODULES.lock().unwrap().insert(handle, (card, kernel));
        module.set(handle)
    }

    fn cuModuleGetFunction(gpu, function: Out<Handle>, module: Handle, name: *const c_char) {
        // SAFETY: the caller passes a NUL-terminated name.
        let name = unsafe { CStr::from_ptr(name) };
        if name.to_bytes() != kernel_on(gpu.current()?, module)?.name.as_bytes() {
            refuse!(NotFound);
        }
        function.set(module)
    }

    fn cuLaunchKernel(
        gpu, function: Handle, blocks: c_uint, grid_y: c_uint, grid_z: c_uint, threads: c_uint,
        block_y: c_uint, block_z: c_uint, _shared_bytes: c_uint, stream: Handle,
        arguments: *const *const u8, extra: usize,
    ) {
        let card = gpu.current()?;
        let kernel = kernel_on(card, function)?;
        if gpu.card_of_stream(stream)? != card {
            misuse!(InvalidHandle, "the stream belongs to another context");
        }
        if !(1..1 << 31).contains(&blocks) || !(1..=1024).contains(&threads) {
            misuse!(InvalidValue, "{blocks} blocks of {threads} threads");
        }
        if [grid_y, grid_z, block_y, block_z] != [1; 4] || arguments.is_null() || extra != 0 {
            misuse!(InvalidValue, "only one dimension, and arguments by pointer, are emulated");
        }
        // SAFETY: the caller passes a pointer for each parameter.
        let (arguments, array) = unsafe { read_arguments(kernel.parameter_sizes(), arguments) };
        let launch = Launch { kernel, blocks, threads, arguments, array };
        let Some(launch) = graphs::record(stream, launch) else { return Ok(()) };
        if blocks > FEW_UNITS {
            count("launch on many units");
        }
        match stall_of(&launch) {
            None => gpu.enqueue(stream, Box::new(move |gpu, card| launch.run(gpu, card))),
            Some(Stall::Work) => gpu.enqueue(stream, Box::new(|_, _| Err(Halt::Hang))),
            Some(Stall::Call) => Err(Failure::Hang),
        }
    }
}
