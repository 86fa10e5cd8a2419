//! HIP's modules and launches.
//!
//! AMD's machine code is not interpreted. A code object is checked for its GPU and its kernel, and
//! the SPIR-V that was built from the same source runs in its place.

use std::ffi::{CStr, c_char, c_uint};
use std::sync::LazyLock;

use crate::gpu::{Gpu, Halt, Handle, Out, c_functions, misuse, refuse};
use crate::spirv::{self, Kernel};

const SPIRV: &[u8] = include_bytes!("../../engine/src/device/level_zero/copy.spv");
static KERNEL: LazyLock<Kernel> = LazyLock::new(|| Kernel::parse(SPIRV).unwrap());

const MACHINE_AMDGPU: u16 = 224;
const GFX942: u8 = 0x4c;

/// A module's handle, and its kernel's, is this plus the card that it was loaded on.
const FIRST_MODULE: Handle = 0x4d00;

struct Bus<'a> {
    gpu: &'a Gpu,
    card: usize,
    reached_peer: bool,
}

impl spirv::Bus for Bus<'_> {
    type Fault = Halt;

    fn locate(&mut self, address: usize, len: usize, store: bool) -> Result<(*mut u8, u128), Halt> {
        let window = self.gpu.window(self.card, address, len)?;
        let bytes = window.bytes(address, len).expect("the window was chosen for this range");
        let Some(peer) = window.card.filter(|&card| card != self.card && !self.reached_peer) else {
            return Ok((bytes, 0));
        };
        self.reached_peer = true;
        let (from, to) = if store { (self.card, peer) } else { (peer, self.card) };
        Ok((bytes, Halt::on_peer_copy(from, to)?.into()))
    }
}

c_functions! {
    fn hipModuleLoadData(gpu, module: Out<Handle>, image: *const libc::Elf64_Ehdr) {
        // SAFETY: the caller passes an ELF file.
        let header = unsafe { &*image };
        if !image.is_aligned() || header.e_machine != MACHINE_AMDGPU || header.e_flags as u8 != GFX942 {
            misuse!(InvalidValue, "the code object is not for this GPU");
        }
        module.set(FIRST_MODULE + crate::hip::current(gpu)?)
    }

    fn hipModuleGetFunction(_, function: Out<Handle>, module: Handle, name: *const c_char) {
        // SAFETY: the caller passes a NUL-terminated name.
        if unsafe { CStr::from_ptr(name) }.to_bytes() != KERNEL.name.as_bytes() {
            refuse!(NotFound);
        }
        function.set(module)
    }

    fn hipModuleLaunchKernel(
        gpu, function: Handle, groups: c_uint, grid_y: c_uint, grid_z: c_uint, threads: c_uint,
        group_y: c_uint, group_z: c_uint, _shared_bytes: c_uint, stream: Handle,
        arguments: *const *const u8, extra: usize,
    ) {
        let card = crate::hip::current(gpu)?;
        if function != FIRST_MODULE + card || gpu.card_of_stream(stream)? != card {
            misuse!(InvalidHandle, "the kernel or the stream belongs to another device");
        }
        let is_emulated = [grid_y, grid_z, group_y, group_z] == [1; 4] && extra == 0;
        if !is_emulated || groups == 0 || !(1..=1024).contains(&threads) {
            misuse!(InvalidValue, "{groups} groups of {threads} threads");
        }
        // SAFETY: the caller passes a pointer for each parameter.
        let (arguments, _) = unsafe { crate::cuda::read_arguments(KERNEL.parameter_sizes(), arguments) };
        gpu.enqueue(stream, Box::new(move |gpu, card| {
            KERNEL.run((groups, threads), &arguments, &mut Bus { gpu, card, reached_peer: false })
        }))
    }
}
