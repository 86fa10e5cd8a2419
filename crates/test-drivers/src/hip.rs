//! `libamdhip64.so`: HIP's runtime API, as `hip_runtime_api.h` declares it.

use std::ffi::{c_char, c_int, c_uint};

use crate::gpu::{
    CONFIG, Failure, Gpu, Handle, IpcHandle, LAST_FAILURE, Out, Outcome, Status, c_functions,
    misuse, refuse,
};
use crate::{Emulation, GpuConfig};

impl Emulation {
    /// Adds an AMD driver. As version 5, its cards have no serial numbers.
    pub fn rocm(self, config: GpuConfig) -> Self {
        self.driver(format!("libamdhip64.so.{}", config.hip_version), &config)
    }
}

/// A thread starts on the first device.
pub(crate) fn current(gpu: &mut Gpu) -> Outcome<usize> {
    let first = gpu.card(0)?;
    Ok(gpu.stack().last().copied().unwrap_or(first))
}

/// The number of a device's board, and its PCI function there.
fn board_and_function(gpu: &Gpu, device: c_int) -> Outcome<(usize, usize)> {
    let card = gpu.card(device)?;
    Ok(if CONFIG.partitions { (0, card) } else { (card, 0) })
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorString(status: c_uint) -> *const c_char {
    Status::describe(status).map_or(c"unknown error", |(_, text)| text).as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetLastError() -> c_uint {
    LAST_FAILURE.replace(Status::Success) as c_uint
}

c_functions! {
    fn hipRuntimeGetVersion(_, version: Out<c_int>) {
        version.set(CONFIG.hip_version * 10_000_000 + 2 * 100_000 + 345)
    }

    fn hipGetDeviceCount(gpu, count: Out<c_int>) {
        gpu.start("HIP_VISIBLE_DEVICES")?;
        count.set(gpu.cards()?.len() as c_int)
    }

    fn hipGetDevice(gpu, device: Out<c_int>) {
        let card = current(gpu)?;
        device.set(gpu.cards()?.iter().take_while(|&&other| other != card).count() as c_int)
    }

    fn hipSetDevice(gpu, device: c_int) {
        *gpu.stack() = vec![gpu.card(device)?];
        Ok(())
    }

    fn hipDeviceGetName(gpu, name: Out<c_char>, capacity: c_int, device: c_int) {
        gpu.card(device)?;
        name.set_text(capacity, "Emulated AMD GPU")
    }

    fn hipDeviceGetUuid(gpu, uuid: Out<[u8; 16]>, device: c_int) {
        let serial = format!("{:016x}", 0xa3d + board_and_function(gpu, device)?.0);
        let text = if CONFIG.hip_version == 5 { "XX" } else { &serial };
        uuid.set(std::array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(0)))
    }

    fn hipDeviceGetPCIBusId(gpu, address: Out<c_char>, capacity: c_int, device: c_int) {
        let (board, function) = board_and_function(gpu, device)?;
        // Older versions always print function 0.
        let function = if CONFIG.hip_version == 5 { 0 } else { function };
        address.set_text(capacity, &format!("0000:{:02x}:00.{function}", 0xa0 + board))
    }

    fn hipDeviceTotalMem(gpu, bytes: Out<usize>, device: c_int) {
        gpu.card(device)?;
        bytes.set(Gpu::MEMORY_BYTES)
    }

    fn hipDeviceGetAttribute(gpu, value: Out<c_int>, attribute: c_int, device: c_int) {
        gpu.card(device)?;
        value.set(match attribute {
            16 => 0,                 // Integrated
            19 => Gpu::CACHE_BYTES,  // L2CacheSize
            23 => 9,                 // ComputeCapabilityMajor
            61 => 4,                 // ComputeCapabilityMinor
            _ => misuse!(InvalidValue, "attribute {attribute} is not emulated"),
        })
    }

    fn hipDeviceCanAccessPeer(gpu, can: Out<c_int>, device: c_int, peer: c_int) {
        can.set(gpu.can_access(device, peer)?.into())
    }

    fn hipDeviceGetP2PAttribute(gpu, value: Out<c_int>, attribute: c_int, from: c_int, to: c_int) {
        const NATIVE_ATOMIC_SUPPORTED: c_int = 2;
        value.set(gpu.peer_atomics(attribute == NATIVE_ATOMIC_SUPPORTED, from, to)?.into())
    }

    fn hipExtGetLinkTypeAndHopCount(gpu, from: c_int, to: c_int, kind: Out<u32>, hops: Out<u32>) {
        let (pcie, xgmi) = (2, 4);
        kind.set(if gpu.can_access(from, to)? { xgmi } else { pcie })?;
        hops.set(1)
    }

    fn hipDeviceEnablePeerAccess(gpu, peer: c_int, flags: c_uint) {
        let card = current(gpu)?;
        gpu.enable_peer(card, gpu.card(peer)?, flags)
    }

    fn hipMalloc(gpu, address: Out<usize>, len: usize) {
        let card = current(gpu)?;
        address.set(gpu.allocate(card, len)?)
    }

    fn hipFree(gpu, address: usize) {
        gpu.free(address)
    }

    fn hipMemGetAddressRange(gpu, base: Out<usize>, len: Out<usize>, address: usize) {
        let range = gpu.address_range(address)?;
        base.set(range.0)?;
        len.set(range.1)
    }

    fn hipPointerGetAttribute(gpu, value: Out<c_int>, which: c_int, address: usize) {
        if which != 9 {
            misuse!(InvalidValue, "only the device's ordinal is emulated");
        }
        let Some(ordinal) = gpu.holder_of(address) else { refuse!(InvalidValue) };
        value.set(ordinal as c_int)
    }

    fn hipHostRegister(gpu, address: usize, len: usize, _flags: c_uint) {
        match gpu.register_host(address, len) {
            // HIP 5 and 6 do not refuse it, and then mistake one registration for the other.
            Err(Failure::Refused(Status::Registered)) => misuse!(Registered, "it is pinned twice"),
            outcome => outcome,
        }
    }

    fn hipHostUnregister(gpu, address: usize) {
        gpu.unregister_host(address)
    }

    fn hipHostGetDevicePointer(gpu, mapped: Out<usize>, address: usize, _flags: c_uint) {
        mapped.set(gpu.device_pointer_of_host(address)?)
    }

    fn hipIpcGetMemHandle(gpu, handle: Out<IpcHandle>, address: usize) {
        // HIP has one status for every cause.
        let Ok(exported) = gpu.export_ipc(address) else { refuse!(InvalidValue) };
        handle.set(exported)
    }

    fn hipIpcOpenMemHandle(gpu, address: Out<usize>, handle: IpcHandle, flags: c_uint) {
        // The only flag is required, and its value has changed.
        if flags != c_uint::from(CONFIG.hip_version > 5) {
            refuse!(InvalidValue);
        }
        let card = current(gpu)?;
        address.set(gpu.open_ipc(card, &handle)?)
    }

    fn hipIpcCloseMemHandle(gpu, address: usize) {
        gpu.close_ipc(address)
    }

    fn hipMemGetHandleForAddressRange(
        gpu, fd: Out<c_int>, address: usize, len: usize, kind: c_int, _flags: u64,
    ) {
        fd.set(gpu.export_dma_buf(address, len, kind)?)
    }

    fn hipStreamCreateWithFlags(gpu, stream: Out<Handle>, flags: c_uint) {
        let card = current(gpu)?;
        stream.set(gpu.create_stream(card, flags)?)
    }

    fn hipStreamDestroy(gpu, stream: Handle) {
        gpu.destroy_stream(stream)
    }

    fn hipStreamSynchronize(gpu, stream: Handle) {
        gpu.synchronize(stream)
    }

    fn hipStreamWaitEvent(gpu, stream: Handle, event: Handle, flags: c_uint) {
        gpu.wait_for_event(stream, event, flags)
    }

    fn hipEventCreateWithFlags(gpu, event: Out<Handle>, _flags: c_uint) {
        let card = current(gpu)?;
        event.set(gpu.create_event(card))
    }

    fn hipEventDestroy(gpu, event: Handle) {
        gpu.destroy_event(event)
    }

    fn hipEventRecord(gpu, event: Handle, stream: Handle) {
        gpu.record_event(event, stream)
    }

    fn hipEventQuery(gpu, event: Handle) {
        gpu.query_event(event)
    }

    fn hipMemcpyAsync(gpu, to: usize, from: usize, len: usize, kind: c_int, stream: Handle) {
        const BY_ADDRESS: c_int = 4;
        if kind != BY_ADDRESS {
            misuse!(InvalidValue, "only hipMemcpyDefault is emulated");
        }
        gpu.copy(to, from, len, stream)
    }

    fn hipMemsetD8Async(gpu, to: usize, byte: u8, len: usize, stream: Handle) {
        gpu.fill(to, byte, len, stream)
    }
}
