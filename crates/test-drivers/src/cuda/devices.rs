//! Start-up, devices and contexts.

use std::ffi::{c_char, c_int, c_uint};

use crate::gpu::{CONFIG, Gpu, Handle, Out, Outcome, Status, c_functions, misuse, refuse};

/// A card's primary context is this plus its number.
const FIRST_CONTEXT: Handle = 0xc0_0000_0001;

fn card_of_context(gpu: &Gpu, context: Handle) -> Outcome<usize> {
    let card = context.wrapping_sub(FIRST_CONTEXT);
    if !gpu.cards()?.contains(&card) {
        misuse!(InvalidContext, "{context:#x} is not a context");
    }
    Ok(card)
}

c_functions! {
    fn cuInit(gpu, flags: c_uint) {
        if flags != 0 {
            misuse!(InvalidValue, "the flags must be zero");
        }
        gpu.start("CUDA_VISIBLE_DEVICES")
    }

    fn cuDriverGetVersion(_, version: Out<c_int>) {
        version.set(12_080)
    }

    fn cuGetErrorName(_, status: c_uint, name: Out<*const c_char>) {
        let Some((found, _)) = Status::describe(status) else { refuse!(InvalidValue) };
        name.set(found.as_ptr())
    }

    fn cuGetErrorString(_, status: c_uint, text: Out<*const c_char>) {
        let Some((_, found)) = Status::describe(status) else { refuse!(InvalidValue) };
        text.set(found.as_ptr())
    }

    fn cuDeviceGetCount(gpu, count: Out<c_int>) {
        count.set(gpu.cards()?.len() as c_int)
    }

    fn cuDeviceGet(gpu, device: Out<c_int>, ordinal: c_int) {
        gpu.card(ordinal)?;
        device.set(ordinal)
    }

    fn cuDeviceGetName(gpu, name: Out<c_char>, capacity: c_int, device: c_int) {
        gpu.card(device)?;
        name.set_text(capacity, "Emulated NVIDIA GPU")
    }

    fn cuDeviceGetUuid_v2(gpu, uuid: Out<[u8; 16]>, device: c_int) {
        uuid.set([0xc0 + gpu.card(device)? as u8; 16])
    }

    fn cuDeviceGetPCIBusId(gpu, address: Out<c_char>, capacity: c_int, device: c_int) {
        // In capitals, unlike sysfs.
        address.set_text(capacity, &format!("0000:{:02X}:00.0", 0xca + gpu.card(device)?))
    }

    fn cuDeviceTotalMem_v2(gpu, bytes: Out<usize>, device: c_int) {
        gpu.card(device)?;
        bytes.set(Gpu::MEMORY_BYTES)
    }

    fn cuDeviceGetAttribute(gpu, value: Out<c_int>, attribute: c_int, device: c_int) {
        gpu.card(device)?;
        value.set(match attribute {
            18 => 0,                       // INTEGRATED
            38 => Gpu::CACHE_BYTES,        // L2_CACHE_SIZE
            75 => 9,                       // COMPUTE_CAPABILITY_MAJOR
            76 => 0,                       // COMPUTE_CAPABILITY_MINOR
            110 => 1,                      // GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED
            124 => CONFIG.dma_buf.into(),  // DMA_BUF_SUPPORTED
            128 => CONFIG.fabric_handles.is_some().into(), // HANDLE_TYPE_FABRIC_SUPPORTED
            _ => misuse!(InvalidValue, "attribute {attribute} is not emulated"),
        })
    }

    fn cuDeviceCanAccessPeer(gpu, can: Out<c_int>, device: c_int, peer: c_int) {
        can.set(gpu.can_access(device, peer)?.into())
    }

    fn cuDeviceGetP2PAttribute(gpu, value: Out<c_int>, attribute: c_int, from: c_int, to: c_int) {
        const NATIVE_ATOMIC_SUPPORTED: c_int = 3;
        value.set(gpu.peer_atomics(attribute == NATIVE_ATOMIC_SUPPORTED, from, to)?.into())
    }

    fn cuDevicePrimaryCtxRetain(gpu, context: Out<Handle>, device: c_int) {
        context.set(FIRST_CONTEXT + gpu.card(device)?)
    }

    fn cuCtxSetCurrent(gpu, context: Handle) {
        let card = card_of_context(gpu, context)?;
        gpu.stack().pop();
        gpu.stack().push(card);
        Ok(())
    }

    fn cuCtxGetCurrent(gpu, context: Out<Handle>) {
        context.set(gpu.stack().last().map_or(0, |card| FIRST_CONTEXT + card))
    }

    fn cuCtxPushCurrent_v2(gpu, context: Handle) {
        let card = card_of_context(gpu, context)?;
        gpu.stack().push(card);
        Ok(())
    }

    fn cuCtxPopCurrent_v2(gpu, context: Out<Handle>) {
        let card = gpu.current()?;
        gpu.stack().pop();
        context.set_if_wanted(FIRST_CONTEXT + card)
    }

    fn cuCtxEnablePeerAccess(gpu, peer: Handle, flags: c_uint) {
        let card = gpu.current()?;
        gpu.enable_peer(card, card_of_context(gpu, peer)?, flags)
    }
}
