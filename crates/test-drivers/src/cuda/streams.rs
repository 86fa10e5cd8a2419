//! Streams, events and copies.

use std::ffi::c_uint;

use crate::gpu::{Gpu, Handle, Out, Outcome, c_functions, misuse};

fn check_ends(gpu: &mut Gpu, stream: Handle, device: usize, host: usize) -> Outcome {
    gpu.current()?;
    let on_card =
        |gpu: &mut Gpu, end| gpu.end_of_copy(stream, end, 1).map(|end| end.card.is_some());
    if !on_card(gpu, device)? || on_card(gpu, host)? {
        misuse!(InvalidValue, "{device:#x} must be device memory, and {host:#x} host memory");
    }
    Ok(())
}

c_functions! {
    fn cuStreamCreate(gpu, stream: Out<Handle>, flags: c_uint) {
        let card = gpu.current()?;
        stream.set(gpu.create_stream(card, flags)?)
    }

    fn cuStreamDestroy_v2(gpu, stream: Handle) {
        gpu.destroy_stream(stream)
    }

    fn cuStreamQuery(gpu, stream: Handle) {
        gpu.query_stream(stream)
    }

    fn cuStreamSynchronize(gpu, stream: Handle) {
        gpu.synchronize(stream)
    }

    fn cuStreamWaitEvent(gpu, stream: Handle, event: Handle, flags: c_uint) {
        gpu.wait_for_event(stream, event, flags)
    }

    fn cuEventCreate(gpu, event: Out<Handle>, _flags: c_uint) {
        let card = gpu.current()?;
        event.set(gpu.create_event(card))
    }

    fn cuEventDestroy_v2(gpu, event: Handle) {
        gpu.destroy_event(event)
    }

    fn cuEventRecord(gpu, event: Handle, stream: Handle) {
        gpu.record_event(event, stream)
    }

    fn cuEventQuery(gpu, event: Handle) {
        gpu.query_event(event)
    }

    fn cuMemcpyAsync(gpu, to: usize, from: usize, len: usize, stream: Handle) {
        gpu.current()?;
        gpu.copy(to, from, len, stream)
    }

    fn cuMemcpyBatchAsync_v2(
        gpu, to: *const usize, from: *const usize, lengths: *const usize, count: usize,
        source_access_order: &c_uint, first_block: &usize, attribute_count: usize, stream: Handle,
    ) {
        const STREAM_ORDER: c_uint = 1;
        gpu.current()?;
        if count == 0 || (*source_access_order, *first_block, attribute_count) != (STREAM_ORDER, 0, 1) {
            misuse!(InvalidValue, "a batch needs blocks, all of which are in stream order");
        }
        // Backwards, since the blocks of a batch have no order.
        // SAFETY: the caller passes `count` entries in each column.
        (0..count).rev().try_for_each(|at| unsafe { gpu.copy(*to.add(at), *from.add(at), *lengths.add(at), stream) })
    }

    fn cuMemcpyHtoDAsync_v2(gpu, to: usize, from: usize, len: usize, stream: Handle) {
        check_ends(gpu, stream, to, from)?;
        gpu.copy(to, from, len, stream)
    }

    fn cuMemcpyDtoHAsync_v2(gpu, to: usize, from: usize, len: usize, stream: Handle) {
        check_ends(gpu, stream, from, to)?;
        gpu.copy(to, from, len, stream)
    }

    fn cuMemsetD8Async(gpu, to: usize, byte: u8, len: usize, stream: Handle) {
        gpu.current()?;
        gpu.fill(to, byte, len, stream)
    }
}
